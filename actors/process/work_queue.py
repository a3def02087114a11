"""Where work waits inside an actor until a worker is free. Jobs take turns."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from actors.protocol.run_table import RunTable, Stage
from actors.retry import Outcome, RetryPolicy
from actors.run import ManagedRun
from actors.telemetry.runs import Observation

if TYPE_CHECKING:
    from concurrent.futures import Future


class Work:
    """One run of any kind of job. A worker calls its methods in the order in which they are defined here."""

    alone = False  # nothing else may run in the actor meanwhile
    on_main_thread = False
    counted = True  # whether its start is reported
    # The id of our last query about this run's message, or 0 if we made none. The run may not start if another actor
    # has asked about the message since. None skips that check.
    query: int | None = None
    known_outcome: Outcome | None = None  # set if the outcome is known without calling the handler
    start: float | None = None  # when it was due, by the wall clock
    began = 0.0  # the uptime from which its timeout counts
    is_called = False  # whether the handler was called
    duration: float | None = None  # None if the handler was not called
    observation: Observation | None = None  # only if the app has imported Sentry or OpenTelemetry
    time_out: Callable[[], object] | None = None  # makes an async handler time out now. Any thread may call it
    awaited: object = None  # an async handler's coroutine, while it runs
    prepare_error: BaseException | None = None
    on_error: Callable[[BaseException], object] = staticmethod(lambda _: None)  # gives a sandbox the handler's error

    job_queue: "JobQueue"
    run: ManagedRun
    token: int
    stage: Stage
    timeout: float | None
    retry: RetryPolicy

    @property
    def delayed(self) -> bool:
        """Whether the run was delayed on purpose, and so is no part of its sender's trace."""
        return False

    def contested(self) -> None:
        """Called instead of the methods below if another actor has asked about the message, and so may run it."""

    def prepare(self) -> None:
        """Decodes the arguments, which may call the user's code. If this raises, the work is rejected."""

    def claim_key(self) -> "Future[Outcome | None] | None":
        """Claims the run's idempotency key, if any. The future gives None, or an outcome if the run is refused."""
        return None

    def call(self) -> object:
        raise NotImplementedError

    def note(self, outcome: Outcome, runs: RunTable) -> None:
        """Records the outcome where the supervisor can find it even if the actor dies."""

    def finish(self, outcome: Outcome) -> None:
        """Does what follows from the outcome, and reports it to the job's consumer."""
        raise NotImplementedError


class JobQueue:
    """One job's waiting work."""

    def __init__(self, job: str, index: int, limit: int) -> None:
        self.job = job
        self.index = index  # the job's position among the actor's jobs, by which the run table names it
        self.limit = limit  # the most runs of this job at once
        self.waiting = deque[Work]()
        self.running: set[Work] = set()


class WorkQueue:
    """Hands the work of all an actor's job queues to its workers."""

    def __init__(self, workers: int) -> None:
        self.workers = workers
        self.closed = False
        self.wake: Callable[[], object] | None = None  # wakes an event loop that waits for work
        self._lock = threading.Lock()
        self._main = threading.Condition(self._lock)
        self._others = threading.Condition(self._lock)
        self._main_waits = False
        self._with_work = deque[JobQueue]()  # the job queues that have waiting work, in round-robin order
        self._running = 0
        self._alone = False

    def put(self, job_queue: JobQueue, work: Sequence[Work]) -> None:
        with self._lock:
            if work and not job_queue.waiting:
                self._with_work.append(job_queue)
            job_queue.waiting.extend(work)
            if self._running < self.workers:
                self._wake_a_worker()

    def withdraw(self, job_queue: JobQueue) -> list[Work]:
        """Removes and returns all of a job's work that no worker has taken yet."""
        with self._lock:
            if withdrawn := list(job_queue.waiting):
                self._with_work.remove(job_queue)
                job_queue.waiting.clear()
            return withdrawn

    @property
    def is_reserved(self) -> bool:
        """Whether no new work can start, since a run that must be alone is under way or is next in its job's queue."""
        with self._lock:
            return self._alone or any(job_queue.waiting[0].alone for job_queue in self._with_work)

    def take(self, finished: Work | None, *, main: bool) -> Work | None:
        """Marks `finished` as done, then waits for this thread's next work. Returns None once the queue closes."""
        with self._lock:
            if finished:
                self._mark_finished(finished)
            while not (work := self._take_next(main)):
                if self.closed:
                    return None
                if main:
                    self._main_waits = True
                    self._main.wait()
                else:
                    if self._main_waits and any(job_queue.waiting[0].on_main_thread for job_queue in self._with_work):
                        self._wake_a_worker()
                    self._others.wait()
            if self._with_work and self._running < self.workers:
                self._wake_a_worker()
            return work

    def take_all(self, finished: Work | None, wake: Callable[[], object]) -> list[Work]:
        """Takes all the work that may start now, for an event loop. `wake` is called once when there may be more."""
        with self._lock:
            if finished:
                self._mark_finished(finished)
            self.wake = wake
            return list(iter(lambda: self._take_next(True), None))

    def close(self) -> None:
        with self._lock:
            self.closed = True
            self._others.notify_all()
            self._wake_a_worker()

    def _wake_a_worker(self) -> None:
        if wake := self.wake:
            self.wake = None
            wake()
        elif self._main_waits:
            self._main_waits = False
            self._main.notify()
        else:
            self._others.notify()

    def _take_next(self, main: bool) -> Work | None:
        """Takes the next work that may start, and counts it as running. `main` is true on the main thread."""
        if self._alone or self._running >= self.workers:
            return None
        for job_queue in self._with_work:
            work = job_queue.waiting[0]
            if work.alone and self._running:
                return None  # let the others end first
            if len(job_queue.running) < job_queue.limit and (main or not work.on_main_thread):
                self._with_work.remove(job_queue)
                job_queue.running.add(job_queue.waiting.popleft())
                if job_queue.waiting:
                    self._with_work.append(job_queue)
                self._running += 1
                self._alone = work.alone
                return work
        return None

    def _mark_finished(self, work: Work) -> None:
        work.job_queue.running.discard(work)
        self._running -= 1
        self._alone = False
