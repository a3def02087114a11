"""Takes entries from the main loop, and writes them in batches on another thread. No error of its own escapes it."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from actors.errors import StoreUnavailable
from actors.linux import uptime
from actors.protocol.actor_messages import LogEntry
from actors.protocol.history import Entry
from actors.store.database import Database
from actors.store.errors import store_all_that_fit
from supervisor.history import rows
from supervisor.history.backlog import Backlog, Unwritten
from supervisor.history.rules import Pace

_PRUNE_AFTER = 2000  # a job is pruned each time that this host has written this many of its entries
_PRUNE_EVERY = 600.0  # seconds between two prunings by age
_WARN_AFTER = 5.0


class HistoryWriter:
    def __init__(self, say: Callable[[LogEntry], None], clock: Callable[[], float] = uptime) -> None:
        self.warning = ""
        self.is_hurried = False  # the supervisor is stopping, so do not rest between batches
        self._say = say
        self._clock = clock
        self._backlog = Backlog()
        self._backlog_lock = threading.Lock()  # never held during I/O
        self._stepping = threading.Lock()  # two threads call `step` for a moment, when an app gets its first store
        self._pace = Pace()
        self._until_pruning: dict[str, int] = {}  # by job. A job that is missing is pruned after its first write
        self._to_prune: dict[str, None] = {}  # jobs, in order
        self._pruning: Iterator[None] | None = None
        self._next_pruning = 0.0

    # From the main loop

    def add(self, entries: Iterable[Entry]) -> None:
        with self._backlog_lock:
            for entry in entries:
                self._backlog.add(entry)

    def restore(self, unwritten: Unwritten) -> None:
        with self._backlog_lock:
            self._backlog.restore(unwritten)

    def unwritten(self) -> Unwritten | None:
        with self._backlog_lock:
            return self._backlog.unwritten() if self._backlog else None

    @property
    def is_settled(self) -> bool:
        """Whether a stop need not wait: all is written, or nothing can be."""
        return not self._backlog or self._pace.failing_since is not None

    # On the thread that has the database

    @property
    def wake(self) -> float:
        """The time at which `step` has work, unless more entries come."""
        if self.is_hurried and not self.is_settled:
            return 0
        has_work = self._backlog or self._to_prune or self._pruning
        return max(self._pace.next_step, 0 if has_work else self._next_pruning)

    def step(self, db: Database) -> None:
        """Writes one batch and prunes one, if it is time to."""
        with self._stepping:
            began = self._clock()
            if began < self.wake:
                return
            try:
                has_more = self._write(db)
            except StoreUnavailable as error:
                self._prune(db)  # the disk may be full
                self._pace.failed(began, self._clock())
                self._warn(error)
                return
            has_more |= self._prune(db)
            self._pace.succeeded(began, self._clock(), has_more=has_more)
            if self.warning:
                self.warning = ""
                self._say(LogEntry("history", text="it is written again"))

    def _write(self, db: Database) -> bool:
        """Returns whether more entries were waiting than the batch could take."""
        with self._backlog_lock:
            batch = self._backlog.next_batch(self._pace.batch_size)
            has_more = len(self._backlog) > len(batch)
        if not batch:
            return False
        refused: list[Entry] = []

        def store(some: Sequence[Entry]) -> None:
            rows.add(db, some)

        store_all_that_fit(batch, store, lambda entry, _: refused.append(entry))
        with self._backlog_lock:
            self._backlog.written(len(batch))
        self.add(entry.as_gap("behind") for entry in refused if not entry.gap)
        for job, count in Counter(entry.job for entry in batch).items():
            self._until_pruning[job] = self._until_pruning.get(job, 0) - count
            if self._until_pruning[job] <= 0:
                self._until_pruning[job] = _PRUNE_AFTER
                self._to_prune[job] = None
        return has_more

    def _prune(self, db: Database) -> bool:
        """Takes one step of pruning, and returns whether there are more."""
        if self._pruning is None and self._clock() >= self._next_pruning:
            self._next_pruning = self._clock() + _PRUNE_EVERY
            self._pruning = rows.pruning_by_age(db)
        elif self._pruning is None and self._to_prune:
            job = next(iter(self._to_prune))
            del self._to_prune[job]
            self._pruning = rows.pruning_of_job(db, job)
        try:
            if self._pruning:
                next(self._pruning)
        except StopIteration:
            self._pruning = None
        except StoreUnavailable as error:  # the next pruning makes up for this one
            self._pruning = None
            self._say(LogEntry("history", text=f"it was not pruned: {error}", level=logging.DEBUG))
        return bool(self._pruning or self._to_prune)

    def _warn(self, error: StoreUnavailable) -> None:
        since = self._pace.failing_since
        if since is not None and self._clock() >= since + _WARN_AFTER:
            text = f"history cannot be written, and may get a gap: {error}"
            if not self.warning:
                self._say(LogEntry("history", text=f"{text}; jobs go on", level=logging.WARNING))
            self.warning = text
