"""Judges the samples of a queue's depth: it never holds more than was sent and is not yet finished."""

import math
from bisect import bisect_left, bisect_right
from itertools import accumulate

from tests.proof.history_runs import began
from tests.proof.history_task_windows import MessageWindows
from tests.proof.history_windows import ACK, ACKS_LOST, ANY, RECONNECT, WRITTEN

SLACK = 10  # messages, for the twins of retries that a death left when no fault was on
COMING_BACK = 10.0  # how long a job that is at work may take to drop a finished message that came back
_MOST_MISSED = 2  # how often in a row a message that came back may go to an actor that is cut off, and leave no entry


def check_backlog(job, messages, by_kind, windows, acks, findings):
    samples = [sample for sample in by_kind["backlog"] if sample["job"] == job]
    if not samples:
        return
    wipes = [fault["ended"] for fault in by_kind["fault"] if fault["kind"] == "wipe_broker"]
    unsure = _unsure_stays(job, messages, by_kind)
    stays = [*_stays(messages, unsure, wipes, by_kind, windows, acks)]
    # A send that failed is known to have arrived if its message is seen. After a wipe there is no telling.
    stays += [(came, wiped, count) for came, went, count in unsure if (wiped := _first_after(came, wipes)) < went]
    comings, goings = _Tally((came, n) for came, _, n in stays), _Tally((went, n) for _, went, n in stays)
    kills = [fault for fault in by_kind["fault"] if fault["kind"] == "kill_broker"]
    for sample in samples:
        unfinished = comings.by(sample["t"]) - goings.by(_counted_from(sample, kills))
        if sample["depth"] > unfinished + SLACK:
            detail = f"{job} held {sample['depth']:,} messages at {sample['t']:.3f}, with {unfinished:,} unfinished"
            findings.add("copied message", detail)


def _counted_from(sample, kills):
    """The earliest moment whose depth a sample can give.

    A node that has just restarted gives the depth that it last wrote to its disk, until the queue has a leader again.
    """
    restarts = [kill for kill in kills if abs(sample["t"] - kill["ended"]) <= RECONNECT]
    return min([began(sample), *(kill["t"] - WRITTEN for kill in restarts)])


class _Tally:
    def __init__(self, counts):
        counts = sorted(counts)
        self._times, self._sums = [time for time, _ in counts], [0, *accumulate(count for _, count in counts)]

    def by(self, time):
        return self._sums[bisect_right(self._times, time)]


def _first_after(time, times):
    index = bisect_left(times, time)
    return times[index] if index < len(times) else math.inf


def _stays(messages, unsure, wipes, by_kind, windows, acks):
    """For each message: from when and until when the queue may hold it, and how many times over."""
    starts = sorted(run.start for message in messages for run in message.runs)
    losses = [loss["t"] for loss in by_kind["loss"]]
    for message in messages:
        sightings = [each["t"] for each in message.deliveries]
        # The original's first delivery leaves no entry, so a run that precedes its actor's entries stands for that.
        first_entry = {(each["host"], each["pid"]): each["t"] for each in reversed(message.deliveries)}
        sightings += [run.start for run in message.runs if run.start < first_entry.get((run.host, run.pid), math.inf)]
        if message.sent:
            came = began(message.sent)
        elif sightings:
            seen = min(sightings)
            came = next((since for since, until, _ in unsure if since <= seen <= until), seen)
        else:
            continue
        is_doubled = len(sightings) > 1 and MessageWindows(message, windows, acks).may_be_doubled()
        if message.runs and (message.letters or any(run.ended for run in message.runs)):
            last = message.runs[-1]
            latest = last.last + ACK
            if back := windows.ack_in_doubt_until(last) or (is_doubled and latest):
                at_work = _first_after(back, starts)
                latest = windows.next_calm(back if at_work == math.inf else at_work, COMING_BACK)
                drained = max([acks.drained_by(back), *sightings])
                if not (is_doubled or windows.spans(ACKS_LOST, ANY, message.job).touching(back, drained + ACK)):
                    latest = min(latest, drained + ACK)
                latest = min(latest, _seen_by(drained, acks) + ACK)
                # It can wait long behind others that came back, and is no copy for that.
                latest = max([latest, *(each["t"] for each in message.deliveries if each["again"])])
        else:
            latest = math.inf
        # Whatever waits in a queue is delivered in the end, unless the broker is wiped first.
        last_seen = max(sightings, default=message.sent["t"] if message.sent else came)
        if (wiped := _first_after(last_seen, wipes)) < latest:
            went = wiped
        elif latest < math.inf or _first_after(came, losses) < math.inf:
            went = min(latest, last_seen)
        else:
            went = math.inf
        yield came, went, 1
        if is_doubled:
            yield came, went if went > last_seen else min(went, sorted(sightings)[-2]), 1
        yield from ((hop["t"], went, 1) for hop in _hops_cut_short(message, windows))


def _seen_by(drained, acks):
    """When a message that came back must have been seen, even amid faults, if the queue was first drained at this time.

    The broker soon takes it back from an actor that is cut off, and again delivers it before all later sends.
    """
    for _ in range(_MOST_MISSED):
        drained = acks.drained_by(drained + COMING_BACK)
    return drained


def _hops_cut_short(message, windows):
    """The deliveries of a timer whose actor sent it on and then crashed before the ack, so that it came back too."""
    came_back = max((each["t"] for each in message.deliveries if each["again"]), default=-math.inf)
    hops = (each for each in message.deliveries if each.get("early") and each["t"] < came_back)
    return filter(windows.crashed_before_ack, hops)


def _unsure_stays(job, messages, by_kind):
    """A send that failed may have arrived all the same. It is out of the queue soon after a later send has run."""
    ran = sorted(
        (began(each.sent), each.runs[0].start)
        for each in messages
        if each.sent and each.runs and not each.sent.get("later")
    )
    stays = []
    for send in by_kind["unsure"]:
        if send["job"] == job:
            index = bisect_left(ran, (send["t"],))
            went = ran[index][1] + COMING_BACK if index < len(ran) else math.inf
            stays.append((began(send), went, send.get("count", 1)))
    return stays
