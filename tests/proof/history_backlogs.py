"""Judges the samples of a queue's depth: it never holds more than was sent and is not yet finished."""

import math
from bisect import bisect_left, bisect_right
from itertools import accumulate

from tests.proof.history_runs import began
from tests.proof.history_windows import ACK

SLACK = 10  # messages, for twins that a death left when no fault was on
COMING_BACK = 10.0  # how long a job that is at work may take to drop a finished message that came back


def check_backlog(job, messages, by_kind, windows, findings):
    samples = [sample for sample in by_kind["backlog"] if sample["job"] == job]
    if not samples:
        return
    last_loss = max((loss["t"] for loss in by_kind["loss"]), default=-math.inf)
    stays = [*_stays(messages, last_loss, windows), *_unsure_stays(job, messages, by_kind)]
    comings, goings = _Tally((came, n) for came, _, n in stays), _Tally((went, n) for _, went, n in stays)
    for sample in samples:
        unfinished = comings.by(sample["t"]) - goings.by(began(sample))
        if sample["depth"] > unfinished + SLACK:
            detail = f"{job} held {sample['depth']:,} messages at {sample['t']:.3f}, with {unfinished:,} unfinished"
            findings.add("copied message", detail)


class _Tally:
    def __init__(self, counts):
        counts = sorted(counts)
        self._times, self._sums = [time for time, _ in counts], [0, *accumulate(count for _, count in counts)]

    def by(self, time):
        return self._sums[bisect_right(self._times, time)]


def _stays(messages, last_loss, windows):
    """For each message: from when and until when the queue may hold it, and how many times over."""
    starts = sorted(run.start for message in messages for run in message.runs)
    for message in messages:
        if not (message.sent or message.runs):
            continue
        came = began(message.sent) if message.sent else message.runs[0].start
        spares = (windows.brokers_copies(message) if message.sent else 0) + windows.may_have_twin(message)
        if message.runs and (message.letters or any(run.ended for run in message.runs)):
            last = message.runs[-1]
            went = last.last + ACK
            if back := windows.ack_in_doubt_until(last) or (spares and went):
                at_work = starts[index] if (index := bisect_left(starts, back)) < len(starts) else back
                went = windows.next_calm(at_work, COMING_BACK)
        else:
            went = last_loss if came < last_loss and not message.runs else math.inf
        yield came, went, 1 + spares


def _unsure_stays(job, messages, by_kind):
    """A send that failed may have arrived all the same. It is out of the queue soon after a later send has run."""
    ran = sorted(
        (began(each.sent), each.runs[0].start)
        for each in messages
        if each.sent and each.runs and not each.sent.get("later")
    )
    for send in by_kind["unsure"]:
        if send["job"] == job:
            index = bisect_left(ran, (send["t"],))
            yield began(send), ran[index][1] + COMING_BACK if index < len(ran) else math.inf, send.get("count", 1)
