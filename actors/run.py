"""What a handler can ask about its run, and how it can end it."""

import threading
import time
from collections.abc import Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from actors import client
from actors.definitions import AppDefinition
from actors.durations import Duration, seconds
from actors.errors import UsageError
from actors.lazy import to_thread
from actors.lifecycle import STOPPING

if TYPE_CHECKING:
    from decimal import Decimal

    from actors.store.status import Progress, RunStatus


class Run:
    """One attempt at a slot or a message, as its handler sees it. Only `ManagedRun` changes it from outside."""

    _app: AppDefinition  # from when the handler is called
    _from_store = False  # it is a tracked run or a spare line's, which goes on while the broker is down
    _may_have_records = False  # of `once`, from this attempt or an earlier one
    _stopping = STOPPING
    _has_seen_stopping = False  # so a `Stop` that it raises means "not now", and does not end the work
    _first_failure: float | None = None  # by `time.monotonic`, if it is a retry under `give_up_after`
    # Of a tracked run:
    _row = ""
    _limit_key: str | None = None
    _cancelled = False
    _progress: "Progress | None" = None

    def __init__(
        self,
        name: str,
        id: str,
        attempt: int,
        due: float | None = None,
        key: str | None = None,
        sent: float | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.name, self.id, self.attempt, self._due, self.key = name, id, attempt, due, key
        self._sent, self._headers = sent, headers
        self._arguments: Mapping[str, Any] | None = None

    @property
    def arguments(self) -> Mapping[str, Any]:
        """By name, as the handler gets them. Those left to their defaults are not among them."""
        return MappingProxyType(self._arguments or {})

    @property
    def headers(self) -> Mapping[str, str]:
        """From `on_send`, or another producer's own text headers."""
        return MappingProxyType(self._headers or {})

    @property
    def sent(self) -> datetime | None:
        """When the message was first sent, in UTC and to the second."""
        return None if self._sent is None else datetime.fromtimestamp(self._sent, UTC)

    @property
    def due(self) -> datetime | None:
        """The slot of a loop or a schedule, in UTC."""
        return None if self._due is None else datetime.fromtimestamp(self._due, UTC)

    @property
    def stopping(self) -> bool:
        """Whether a long run should end early: it is cancelled, or a stop or a reload is waiting for it."""
        if self._stopping.is_set():
            self._has_seen_stopping = True
        return self._cancelled or self._has_seen_stopping

    @property
    def cancelled(self) -> bool:
        """Whether this tracked run has been cancelled."""
        return self._cancelled

    def checkpoint(self) -> None:
        """Ends the run here if it is `stopping`. Unless it is cancelled, it starts again later as the same attempt."""
        if self.stopping:
            raise GiveWay

    def once(self, db: object, step: str = "") -> bool:
        """False if a committed transaction has had this run's key, or else its id. Call it in the transaction.

        A run that has several transactions names each with `step`.
        """
        return client.transactions.run(
            db, client.writing.marking(self._app, self.name, self._mark(step), self.id), "once_async"
        )

    async def once_async(self, db: object, step: str = "") -> bool:
        await to_thread(self._app.destination.store(self._app).prepare)
        return await client.transactions.run_async(
            db, client.writing.marking(self._app, self.name, self._mark(step), self.id), "once"
        )

    def _mark(self, step: str) -> str:
        if not isinstance(step, str) or not step.isprintable() or len(step) > 200:
            raise UsageError(f"step={step!r:.60} must be text of up to 200 characters.")
        self._may_have_records = True
        return f"{self.key or self.id}\n{step}".removesuffix("\n")

    def progress(self, done: "float | Decimal", of: "float | Decimal | None" = None, text: str = "") -> None:
        """Call it as often as you like: the latest value is stored a few times a second."""
        if not self._from_store:
            raise UsageError(f"progress() is for tracked tasks, and {self.name} keeps no row. Give it track=True.")
        self._progress = client.tracking.Progress.checked(done, of, text)

    @property
    def after(self) -> "list[RunStatus[Any]]":
        """The runs that this one has waited for, as they are now."""
        return client.tracking.awaited_by(self._app, self.name, self._row) if self._row else []

    def hold_back(self, duration: Duration) -> None:
        """Lets no run of this one's key start for a time, under its limit and on any host."""
        client.tracking.hold_back(
            self._app.jobs[self.name], self._limit_key, seconds(duration, "hold_back's duration", least=0)
        )

    def __repr__(self) -> str:
        return f"Run(name={self.name!r}, id={self.id!r}, attempt={self.attempt})"


class ManagedRun(Run):
    """A run as the engine sees it: what the engine tells the handler, and what it learns from the handler."""

    def begin(self, app: AppDefinition) -> None:
        """Call it just before the handler."""
        self._app = app

    def set_arguments(self, arguments: Mapping[str, Any]) -> None:
        self._arguments = arguments

    def set_row(self, id: str, limit_key: str | None) -> None:
        """For a run that is a row in the store."""
        self._from_store = True
        self._row = id
        self._limit_key = limit_key

    def set_stored_slot(self, due: float, limit_key: str | None) -> None:
        """For a slot of a schedule that is a row in the store."""
        self._from_store = True
        self._due = due
        self._limit_key = limit_key

    def note_earlier_attempt(self) -> None:
        """The handler may have been called for this work before, and may then have called `once`."""
        self._may_have_records = True

    def note_failing_for(self, duration: float) -> None:
        """For a retry under `give_up_after`, whose first attempt failed this long ago."""
        self._first_failure = time.monotonic() - duration

    def cancel(self) -> None:
        self._cancelled = True

    def ask_to_give_way(self) -> None:
        """Asks only this run. An actor asks all of its runs, by setting `STOPPING`."""
        self._stopping = threading.Event()
        self._stopping.set()

    @property
    def failing_for(self) -> float:
        """How long ago its first attempt failed, for those who must know whether this one is the last."""
        return 0 if self._first_failure is None else time.monotonic() - self._first_failure

    @property
    def has_seen_stopping(self) -> bool:
        """Whether the handler has learnt that it should give way."""
        return self._has_seen_stopping

    @property
    def latest_progress(self) -> "Progress | None":
        return self._progress

    def is_from_store_of(self, app: AppDefinition) -> bool:
        return self._from_store and self._app is app

    def has_records_to_settle(self, then: str) -> bool:
        """Whether it may have records of `once` that no retry or replay will need. A dead slot is never run again."""
        is_over = then in ("succeeded", "stopped", "duplicate", "expired", "cancelled")
        return self._may_have_records and (is_over or (then == "dead" and self._due is not None))


RUN: ContextVar[ManagedRun | None] = ContextVar("run", default=None)


def current() -> Run:
    """The run that this code is part of."""
    return current_managed()


def current_managed() -> ManagedRun:
    if (run := RUN.get()) is None:
        raise UsageError("current() works only inside a run. To call a handler in a test, use actors.testing.")
    return run


class Interrupt(BaseException):
    """Raised in a plain handler at its timeout. Not an `Exception`, so that its own retry loop does not swallow it."""


class GiveWay(BaseException):
    """Raised by `checkpoint`. Not an `Exception`, so that the handler's own `except Exception` does not swallow it."""


class Stop(Exception):
    """Ends a task with no retry, or stops a loop until someone resumes it."""


class Reject(Exception):
    """Fails the run with no retry."""


class Snooze(Exception):
    """Runs the same work again after a while, without spending an attempt."""

    def __init__(self, duration: Duration) -> None:
        super().__init__(duration)
        self.seconds = seconds(duration, "Snooze's duration", least=0)
