"""The classes for loops, tasks, `on_dead` jobs and spare lines. Calling a job directly calls its function."""

import contextlib
from collections.abc import Callable, Coroutine, Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, Unpack, overload

import msgspec

from actors import client
from actors import options as check
from actors.definitions import MOST_CONCURRENCY, AppDefinition, Job, Queued, TaskDefinition, in_thread
from actors.durations import Duration, seconds, show
from actors.errors import UsageError
from actors.lazy import to_thread
from actors.options import ScheduleName, ScheduleOptions
from actors.protocol.specs import JobSpec
from actors.scheduling import monitors
from actors.scheduling.plan import LoopRules
from actors.sending import Sender, SendOptions, headers_for_a_send

if TYPE_CHECKING:
    from actors.store.status import RunStatus, ScheduleStatus

P = ParamSpec("P")
R = TypeVar("R")

T = TypeVar("T")


class Loop(Job[P, R]):
    """A job that runs on a schedule, one run at a time over all hosts."""

    kind = "loop"

    def __init__(self, app: AppDefinition, function: Callable[P, R], options: Mapping[str, Any]) -> None:
        super().__init__(app, function, options)
        self._require_call(form="no arguments. For a loop with a payload, use a task that raises Snooze")
        lease = seconds(options.get("lease", 60), "lease", least=2)
        self.rules = LoopRules(self.name, check.schedule(options, f"{app.name} {self.name}"), self.retry, lease)
        self.monitor = monitors.read(
            options.get("monitor"), f"{app.name}-{self.name}", self.rules.schedule, self.timeout, self.retry
        )
        self.route = app.topology.loop(self.name)

    @property
    def queue_name(self) -> str:
        return self.route.key

    def trigger(self) -> None:
        """Runs the loop one extra time, after any run that is under way, as the `trigger` command does."""
        self.app.destination.trigger(self)

    async def trigger_async(self) -> None:
        await to_thread(self.trigger)

    def spec(self) -> JobSpec:
        spec = self._spec(str(self.rules.schedule), self.route)
        with contextlib.suppress(UsageError):  # its time zone has no name, so only its code can tell its slots
            return msgspec.structs.replace(spec, rule=self.rules.schedule.write())
        return spec


class DeadHook(Queued[P, R]):
    """An `on_dead` job, which is called with each dead letter."""

    kind = "dead hook"

    def __init__(self, app: AppDefinition, function: Callable[P, R], options: Mapping[str, Any]) -> None:
        super().__init__(app, function, options)
        self._require_call(None, form="one argument, the dead letter")

    def spec(self) -> JobSpec:
        return self._spec("on dead letters", self.route)


class Task(TaskDefinition[P, R]):
    """A task, or a subscriber: a task that runs when an event is published."""

    def __init__(
        self, app: AppDefinition, function: Callable[P, R], options: Mapping[str, Any], event: str = ""
    ) -> None:
        super().__init__(app, function, options, event)
        self.sender = Sender(self, SendOptions.of(self))

    def send(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """Sends the task with these arguments. Returns its id once the broker or the store has accepted it."""
        return self.sender.send(*args, **kwargs)

    async def send_async(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        return await self.sender.send_async(*args, **kwargs)

    def send_many(self, each: Iterable[Mapping[str, Any]]) -> list[str]:
        """Sends one message for each mapping of arguments. All are checked before any is sent."""
        return self.sender.send_many(each)

    async def send_many_async(self, each: Iterable[Mapping[str, Any]]) -> list[str]:
        return await self.sender.send_many_async(each)

    def later(self, when: Duration | datetime) -> Sender[P]:
        """Returns a sender that delays the task. `when` is a duration from the send, or an aware datetime."""
        return self.sender.later(when)

    def expires(self, when: Duration | datetime) -> Sender[P]:
        """Returns a sender whose tasks are dropped if they have not started by `when`.

        `when` is a duration from the time at which the task is due, or an aware datetime.
        """
        return self.sender.expires(when)

    def within(self, db: object) -> Sender[P]:
        """Returns a sender that writes tasks in the open transaction on `db`. They run only if it commits."""
        return self.sender.within(db)

    def after(self, ids: Iterable[str], *, always: bool = False) -> Sender[P]:
        """Returns a sender whose tasks wait for these tracked runs to succeed or, with `always`, to end in any way."""
        return self.sender.after(ids, always=always)

    # The methods below are for tracked tasks, whose runs are rows in the store. Where a method has two overloads, the
    # first is for an async handler, and gives the type that the coroutine returns.

    @overload
    def status(self: "Task[P, Coroutine[Any, Any, T]]", id: str) -> "RunStatus[T]": ...
    @overload
    def status(self, id: str) -> "RunStatus[R]": ...
    def status(self, id: str) -> "RunStatus[Any]":
        """Returns the status of a run. Raises `UnknownRun` if this task has no such run."""
        self.require_tracking("status()")
        return client.tracking.status(self, id)

    @overload
    async def status_async(self: "Task[P, Coroutine[Any, Any, T]]", id: str) -> "RunStatus[T]": ...
    @overload
    async def status_async(self, id: str) -> "RunStatus[R]": ...
    async def status_async(self, id: str) -> Any:
        return await in_thread(self.app, lambda: self.status(id))

    @overload
    def wait(self: "Task[P, Coroutine[Any, Any, T]]", id: str, timeout: Duration | None = None) -> T: ...
    @overload
    def wait(self, id: str, timeout: Duration | None = None) -> R: ...
    def wait(self, id: str, timeout: Duration | None = None) -> Any:
        """Waits for a run, and returns its result. Raises `RunFailed` if it does not succeed, or `TimeoutError`."""
        self.require_tracking("wait()")
        status = self.app.destination.wait(self, client.tracking.clean_id(id), client.tracking.time_limit(timeout))
        return client.tracking.result_of(self, status)

    @overload
    async def wait_async(self: "Task[P, Coroutine[Any, Any, T]]", id: str, timeout: Duration | None = None) -> T: ...
    @overload
    async def wait_async(self, id: str, timeout: Duration | None = None) -> R: ...
    async def wait_async(self, id: str, timeout: Duration | None = None) -> Any:
        self.require_tracking("wait_async()")
        status = await self.app.destination.wait_async(
            self, client.tracking.clean_id(id), client.tracking.time_limit(timeout)
        )
        return client.tracking.result_of(self, status)

    def cancel(self, id: str) -> "RunStatus[Any]":
        """Cancels a run, and returns its new status. A waiting run never starts, and a running one is asked to stop."""
        self.require_tracking("cancel()")
        return client.tracking.cancel(self, id)

    async def cancel_async(self, id: str) -> "RunStatus[Any]":
        return await in_thread(self.app, lambda: self.cancel(id))

    def signal(self, id: str, name: str, value: object = None) -> bool:
        """Gives a run the value for its `receive(name)`, whether it waits already or gets there later.

        Returns False, and stores nothing, if the run has a signal of that name already or its wait has timed out.
        Raises `UnknownRun` or `RunEnded`.
        """
        return self.sender.signal(id, name, value)

    async def signal_async(self, id: str, name: str, value: object = None) -> bool:
        return await self.sender.signal_async(id, name, value)

    def schedule(self, name: ScheduleName, **options: Unpack[ScheduleOptions]) -> None:
        """Creates or updates a schedule. Repeating the call with the same values does not move its next run."""
        self.require_tracking("schedule()")
        self.sender.schedule(name, **options)

    async def schedule_async(self, name: ScheduleName, **options: Unpack[ScheduleOptions]) -> None:
        self.require_tracking("schedule_async()")
        await self.sender.schedule_async(name, **options)

    def unschedule(self, name: ScheduleName) -> bool:
        """Removes a schedule, and returns whether it existed. A run that is under way finishes."""
        self.require_tracking("unschedule()")
        return self.sender.unschedule(name)

    async def unschedule_async(self, name: ScheduleName) -> bool:
        self.require_tracking("unschedule_async()")
        return await self.sender.unschedule_async(name)

    def schedules(self) -> "list[ScheduleStatus]":
        """This task's schedules, sorted by name. In an app with `scope=`, only those of the caller's scope."""
        self.require_tracking("schedules()")
        return client.tracking.all_schedules(self, headers_for_a_send(self.app) if self.app.scope else None)

    async def schedules_async(self) -> "list[ScheduleStatus]":
        return await in_thread(self.app, self.schedules)


class SpareLine(Job[P, R]):
    """A job whose function reads rows from the user's table, and which runs `handler` for each row."""

    kind = "spare line"

    def __init__(
        self, app: AppDefinition, function: Callable[P, R], options: Mapping[str, Any], handler: object
    ) -> None:
        super().__init__(app, function, options)
        self._require_call(None, None, form="two arguments: the position to read after, and the most rows to return")
        if not isinstance(handler, Task) or handler.app is not app:
            raise UsageError(f"The handler of the spare line {self.name} must be a task or subscriber of this app.")
        if handler.once_per is None:
            raise UsageError(f"{handler.name} needs once_per= to have a spare line, or both lines would run each row.")
        if options.get("start") is None:
            raise UsageError(
                f"The spare line {self.name} needs start=, the position after which it begins: 0 for every row there"
                " has ever been, or today's last position for new rows only."
            )
        self.handler: Task[Any, Any] = handler
        self.retry = handler.retry
        self.start = options["start"]
        self._position: Any = tuple[*map(type, self.start)] if isinstance(self.start, tuple) else type(self.start)  # type: ignore[misc]
        self.write_position(self.start)
        self.every = seconds(options.get("every", "5s"), "every", least=check.SHORTEST_PERIOD)
        self.batch = check.whole(options.get("batch", 100), "batch", 10_000)
        self.lag = seconds(options.get("lag", "30s"), "lag", least=0)
        self.trail = seconds(options.get("trail", max(3600, 2 * self.lag)), "trail", least=self.lag)
        self.concurrency = check.whole(options.get("concurrency", handler.concurrency), "concurrency", MOST_CONCURRENCY)
        self.memory = self.memory or handler.memory

    def write_position(self, position: object) -> str:
        """Encodes a cursor position as JSON. Raises `UsageError` unless it would be read back unchanged."""
        try:
            text = msgspec.json.encode(position).decode()
            if self.read_position(text) == position:
                return text
        except TypeError:
            pass
        raise UsageError(f"{self.name} cannot store the position {position!r:.60}. Use numbers, text, times or tuples.")

    def read_position(self, text: str) -> Any:
        """Decodes a stored cursor position, as the type of `start=`."""
        try:
            return msgspec.json.decode(text, type=self._position)
        except msgspec.DecodeError as error:
            raise UsageError(
                f"The position {text:.60} does not have the type of start={self.start!r:.60} in {self.name}: {error}."
                " Change start=, or move the cursor."
            ) from None

    def spec(self) -> JobSpec:
        return self._spec(
            f"every {show(self.every)}, for {self.handler.name}",
            None,
            keyed=True,
            handler=self.handler.name,
            terms=self.handler.terms,
        )
