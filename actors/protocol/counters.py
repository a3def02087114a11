"""What a job has done, in counts and histograms."""

import msgspec

BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, 300.0, 1800.0)


class Histogram(msgspec.Struct):
    """How many values fell into each of `BUCKETS` or above the last, and their sum."""

    counts: list[int] = msgspec.field(default_factory=lambda: [0] * (len(BUCKETS) + 1))
    total: float = 0

    def add(self, other: "Histogram") -> None:
        self.counts = [mine + theirs for mine, theirs in zip(self.counts, other.counts, strict=True)]
        self.total += other.total


class Counters(msgspec.Struct):
    """What a job has done: how its runs ended, how long they took and how late they began."""

    counts: dict[str, int] = {}
    durations: Histogram = msgspec.field(default_factory=Histogram)
    lateness: Histogram = msgspec.field(default_factory=Histogram)
    last: str = ""
    duration: float | None = None
    success: float | None = None

    def add(self, later: "Counters") -> None:
        for name, count in later.counts.items():
            self.counts[name] = self.counts.get(name, 0) + count
        self.durations.add(later.durations)
        self.lateness.add(later.lateness)
        if later.last:
            self.last, self.duration = later.last, later.duration
        self.success = later.success or self.success
