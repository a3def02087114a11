"""Times two ways to do one job."""

import statistics
import time
from typing import NamedTuple

_SHORTEST_TURN = 0.1  # seconds
_TURNS = 5


class Times(NamedTuple):
    """The seconds that one item takes, such as a send or a run. For a rate, that is its inverse."""

    ours: float
    limit: float

    @property
    def gap(self):
        return self.ours / self.limit


def side_by_side(ours, limit, items=1):
    """Times two functions that each do `items` items in a call.

    Each is called once to warm up. They then take turns, so that a slow spell of the machine falls on both, and the
    result is each one's median turn.
    """
    ours()
    limit()
    turns = [(_turn(ours), _turn(limit)) for _ in range(_TURNS)]
    return Times(*(statistics.median(side) / items for side in zip(*turns, strict=True)))


def _turn(function):
    """The mean time of a call."""
    began = time.perf_counter()
    calls = 0
    while (elapsed := time.perf_counter() - began) < _SHORTEST_TURN:
        function()
        calls += 1
    return elapsed / calls
