"""Lays out bar charts. The templates draw them as SVG, in which a bar is 1 wide and a chart is 100 high."""

import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from supervisor.admin.activity import Bucket
from supervisor.web.display import duration

_LEAST_HEIGHT = 2.5  # so that one failure shows beside a million successes
_OUTCOMES = {"failed": "bad", "missed": "warn", "succeeded": "good", "other": "quiet"}  # from the bottom up
_ROUND_SECONDS = (60, 120, 300, 600, 1200, 1800, 3600)


class Block(NamedTuple):
    tone: str
    top: float
    height: float


class Bar(NamedTuple):
    bucket: Bucket
    blocks: list[Block]
    tip: str

    @property
    def end(self) -> datetime:
        return self.bucket.start + timedelta(seconds=self.bucket.seconds)


class Chart(NamedTuple):
    bars: list[Bar]
    levels: list[str]  # the labels of the top, the middle and the bottom
    legend: list[tuple[str, str]]  # tones and words

    @property
    def times(self) -> list[datetime]:
        """Five evenly spaced labels for the time axis."""
        return [self.bars[(len(self.bars) - 1) * step // 4].bucket.start for step in range(5)]

    @property
    def time_format(self) -> str:
        return "day" if len(self.bars) * self.bars[0].bucket.seconds > 2 * 86400 else "minute"


def runs(buckets: Sequence[Bucket]) -> Chart:
    top = _round_up(max(2, *(sum(_counts(bucket).values()) for bucket in buckets)))
    bars = []
    for bucket in buckets:
        counts = _counts(bucket)
        tip = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items()) or "no runs"
        bars.append(Bar(bucket, _stacked({_OUTCOMES[name]: count / top for name, count in counts.items()}), tip))
    totals = {outcome: sum(getattr(bucket, outcome) for bucket in buckets) for outcome in _OUTCOMES}
    legend = [(_OUTCOMES[outcome], f"{count:,} {outcome}") for outcome, count in totals.items() if count]
    return Chart(bars, [f"{top:,.0f}", f"{top / 2:,.0f}" if top % 2 == 0 else "", "0"], legend)


def durations(buckets: Sequence[Bucket]) -> Chart:
    longest = max(0.002, *(bucket.longest or 0 for bucket in buckets))
    top = next((limit for limit in _ROUND_SECONDS if 20 < longest <= limit), None) or _round_up(longest)
    bars = []
    for bucket in buckets:
        if bucket.mean_duration is None or bucket.longest is None:
            bars.append(Bar(bucket, [], "no runs"))
            continue
        blocks = _stacked({"busy faint": bucket.longest / top}) + _stacked({"busy": bucket.mean_duration / top})
        bars.append(Bar(bucket, blocks, f"mean {duration(bucket.mean_duration)}, longest {duration(bucket.longest)}"))
    return Chart(bars, [duration(top), duration(top / 2), "0"], [("busy", "mean"), ("busy faint", "longest")])


def outlines(buckets: Sequence[Bucket]) -> dict[str, str]:
    """A small chart of runs, as one SVG path for each tone. A page may have hundreds."""
    counts = [_counts(bucket) for bucket in buckets]
    top = max(sum(each.values()) for each in counts)
    paths = defaultdict[str, str](str)
    for place, each in enumerate(counts):
        for block in _stacked({_OUTCOMES[name]: count / top for name, count in each.items()}, least=12):
            paths[block.tone] += f"M{place}.1 {block.top}h.8v{block.height}h-.8z"
    return paths


def _counts(bucket: Bucket) -> dict[str, int]:
    return {outcome: count for outcome in _OUTCOMES if (count := getattr(bucket, outcome))}


def _stacked(shares: dict[str, float], least: float = _LEAST_HEIGHT) -> list[Block]:
    blocks = []
    top = 100.0
    for tone, share in shares.items():
        height = min(top, max(least, 100 * share))
        top -= height
        blocks.append(Block(tone, round(top, 1), round(height, 1)))
    return blocks


def _round_up(value: float) -> float:
    power = 10.0 ** math.floor(math.log10(value))
    return next(power * factor for factor in (1, 2, 4, 6, 8, 10) if power * factor >= value)
