"""How many messages a job takes ahead, and how its acknowledgements are batched."""

from collections import deque

MOST = 2000
PATIENCE = 0.5  # messages that have waited this long in a busy actor go back to the broker
_WORK_AHEAD = 0.1
_BYTES_AHEAD = 16 * 2**20


def wanted(lanes: int, runs: int, seconds: float, size: int) -> int:
    """The prefetch for a job whose last `runs` took `seconds` and `size` bytes in all."""
    if runs < 3 * lanes:
        return lanes
    by_time = lanes * (1 + _WORK_AHEAD * runs / max(seconds, 1e-9))
    return int(max(lanes, min(by_time, _BYTES_AHEAD * runs / max(size, 1), max(MOST, 2 * lanes))))


class Acks:
    """Turns finished deliveries into few acknowledgements. A channel numbers its deliveries 1, 2, 3."""

    def __init__(self) -> None:
        self._open: dict[int, None] = {}  # in order of arrival
        self.finished = deque[int]()

    def received(self, tag: int) -> None:
        self._open[tag] = None

    def take(self) -> list[tuple[int, bool]]:
        """Each tag to acknowledge, and whether it stands for all before it."""
        tags = sorted(self.finished.popleft() for _ in range(len(self.finished)))
        for tag in tags:
            del self._open[tag]
        oldest = next(iter(self._open), None)
        singles = [] if oldest is None else [(tag, False) for tag in tags if tag > oldest]
        together = len(tags) - len(singles)
        return ([(tags[together - 1], True)] if together else []) + singles

    def __len__(self) -> int:
        return len(self._open)
