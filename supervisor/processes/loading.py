"""Imports the user's app, and turns what goes wrong into one message with the user's file and line."""

import importlib
import importlib.util
import os
import sys
import sysconfig
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

import actors
from actors import App
from actors.errors import UsageError, did_you_mean
from actors.lifecycle import importing
from actors.process.python_private import before_each_bytecode_check
from actors.protocol.specs import AppSpec
from supervisor.processes import app_checks

_NOT_THE_USERS = (
    *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")),
    *(f"{folder}{os.sep}" for folder in (Path(actors.__file__).parent, Path(__file__).parent.parent)),
    "<",
)
# Modules that the template imports after the app, so the app's file must not have one of these names.
_IMPORTED_LATER = ("multiprocess", "multiprocessing", "dill", "pickle", "tempfile")


class BadApp(UsageError):
    def __init__(self, message: str, files: list[str]) -> None:
        super().__init__(message)
        self.files = files


def split_target(target: str) -> tuple[str, str]:
    """Splits `tasks.py:app` into the file or module and the variable, which is "" if none is given."""
    place, _, variable = target.strip().rpartition(":")
    return (place, variable) if place and variable.isidentifier() else (target.strip(), "")


def is_file(place: str) -> bool:
    return place.lower().endswith(".py") or os.sep in place


def load(target: str) -> tuple[App, AppSpec]:
    place, variable = split_target(target)
    sys.path.insert(0, str(Path.cwd()))
    name, file = _module_of(Path(place).expanduser()) if is_file(place) else (place, None)
    if not all(name.split(".")):
        raise UsageError(f"{target!r} names no app. Give a file such as tasks.py, or a module such as shop.tasks.")
    try:
        with before_each_bytecode_check(_delete_outdated_bytecode), importing():
            module = importlib.import_module(name)
    except BaseException as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}.") and not file:
            raise UsageError(
                f"There is no module {name!r} in {Path.cwd()}. For a file, give its path with .py."
            ) from None
        raise _explain(error, place) from None
    if file and (name in _IMPORTED_LATER or Path(getattr(module, "__file__", None) or "/").resolve() != file):
        raise UsageError(
            f"{place} has the name of another module, {name!r}, which Python or Perennial needs. Rename the file."
        )
    app = _app_in(vars(module), variable, place)
    if app.adoption:
        try:
            with before_each_bytecode_check(_delete_outdated_bytecode), importing():
                app.adoption.declare_jobs()
        except BaseException as error:
            raise _explain(error, place) from None
    if problem := app_checks.problem_with(app):
        raise BadApp(problem, source_files())
    return app, app.spec()


def load_to_run(target: str) -> tuple[App, AppSpec]:
    """Loads the app, and stores the schedules that it made during its framework's start-up.

    Commands such as `status` use `load` instead, since they must not change schedules.
    """
    app, spec = load(target)
    show_warnings(app)
    try:
        with importing():
            if app.framework:
                app.framework.write_schedules_from_the_start(None)
            if app.adoption:
                app.adoption.start_template()
    except Exception as error:
        raise _explain(error, split_target(target)[0]) from None
    return app, spec


def show_warnings(app: App) -> None:
    for warning in app.warnings:
        print(f"Warning: {warning}", file=sys.stderr)


def _module_of(path: Path) -> tuple[str, Path]:
    """Returns a file's dotted module name and its resolved path. Adds the folder to import it from to `sys.path`."""
    if path.is_dir():
        path /= "__init__.py"
    if not path.is_file():
        siblings = [str(sibling) for sibling in path.parent.glob("*.py")]
        raise UsageError(f"There is no file {path}. {did_you_mean(str(path), siblings)}".strip())
    file = path.resolve()
    if file.suffix != ".py" or "." in file.stem:
        raise UsageError(f"Python cannot import {path}. Give it a name that ends in .py, with no other dot.")
    folder = file.parent
    parts = [] if file.stem == "__init__" else [file.stem]
    while (folder / "__init__.py").exists():
        parts.insert(0, folder.name)
        folder = folder.parent
    sys.path.insert(0, str(folder))
    return ".".join(parts), file


def _app_in(variables: dict[str, Any], variable: str, place: str) -> App:
    apps = {name: value for name, value in variables.items() if isinstance(value, App)}
    if not apps:
        raise UsageError(f"{place} has no App. Add one at its top level: app = App('shop')")
    if variable and variable not in apps:
        raise UsageError(f"{place} has no App named {variable!r}. {did_you_mean(variable, apps)}")
    if not variable and "app" not in apps and len(set(apps.values())) > 1:
        raise UsageError(f"{place} has several apps: {', '.join(apps)}. Choose one, as in {place}:{next(iter(apps))}")
    return apps.get(variable or "app") or next(iter(apps.values()))


def _explain(error: BaseException, place: str) -> BadApp:
    frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    text = str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError):
        frames = [*frames, (error.filename or "<", error.lineno)]
        text = f"{type(error).__name__}: {error.msg}"
    users = [(file, line) for file, line in frames if not file.startswith(_NOT_THE_USERS)]
    where = f"{users[-1][0]}:{users[-1][1]}" if users else place
    notes = getattr(error, "__notes__", [])
    return BadApp("\n".join([f"{where}: {text}", *notes]), [file for file, _ in users])


def users_modules() -> list[ModuleType]:
    """The user's own modules that have been imported."""
    modules = (module for module in list(sys.modules.values()) if hasattr(module, "__dict__"))
    return [module for module in modules if _is_users_file(vars(module).get("__file__"))]


def _is_users_file(file: object) -> bool:
    return isinstance(file, str) and not file.startswith(_NOT_THE_USERS)


def source_files() -> list[str]:
    return [vars(module)["__file__"] for module in users_modules()]


def _delete_outdated_bytecode(path: str) -> None:
    """Has Python recompile a user's file that changed after its bytecode was written.

    Python's own check compares whole seconds and sizes, and so misses a second edit of the same size within one second.
    """
    cached = Path(importlib.util.cache_from_source(path))
    if path.startswith(_NOT_THE_USERS) or not cached.exists():
        return
    if Path(path).stat().st_ctime_ns >= cached.stat().st_mtime_ns:
        cached.unlink()  # if this fails, the OSError also makes Python compile the source
