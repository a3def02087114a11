"""The thread that drives an actor's consumers, so that they keep talking to the broker while a handler runs."""

import heapq
import itertools
import math
import queue
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Protocol

from actors.broker.connection import Connection
from actors.broker.connector import Connector
from actors.errors import BrokerRefused, BrokerUnavailable
from actors.linux import uptime
from actors.process.threads import die
from actors.protocol.actor_messages import ActorUpdate


class Stepped(Protocol):
    """The members of a job's `Consumer` that the dispatcher uses. They are documented in that class."""

    wake: float

    def apply_update(self, update: ActorUpdate) -> bool: ...
    def attach(self, connection: Connection) -> None: ...
    def detach(self) -> None: ...
    def step(self) -> float: ...
    @property
    def finished(self) -> bool: ...


class Dispatcher:
    """Steps each consumer when something is posted for it or its timer is due, and tells it of new connections."""

    def __init__(self, connector: Connector) -> None:
        self.connector = connector
        self.connection: Connection | None = None
        self.consumers: Sequence[Stepped] = []
        self._inbox: queue.SimpleQueue[tuple[Stepped | None, Callable[[], object] | None]] = queue.SimpleQueue()
        self._changed = threading.Event()  # set when the connection fails, or the broker blocks or unblocks it
        self._stepping = threading.Lock()  # held while stepping. The dispatcher releases it only while it waits
        self._stepping.acquire()
        self._unattached = deque[Stepped]()  # the consumers that have not been given the current connection yet
        # A heap of (uptime, tie-breaker, consumer). An entry is stale unless its uptime equals its consumer's `wake`.
        self._timers: list[tuple[float, int, Stepped]] = []
        self._order = itertools.count()
        self._wanted: dict[Stepped, float] = {}  # when each needs its next step, which may be later than its timer
        self._due: dict[Stepped, None] = {}  # the consumers to step next, as an ordered set
        self._retiring = False
        self._has_stopped_reconnecting = False
        self.refusal = ""  # why the broker refuses the connection, if it does, as for a wrong password
        connector.on_change = self._changed.set
        connector.waits_out_alarms = True

    def post(self, consumer: Stepped | None, function: Callable[[], object] | None = None) -> None:
        """Calls the function on the dispatcher's thread, then steps the consumer. Any thread may call this."""
        self._inbox.put((consumer, function))

    def step_at_once(self, consumer: Stepped) -> None:
        """Like `post`. But if the dispatcher is waiting, the calling thread takes the step, which saves waking it."""
        if not self._stepping.acquire(blocking=False):
            self.post(consumer)
            return
        try:
            before = consumer.wake
            self._guarded(self._step, consumer)
            if consumer.wake < before or self._retiring:
                self.post(None)
        except BaseException:
            die()
        finally:
            self._stepping.release()

    def apply_update(self, update: ActorUpdate) -> None:
        self._retiring |= update.retire
        if update.alarm is not None:
            self.connector.alarm = update.alarm
            self._due.update(dict.fromkeys(self.consumers))
        self._due.update(dict.fromkeys(consumer for consumer in self.consumers if consumer.apply_update(update)))

    def keep_connected(self, on_trouble: Callable[[str], None]) -> None:
        """Replaces the connection whenever it fails. Give it its own thread, since connecting can take seconds."""
        told = ""
        told_at = 0.0

        def watch(connection: Connection) -> None:
            nonlocal told, told_at
            self.post(None, lambda: self._use(connection))
            while not connection.problem:
                if self._changed.wait(3):
                    self._changed.clear()
                    for consumer in self.consumers:
                        self.post(consumer)
                connection.check_confirms()
            if self._has_stopped_reconnecting:
                return
            self.post(None)
            # A problem that keeps coming back is reported only once.
            if connection.problem != told or uptime() > told_at + 2:
                told = connection.problem
                on_trouble(told)
            told_at = uptime()
            raise connection.lost()

        def note_refusal(error: Exception) -> None:
            if isinstance(error, BrokerRefused) and str(error) != self.refusal:
                on_trouble(str(error))
                self.post(None, lambda: self._note_refusal(str(error)))

        self.connector.keep_connected(watch, note_refusal)

    def _note_refusal(self, refusal: str) -> None:
        self.refusal = refusal
        self._due.update(dict.fromkeys(self.consumers))

    def stop_reconnecting(self) -> None:
        self._has_stopped_reconnecting = True

    def _use(self, connection: Connection) -> None:
        self._drop_failed_connection()
        if connection is not self.connection:
            self.connection = connection
            self._unattached = deque(self.consumers)
            self.refusal = ""

    def _drop_failed_connection(self) -> None:
        if self.connection and self.connection.problem:
            self.connection = None
            self._unattached.clear()
            for consumer in self.consumers:
                consumer.detach()
                self._due[consumer] = None

    def run(self, on_retired: Callable[[], None]) -> None:
        """Steps the consumers until the actor has been asked to retire and every consumer has finished."""
        self._due = dict.fromkeys(self.consumers)
        while not (self._retiring and all(consumer.finished for consumer in self.consumers)):
            self._receive()
            self._drop_failed_connection()
            if self.connection and self._unattached:  # one at a time, so that the first of many loops need not wait
                consumer = self._unattached.popleft()
                self._due[consumer] = None
                self._guarded(consumer.attach, self.connection)
            now = uptime()
            while self._timers and self._timers[0][0] <= now:
                at, _, consumer = heapq.heappop(self._timers)
                if at == consumer.wake:
                    self._due[consumer] = None
                    consumer.wake = math.inf
            due = self._due
            self._due = {}
            for consumer in due:
                self._guarded(self._step, consumer)
        on_retired()

    def _step(self, consumer: Stepped) -> None:
        self._wanted[consumer] = consumer.step()
        self._set_timer(consumer)

    def _set_timer(self, consumer: Stepped) -> None:
        if (wake := self._wanted[consumer]) < consumer.wake:
            consumer.wake = wake
            heapq.heappush(self._timers, (wake, next(self._order), consumer))

    def _postpone_timers(self) -> float:
        """Moves timers that are earlier than their consumers now want, and returns the uptime of the first timer.

        This saves needless wake-ups of the thread, which cost far more than a step.
        """
        while self._timers:
            at, _, consumer = self._timers[0]
            if at == self._wanted[consumer]:
                return at
            heapq.heappop(self._timers)
            if at == consumer.wake:
                consumer.wake = math.inf
                self._set_timer(consumer)
        return uptime() + 60

    def _receive(self) -> None:
        """Waits for a post or the next timer, and then calls every function that has been posted."""
        wait = 0 if self._unattached or self._due else self._postpone_timers() - uptime()
        self._stepping.release()
        try:
            items = [self._inbox.get(timeout=max(0, wait))]
        except queue.Empty:
            return
        finally:
            self._stepping.acquire()
        for consumer, function in items + [self._inbox.get() for _ in range(self._inbox.qsize())]:
            if function:
                self._guarded(function)
            if consumer:
                self._due[consumer] = None

    def _guarded(self, function: Callable[..., object], *args: object) -> None:
        """Calls the function. If it raises `BrokerUnavailable`, marks the connection as failed instead of raising."""
        try:
            function(*args)
        except BrokerUnavailable as error:
            if self.connection:
                self.connection.fail(str(error))
