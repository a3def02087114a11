"""An actor's end of the pipe to its supervisor: what it has to say goes out in heartbeats, and updates come in."""

import itertools
import logging
import math
import os
import signal
import threading
import time
from collections.abc import Callable

from actors.linux import uptime
from actors.messages.envelope import DeadLetter
from actors.protocol.actor_messages import ActorUpdate, Counters, Heartbeat, JobState, LogEntry, MonitorPing, State
from actors.protocol.letters import LetterRequest
from actors.protocol.pipe import Pipe, Wakeup, wait_for
from actors.protocol.queries import Ending, Query
from actors.protocol.runs_under_way import RunDetails

# Delays for `send_within`, in seconds after the last heartbeat.
BATCHING = 0.02
ROUTINE = 0.1  # for reports of runs that have gone well
NO_HURRY = math.inf  # goes out with whichever heartbeat is sent next
_PING = ActorUpdate(ping=True)
_MOST_LOG_ENTRIES = 10_000  # how many may wait for a supervisor that is not reading


class SupervisorPipe:
    """Collects what the next heartbeat will carry. Any thread may call its methods."""

    def __init__(self, pipe: Pipe[ActorUpdate], pool: str) -> None:
        self.pool = pool
        self.wakeup = Wakeup()
        self.ready = False  # the `on_start` hooks have finished
        self.leaving = False
        self.followed = False  # someone follows the log, so more is logged, and sooner
        self.take_counters: Callable[[], dict[str, Counters]] = dict
        self._store = ""
        self._pipe = pipe
        self._lock = threading.RLock()
        self._sending = threading.Lock()
        self._due_after = math.inf  # how long after the last heartbeat the next is due
        self._is_new = True  # no job has been reported as idle yet
        self._dropped_entries = 0
        self._job_states: dict[str, JobState] = {}
        self._heartbeat = Heartbeat()

    def say(self, entry: LogEntry, delay: float = BATCHING) -> None:
        """Adds a log entry to the next heartbeat."""
        entry.at = time.time()
        with self._lock:
            if len(self._heartbeat.log_entries) < _MOST_LOG_ENTRIES:
                self._heartbeat.log_entries.append(entry)
            else:
                self._dropped_entries += 1
        self.send_within(delay)

    def job_state(self, job_state: JobState) -> None:
        with self._lock:
            self._job_states[job_state.job] = job_state
        # Send at once: the supervisor may be holding a message until we subscribe.
        if job_state.state == State.IDLE and self._is_new:
            self._is_new = False
            self._send_now()
        else:
            self.send_within()

    def use_store(self, identity: str) -> None:
        if identity != self._store:
            self._store = identity
            self.send_within()

    def finished(self, tokens: list[int]) -> None:
        """Has the supervisor remember that these messages have finished, in case they are delivered again."""
        with self._lock:
            self._heartbeat.finished += tokens
        self.send_within()

    def ending(self, token: int, ending: Ending) -> None:
        """Reports a failed run. Waits until that is in the pipe, where it can be read even if this actor dies."""
        # Send the ending by itself, so that the log entries of many failures still go in one batch.
        with self._sending:
            is_free = not self._pipe.unsent
            if is_free:
                self._pipe.send(Heartbeat(self.ready, self.leaving, self._store, endings={token: ending}))
                if not self._pipe.unsent:
                    return
        if not is_free:
            with self._lock:
                self._heartbeat.endings[token] = ending
        self.flush_and_wait()

    def ask(self, query: Query) -> None:
        with self._lock:
            self._heartbeat.queries.append(query)
        self._send_now()

    def wake(self, jobs: list[str]) -> None:
        """Announces that the store has new work for these jobs."""
        with self._lock:
            self._heartbeat.wake += jobs
        self._send_now()

    def settle(self, job: str, run: str) -> None:
        """Reports that this run's `once` records may expire, since no retry or replay will need them."""
        with self._lock:
            self._heartbeat.settled.setdefault(job, []).append(run)
        self.send_within(ROUTINE)

    def stop_run(self, token: int) -> None:
        """Has the supervisor stop a cancelled run, as if it had timed out."""
        with self._lock:
            self._heartbeat.to_stop.append(token)
        self.send_within()

    def ping_monitor(self, ping: MonitorPing) -> None:
        """Sends at once, since the run that is starting may kill this actor."""
        with self._lock:
            self._heartbeat.monitor_pings.append(ping)
        self._send_now()

    def describe_runs(self, request: int, details: dict[int, RunDetails]) -> None:
        """Answers the `DetailsRequest` with this number."""
        with self._lock:
            self._heartbeat.run_details[request] = details
        self.send_within(0)

    def store_letter(self, request: LetterRequest) -> None:
        with self._lock:
            self._heartbeat.letters.append(request)
        self._send_now()

    def _send_now(self) -> None:
        self.flush()
        if self._pipe.unsent:
            self.send_within()

    def send_within(self, delay: float = BATCHING) -> None:
        """Has the next heartbeat go out no later than `delay` after the last one."""
        if delay < self._due_after:
            self._due_after = delay
            self.wakeup.wake()

    def run(self, on_update: Callable[[ActorUpdate], None], receive_signals: Callable[[list[int]], None]) -> None:
        """Sends heartbeats and reads updates, for ever. Call it on a thread of its own.

        This thread goes on while handlers run, so its heartbeats let the supervisor tell a busy actor from a frozen
        one.
        """
        last = 0.0
        while True:
            writing = [self._pipe.fileno()] if self._pipe.unsent else []
            is_asked = False
            wait: float | None = None
            if writing:
                wait = 1
            elif self._due_after < math.inf:
                wait = last + self._due_after - uptime()
            ready = wait_for([self._pipe.fileno(), self.wakeup.fileno()], writing, wait)
            receive_signals(self.wakeup.take_signals() if self.wakeup.fileno() in ready else [])
            for update in self._pipe.receive():
                self.followed = self.followed if update.followed is None else update.followed
                is_asked |= update.ping
                if update != _PING:
                    on_update(update)
            if self._pipe.closed:
                os.killpg(0, signal.SIGKILL)  # the supervisor has died. On Linux the kernel has killed us already
            if is_asked or writing or uptime() >= last + self._due_after:
                last = uptime()
                self.flush()

    def flush(self) -> None:
        """Sends a heartbeat now, unless the last one is still not wholly in the pipe."""
        with self._sending:
            self._pipe.flush()
            if self._pipe.unsent:
                return
            with self._lock:
                heartbeat = self._heartbeat
                self._heartbeat = Heartbeat()
                self._due_after = math.inf
                if self._dropped_entries:
                    text = f"{self._dropped_entries:,} lines came too fast to be logged"
                    heartbeat.log_entries.append(LogEntry("log", self.pool, text, logging.WARNING, at=time.time()))
                heartbeat.ready = self.ready
                heartbeat.leaving = self.leaving
                heartbeat.store = self._store
                heartbeat.job_states = list(self._job_states.values())
                heartbeat.counters = self.take_counters()
                self._job_states = {}
                self._dropped_entries = 0
            self._pipe.send(heartbeat)

    def flush_and_wait(self) -> None:
        """Sends all that is waiting. It waits a second at most, since the supervisor may be frozen."""
        deadline = uptime() + 1
        for _ in range(2):  # first the rest of the last heartbeat, then a new one
            was_stuck = bool(self._pipe.unsent)
            self.flush()
            while self._pipe.unsent and wait_for([], [self._pipe.fileno()], deadline - uptime()):
                with self._sending:
                    self._pipe.flush()
            if not was_stuck:
                break


class Letters:
    """Hands dead letters to the supervisor to publish (task rule 8). Only the dispatcher may call its methods."""

    def __init__(self, supervisor: SupervisorPipe, hooks: list[str]) -> None:
        self._supervisor = supervisor
        self._hooks = hooks
        self._numbers = itertools.count()
        self._waiting: dict[int, Callable[[bool], object]] = {}

    def store(self, letter: DeadLetter, then: Callable[[bool], object], token: int = 0, query: int = 0) -> None:
        """Asks the supervisor to store a dead letter, and later calls `then` with whether it was stored.

        A letter is refused only if `token` is given, and another actor has asked about that message since our `query`.
        """
        number = next(self._numbers)
        self._waiting[number] = then
        self._supervisor.store_letter(LetterRequest(number, letter, self._hooks, token, query))

    def hear(self, letters: dict[int, bool]) -> None:
        """Takes the supervisor's answers: whether each letter, by its request's number, was stored."""
        for number, stored in letters.items():
            self._waiting.pop(number)(stored)
