"""The methods that only a tracked task has. What they need is imported at their first call."""

from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, Generic, TypeVar, Unpack, cast, overload

from actors.durations import Duration
from actors.options import ScheduleName, ScheduleOptions
from actors.sending import in_thread

if TYPE_CHECKING:
    from actors.jobs import Task
    from actors.store.status import RunStatus, ScheduleStatus

R = TypeVar("R")
T = TypeVar("T")


class Tracked(Generic[R]):
    """Each first overload is for an async handler, whose result is what its coroutine returns."""

    def _tracked(self, what: str) -> "Task[Any, Any]":
        task = cast("Task[Any, Any]", self)
        task.require_tracking(what)
        return task

    async def _in_a_thread(self, function: Any, *arguments: object) -> Any:
        return await in_thread(cast("Task[Any, Any]", self).app, lambda: function(*arguments))

    @overload
    def status(self: "Tracked[Coroutine[Any, Any, T]]", id: str) -> "RunStatus[T]": ...
    @overload
    def status(self, id: str) -> "RunStatus[R]": ...
    def status(self, id: str) -> "RunStatus[Any]":
        """Raises `UnknownRun` if this task has no such run."""
        from actors.client import tracking

        return tracking.status(self._tracked("status()"), id)

    @overload
    async def status_async(self: "Tracked[Coroutine[Any, Any, T]]", id: str) -> "RunStatus[T]": ...
    @overload
    async def status_async(self, id: str) -> "RunStatus[R]": ...
    async def status_async(self, id: str) -> Any:
        return await self._in_a_thread(self.status, id)

    @overload
    def wait(self: "Tracked[Coroutine[Any, Any, T]]", id: str, timeout: Duration | None = None) -> T: ...
    @overload
    def wait(self, id: str, timeout: Duration | None = None) -> R: ...
    def wait(self, id: str, timeout: Duration | None = None) -> Any:
        """Gives the result. Raises `RunFailed` if the run ends otherwise than in success, or `TimeoutError`."""
        from actors.client import tracking

        task = self._tracked("wait()")
        status = task.app.destination.wait(task, tracking.clean_id(id), tracking.time_limit(timeout))
        return tracking.result_of(task, status)

    @overload
    async def wait_async(self: "Tracked[Coroutine[Any, Any, T]]", id: str, timeout: Duration | None = None) -> T: ...
    @overload
    async def wait_async(self, id: str, timeout: Duration | None = None) -> R: ...
    async def wait_async(self, id: str, timeout: Duration | None = None) -> Any:
        from actors.client import tracking

        task = self._tracked("wait_async()")
        status = await task.app.destination.wait_async(task, tracking.clean_id(id), tracking.time_limit(timeout))
        return tracking.result_of(task, status)

    def cancel(self, id: str) -> "RunStatus[Any]":
        """Gives the status afterwards. A run that waits never starts, and one that is running is asked to stop."""
        from actors.client import tracking

        return tracking.cancel(self._tracked("cancel()"), id)

    async def cancel_async(self, id: str) -> "RunStatus[Any]":
        return cast("RunStatus[Any]", await self._in_a_thread(self.cancel, id))

    def schedule(self, name: ScheduleName, **options: Unpack[ScheduleOptions]) -> None:
        """Makes or changes a schedule. With the same values as before, its next slot does not move."""
        self._tracked("schedule()").sender.schedule(name, **options)

    async def schedule_async(self, name: ScheduleName, **options: Unpack[ScheduleOptions]) -> None:
        await self._tracked("schedule_async()").sender.schedule_async(name, **options)

    def unschedule(self, name: ScheduleName) -> bool:
        """Says whether there was such a schedule. A run that is under way finishes."""
        return self._tracked("unschedule()").sender.unschedule(name)

    async def unschedule_async(self, name: ScheduleName) -> bool:
        return await self._tracked("unschedule_async()").sender.unschedule_async(name)

    def schedules(self) -> "list[ScheduleStatus]":
        """All of this task's, by name."""
        from actors.client import tracking

        return tracking.all_schedules(self._tracked("schedules()"))

    async def schedules_async(self) -> "list[ScheduleStatus]":
        return cast("list[ScheduleStatus]", await self._in_a_thread(self.schedules))
