"""Patches that change a few words of the product, in one function or one statement, for as long as they are entered."""

import functools
import inspect
import sys
from pathlib import Path
from types import CodeType

from actors.store.sql import Statement


class InFunction:
    """`old` must be in the function's source exactly once."""

    def __init__(self, function, old, new):
        self._function, self._old, self._new = function, old, new

    def __enter__(self):
        function = self._function
        source = inspect.getsource(function)
        assert source.count(self._old) == 1, f"{function.__qualname__} must have {self._old!r} once"
        path = sys.modules[function.__module__].__file__
        module = compile(Path(path).read_text().replace(source, source.replace(self._old, self._new)), path, "exec")
        self._real = function.__code__
        function.__code__ = functools.reduce(_code_named, function.__qualname__.split("."), module)

    def __exit__(self, *_):
        self._function.__code__ = self._real


def _code_named(code, name):
    return next(each for each in code.co_consts if isinstance(each, CodeType) and each.co_name == name)


class InStatements:
    """Changes `old` in every statement of these modules of `actors.store.tables`."""

    def __init__(self, modules, old, new):
        self._modules, self._old, self._new = modules, old, new

    def __enter__(self):
        self._real = [
            (module, name, statement)
            for module in self._modules
            for name, statement in vars(module).items()
            if isinstance(statement, Statement) and self._old in statement.text
        ]
        assert self._real, f"no statement has {self._old!r}"
        for module, name, statement in self._real:
            setattr(module, name, statement._replace(text=statement.text.replace(self._old, self._new)))

    def __exit__(self, *_):
        for module, name, statement in self._real:
            setattr(module, name, statement)
