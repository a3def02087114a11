"""Simulated time, and stories of faults that can be shrunk."""

import heapq
import itertools
import math
import random
from typing import NamedTuple

EPOCH = 1_800_000_000.0


class Fault(NamedTuple):
    at: float
    kind: str
    host: int
    lasts: float

    def __str__(self):
        return f"at {self.at:.2f} s: {self.kind} (host {self.host}, for {self.lasts:.2f} s)"


def scattered_faults(seed, length, kinds, durations):
    """A story of twelve faults at random times, on three hosts."""
    chance = random.Random(seed)
    times = sorted(chance.uniform(0, length) for _ in range(12))
    return [Fault(at, chance.choice(kinds), chance.randrange(3), chance.choice(durations)) for at in times]


class World:
    """All that happens in one story follows from its seed and its faults."""

    most_steps = math.inf

    def __init__(self, seed):
        self.now, self.steps, self.chance, self.history = 1000.0, 0, random.Random(seed), []
        self._agenda, self._order = [], itertools.count()

    def after(self, delay, action, *args):
        heapq.heappush(self._agenda, (self.now + max(0, delay), next(self._order), action, args))

    def run_for(self, seconds):
        end = self.now + seconds
        while self._agenda and self._agenda[0][0] <= end and self.steps < self.most_steps:
            self.now, _, action, args = heapq.heappop(self._agenda)
            self.steps += 1
            action(*args)
        self.now = end

    def mark(self, what, **fields):
        self.history.append({"what": what, "t": self.now, **fields})


def shrink(story, fails):
    """Drops faults for as long as the story still fails."""
    size = len(story) // 2
    while size:
        shorter = (story[:start] + story[start + size :] for start in range(0, len(story), size))
        if (found := next(filter(fails, shorter), None)) is None:
            size //= 2
        else:
            story, size = found, min(size, len(found))
    return story
