"""The `on_start` and `on_stop` hooks, and which actors call them."""

import inspect
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from actors import options as check
from actors.definitions import Job
from actors.errors import UsageError, did_you_mean

Only = str | Job[Any, Any] | Iterable[str | Job[Any, Any]] | None


class _Hook(NamedTuple):
    function: Callable[[], object]
    only: frozenset[str] | None  # the names of the jobs and groups that the hook is for, or None for all


class ActorHooks:
    """All of an app's hooks of one kind, in the order in which they were declared."""

    def __init__(self, decorator: str) -> None:
        self._decorator = decorator
        self._hooks: list[_Hook] = []

    def add(self, function: Any, only: Only) -> None:
        if not callable(function) or inspect.isgeneratorfunction(function):
            raise UsageError(
                f"@app.{self._decorator} takes a function with no `yield`. To wrap each run, use @app.around. To name"
                " jobs, give only=."
            )
        self._hooks.append(_Hook(function, None if only is None else self._names(only)))

    def _names(self, only: object) -> frozenset[str]:
        given = only.split(",") if isinstance(only, str) else only if isinstance(only, Iterable) else [only]
        names = frozenset(each.name if isinstance(each, Job) else check.name(each, "only") for each in given)
        if not names:
            raise UsageError(f"@app.{self._decorator}(only=) is empty, so the hook would never run. Name a job.")
        return names

    def check_names(self, jobs: Collection[Job[Any, Any]]) -> None:
        """Raises `UsageError` if an `only=` names an unknown job or group. Call it once every job is declared."""
        known = _jobs_and_groups(jobs)
        for hook in self._hooks:
            for name in sorted((hook.only or frozenset()) - known):
                raise UsageError(
                    f"@app.{self._decorator}(only=) has {name!r}, which is no job or group of this app."
                    f" {did_you_mean(name, sorted(known))}"
                )

    def for_actor(self, jobs: Collection[Job[Any, Any]]) -> list[Callable[[], object]]:
        """The hooks that an actor with these jobs must call."""
        names = _jobs_and_groups(jobs)
        return [hook.function for hook in self._hooks if hook.only is None or hook.only & names]

    def restricted(self) -> list[tuple[str, str, list[str]]]:
        """For each hook that has `only=`: its decorator, its function's name, and the names in that option."""
        return [
            (self._decorator, getattr(hook.function, "__name__", "a hook"), sorted(hook.only))
            for hook in self._hooks
            if hook.only
        ]


def _jobs_and_groups(jobs: Collection[Job[Any, Any]]) -> set[str]:
    return {job.name for job in jobs} | {job.group for job in jobs if job.group}
