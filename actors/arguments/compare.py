"""Tells whether a value survives encoding and decoding.

`==` is not enough: it ignores time zones, and some classes lack it.
"""

import dataclasses
import functools
import operator
import sys
import types
import typing
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, time, timedelta
from enum import Enum
from typing import Any
from uuid import UUID

import msgspec

from actors.arguments import custom
from actors.arguments.body import SCALARS
from actors.arguments.custom import Registry
from actors.arguments.tags import zone_of

_INTERCHANGEABLE = (list, tuple, set, frozenset)
_TOLD_APART_BY_EQUALITY = SCALARS | {bytes, date, timedelta, UUID}
_HOLDERS = (list, tuple, set, frozenset, dict, typing.Union, types.UnionType)


def difference(sent: Any, got: Any, registry: Registry, *, exact: bool) -> tuple[Any, Any] | None:
    """Compares a value with its decoded copy. Returns the first pair of parts that differ, or None if none do.

    Unless `exact` is set, a change between list, tuple and set does not count.
    """
    if type(sent) in SCALARS and type(got) in SCALARS:
        return None if sent == got else (sent, got)
    if type(sent) is type(got) is datetime and sent == got and zone_of(sent) == zone_of(got):
        return None  # a fast path for the commonest value that needs more than `==`
    pairs = _parts(sent, got, registry, exact)
    if pairs is None:
        return None if _is_equal(sent, got, registry) else (sent, got)
    # Compare the fields of structs and attrs classes exactly. msgspec encodes them itself, so if a tuple has become a
    # list, we cannot tell whether the field's annotation asked for that or JSON lost the type.
    exact = exact or isinstance(sent, msgspec.Struct) or hasattr(sent, "__attrs_attrs__")
    for sent_part, got_part in pairs:
        if found := difference(sent_part, got_part, registry, exact=exact):
            return found
    return None


def _parts(sent: Any, got: Any, registry: Registry, exact: bool) -> Iterable[tuple[Any, Any]] | None:
    """Pairs up the items or fields of two containers. Returns None unless they are containers of the same structure."""
    if isinstance(sent, datetime) or (registry and custom.registration(registry, sent)):
        return None
    if type(sent) is type(got) and custom.is_model(type(sent)):
        return _parts_of_models(sent, got)
    if isinstance(sent, Mapping) and isinstance(got, Mapping):
        return ((sent[key], got[key]) for key in sent) if sent.keys() == got.keys() else None
    if isinstance(sent, set | frozenset) and isinstance(got, set | frozenset):
        members = {member: member for member in got}
        return ((member, members[member]) for member in sent) if sent == got else None
    if custom.is_query_set(sent):
        return _parts(set(sent) if isinstance(got, set | frozenset) else list(sent), got, registry, exact)
    if isinstance(got, list | tuple | deque):
        alike = any(isinstance(sent, kind) and isinstance(got, kind) for kind in (list, tuple, deque))
        converted = type(sent) in _INTERCHANGEABLE and not exact
        return zip(sent, got, strict=True) if (alike or converted) and len(sent) == len(got) else None
    if type(sent) is not type(got):
        return None
    if dataclasses.is_dataclass(sent):
        names = [field.name for field in dataclasses.fields(sent) if field.compare]
    elif hasattr(sent, "__attrs_attrs__"):
        names = [field.name for field in sent.__attrs_attrs__ if field.eq]
    elif isinstance(sent, msgspec.Struct):
        names = list(sent.__struct_fields__)
    else:
        return None
    return ((getattr(sent, name, None), getattr(got, name, None)) for name in names)


def _parts_of_models(sent: Any, got: Any) -> list[tuple[Any, Any]]:
    """Pairs up the fields of two pydantic models. Those that `==` can judge are left out if they are all equal."""
    plain_fields_of, other_names = _split_fields(sent.__class__)
    try:
        if plain_fields_of(sent) == plain_fields_of(got):
            pairs = [(vars(sent)[name], vars(got)[name]) for name in other_names]
            hidden = (sent.__pydantic_extra__, sent.__pydantic_private__)
            hidden_in_got = (got.__pydantic_extra__, got.__pydantic_private__)
            return [*pairs, (hidden, hidden_in_got)] if any(hidden) or any(hidden_in_got) else pairs
    except Exception:  # a model that was made without validation can lack a field, or hold anything in it
        pass
    return [(dict(sent), dict(got)), (sent.__pydantic_private__, got.__pydantic_private__)]


@functools.lru_cache(1000)
def _split_fields(model: Any) -> tuple[Callable[[Any], object], list[str]]:
    """Returns a getter for the model's fields that `==` can judge, and the names of its other fields."""
    plain = [name for name, field in model.model_fields.items() if _equality_suffices(field.annotation, {model})]
    return operator.attrgetter("__class__", *plain), [name for name in model.model_fields if name not in plain]


def _equality_suffices(annotation: Any, within: set[type]) -> bool:
    """Whether `==` sees every difference between two values of this type. `within` has the models that hold it."""
    if origin := typing.get_origin(annotation):
        parts = [part for part in typing.get_args(annotation) if part is not ...]
        is_holder = origin in _HOLDERS and bool(parts)
        return origin is typing.Literal or (is_holder and all(_equality_suffices(part, within) for part in parts))
    if not isinstance(annotation, type) or annotation in within:
        return False
    if not custom.is_model(annotation):
        return annotation in _TOLD_APART_BY_EQUALITY or issubclass(annotation, Enum)
    model: Any = annotation
    return (
        model.__eq__ is sys.modules["pydantic.main"].BaseModel.__eq__
        and not model.__private_attributes__
        and model.model_config.get("extra") != "allow"
        and all(_equality_suffices(field.annotation, within | {model}) for field in model.model_fields.values())
    )


def _is_equal(sent: Any, got: Any, registry: Registry) -> bool:
    if isinstance(sent, datetime) and isinstance(got, datetime):
        if zone_of(sent) != zone_of(got):
            return False
        # Subtract aware datetimes to compare them. In the hour that repeats when daylight saving ends, `==` is always
        # false if the two have different tzinfo objects.
        return sent == got if sent.utcoffset() is None or got.utcoffset() is None else not sent - got
    if isinstance(sent, time) and isinstance(got, time) and zone_of(sent) != zone_of(got):
        return False
    if registry and (custom.registration(registry, sent) or custom.registration(registry, got)):
        return type(sent) is type(got) and bool(custom.simplify(registry, sent) == custom.simplify(registry, got))
    try:
        return bool(sent == got)
    except ArithmeticError:  # comparing `Decimal("sNaN")` raises this
        return False
