"""Reads a handler's annotations, and finds every class in them."""

import inspect
import sys
import types
import typing
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import msgspec

from actors.arguments.custom import Registry, check_buildable, is_custom

RECURSION_ADVICE = "which only a class may do. Write Any where it recurs, or make it a dataclass"


if sys.version_info >= (3, 14):
    from annotationlib import Format


def signature_of(function: Callable[..., object], *, follow_wrapped: bool = True) -> inspect.Signature:
    """Like `inspect.signature`, but an annotation may use an undefined name, as Python 3.14 allows without quotes."""
    if sys.version_info >= (3, 14):
        return inspect.signature(function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF)
    return inspect.signature(function, follow_wrapped=follow_wrapped)


def innermost(function: Any) -> Any:
    """The function that runs when a partial, a class or a callable object is called."""
    while isinstance(function, partial):
        function = function.func
    if inspect.isclass(function):
        return function.__init__
    return function if inspect.isroutine(function) else type(function).__call__


def resolve(parameter: inspect.Parameter, function: Any) -> Any:
    """Evaluates one parameter's annotation. The others are left alone, since they may use `TYPE_CHECKING` imports."""
    if parameter.annotation is parameter.empty:
        return Any
    while (inner := innermost(inspect.unwrap(function))) is not function:
        function = inner
    holder = types.SimpleNamespace(__annotations__={parameter.name: parameter.annotation})
    variables = {each.__name__: each for each in getattr(function, "__type_params__", ())}
    hints = typing.get_type_hints(holder, getattr(function, "__globals__", {}), variables, include_extras=True)
    hint = hints[parameter.name]
    return typing.Optional[hint] if parameter.default is None else hint  # noqa: UP045


def _refuse_recursive_alias(annotation: Any, within: tuple[Any, ...]) -> None:
    """Raises TypeError for a type alias that contains itself, which msgspec would expand for ever.

    msgspec can handle a class that contains itself, so the search stops at classes.
    """
    origin = typing.get_origin(annotation) or annotation
    if origin is typing.Literal:
        return
    parts = typing.get_args(annotation)
    for part in parts[:1] if origin is typing.Annotated else parts:
        _refuse_recursive_alias(part, within)
    if type(origin).__name__ == "TypeAliasType":  # of `typing`, or of `typing_extensions`
        if origin in within:
            raise TypeError(f"the type alias {origin.__name__} contains itself, {RECURSION_ADVICE}")
        _refuse_recursive_alias(origin.__value__, (*within, origin))


def checked_classes(annotation: Any, registry: Registry, seen: list[Any]) -> Iterator[type]:
    """Yields every class in an annotation, however deeply nested. Raises TypeError at one that JSON cannot carry."""
    origin = typing.get_origin(annotation)
    parts = list(typing.get_args(annotation))
    if annotation in seen or annotation in (Any, object) or origin in (typing.Literal, typing.ClassVar):
        return
    seen.append(annotation)
    kind = origin or annotation
    if origin is typing.Annotated:
        parts = parts[:1]
    elif isinstance(kind, type) and kind is not types.UnionType:
        yield kind
        if kind in registry:
            return
        if is_custom(kind):
            check_buildable(annotation)
        elif hasattr(info := msgspec.inspect.type_info(kind), "fields"):
            hints = typing.get_type_hints(kind)
            parts += [hints.get(field.name, Any) for field in info.fields]
    else:  # a NewType, a `type` statement or a TypeVar stands for another annotation
        _refuse_recursive_alias(kind, ())
        parts += [getattr(kind, name, None) for name in ("__supertype__", "__value__", "__bound__")]
    for part in parts:
        yield from checked_classes(part, registry, seen)
