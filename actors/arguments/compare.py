"""Tells whether a value survives encoding and decoding.

`==` is not enough: it ignores time zones, and some classes lack it.
"""

import dataclasses
from collections import deque
from collections.abc import Iterable, Mapping
from datetime import datetime, time
from typing import Any

import msgspec

from actors.arguments import custom
from actors.arguments.body import SCALARS
from actors.arguments.custom import Registry
from actors.arguments.tags import zone_of

_INTERCHANGEABLE = (list, tuple, set, frozenset)


def difference(sent: Any, got: Any, registry: Registry, *, exact: bool) -> tuple[Any, Any] | None:
    """Compares a value with its decoded copy. Returns the first pair of parts that differ, or None if none do.

    Unless `exact` is set, a change between list, tuple and set does not count.
    """
    if type(sent) in SCALARS and type(got) in SCALARS:
        return None if sent == got else (sent, got)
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
    if custom.is_model(type(sent)):
        return [(dict(sent), dict(got)), (sent.__pydantic_private__, got.__pydantic_private__)]
    if dataclasses.is_dataclass(sent):
        names = [field.name for field in dataclasses.fields(sent) if field.compare]
    elif hasattr(sent, "__attrs_attrs__"):
        names = [field.name for field in sent.__attrs_attrs__ if field.eq]
    elif isinstance(sent, msgspec.Struct):
        names = list(sent.__struct_fields__)
    else:
        return None
    return ((getattr(sent, name, None), getattr(got, name, None)) for name in names)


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
