"""Encodes and decodes what msgspec cannot: registered types, pydantic models, paths, subclasses and collections."""

import sys
import typing
from collections import Counter, abc, defaultdict, deque
from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import msgspec

from actors.errors import UsageError


class Registered(NamedTuple):
    """How to encode and decode a class that was given to `App.register_type`."""

    name: str
    to_json: Callable[[Any], object]
    from_json: Callable[[Any], object]


Registry = dict[type, Registered]

# For each base type: how to get the plain value out of an instance of a subclass, whatever the subclass overrides.
_PLAIN: dict[type, Callable[[Any], object]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    bytes: bytes.__bytes__,
    Decimal: Decimal,
    datetime: lambda value: datetime.combine(value, datetime.timetz(value)),
    date: lambda value: date(value.year, value.month, value.day),
}
_ABSTRACT = (abc.Iterable, abc.Reversible, abc.Container)
_COLLECTIONS = (list, tuple, set, frozenset, deque)


def register(registry: Registry, kind: Any, entry: Registered) -> None:
    if not isinstance(kind, type) or not callable(entry.to_json) or not callable(entry.from_json):
        raise UsageError("register_type takes a class and two functions: (Money, to_json=str, from_json=Money.parse).")
    if kind is object or not is_custom(kind) or issubclass(kind, (dict, list, tuple, set, frozenset)):
        raise UsageError(f"{kind.__name__} already has a form in JSON. Do not register it: annotate arguments with it.")
    if kind in registry or any(other.name == entry.name for other in registry.values()):
        raise UsageError(f"{entry.name} is registered already. Register a type once, and give a namesake name=.")
    registry[kind] = entry


def registration(registry: Registry, value: object) -> Registered | None:
    """The entry for the value's class or its nearest registered base, if there is one."""
    return next((registry[kind] for kind in type(value).__mro__ if kind in registry), None)


def is_custom(kind: type) -> bool:
    """Whether msgspec does not know this class."""
    return isinstance(msgspec.inspect.type_info(kind), msgspec.inspect.CustomType)


def is_model(kind: type) -> bool:
    """Whether the class is a pydantic model."""
    return _is_subclass(kind, "pydantic.main", "BaseModel")


def is_query_set(value: object) -> bool:
    """Whether the value is a Django QuerySet. A QuerySet caches its rows, so it is safe to iterate over it twice."""
    return _is_subclass(type(value), "django.db.models.query", "QuerySet")


def _is_subclass(kind: type, module: str, name: str) -> bool:
    """Whether `kind` is a subclass of `module.name`. Returns False, without importing, if the module is not loaded."""
    return issubclass(kind, getattr(sys.modules.get(module), name, ()))


def simplify(registry: Registry, value: Any) -> Any:
    """Converts a value of a class that msgspec does not know into one that it does. Raises TypeError if it cannot."""
    if registry and (entry := registration(registry, value)):
        return _call(
            f"to_json= of {entry.name}", lambda: msgspec.json.decode(msgspec.json.encode(entry.to_json(value)))
        )
    if is_model(type(value)):
        return _call(type(value).__name__, lambda: value.model_dump(mode="json", by_alias=True, round_trip=True))
    if _is_subclass(type(value), "pathlib", "PurePath"):
        return str(value)
    # Django's lazy text, as from `gettext_lazy`, is translated now, into the sender's language.
    if _is_subclass(type(value), "django.utils.functional", "Promise"):
        return str.__str__(str(value))
    for base, plain in _PLAIN.items():
        if isinstance(value, base):
            return plain(value)
    if isinstance(value, abc.Mapping):
        return dict(value)
    if isinstance(value, deque) or is_query_set(value):
        return list(value)
    raise TypeError(f"{value!r:.60} is a {type(value).__name__}, which has no form in JSON")


def with_models_dumped(registry: Registry, value: Any) -> Any:
    """Converts a pydantic model, or the models in a list, to plain data. Any other value is returned as it is."""
    if type(value) is list:
        return [simplify(registry, each) if is_model(type(each)) else each for each in value]
    return simplify(registry, value) if is_model(type(value)) else value


def check_buildable(annotation: Any) -> None:
    """Raises TypeError unless `build` can make what this annotation asks for."""
    kind = typing.get_origin(annotation) or annotation
    if is_model(kind):
        try:
            kind.model_json_schema(mode="serialization")
        except Exception as error:
            # Only these errors show that JSON cannot carry a field. After any other, the model may still work.
            if any(cause in str(error) for cause in ("IsInstanceSchema", "CallableSchema", "not fully defined")):
                raise TypeError(
                    f"JSON cannot carry a field of {kind.__name__} ({str(error).splitlines()[0]})"
                ) from None
    elif (plain := _plain_annotation(annotation)) is None:
        raise TypeError(f"JSON cannot carry a {kind.__name__}")
    else:
        msgspec.json.Decoder(plain)


def _plain_annotation(annotation: Any) -> Any:
    """The built-in type to decode first, in order to build the annotated class: `str` for `Path`. None if none fits."""
    kind = typing.get_origin(annotation) or annotation
    parts = typing.get_args(annotation)
    if not parts:  # as in `class Tags(list[str])`
        parts = next(filter(None, map(typing.get_args, getattr(kind, "__orig_bases__", ()))), ())
    listing: Any = list
    mapping: Any = dict
    if issubclass(kind, dict):
        parts = (*parts, int) if kind is Counter else parts
        return mapping[parts] if len(parts) == 2 else dict
    if kind in _ABSTRACT or issubclass(kind, _COLLECTIONS):
        return listing[parts[0]] if len(parts) == 1 or parts[1:] == (...,) else list
    if _is_subclass(kind, "pathlib", "PurePath"):
        return str
    return next((base for base in _PLAIN if issubclass(kind, base)), None)


def build(registry: Registry, annotation: Any, value: Any) -> Any:
    """msgspec's `dec_hook`: makes an instance of the annotated class."""
    if annotation is object:
        return value
    kind = typing.get_origin(annotation) or annotation
    if entry := registry.get(kind):
        return value if isinstance(value, kind) else load(entry, value)
    if is_model(kind):
        return _call(kind.__name__, lambda: _validate(kind, value))
    plain = convert(value, _plain_annotation(annotation), registry)
    if kind in _ABSTRACT:
        return tuple(plain) if isinstance(value, tuple) else plain
    if issubclass(kind, datetime):
        return _call(kind.__name__, lambda: kind.combine(plain, plain.timetz()))
    if issubclass(kind, date):
        return _call(kind.__name__, lambda: kind(plain.year, plain.month, plain.day))
    if kind is defaultdict:
        return defaultdict(None, plain)
    return _call(kind.__name__, lambda: kind(plain))


def build_from_json(registry: Registry, annotation: Any, value: Any) -> Any:
    """Like `build`, for a value that is known to be plain JSON data, which is quicker for a pydantic model."""
    if isinstance(annotation, type) and is_model(annotation) and annotation not in registry:
        model: Any = annotation
        return _call(model.__name__, lambda: model.model_validate_json(msgspec.json.encode(value)))
    return build(registry, annotation, value)


def convert(value: Any, annotation: Any, registry: Registry, *, strict: bool = True) -> Any:
    return msgspec.convert(value, annotation, strict=strict, str_keys=True, dec_hook=partial(build, registry))


def load(entry: Registered, value: object) -> Any:
    return _call(f"from_json= of {entry.name}", lambda: entry.from_json(value))


def _validate(model: Any, value: object) -> Any:
    """Builds a pydantic model from a decoded value.

    Plain JSON data is validated in pydantic's JSON mode. A value in which the `types` header has restored objects, such
    as UUIDs, is validated in Python mode.
    """
    try:
        text = msgspec.json.encode(value)
        if msgspec.json.decode(text) == value:
            return model.model_validate_json(text)
    except TypeError:
        pass
    return model.model_validate(value, strict=False)


def _call(what: str, function: Callable[[], Any]) -> Any:
    """Calls the user's code, and turns any error into a ValueError, which msgspec reports as bad data."""
    try:
        return function()
    except Exception as error:
        raise ValueError(f"{what} raised {type(error).__name__}: {error}") from None
