"""Puts off the imports that most processes never need: the store's code, pika, asyncio, Sentry and OpenTelemetry."""

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import TypeVar

T = TypeVar("T")


def modules_on_first_use(package: str, *modules: str) -> Callable[[str], ModuleType]:
    """Gives the package's `__getattr__`. After `from actors import client`, `client.runs` then imports that module.

    The package also imports the same modules under `TYPE_CHECKING`, so that mypy and the import contracts see them.
    """

    def load(name: str) -> ModuleType:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return importlib.import_module(f"{package}.{name}")

    return load


async def to_thread(function: Callable[..., T], /, *args: object) -> T:
    """`asyncio.to_thread`, for modules that a process without an event loop imports too."""
    import asyncio

    return await asyncio.to_thread(function, *args)
