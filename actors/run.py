"""`Run`, which tells a handler about its current run, and the exceptions with which a handler can end that run."""

import logging
import threading
import time
from collections import deque
from collections.abc import Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from actors import client
from actors.definitions import AppDefinition
from actors.durations import Duration, seconds
from actors.errors import UsageError
from actors.formats import clip
from actors.lazy import to_thread
from actors.lifecycle import STOPPING
from actors.masking import Mask, shortened
from actors.protocol.history import LOG_LINES, LONGEST_ARGUMENTS, LONGEST_LOG_LINE, LogLine
from actors.retry import Outcome

if TYPE_CHECKING:
    from decimal import Decimal

    from actors.store.status import Progress, RunStatus


class Run:
    """One attempt at a message or a scheduled run, as its handler sees it. `current()` returns it.

    Perennial's own code changes it only through the subclass `ManagedRun`.
    """

    _app: AppDefinition  # set just before the handler is called
    _from_store = False  # true for a tracked run or a spare line's run, which go on while the broker is down
    _may_have_records = False  # whether this attempt or an earlier one may have called `once`
    _stopping = STOPPING
    _has_seen_stopping = False  # if true, a `Stop` from the handler means "not now", and the work runs again later
    _first_failure: float | None = None  # by `time.monotonic`; set only for a retry under `give_up_after`
    # Only for a run that is a row in the store:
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
        self.name = name
        self.id = id
        self.attempt = attempt
        self._due = due
        self.key = key
        self._sent = sent
        self._headers = headers
        self._arguments: Mapping[str, Any] | None = None

    @property
    def arguments(self) -> Mapping[str, Any]:
        """The handler's arguments by name. Those that were left to their defaults are missing."""
        return MappingProxyType(self._arguments or {})

    @property
    def headers(self) -> Mapping[str, str]:
        """The message's headers: those from `on_send` hooks, or the text headers that another producer has set."""
        return MappingProxyType(self._headers or {})

    @property
    def sent(self) -> datetime | None:
        """When the message was first sent, in UTC and to the second."""
        return None if self._sent is None else datetime.fromtimestamp(self._sent, UTC)

    @property
    def due(self) -> datetime | None:
        """The time, in UTC, for which a loop or a schedule planned this run. None for other runs."""
        return None if self._due is None else datetime.fromtimestamp(self._due, UTC)

    @property
    def stopping(self) -> bool:
        """Whether a long run should end early: it is cancelled, or a stop or a reload is waiting for it.

        If the handler has read True here because of a stop or a reload, and then raises `Stop`, the work runs again
        later.
        """
        if self._stopping.is_set():
            self._has_seen_stopping = True
        return self._cancelled or self._has_seen_stopping

    @property
    def cancelled(self) -> bool:
        """Whether this tracked run has been cancelled."""
        return self._cancelled

    def checkpoint(self) -> None:
        """Ends the run here if `stopping` is true. Unless it was cancelled, it runs again later as the same attempt."""
        if self.stopping:
            raise GiveWay

    def once(self, db: object, step: str = "") -> bool:
        """Makes a transaction's work commit only once, even if the run is repeated. Skip the work if it returns False.

        It records the run's `once_per=` key, or else its id, in the open transaction on `db`. It returns False if a
        committed transaction has recorded that before. If a run has several transactions, give each its own `step`.
        """
        return client.transactions.run(
            db, client.writing.recording_once(self._app, self.name, self._begin_once(step), self.id), "once_async"
        )

    async def once_async(self, db: object, step: str = "") -> bool:
        await to_thread(self._app.destination.store(self._app).prepare)
        return await client.transactions.run_async(
            db, client.writing.recording_once(self._app, self.name, self._begin_once(step), self.id), "once"
        )

    def _begin_once(self, step: str) -> str:
        """Returns the text that `once` stores for this step, and notes that the run has called `once`."""
        if not isinstance(step, str) or not step.isprintable() or len(step) > 200:
            raise UsageError(f"step={step!r:.60} must be text of up to 200 characters.")
        self._may_have_records = True
        return f"{self.key or self.id}\n{step}".removesuffix("\n")

    def progress(self, done: "float | Decimal", of: "float | Decimal | None" = None, text: str = "") -> None:
        """Reports a tracked run's progress. Call it as often as you like: only a few values a second are stored."""
        if not self._from_store:
            raise UsageError(f"progress() is for tracked tasks, and {self.name} keeps no row. Give it track=True.")
        self._progress = client.tracking.Progress.checked(done, of, text)

    @property
    def after(self) -> "list[RunStatus[Any]]":
        """The current status of each run that this one waited for through `Task.after`."""
        return client.tracking.awaited_by(self._app, self.name, self._row) if self._row else []

    def hold_back(self, duration: Duration) -> None:
        """Pauses this run's `Limit` on all hosts: no run with the same `per=` key starts for `duration`."""
        client.tracking.hold_back(
            self._app.jobs[self.name], self._limit_key, seconds(duration, "hold_back's duration", least=0)
        )

    def __repr__(self) -> str:
        return f"Run(name={self.name!r}, id={self.id!r}, attempt={self.attempt})"


class ManagedRun(Run):
    """A `Run` with the methods by which Perennial's own code updates it, and reads what the handler has done."""

    body = b""  # the arguments as they were sent, with their secrets
    secret: tuple[str, ...] = ()  # the names that the job's `secret=` gives
    is_replayed = False  # whether an operator has sent the run again, after it had failed for good
    _mask: Mask | None = None
    _log: deque[LogLine] | None = None
    _unfinished_line = ""

    @property
    def mask(self) -> Mask:
        """Hides this run's secrets. Pass any text of the run through it before that is logged, stored or shown."""
        if self._mask is None:
            self._mask = Mask(self.body, self._headers, self.secret, self._arguments)
        return self._mask

    def shown_arguments(self) -> str:
        """The arguments as JSON of bounded size, with secrets masked. It calls none of the user's code."""
        return Mask(shortened(self.body, LONGEST_ARGUMENTS), self._headers, self.secret).body if self.body else ""

    def note_log_line(self, level: int, text: str) -> None:
        """Keeps a masked line that the run has logged, in case the run fails."""
        if self._log is None:
            self._log = deque(maxlen=LOG_LINES)
        self._log.append((time.time(), level, text[:LONGEST_LOG_LINE]))

    def note_output(self, text: str) -> None:
        """Like `note_log_line`, for text that was printed. It may be part of a line, or many lines."""
        *lines, rest = (self._unfinished_line + text).rsplit("\n", LOG_LINES + 1)
        self._unfinished_line = rest[:LONGEST_LOG_LINE]
        for line in lines:
            self.note_log_line(logging.INFO, line)

    @property
    def last_log_lines(self) -> tuple[LogLine, ...]:
        return tuple((at, level, clip(text, LONGEST_LOG_LINE)) for at, level, text in list(self._log or ()))

    @property
    def slot(self) -> float | None:
        """`due` as a timestamp."""
        return self._due

    def progress(self, done: "float | Decimal", of: "float | Decimal | None" = None, text: str = "") -> None:
        super().progress(done, of, self.mask.text(text) if text and isinstance(text, str) else text)

    def begin(self, app: AppDefinition) -> None:
        """Called just before the handler."""
        self._app = app

    def set_arguments(self, arguments: Mapping[str, Any]) -> None:
        self._arguments = arguments
        self._mask = None

    def set_row(self, id: str, limit_key: str | None) -> None:
        """Marks the run as a tracked run, whose row in the store has this id."""
        self._from_store = True
        self._row = id
        self._limit_key = limit_key

    def set_stored_slot(self, due: float, limit_key: str | None) -> None:
        """Marks the run as one that a stored schedule planned for the time `due`."""
        self._from_store = True
        self._due = due
        self._limit_key = limit_key

    def note_earlier_attempt(self) -> None:
        """Notes that an earlier attempt may have run, and so may have left `once` records in the store."""
        self._may_have_records = True

    def note_failing_for(self, duration: float) -> None:
        """Notes how many seconds ago the first attempt failed, for a retry under `give_up_after`."""
        self._first_failure = time.monotonic() - duration

    def cancel(self) -> None:
        self._cancelled = True

    def ask_to_give_way(self) -> None:
        """Asks this run alone to end early. To ask all of its runs, an actor sets `STOPPING`."""
        self._stopping = threading.Event()
        self._stopping.set()

    @property
    def failing_for(self) -> float:
        """Seconds since the first attempt failed. With `give_up_after`, it tells whether this attempt is the last."""
        return 0 if self._first_failure is None else time.monotonic() - self._first_failure

    @property
    def has_seen_stopping(self) -> bool:
        """Whether the handler has read `stopping` and learnt that a stop or a reload is waiting."""
        return self._has_seen_stopping

    @property
    def latest_progress(self) -> "Progress | None":
        return self._progress

    def is_from_store_of(self, app: AppDefinition) -> bool:
        return self._from_store and self._app is app

    def has_records_to_settle(self, then: str) -> bool:
        """Whether the run may have left `once` records that can now be allowed to expire.

        That is so when the run can never be repeated. `then` is the `NextStep.kind` that follows it. After "dead", a
        task can still be replayed, but a scheduled run cannot.
        """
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
    """Raised in a sync handler at its timeout. Not an `Exception`, so that `except Exception` does not swallow it."""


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


class Concluded(Exception):
    """Ends a run with an outcome that an integration has decided, such as a retry after a given wait."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.text)
        self.outcome = outcome
