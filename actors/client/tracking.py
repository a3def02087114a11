"""Implements the methods of a tracked task: `status`, `wait`, `cancel` and `schedules`."""

import contextlib
import dataclasses
import math
import re
from collections.abc import Mapping
from concurrent import futures
from typing import Any
from uuid import UUID

from actors import arguments, awaiting, scopes
from actors.client import runs, schedules
from actors.client.waiting import Wait, Waits
from actors.definitions import AppDefinition, Job, TaskDefinition
from actors.durations import LONGEST_BLOCK, Duration, seconds, show
from actors.errors import BadArguments, UnknownRun, UsageError
from actors.protocol.actor_messages import UPKEEP
from actors.store import tables
from actors.store.status import Progress as Progress  # for `Run.progress`
from actors.store.status import RunFailed, RunStatus, ScheduleStatus

_LONGEST_ID = 255


def decoded(app: AppDefinition, status: RunStatus[str]) -> RunStatus[Any]:
    """The status with its result decoded from text to the value that the handler returned."""
    task: Any = app.jobs.get(status.job)
    if status.result is None or not getattr(task, "is_tracked", False):
        plain = status.result and arguments.parse(status.result.partition("\n")[0].encode())["result"]
        return dataclasses.replace(status, result=plain)
    return dataclasses.replace(status, result=task.results.read(status.result))


def clean_id(id: object) -> str:
    if not isinstance(id, str | UUID):
        raise UsageError(f"A run's id is the text that send() returned, and {id!r:.60} is a {type(id).__name__}.")
    if not (text := str(id).strip()).isprintable() or len(text) > _LONGEST_ID:
        raise UnknownRun(f"{text!r:.60} is no run's id. Give the text that send() returned.")
    return text


def status(task: TaskDefinition[Any, Any], id: str) -> RunStatus[Any]:
    app = task.app
    id = clean_id(id)
    store = app.destination.store(app)
    spellings = [id, runs.as_ours(id)]
    found = store.use(lambda db: runs.find(db, task.name, spellings))
    for spelling in spellings:
        if spelling in found:
            return decoded(app, found[spelling])
    raise unknown(task, id)


def unknown(task: TaskDefinition[Any, Any], id: str) -> UnknownRun:
    if re.fullmatch("[0-9a-f]{4,31}", id.lower()):
        return UnknownRun(
            f"{task.name} has no run {id!r}. If that is the start of an id, as in `runs list`, give the whole id:"
            f" `runs show {id}` prints it."
        )
    return UnknownRun(
        f"{task.name} has no run {id!r:.60}. It may be another task's, or its transaction has not committed, or it"
        f" ended too long ago: one that has succeeded is kept for {show(task.keep_runs)}, by keep_runs=."
    )


def cancel(task: TaskDefinition[Any, Any], id: str) -> RunStatus[Any]:
    id = status(task, id).id
    cancel_in(task.app, task.name, id)
    return status(task, id)


def cancel_in(app: AppDefinition, job: str, id: str) -> bool:
    """Cancels a run of the job of this name, and returns whether the run was still waiting."""
    store = app.destination.store(app)
    cancelled = store.use(lambda db: runs.cancel(db, job, [id]))
    store.wake([UPKEEP, *sorted(cancelled.to_wake)])
    return bool(cancelled.ended)


def body_of(app: AppDefinition, run: RunStatus[str]) -> bytes:
    """The run's arguments, as they were sent."""
    found = app.destination.store(app).use(lambda db: db.execute(tables.listings.INPUTS, id=run.id, job=run.job))
    return bytes(found[0][0]) if found else b"{}"


def awaited_by(app: AppDefinition, job: str, id: str) -> list[RunStatus[Any]]:
    found = app.destination.store(app).use(lambda db: runs.awaited_by(db, job, id))
    return [decoded(app, each) for each in found]


def hold_back(job: Job[Any, Any], key: str | None, duration: float) -> None:
    if not (limit := getattr(job, "limit", None)) or key is None:
        raise UsageError(f"hold_back() is for tasks that have a limit=. Give {job.name} one, or raise Snooze.")
    values = {"limit_name": limit.name, "limit_key": key, "seconds": duration}
    job.app.destination.store(job.app).use(lambda db: db.execute(tables.rates.HOLD_BACK, **values))


def time_limit(timeout: Duration | None) -> float:
    """A `timeout=` in seconds. None becomes infinity."""
    return math.inf if timeout is None else seconds(timeout, "timeout", least=0)


def wait(waits: Waits, task: TaskDefinition[Any, Any], id: str, limit: float) -> RunStatus[Any]:
    with waits.watching(task.name, id, limit) as watched:
        while not watched.outcome.done() and (left := watched.time_left):
            futures.wait([watched.outcome], min(left, LONGEST_BLOCK))
    return _ending(watched, task, id, limit)


async def wait_async(waits: Waits, task: TaskDefinition[Any, Any], id: str, limit: float) -> RunStatus[Any]:
    import asyncio

    with waits.watching(task.name, id, limit) as watched:
        while not watched.outcome.done() and (left := watched.time_left):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None if left == math.inf else left):
                    await awaiting.until_done(watched.outcome)
    return _ending(watched, task, id, limit)


def _ending(watched: Wait, task: TaskDefinition[Any, Any], id: str, limit: float) -> RunStatus[Any]:
    """Returns the status with which a wait ended, or raises its error."""
    try:
        found = watched.outcome.result(timeout=0)
    except TimeoutError:
        raise timed_out(task, id, limit, watched.problem) from None
    if found is None:
        raise unknown(task, id)
    return decoded(task.app, found)


def timed_out(task: TaskDefinition[Any, Any], id: str, limit: float, problem: str = "") -> TimeoutError:
    if problem:
        return TimeoutError(f"the run {id} of {task.name} was not seen to end within {show(limit)}, since {problem}")
    return TimeoutError(f"the run {id} of {task.name} has not ended within {show(limit)}. It goes on")


def result_of(task: TaskDefinition[Any, Any], ended: RunStatus[Any]) -> Any:
    """The result of a run that has ended. Raises `RunFailed` unless it succeeded with a result of the right type."""
    if ended.state != "succeeded" or (ended.result is None and not task.results.takes_none):
        raise RunFailed(ended)
    return ended.result


def all_schedules(task: TaskDefinition[Any, Any], headers: Mapping[str, str] | None) -> list[ScheduleStatus]:
    """The task's schedules, sorted by name. In an app with a scope, only those of the scope that `headers` name."""
    app = task.app
    scope = scopes.scope_in(headers, app.scope) if app.scope else None
    found = [
        dataclasses.replace(each.status, arguments=_arguments(task, *each.payload))
        for page in schedules.pages(app.destination.store(app).use, task.name, app.scope, scope)
        for each in page
    ]
    return sorted(found, key=lambda each: each.name)


def _arguments(task: TaskDefinition[Any, Any], body: bytes, types: str | None) -> dict[str, Any]:
    """A schedule's arguments, as plain JSON if they no longer fit the handler."""
    try:
        return task.signature.decode(body, types)
    except BadArguments:
        return arguments.parse(body)
