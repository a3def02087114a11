"""Delays the imports that most processes never need: the store's code, pika, asyncio, Sentry and OpenTelemetry."""

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import TypeVar

T = TypeVar("T")


def modules_on_first_use(package: str, *modules: str) -> Callable[[str], ModuleType]:
    """Returns a module-level `__getattr__` for the package, which imports each of these modules at its first use.

    For example, after `from actors import client`, the expression `client.runs` imports `actors.client.runs`. The
    package should also import the modules under `TYPE_CHECKING`, so that mypy and the import contracts see them.
    """

    def load(name: str) -> ModuleType:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return importlib.import_module(f"{package}.{name}")

    return load


async def to_thread(function: Callable[..., T], /, *args: object) -> T:
    """`asyncio.to_thread`, with a late import, so that a process which never uses asyncio does not load it."""
    import asyncio

    return await asyncio.to_thread(function, *args)
