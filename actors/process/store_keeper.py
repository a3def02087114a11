"""An actor's one thread for the store. It renews the lease, and calls each part that uses the store, one by one."""

import logging
import math
import random
import threading
import time
from typing import Protocol

from actors.errors import StoreUnavailable
from actors.linux import uptime
from actors.process.consumer import Actor
from actors.protocol.actor_messages import UPKEEP, LogEntry
from actors.store import presence
from actors.store.errors import Conflict
from actors.store.key_claims import KeyClaims
from actors.store.lease import Lease
from actors.store.migrations import check_rights
from actors.store.store import GuardedStore

IDLE_CHECK = 30.0  # an idle actor holds no connection, but connects at least this often to check the store
_LINGER = 5.0  # seconds for which an actor keeps its connection after its last statement
# Seconds before the next try, after a conflict between transactions and after the store was unavailable.
_AFTER_CONFLICT = 0.02
_AFTER_FAILURE = 0.5


class Part(Protocol):
    """Something in an actor that uses the store. Only the `StoreKeeper`'s thread calls its methods."""

    def tend(self) -> float:
        """Does a bounded amount of work on the store. Returns the uptime by which to be called again."""

    def on_store_away(self) -> None:
        """Called after each failed try while the store is unavailable. A failed statement may have taken effect."""

    @property
    def is_holding(self) -> bool:
        """Whether this part has claimed rows or keys under the lease."""


class StoreKeeper:
    def __init__(self, actor: Actor) -> None:
        self._actor = actor
        self.db = GuardedStore(actor.assignment.store, actor.app.name)
        self.lease = Lease(self.db, actor.assignment.id, actor.lease_timer, uptime)
        self.problem = ""  # why the store cannot be used, or empty. A change wakes every job's consumer
        self.keys = KeyClaims(self.lease, self.nudge, lambda: actor.supervisor.wake([UPKEEP]))
        self.parts: list[Part] = [self.keys]
        self._nudged = threading.Event()
        self._next_check = 0.0
        self._conflict = ""

    def nudge(self) -> None:
        """Wakes the keeper's thread, so that it calls every part now. Any thread may call this."""
        if not self._nudged.is_set():
            self._nudged.set()

    def run(self) -> None:
        while True:
            self._nudged.clear()
            try:
                with self.db.in_use():
                    wake = self._step_parts()
            except StoreUnavailable as error:
                self._set_problem(str(error))
                self.lease.doubt()
                for part in self.parts:
                    part.on_store_away()
                self.lease.enforce(self._is_holding)
                time.sleep(_AFTER_FAILURE)
            else:
                self._nudged.wait(wake - uptime())

    @property
    def _is_holding(self) -> bool:
        return any(part.is_holding for part in self.parts)

    def _step_parts(self) -> float:
        """Calls each part once, renewing the lease between them. Returns the uptime by which to be called again."""
        if self.problem or uptime() >= self._next_check:
            self._check()
        wake = self._next_check
        for part in self.parts:
            try:
                if self._is_holding:
                    self.lease.keep()
                wake = min(wake, part.tend())
            except Conflict as error:
                self._note_conflict(str(error))
                wake = min(wake, uptime() + _AFTER_CONFLICT)
        self._set_problem("")
        is_holding = self._is_holding
        self.lease.enforce(is_holding)
        if is_holding:
            return min(wake, self.lease.next_renewal)
        if time.monotonic() >= self.db.last_used + _LINGER:
            self.db.release()
        return min(wake, uptime() + _LINGER if self.db.is_connected and self.db.is_postgres else math.inf)

    def _check(self) -> None:
        """Checks that the store can be used, and tells the supervisor which store it is."""
        self._actor.supervisor.use_store(self.db.verify())
        if not (self.db.is_postgres or self.lease.has_file_lock):
            self.lease.has_file_lock = presence.show(self.db.location, self.lease.owner)
        if self.problem:  # a read-only or full store still answers, so only a write shows that it is back
            self.lease.keep()
            check_rights(self.db)
        elif not self._is_holding:
            self.db.release()
        self._next_check = uptime() + IDLE_CHECK * random.uniform(0.5, 1)  # so that actors do not connect all at once

    def _note_conflict(self, text: str) -> None:
        if text != self._conflict:
            self._conflict = text
            supervisor = self._actor.supervisor
            supervisor.say(LogEntry("store", supervisor.pool, f"{text}; it is tried again", logging.WARNING))

    def _set_problem(self, problem: str) -> None:
        supervisor = self._actor.supervisor
        if bool(problem) != bool(self.problem):
            text = f"{problem}; work that needs it waits" if problem else "the store is back"
            supervisor.say(LogEntry("store", supervisor.pool, text, logging.ERROR if problem else logging.INFO))
        if problem != self.problem:
            self.problem = problem
            for consumer in self._actor.dispatcher.consumers:
                self._actor.dispatcher.post(consumer)
