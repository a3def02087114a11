"""Sets of moments, kept as sorted spans of time that do not touch."""

import math
from bisect import bisect_left, bisect_right


class Spans:
    def __init__(self, spans=()):
        self._starts, self._ends = [], []
        for start, end in sorted(span for span in spans if span[0] <= span[1]):
            if self._ends and start <= self._ends[-1]:
                self._ends[-1] = max(self._ends[-1], end)
            else:
                self._starts.append(start)
                self._ends.append(end)

    def __iter__(self):
        return zip(self._starts, self._ends, strict=True)

    def touching(self, start, end):
        """The spans that share a moment with the given one."""
        found = range(bisect_left(self._ends, start), bisect_right(self._starts, end))
        return [(self._starts[index], self._ends[index]) for index in found]

    def longer_than(self, seconds):
        return Spans((start, end) for start, end in self if end - start >= seconds)

    def __and__(self, other):
        return Spans((max(a, start), min(b, end)) for start, end in self for a, b in other.touching(start, end))

    def __sub__(self, other):
        # The gaps stop just short of the other's spans, so that even a span of no length parts two of them.
        starts = [-math.inf, *(math.nextafter(end, math.inf) for end in other._ends)]
        ends = [*(math.nextafter(start, -math.inf) for start in other._starts), math.inf]
        return self & Spans(zip(starts, ends, strict=True))
