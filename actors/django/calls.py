"""Converts between Django's `args` and `kwargs` and our arguments, which are all sent by name."""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from typing import Any

from actors.arguments import signature_of
from actors.django.api import normalize_json
from actors.errors import BadArguments

_REST = "*"  # the name under which `*args` are sent


def as_json(value: object) -> Any:
    """The value after a round trip through JSON, as Django promises. Raises `TypeError` or `ValueError`."""
    return None if value is None else json.loads(json.dumps(normalize_json(value)))


class Calls:
    """Converts the arguments of one function's calls, in both directions."""

    def __init__(self, function: Callable[..., object], *, takes_context: bool) -> None:
        declared = list(signature_of(function).parameters.values())[takes_context:]
        named = [each for each in declared if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        self._job = function.__name__
        self._positions = [each.name for each in named if each.kind is not each.KEYWORD_ONLY]
        self._least = sum(each.kind is each.POSITIONAL_ONLY for each in named)
        # A decorator may supply some arguments or accept extra ones. So for a decorated function, accept any arguments
        # here, and let a mismatch fail when the function is called.
        is_decorated = hasattr(function, "__wrapped__")
        self._takes_rest = is_decorated or any(each.kind is each.VAR_POSITIONAL for each in declared)
        missing = None if is_decorated else Parameter.empty
        parameters = [
            Parameter(each.name, each.KEYWORD_ONLY, default=missing if each.default is each.empty else each.default)
            for each in named
        ]
        if is_decorated or len(named) < len(declared):
            parameters.append(Parameter("_others", Parameter.VAR_KEYWORD))
        self.signature = inspect.Signature(parameters)  # no annotations, since Django's tasks ignore them

    def by_name(self, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, object]:
        named = dict(zip(self._positions, args, strict=False))
        rest = args[len(named) :]
        if (rest and not self._takes_rest) or not named.keys().isdisjoint(kwargs):
            raise BadArguments(f"{self._job} was given too many arguments by position, or one of them twice.")
        return {**named, **kwargs, **({_REST: rest} if rest else {})}

    def as_given(self, arguments: Mapping[str, Any], by_position: int) -> tuple[list[Any], dict[str, Any]]:
        """Undoes `by_name`. `by_position` is how many arguments the caller gave by position."""
        kwargs = dict(arguments)
        count = len(self._positions) if _REST in kwargs else max(by_position, self._least)
        args = [kwargs.pop(name) for name in self._positions[:count] if name in kwargs]
        return [*args, *kwargs.pop(_REST, ())], kwargs
