"""When a loop's slots fall, and which of them runs after some were missed."""

import hashlib
import itertools
import math
from collections import deque
from datetime import tzinfo
from typing import Literal, NamedTuple

from msgspec import Struct, json

from actors.durations import show
from actors.scheduling import cron

Missed = Literal["once", "skip", "all"]
MOST_CAUGHT_UP = 1000
MOST_COUNTED = 10_000  # missed cron slots are counted one by one, so the count stops here


class Every(Struct, frozen=True):
    """Slots at a fixed period, however long the runs take."""

    period: float

    def after(self, slot: float, ended: float) -> float:
        """The slot that follows `slot`, whose run ended at `ended`."""
        return round(slot + self.period, 3)

    def latest(self, first: float, until: float, keep: int) -> tuple[float, int]:
        """Returns the first slot to run and how many are dropped before it, when catching up from `first` to `until`.

        Only the latest `keep` slots are run.
        """
        dropped = max(0, math.floor((until - first) / self.period) + 1 - keep)
        return round(first + dropped * self.period, 3), dropped

    def __str__(self) -> str:
        return f"every {show(self.period)}"


class Between(Struct, frozen=True):
    """Slots with a fixed gap from the end of one run to the start of the next. None is ever missed."""

    gap: float

    def after(self, slot: float, ended: float) -> float:
        return round(max(slot, ended) + self.gap, 3)

    def latest(self, first: float, until: float, keep: int) -> tuple[float, int]:
        return first, 0

    def __str__(self) -> str:
        return f"between {show(self.gap)}"


class Cron(Struct, frozen=True):
    """Slots at the times of a cron expression."""

    line: str
    tz: tzinfo

    def after(self, slot: float, ended: float) -> float:
        return next(cron.times(self.line, self.tz, slot))

    def latest(self, first: float, until: float, keep: int) -> tuple[float, int]:
        # Search back from `until` in growing windows, so that the cost does not depend on how long ago `first` was.
        reach = 1.0
        kept = deque[float]()
        while len(kept) < keep and until - reach / 8 >= first - 1:
            kept = deque(self._between(max(first - 1, until - reach), until), maxlen=keep)
            reach *= 8
        slot = kept[0] if kept else first
        return slot, sum(1 for _ in itertools.islice(self._between(first - 1, slot - 1), MOST_COUNTED))

    def _between(self, after: float, until: float) -> "itertools.takewhile[float]":
        return itertools.takewhile(lambda slot: slot <= until, cron.times(self.line, self.tz, after))

    def __str__(self) -> str:
        return f"cron {self.line} {self.tz}"


class Choice(NamedTuple):
    """The slot to take next, and how many missed slots are dropped."""

    slot: float
    dropped: int
    runs: bool  # false if `slot` is dropped too


class Schedule(Struct, frozen=True):
    """When the slots fall, what to do about missed ones, and how much to delay each start by jitter."""

    slots: Every | Between | Cron
    missed: Missed = "once"
    jitter: float = 0
    seed: str = ""  # text such as the app's and the loop's names, which makes the jitter differ from job to job
    immediately: bool = True  # whether a schedule with a period makes its first run at once, or after one period

    @property
    def waits_for_first_slot(self) -> bool:
        return self.follows_calendar or not self.immediately

    @property
    def follows_calendar(self) -> bool:
        return isinstance(self.slots, Cron)

    def write(self) -> str:
        """Its options as JSON. Equal schedules give equal text. Raises `UsageError` for a time zone with no name."""
        match self.slots:
            case Every(period):
                rule: dict[str, object] = {"every": period}
            case Between(gap):
                rule = {"between": gap}
            case Cron(line, tz):
                rule = {"cron": line, "tz": cron.name_to_store(tz)}
        rule |= {"missed": self.missed} if self.missed != "once" else {}
        rule |= {} if self.immediately else {"immediately": False}
        return json.encode(rule | ({"jitter": self.jitter} if self.jitter else {})).decode()

    def start(self, slot: float) -> float:
        """When a slot's run starts. The jitter is a hash of the slot, so every host computes the same time."""
        if not self.jitter:
            return slot
        digest = hashlib.blake2b(f"{self.seed} {slot:.3f}".encode(), digest_size=4).digest()
        return round(slot + self.jitter * int.from_bytes(digest) / 2**32, 3)

    def success_due(self, succeeded: float) -> float:
        """When a loop that last succeeded at this time will have gone a whole slot without a success.

        That is the start of the second slot from then, so the first has all of its period to run and be retried.
        """
        first = self.slots.after(succeeded, succeeded)
        return self.slots.after(first, first) + self.jitter

    def choose(self, first: float, now: float) -> Choice:
        """Picks the slot to run at `now`, by the `missed` policy. `first` is the oldest slot that has not run."""
        until = now - (self.start(first) - first)
        slot, dropped = self.slots.latest(first, until, MOST_CAUGHT_UP if self.missed == "all" else 1)
        if self.missed == "skip" and now - self.start(slot) > min(60, (self.slots.after(slot, slot) - slot) / 10):
            return Choice(slot, dropped + 1, runs=False)
        return Choice(slot, dropped, runs=True)

    def __str__(self) -> str:
        missed = f", missed {self.missed}" if self.missed != "once" else ""
        return f"{self.slots}{missed}" + (f", jitter {show(self.jitter)}" if self.jitter else "")
