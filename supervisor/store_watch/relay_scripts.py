"""What to ask of the broker for the outbox's rows, and what becomes of each. `relay.py` does the asking.

A script is a generator. It yields a list of requests, and is sent the list of their answers.

When one subscriber's queue is full, the broker refuses an event that the others have, and does not say which queue it
was. So we count this app's subscribers' queues around an event, and publish it again to each that may have missed it.
Other apps' queues are unknown to us, so the event is later published once more, for them alone.
"""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

from actors.broker.confirms import Receipt

_MOST_SINGLY = 100
_MOST_COUNTS = 10  # we count several times, since the refusal can arrive before the other queues have the event


class Count(NamedTuple):
    """A request to count a queue. The answer is (messages, consumers), or (0, 0) if the queue is missing or slow."""

    queue: str


class Publish(NamedTuple):
    """A request to publish one row of the outbox. The answer is a `Receipt`."""

    row: int
    only_to: str = ""  # if set, the event goes only to this subscriber's queue


class Result(NamedTuple):
    """What the broker has done with one row."""

    row: int
    receipt: Receipt
    missed_by: Sequence[str] = ()  # which of this app's queues still lack a refused event. Empty if we cannot tell


Script = Generator[Sequence[Count | Publish], list[Any], None]
Settle = Callable[[Result], None]


def relay_whole(row: int, settle: Settle) -> Script:
    """The script for a row that needs only one publish, such as a task's."""
    (receipt,) = yield [Publish(row)]
    settle(Result(row, receipt))


def relay_events(rows: deque[int], queues: Sequence[str], settle: Settle) -> Script:
    """The script that publishes the events of one name, in order. More may be added to `rows` meanwhile.

    The first event is published alone. If every subscriber takes it, the rest are published together. If it is refused,
    we go on one at a time, to learn which queue refuses each.

    That would be too slow if more than `_MOST_SINGLY` events wait, so then the rest are published together anyway. Each
    refused one is sent again to every subscriber, marked as a possible duplicate.
    """
    counts = [Count(queue) for queue in queues] if len(queues) > 1 else []
    while rows:
        first = rows.popleft()
        suspects = queues
        before = dict(zip(queues, (yield counts), strict=False))
        (receipt,) = yield [Publish(first)]
        if receipt == "refused":
            for _ in range(_MOST_COUNTS):
                if len(suspects) > 1:
                    after = zip(suspects, (yield [Count(queue) for queue in suspects]), strict=True)
                    suspects = [queue for queue, found in after if not took_the_event(before[queue], found)]
            yield from _find_who_missed([first], suspects, settle)
            if len(rows) <= _MOST_SINGLY:
                continue
        else:
            settle(Result(first, receipt))
        rest = [rows.popleft() for _ in range(len(rows))]
        is_lost = receipt in ("lost", "returned")  # then the rest must wait too, to keep their order
        receipts: list[Receipt] = ["lost"] * len(rest) if is_lost else (yield [Publish(row) for row in rest])
        refused = []
        for row, receipt in zip(rest, receipts, strict=True):
            if receipt == "refused":
                refused.append(row)
            else:
                settle(Result(row, receipt))
        yield from _find_who_missed(refused, queues, settle)


def took_the_event(before: tuple[int, int], after: tuple[int, int]) -> bool:
    """Whether a queue took the one event that was published between two counts: it was idle, or has grown by one."""
    messages, consumers = before
    return (messages == 0 and consumers > 0) or after[0] == messages + 1


def _find_who_missed(rows: Sequence[int], suspects: Sequence[str], settle: Settle) -> Script:
    """Publishes each event to each suspect's queue alone, to learn which of them refuse it.

    If none does, the queue that refused it may be another app's.
    """
    requests = [Publish(row, queue) for row in rows for queue in suspects]
    receipts = dict(zip(requests, (yield requests), strict=True))
    for row in rows:
        found = {queue: receipts[Publish(row, queue)] for queue in suspects}
        missed_by = [queue for queue in suspects if found[queue] != "confirmed"] if "refused" in found.values() else []
        settle(Result(row, "refused", missed_by))
