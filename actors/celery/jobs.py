"""The job that stands for one of Celery's tasks."""

import contextlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from actors.app import App
from actors.arguments import Payload, Signature
from actors.celery import messages
from actors.durations import seconds
from actors.jobs import Task
from actors.messages.envelope import short_id

_LONGEST_NAME = 100


def job_name(name: str) -> str:
    """Celery's name for a task or a beat entry, changed only if it is too long or has a character that ours cannot."""
    plain = "".join(each if each.isprintable() and each != "," else "_" for each in name).strip()
    if plain == name and len(name.encode()) <= _LONGEST_NAME:
        return name
    return f"{plain.encode()[: _LONGEST_NAME - 9].decode(errors='ignore')}-{short_id(name)[:8]}"


class AdoptedTask(Task[Any, None]):
    sentry_integration = "celery"

    def __init__(self, app: App, task: Any, run: Callable[[dict[str, Any]], None], options: Mapping[str, Any]) -> None:
        """`task` is Celery's, and `run` is called with each message's arguments."""
        declared = _parameters_of(task)
        named = [each for each in declared if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        self.task = task
        self.is_built_in = task.name.startswith("celery.")
        self.positional = [each.name for each in named if each.kind is not each.KEYWORD_ONLY]

        def handler(**arguments: Any) -> None:
            run(arguments)

        # The options are checked against this signature. It has no annotations, since Celery ignores them.
        parameters = [inspect.Parameter(each.name, each.KEYWORD_ONLY, default=each.default) for each in named]
        parameters += [each.replace(annotation=each.empty) for each in declared if each.kind is each.VAR_KEYWORD]
        vars(handler)["__signature__"] = inspect.Signature(parameters)
        super().__init__(app, handler, options)
        self.signature = _CelerySignature(self, handler)

    def timeout_for(self, headers: Mapping[str, str]) -> float | None:
        with contextlib.suppress(KeyError, ValueError):
            return seconds(headers[messages.TIME_LIMIT], "time_limit")
        return self.timeout

    def key_of(self, given: Mapping[str, Any], headers: Mapping[str, str] | None) -> str | None:
        """The `once_per=` key. A retry that was sent as a new message has its own, or it would count as a duplicate."""
        key = super().key_of(given, headers)
        retries = key and messages.Call.read(given, self.name, "").headers["retries"]
        return short_id(key, retries) if retries else key


def _parameters_of(task: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(task.run).parameters.values())
    except (TypeError, ValueError):
        return [inspect.Parameter("kwargs", inspect.Parameter.VAR_KEYWORD)]


class _CelerySignature(Signature):
    """Leaves the arguments to Celery's serializer. Like Celery's worker, it does not check them before the call."""

    def __init__(self, job: AdoptedTask, handler: Callable[..., None]) -> None:
        super().__init__(job.name, handler, job.app.registered_types, ignore_extra=False)
        self._task = job.task

    def encode(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Payload:
        return Payload(messages.encode(self.by_name(args, kwargs), self._task.serializer))

    def decode(self, body: bytes, types: str | None = None) -> dict[str, Any]:
        return messages.decode(body, self._task.app.conf.accept_content)
