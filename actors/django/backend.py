"""The backend for Django's tasks. Each `@task` becomes a job as it is declared, so a message never causes an import."""

import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, Unpack

from actors.client.runs import as_ours
from actors.client.tracking import clean_id
from actors.django import rows
from actors.django.api import BaseTaskBackend, InvalidTask, base, exceptions, signals
from actors.django.declared import Declared
from actors.errors import UnknownRun, UsageError
from actors.jobs import Task
from actors.options import TaskOptions, refuse_unknown

F = TypeVar("F", bound=Callable[..., object])
_by_function: dict[object, Declared] = {}
_by_job: dict[str, Declared] = {}
_declaring = threading.RLock()


def options(**given: Unpack[TaskOptions]) -> Callable[[F], F]:
    """Gives one of Django's tasks the options of `@app.task`. Put this decorator below `@task`."""
    refuse_unknown(given, TaskOptions, "A task")

    def note(function: F) -> F:
        if isinstance(function, base.Task):
            raise UsageError(f"{function.name} has @options above @task. Put @task on top.")
        vars(function)["perennial_options"] = getattr(function, "perennial_options", {}) | given
        return function

    return note


def job_of(task: Any) -> Task[Any, Any]:
    """The Perennial task behind one of Django's tasks. Use it to wait for a run, cancel one, or make a schedule."""
    if not isinstance(task, base.Task):
        raise UsageError(f"{task!r:.60} is not one of Django's tasks. Give a function that has @task.")
    return _declare_once(task).job


def _declare_once(task: Any) -> Declared:
    """Returns the job for one of Django's tasks, and declares it if this is the first call for that function."""
    with _declaring:
        if task.func not in _by_function:
            named = getattr(sys.modules.get(task.func.__module__), task.name, None)
            first = named if isinstance(named, base.Task) and named.func is task.func else task
            if not isinstance(first.get_backend(), TaskBackend):
                raise InvalidTask(
                    f"{task.module_path} is declared for the backend {first.backend!r}, so no supervisor has a job for"
                    " it. Declare it for Perennial's backend, and move single calls off that with using(backend=)."
                )
            declared = Declared(first, getattr(task.func, "perennial_options", {}))
            _by_function[task.func] = _by_job[declared.job.name] = declared
        return _by_function[task.func]


class TaskBackend(BaseTaskBackend):  # type: ignore[misc]
    supports_defer = supports_async_task = supports_get_result = True

    def __init__(self, alias: str, params: Mapping[str, Any]) -> None:
        super().__init__(alias, params)
        if self.options:
            raise UsageError(f'TASKS["{alias}"] takes no OPTIONS. Give options for all jobs in PERENNIAL["DEFAULTS"].')

    def validate_task(self, task: Any) -> None:
        """Validates a task, and declares its job if it is new. Django calls this for each `@task` and each `using`."""
        super().validate_task(task)
        _declare_once(task)

    def enqueue(self, task: Any, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
        self.validate_task(task)
        result = _declare_once(task).enqueue(task, args, kwargs)
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: object) -> Any:
        try:
            stored = rows.find(as_ours(clean_id(str(result_id))), _by_job)
        except UnknownRun:
            stored = None
        if stored is None:
            raise exceptions.TaskResultDoesNotExist(result_id)
        return _by_job[stored.status.job].stored_result(stored)
