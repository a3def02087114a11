"""Decides how many of a job's rows an actor holds at once. Quick runs are prefetched, and slow ones are not."""

from actors.tasks.prefetch import wanted

SLOW_AFTER = 0.5  # a claimed row that waits this many seconds for a worker is given back to the store
_NO_GROWTH_FOR = 2.0  # how long the window stays small after rows were given back


class Window:
    """The store's counterpart of a prefetch count. `size` is the most rows to hold, running or not."""

    def __init__(self, concurrency: int, *, may_grow: bool) -> None:
        self.size = self._concurrency = concurrency
        self._may_grow = may_grow
        self._runs, self._seconds, self._bytes = 0, 0.0, 0  # since the size was last set
        self._all_runs = 0  # since the window last shrank
        self._no_growth_until = 0.0

    def count_runs(self, runs: int, seconds: float, size: int, now: float) -> None:
        """Notes finished runs, with their total duration and bytes, and resizes the window.

        The window is at most four times the number of runs finished since it last shrank. So an actor that keeps dying
        early holds few rows each time.
        """
        self._runs += runs
        self._seconds += seconds
        self._bytes += size
        if self._runs < 3 * self._concurrency:  # wait for more samples, since one slow run would skew the average
            return
        self._all_runs += self._runs
        if self._may_grow and now >= self._no_growth_until:
            self.size = min(wanted(self._concurrency, self._runs, self._seconds, self._bytes), 4 * self._all_runs)
        self._runs, self._seconds, self._bytes = 0, 0.0, 0

    def shrink(self, now: float) -> None:
        self.size = self._concurrency
        self._all_runs = 0
        self._no_growth_until = now + _NO_GROWTH_FOR

    def room(self, held: int) -> int:
        """How many rows to claim now. While all workers are busy, it is 0 until half of the window is free.

        One claim fills only half of a large window, so that the workers run one half while the database stores the
        endings of the other.
        """
        room = self.size - held
        half = (self.size + 1) // 2
        if held >= self._concurrency and room < half:
            return 0
        return min(room, max(half, self._concurrency))
