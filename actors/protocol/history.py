"""The entries of history, as actors make them and supervisors store them."""

from typing import Literal

import msgspec

FAILED = frozenset({"retried", "dead"})
# Outcomes that need nobody's attention. They are limited in rate, and never take the place of any other entry.
ROUTINE = frozenset({"succeeded", "duplicate", "snoozed", "suspended"})
ROUTINE_RATE = 100  # how many routine runs of one job an actor lists in a second. It only counts the rest
ROUTINE_BURST = 1000
LONGEST_ARGUMENTS = 2000  # bytes
LOG_LINES = 20  # how many of its last log lines a failure keeps
LONGEST_LOG_LINE = 500

# Why some runs have no entries of their own. "rate": they came too fast. "behind": history could not be written.
Gap = Literal["", "rate", "behind"]
LogLine = tuple[float, int, str]  # its time, its level and its text


class Entry(msgspec.Struct, omit_defaults=True):
    """One attempt, some missed slots, or an actor's death. With a `gap`, it stands for runs that were only counted.

    Its texts are masked already.
    """

    job: str
    outcome: str  # a `StepKind`, or "missed", "killed" or "died"
    at: float  # when it ended
    id: str = ""
    attempt: int = 0
    duration: float | None = None  # in a gap, the sum over its runs
    slot: float | None = None
    count: int = 1  # how many slots were missed, or how many runs a gap stands for
    arguments: str = ""
    scope: str = ""
    error: str = ""
    traceback: str = ""
    log: tuple[LogLine, ...] = ()
    # Only for a gap:
    gap: Gap = ""
    since: float = 0
    longest: float = 0
    # The supervisor fills these in.
    host: str = ""
    key: int = 0  # a random number, so that an entry which is written twice is stored once

    def as_gap(self, cause: Gap) -> "Entry":
        """A gap that counts this entry's runs, and has none of their details."""
        return Entry(
            self.job,
            self.outcome,
            self.at,
            duration=self.duration,
            count=self.count,
            gap=cause,
            since=self.since or self.at,
            longest=self.longest if self.gap else self.duration or 0,
            host=self.host,
            key=self.key,
        )

    def absorb(self, other: "Entry") -> None:
        """Adds another gap of the same job and outcome to this gap."""
        self.count += other.count
        self.since = min(self.since, other.since)
        self.at = max(self.at, other.at)
        self.longest = max(self.longest, other.longest)
        if other.duration is not None:
            self.duration = (self.duration or 0) + other.duration
