"""Declares and finds the cases."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from benchmarks.breadth import cases

SQLITE = "SQLite"
POSTGRES = "PostgreSQL"
DISTANT = "PostgreSQL, 1 ms away"
DECLARED = {}  # the cases of the files that have been imported, by name


@dataclass(frozen=True)
class Case:
    name: str
    limit: str
    aim: float
    store: str
    module: str
    measure: Callable

    def matches(self, text):
        return text.lower() in f"{self.module.rpartition('.')[2]}: {self.name}".lower()


def case(name, *, limit, aim=10, store=POSTGRES, **arguments):
    """Declares a case. Use it several times on one function, with other `arguments` for the function.

    `limit` says in words what we are compared with. `aim` is the most that our time should be, over the limit's.
    """

    def declare(function):
        if name in DECLARED:
            raise ValueError(f"two cases are named {name!r}")
        DECLARED[name] = Case(name, limit, aim, store, function.__module__, partial(function, **arguments))
        return function

    return declare


def all_cases():
    for module in pkgutil.iter_modules(cases.__path__):
        importlib.import_module(f"{cases.__name__}.{module.name}")
    return list(DECLARED.values())
