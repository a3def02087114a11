"""Perennial as an installed app of a Django project. The exports load at first use, since they need the settings."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from actors.django.backend import TaskBackend, job_of, options
    from actors.django.project import app
    from actors.django.transactions import immediately

__all__ = ["TaskBackend", "app", "immediately", "job_of", "options"]
_MODULES = {"app": "project", "immediately": "transactions"}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'backend')}"), name)
