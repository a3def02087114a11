"""Wraps one of Django's `@task` functions as a job: sends it, runs it, and reports its runs as `TaskResult`s."""

# mypy: disable-error-code="import-untyped"

import contextlib
import functools
import inspect
import sys
from asyncio import CancelledError
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
from asgiref.sync import sync_to_async
from django.conf import settings
from django.utils import timezone

from actors.django import rows
from actors.django.api import base, signals
from actors.django.calls import Calls, as_json
from actors.django.project import app
from actors.django.receivers import may_block
from actors.django.rows import Failure, Stored
from actors.jobs import Task
from actors.process.calling import TimedOut, outcome_of
from actors.retry import next_step
from actors.run import Interrupt, Reject, current_managed
from actors.store.status import RunFailed

_HEADER = "django-task"
_STATUS = {"waiting": "READY", "running": "RUNNING", "succeeded": "SUCCESSFUL"}  # any other state is FAILED


class _Enqueued(msgspec.Struct, omit_defaults=True):
    """The details of an `enqueue` call, other than the arguments' values. They are sent in a header."""

    by_position: int = 0
    queue_name: str | None = None
    run_after: datetime | None = None
    backend: str | None = None


_ENQUEUED = msgspec.json.Decoder(_Enqueued)


class Declared:
    """One of Django's tasks, with the job that runs it."""

    def __init__(self, task: Any, options: Mapping[str, Any]) -> None:
        self._task = task
        self._backend_class = type(task.get_backend())
        self._calls = Calls(task.func, takes_context=task.takes_context)

        def run(**arguments: Any) -> Any:
            attempt = _SignalledCall(self, arguments)
            try:
                return attempt.succeeded(attempt.call())
            except BaseException as error:
                attempt.failed(error)
                raise

        async def run_async(**arguments: Any) -> Any:
            is_retry = current_managed().attempt > 1  # which reads the earlier errors from the store
            if is_retry or may_block(signals.task_started):
                attempt = await sync_to_async(_SignalledCall)(self, arguments)
            else:
                attempt = _SignalledCall(self, arguments)
            try:
                value = await attempt.call()
                if may_block(signals.task_finished):
                    return await sync_to_async(attempt.succeeded)(value)
                return attempt.succeeded(value)
            except BaseException as error:
                await sync_to_async(attempt.failed)(error)
                raise

        handler: Any = functools.wraps(task.func)(run_async if inspect.iscoroutinefunction(task.func) else run)
        handler.__signature__ = self._calls.signature
        given: Any = {"name": task.module_path, "track": True, **options}
        self.job: Task[Any, Any] = app.task(handler, **given)

    def enqueue(self, task: Any, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
        """Sends the task, and returns its `TaskResult`. `task` is the declared one, or a variant made by `using`."""
        args = as_json(args)
        kwargs = as_json(kwargs)
        changed = {
            name: getattr(task, name)
            for name in ("queue_name", "run_after", "backend")
            if getattr(task, name) != getattr(self._task, name)
        }
        headers = {_HEADER: msgspec.json.encode(_Enqueued(len(args), **changed)).decode()}
        sender = self.job.sender._with_headers(headers)
        if when := task.run_after:
            sender = sender.later(when if timezone.is_aware(when) else timezone.make_aware(when))
        arguments = self._calls.by_name(args, kwargs)
        return self.result(sender.send(**arguments), arguments, headers, _now())

    def result(self, id: str, arguments: Mapping[str, Any], headers: Mapping[str, str], sent: datetime | None) -> Any:
        """Builds a `TaskResult` as it is before the first attempt."""
        enqueued = _Enqueued()
        task = self._task
        with contextlib.suppress(Exception):  # the settings may no longer have that queue or backend
            enqueued = _ENQUEUED.decode(headers.get(_HEADER, "{}"))
            if enqueued.queue_name or enqueued.run_after or enqueued.backend:
                task = task.using(
                    queue_name=enqueued.queue_name, run_after=enqueued.run_after, backend=enqueued.backend
                )
        args, kwargs = self._calls.as_given(arguments, enqueued.by_position)
        return base.TaskResult(
            task=task,
            id=id,
            status=base.TaskResultStatus.READY,
            enqueued_at=_shown(sent),
            started_at=None,
            finished_at=None,
            last_attempted_at=None,
            args=args,
            kwargs=kwargs,
            backend=task.backend,
            errors=[],
            worker_ids=[],
        )

    def sender_of(self, result: Any) -> type:
        """The class of a result's backend. Django would make a new backend in each run, just to give us its class."""
        return self._backend_class if result.backend == self._task.backend else type(result.task.get_backend())

    def stored_result(self, stored: Stored) -> Any:
        """Builds a `TaskResult` from a run's row."""
        run = stored.status
        details = stored.details
        arguments = self.job.signature.decode(stored.body, details.types)
        result = self.result(run.id, arguments, details.headers or {}, run.sent)
        is_noted = any(each.attempt == run.attempt for each in details.failures[-1:])
        has_begun = run.state in ("running", "succeeded", "dead") or (run.has_ended and is_noted)
        self.add_attempts(result, run.attempt - (not has_begun), run.started, details.failures)
        _set(result, _STATUS.get(run.state, "FAILED"), finished_at=_shown(run.ended))
        if run.state == "succeeded":
            object.__setattr__(result, "_return_value", self.job.results.read(run.result))
        elif run.has_ended and not (is_noted and run.state == "dead"):  # it was cancelled, expired or killed
            result.errors.append(base.TaskError(exception_class_path=_path(RunFailed), traceback=str(RunFailed(run))))
        return result

    def add_attempts(self, result: Any, count: int, latest: datetime | None, failures: list[Failure]) -> None:
        """Adds `count` started attempts to a `TaskResult`, with their errors. The last one started at `latest`."""
        result.worker_ids.extend([self.job.name] * count)  # Django takes this list's length as the number of attempts
        result.errors.extend(map(_error, failures))
        if count:
            first = datetime.fromtimestamp(failures[0].started, UTC) if failures else latest
            _set(result, "RUNNING", started_at=_shown(first), last_attempted_at=_shown(latest))


class _SignalledCall:
    """Makes one attempt, and sends Django's signals for it.

    A receiver's error is logged, and does not affect the task.
    """

    def __init__(self, declared: Declared, arguments: Mapping[str, Any]) -> None:
        self._job = declared.job
        self._run = current_managed()
        self._started = _now()
        run = self._run
        self._result = declared.result(run.id, arguments, run.headers, run.sent)
        stored = rows.find(run.id, [run.name]) if run.attempt > 1 and self._job.is_tracked else None
        declared.add_attempts(self._result, run.attempt, self._started, stored.details.failures if stored else [])
        self._sender = declared.sender_of(self._result)
        self._tell(signals.task_started)

    def call(self) -> Any:
        result = self._result
        context = [base.TaskContext(task_result=result)] if result.task.takes_context else []
        return result.task.func(*context, *result.args, **result.kwargs)

    def succeeded(self, value: object) -> Any:
        try:
            value = as_json(value)
        except (TypeError, ValueError) as error:
            raise Reject(f"{self._job.name} has run, but its result is not JSON: {error}") from error
        _set(self._result, "SUCCESSFUL", finished_at=_shown(_now()), _return_value=value)
        self._tell(signals.task_finished)
        return value

    def failed(self, error: BaseException) -> None:
        run = self._run
        is_late = isinstance(error, Interrupt | CancelledError)
        cause = TimedOut("timed out").with_traceback(error.__traceback__) if is_late else error
        outcome = outcome_of(cause, run, self._job.retry, self._job.timeout)
        if outcome.traceback:
            kind = RunFailed if run.cancelled else TimeoutError if is_late else type(error)
            failure = Failure(run.attempt, self._started.timestamp(), _path(kind), outcome.traceback)
            self._result.errors.append(_error(failure))
            if self._job.is_tracked:
                rows.add_failure(run.id, run.name, failure)
        attempt = run.counted_attempt
        failing_for = run.failing_for if attempt > 1 else 0
        then = "dead" if run.cancelled else next_step(outcome, attempt, self._job.retry, 0, failing_for).kind
        status = {"dead": "FAILED", "stopped": "SUCCESSFUL"}.get(then, "READY")
        _set(self._result, status, finished_at=None if status == "READY" else _shown(_now()))
        self._tell(signals.task_finished)

    def _tell(self, signal: Any) -> None:
        signal.send_robust(self._sender, task_result=self._result)


def _set(result: Any, status: str, **fields: object) -> None:
    """Updates a `TaskResult`. The class is frozen, and Django's own backends change it in this way too."""
    object.__setattr__(result, "status", base.TaskResultStatus[status])
    for name, value in fields.items():
        object.__setattr__(result, name, value)


def _error(failure: Failure) -> Any:
    return base.TaskError(exception_class_path=failure.exception, traceback=failure.traceback)


def _path(kind: type) -> str:
    """The import path of an exception class, or of its nearest base if it is nested, like `User.DoesNotExist`.

    Django could not import a nested class from its path.
    """
    kind = next(
        each for each in kind.__mro__ if getattr(sys.modules.get(each.__module__), each.__qualname__, 0) is each
    )
    return f"{kind.__module__}.{kind.__qualname__}"


def _now() -> datetime:
    return datetime.fromtimestamp(app.destination.now(), UTC)


def _shown(at: datetime | None) -> datetime | None:
    """The time as `timezone.now()` would give it: naive and local if `USE_TZ` is off."""
    return at if at is None or settings.USE_TZ else timezone.make_naive(at, timezone.get_default_timezone())
