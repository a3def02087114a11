"""`Run`, which tells a handler about its current run, and the exceptions with which a handler can end that run."""

import logging
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, overload

from actors import client
from actors.definitions import AppDefinition
from actors.durations import Duration, seconds
from actors.errors import UsageError
from actors.formats import clip
from actors.lazy import to_thread
from actors.lifecycle import STOPPING
from actors.masking import Mask, arguments_in, shortened
from actors.protocol.history import LOG_LINES, LONGEST_ARGUMENTS, LONGEST_LOG_LINE, LogLine
from actors.retry import Outcome

if TYPE_CHECKING:
    from decimal import Decimal

    from actors.store.status import Progress, RunStatus

P = ParamSpec("P")
T = TypeVar("T")


class LongWork(Protocol):
    """What `Run` needs for its steps, cursors and waits. `actors/tracked/passes.py` implements it."""

    def step(self, name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any: ...
    async def step_async(self, name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any: ...
    def cursor(self, name: str, start: object) -> Any: ...
    async def cursor_async(self, name: str, start: object) -> Any: ...
    def advance(self, name: str, position: object) -> None: ...
    async def advance_async(self, name: str, position: object) -> None: ...
    def sleep(self, name: str, duration: float) -> None: ...
    async def sleep_async(self, name: str, duration: float) -> None: ...
    def receive(self, name: str, kind: Any, timeout: float | None) -> Any: ...
    async def receive_async(self, name: str, kind: Any, timeout: float | None) -> Any: ...


class Run:
    """One attempt at a message or a scheduled run, as its handler sees it. `current()` returns it.

    Perennial's own code changes it only through the subclass `ManagedRun`.
    """

    _app: AppDefinition  # set just before the handler is called
    _from_store = False  # true for a tracked run or a spare line's run, which go on while the broker is down
    _may_have_records = False  # whether this attempt or an earlier one may have called `once`
    _steps_recorded: set[str] | None = None  # the steps for which `once` has returned True in this attempt
    _stopping = STOPPING
    _has_seen_stopping = False  # if true, a `Stop` from the handler means "not now", and the work runs again later
    _first_failure: float | None = None  # by `time.monotonic`; set only for a retry under `give_up_after`
    # Only for a run that is a row in the store:
    _row = ""
    _limit_key: str | None = None
    _cancelled = False
    _progress: "Progress | None" = None
    _begin_long_work: Callable[[], LongWork] | None = None  # set only while the handler of a tracked task runs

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
        script = client.writing.recording_once(self._app, self.name, self._begin_once(step), self.id)
        is_first = client.transactions.run(db, script, "once_async")
        self._end_once(step, is_first)
        return is_first

    async def once_async(self, db: object, step: str = "") -> bool:
        await to_thread(self._app.destination.store(self._app).prepare)
        script = client.writing.recording_once(self._app, self.name, self._begin_once(step), self.id)
        is_first = await client.transactions.run_async(db, script, "once")
        self._end_once(step, is_first)
        return is_first

    def _begin_once(self, step: str) -> str:
        """Returns the text that `once` stores for this step, and notes that the run has called `once`."""
        if not isinstance(step, str) or not step.isprintable() or len(step) > 200:
            raise UsageError(f"step={step!r:.60} must be text of up to 200 characters.")
        self._may_have_records = True
        return f"{self.key or self.id}\n{step}".removesuffix("\n")

    def _end_once(self, step: str, is_first: bool) -> None:
        """Warns if `once` has returned False because of a record that this same attempt wrote.

        Most likely the handler has two transactions with one `step`, and is about to skip the second. It is no error,
        since a handler that repeats its transaction after losing the answer to a commit gets the same False, rightly.
        """
        if self._steps_recorded is None:
            self._steps_recorded = set()
        if is_first:
            self._steps_recorded.add(step)
        elif step in self._steps_recorded:
            logging.getLogger("perennial").warning(
                "once() returned False, since this attempt of %s has already called it with step=%r, so the work that"
                " it guards is skipped. Give each transaction its own step=, as in once(db, step='invoice').",
                self.name,
                step,
            )

    def progress(self, done: "float | Decimal", of: "float | Decimal | None" = None, text: str = "") -> None:
        """Reports a tracked run's progress. Call it as often as you like: only a few values a second are stored."""
        if not self._from_store:
            raise UsageError(f"progress() is for tracked tasks, and {self.name} keeps no row. Give it track=True.")
        self._progress = client.tracking.Progress.checked(done, of, text)

    # Long work. After a failure, a wait or a deploy, the handler starts again from its first line, and these methods
    # skip what has been recorded under each name.

    def step(self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Calls the function, and stores its result. Once that is stored, it returns the result without a call."""
        result: T = self._long_work("step").step(name, function, args, kwargs)
        return result

    @overload
    async def step_async(
        self, name: str, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    @overload
    async def step_async(self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    async def step_async(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Like `step`. A function that is not async is called on a thread."""
        return await self._long_work("step_async").step_async(name, function, args, kwargs)

    @overload
    def cursor(self, name: str, start: None = None) -> Any: ...
    @overload
    def cursor(self, name: str, start: T) -> T: ...
    def cursor(self, name: str, start: object = None) -> Any:
        """The position that `advance` was last given under this name, or else `start`."""
        return self._long_work("cursor").cursor(name, start)

    @overload
    async def cursor_async(self, name: str, start: None = None) -> Any: ...
    @overload
    async def cursor_async(self, name: str, start: T) -> T: ...
    async def cursor_async(self, name: str, start: object = None) -> Any:
        return await self._long_work("cursor_async").cursor_async(name, start)

    def advance(self, name: str, position: object) -> None:
        """Moves a cursor, and is a `checkpoint` too. Call it as often as you like.

        The position is stored a few times a second, and whenever the handler ends or a step is stored.
        """
        self._long_work("advance").advance(name, position)

    async def advance_async(self, name: str, position: object) -> None:
        await self._long_work("advance_async").advance_async(name, position)

    def sleep(self, name: str, duration: Duration) -> None:
        """Suspends the run, so that it holds no actor, until `duration` after it first got here."""
        self._long_work("sleep").sleep(name, _length_of_sleep(duration))

    async def sleep_async(self, name: str, duration: Duration) -> None:
        await self._long_work("sleep_async").sleep_async(name, _length_of_sleep(duration))

    @overload
    def receive(self, name: str, kind: type[T], *, timeout: Duration | None = None) -> T: ...
    @overload
    def receive(self, name: str, kind: object = Any, *, timeout: Duration | None = None) -> Any: ...
    def receive(self, name: str, kind: object = Any, *, timeout: Duration | None = None) -> Any:
        """Returns the value of the signal with this name, as the type `kind`. Until that comes, the run is suspended.

        Raises `TimeoutError` if it has not come within `timeout` of when the run first got here.
        """
        return self._long_work("receive").receive(name, kind, _length_of_wait(timeout))

    @overload
    async def receive_async(self, name: str, kind: type[T], *, timeout: Duration | None = None) -> T: ...
    @overload
    async def receive_async(self, name: str, kind: object = Any, *, timeout: Duration | None = None) -> Any: ...
    async def receive_async(self, name: str, kind: object = Any, *, timeout: Duration | None = None) -> Any:
        return await self._long_work("receive_async").receive_async(name, kind, _length_of_wait(timeout))

    def _long_work(self, method: str) -> LongWork:
        if begin := self._begin_long_work:
            return begin()
        if getattr(self._app.jobs[self.name], "is_tracked", False):
            raise UsageError(f"{method}() works only while the handler of {self.name} runs, and not before or after.")
        raise UsageError(
            f"{method}() is for tracked tasks, and {self.name} keeps no row. Use it in a task that has track=True."
        )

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


def _length_of_sleep(duration: Duration) -> float:
    return seconds(duration, "sleep's duration", least=0)


def _length_of_wait(timeout: Duration | None) -> float | None:
    return None if timeout is None else seconds(timeout, "timeout", least=0)


class ManagedRun(Run):
    """A `Run` with the methods by which Perennial's own code updates it, and reads what the handler has done."""

    body = b""  # the arguments as they were sent, with their secrets
    secret: tuple[str, ...] = ()  # the names that the job's `secret=` gives
    is_replayed = False  # whether an operator has sent the run again, after it had failed for good
    _mask: Mask | None = None
    has_progressed: Callable[[], bool] | None = None  # set once the handler uses long work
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
        if not self.body:
            return ""
        return Mask(shortened(arguments_in(self.body), LONGEST_ARGUMENTS), self._headers, self.secret).body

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

    def allow_long_work(self, begin: Callable[[], LongWork] | None) -> None:
        """Sets the function that gives this pass's `LongWork`, or clears it when the handler has ended."""
        self._begin_long_work = begin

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
    def counted_attempt(self) -> int:
        """The attempt as which a failure now would count. New steps and moved cursors start the count again."""
        return 1 if self.has_progressed and self.has_progressed() else self.attempt

    @property
    def failing_for(self) -> float:
        """Seconds since the first attempt failed. With `give_up_after`, it tells whether this attempt is the last."""
        return 0 if self._first_failure is None else time.monotonic() - self._first_failure

    @property
    def may_be_repeat(self) -> bool:
        """Before the handler is called: whether this message or row may have been run before."""
        return self._may_have_records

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


class Suspend(GiveWay):
    """Raised by `sleep` and `receive`, to end the handler's pass. Its text says what the run waits for."""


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
