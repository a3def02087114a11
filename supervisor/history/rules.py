"""How much history is kept, how often it is written, and how its entries add up to the totals for charts."""

from collections.abc import Iterable

import msgspec

from actors.protocol.history import FAILED, Entry

KEEP = 14 * 86400.0
MOST_ENTRIES = 100_000  # of one job
MOST_TROUBLE = 90_000  # leaves room for the successes that follow a flood of failures
MINUTE = 60
HALF_HOUR = 1800
KEEP_TOTALS = {MINUTE: 2 * 3600.0, HALF_HOUR: KEEP}  # by their width in seconds

LARGEST_BATCH = 1000
_SMALLEST_BATCH = 20
_BETWEEN_WRITES = 1.0
_LONGEST_REST = 30.0


def routine_to_keep(trouble: int) -> int:
    """How many routine entries a job keeps beside this many others. Those others never make way for them."""
    return MOST_ENTRIES - min(trouble, MOST_TROUBLE)


class Pace:
    """Says when to use the database next, and for how large a batch, so that history takes little of its time."""

    def __init__(self) -> None:
        self.next_step = 0.0
        self.batch_size = LARGEST_BATCH
        self.failing_since: float | None = None

    def succeeded(self, began: float, now: float, *, has_more: bool) -> None:
        rest = max(4 * (now - began), 0 if has_more else _BETWEEN_WRITES)
        self.next_step = now + min(rest, _LONGEST_REST)
        self.batch_size = min(LARGEST_BATCH, 2 * self.batch_size)
        self.failing_since = None

    def failed(self, began: float, now: float) -> None:
        """A smaller batch follows, since the database may only be too slow for this one."""
        self.failing_since = began if self.failing_since is None else self.failing_since
        rest = max(10 * (now - began), (now - self.failing_since) / 10, _BETWEEN_WRITES)
        self.next_step = now + min(rest, _LONGEST_REST)
        self.batch_size = max(_SMALLEST_BATCH, self.batch_size // 2)


class Total(msgspec.Struct):
    """What one job did in the `width` seconds from `start`."""

    width: int
    start: int
    job: str
    succeeded: int = 0
    failed: int = 0
    missed: int = 0
    other: int = 0
    timed: int = 0  # how many of the runs have a duration
    seconds: float = 0
    longest: float = 0

    def add(self, entry: Entry) -> None:
        if entry.outcome == "succeeded":
            self.succeeded += entry.count
        elif entry.outcome in FAILED:
            self.failed += entry.count
        elif entry.outcome == "missed":
            self.missed += entry.count
        else:
            self.other += entry.count
        if entry.duration is not None:
            self.timed += entry.count
            self.seconds += entry.duration
            self.longest = max(self.longest, entry.longest if entry.gap else entry.duration)


def totals_of(entries: Iterable[Entry]) -> list[Total]:
    """The totals, in sorted order. A death is left out, since the run that it ends has another entry."""
    totals: dict[tuple[int, int, str], Total] = {}
    for entry in entries:
        for width in () if entry.outcome in ("killed", "died") else KEEP_TOTALS:
            key = width, int(entry.at // width) * width, entry.job
            if key not in totals:
                totals[key] = Total(*key)
            totals[key].add(entry)
    return [totals[key] for key in sorted(totals)]
