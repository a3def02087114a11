"""Finds code that imports without an error, but that would not run as its author expects."""

import gc
import inspect
import sys
from types import FunctionType, ModuleType
from typing import Any

from actors import App
from actors.definitions import Job

# The name of the decorator for each kind of job. Kinds that are not listed, such as "task", have one of their own name.
_DECORATORS = {"subscriber": "on", "spare line": "spare_line", "dead hook": "on_dead"}
_DEEPEST = 12  # how many references to follow from a wrapper to its job. Each decorator adds up to three
_MOST_REFERENCES = 10_000


def problem_with(app: App) -> str:
    """Describes the first problem found in the app, or returns ""."""
    if (monkey := sys.modules.get("gevent.monkey")) and monkey.is_anything_patched():
        return (
            "gevent has patched the standard library, but an actor needs real threads to send heartbeats during a run."
            " Call gevent.monkey.patch_all() only in your web server's entry point, not in a module that the jobs"
            " import. For many runs at once, use concurrency= or async handlers."
        )
    return next(filter(None, map(_decorator_above, app.jobs.values())), "")


def _decorator_above(job: Job[Any, Any]) -> str:
    """Returns an error message if another decorator is written above the job's `@app...` decorator, or else "".

    Actors call the job directly, and not the wrapper that such a decorator returns, so runs would skip the decorator.
    """
    name = getattr(job.function, "__name__", "")
    named = getattr(sys.modules.get(job.__module__), "__dict__", {}).get(name)
    if named is job.function or not callable(named) or issubclass(type(named), Job) or not _holds(named, job):
        return ""
    code = getattr(inspect.unwrap(job.function), "__code__", None)
    place = f"{code.co_filename}:{code.co_firstlineno}: " if code else ""
    ours = f"@app.{_DECORATORS.get(job.kind, job.kind)}"
    return (
        f"{place}{name} has a decorator above {ours}, which its runs would skip. Put {ours} on top, and the other"
        " decorator below it."
    )


def _holds(wrapper: object, job: object) -> bool:
    """Whether the job is in the wrapper's closure or attributes, however the decorator was written."""
    level = [wrapper]
    for _ in range(_DEEPEST):
        level = [inner for outer in level for inner in _parts(outer)][:_MOST_REFERENCES]
        if any(each is job for each in level):
            return True
    return False


def _parts(value: Any) -> list[object]:
    """The objects that a value refers to. It does not follow globals, modules or classes, which lead to everything."""
    if type(value) is FunctionType:
        return [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
    return [] if issubclass(type(value), ModuleType | type | App | Job) else gc.get_referents(value)
