"""Tags, such as `uuid` or `datetime[Europe/Berlin]`, which name the Python type that a JSON value had."""

import contextlib
import dataclasses
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from typing import Any
from uuid import UUID

import msgspec

from actors.arguments import custom
from actors.arguments.body import SCALARS
from actors.arguments.custom import Registry

_TEXTS: dict[str, type] = {
    each.__name__.lower(): each for each in (UUID, Decimal, date, datetime, time, timedelta, bytes)
}
_ARRAYS: dict[str, type] = {each.__name__: each for each in (tuple, set, frozenset)}
_TAGS = {kind: tag for tag, kind in (_TEXTS | _ARRAYS).items()}
_REGISTERED = "@"  # begins the tag of a registered type


class Tagged:
    """A JSON value with the tag of its original type."""

    __slots__ = ("tag", "value")

    def __init__(self, tag: str, value: Any) -> None:
        self.tag = tag
        self.value = value


def zone_of(value: datetime | time) -> str | None:
    """The name of a time's zone, if it has one. zoneinfo calls that attribute `key`, and pytz calls it `zone`."""
    return getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)


def tagged(value: Any, registry: Registry) -> Any:
    """The value as dicts, lists and scalars, with a `Tagged` wherever JSON would lose a type."""
    kind = type(value)
    if kind in SCALARS or kind is Tagged:
        return value
    if isinstance(value, Enum):
        return tagged(value.value, registry)
    if isinstance(value, dict):
        return {_key(key, registry): tagged(item, registry) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        items = [tagged(item, registry) for item in value]
        return Tagged(_TAGS[kind], items) if kind in _TAGS else items
    if tag := _TAGS.get(UUID if isinstance(value, UUID) else kind):
        zone = kind in (datetime, time) and zone_of(value)
        return Tagged(f"{tag}[{zone}]" if zone else tag, msgspec.to_builtins(value))
    if entry := custom.registration(registry, value):
        return Tagged(_REGISTERED + entry.name, custom.simplify(registry, value))
    if custom.is_model(kind):
        plain = custom.simplify(registry, value)
        return _tag_like(plain, value.model_dump(by_alias=True, round_trip=True, warnings=False))
    if dataclasses.is_dataclass(kind):
        fields = {field.name: getattr(value, field.name, msgspec.UNSET) for field in dataclasses.fields(value)}
        return {name: tagged(item, registry) for name, item in fields.items() if item is not msgspec.UNSET}
    if isinstance(value, msgspec.Struct) or hasattr(kind, "__attrs_attrs__"):
        hook = partial(tagged, registry=registry)
        return tagged(msgspec.to_builtins(value, builtin_types=[*_TEXTS.values(), Tagged], enc_hook=hook), registry)
    if isinstance(value, bytearray | memoryview):
        return msgspec.to_builtins(value)
    if isinstance(value, msgspec.Raw):
        return msgspec.json.decode(value)
    return tagged(custom.simplify(registry, value), registry)


def _key(key: object, registry: Registry) -> str:
    """The text that msgspec writes for this key of a dict."""
    if type(key) is str:
        return key
    text = msgspec.json.encode({key: 0}, enc_hook=partial(custom.simplify, registry))
    return str(next(iter(msgspec.json.decode(text))))


def _tag_like(plain: Any, original: Any) -> Any:
    """Adds tags to `plain`, which is a pydantic model dumped as JSON data.

    `original` is the same model dumped as Python objects. A value gets a tag only if restoring it by that tag gives the
    value in `original`.
    """
    if isinstance(plain, dict) and isinstance(original, dict) and len(plain) == len(original):
        return {key: _tag_like(plain[key], item) for key, item in zip(plain, original.values(), strict=True)}
    if isinstance(plain, list) and isinstance(original, list | tuple | set | frozenset) and len(plain) == len(original):
        items = list(map(_tag_like, plain, original))
        return Tagged(_TAGS[type(original)], items) if type(original) in _TAGS else items
    if isinstance(plain, str) and type(original) in _TEXTS.values():
        with contextlib.suppress(ValueError, ArithmeticError, msgspec.ValidationError):
            tag = tagged(original, {}).tag
            if restore(tag, plain, {}, skip_unregistered=False) == original:
                return Tagged(tag, plain)
    return plain


def restore(tag: str, value: Any, registry: Registry, *, skip_unregistered: bool) -> Any:
    """Converts a JSON value back to the type that its tag names.

    Tags come from the message and are not trusted, so they can only pick from our tables and the app's registry.
    """
    if tag.startswith(_REGISTERED):
        for entry in registry.values():
            if entry.name == tag[1:]:
                return custom.load(entry, value)
        if skip_unregistered:
            return value
        raise ValueError(f"this app has no type {tag[1:]!r:.60}. Give it to app.register_type(), as the sender does")
    if tag in _ARRAYS and isinstance(value, list):
        try:
            return _ARRAYS[tag](value)
        except TypeError:
            # The items are dicts, which a set cannot hold. The annotation may turn them into dataclasses later.
            return value
    name, _, zone = tag.removesuffix("]").partition("[")
    if name not in _TEXTS or not isinstance(value, str) or (zone and name not in ("datetime", "time")):
        raise ValueError(f"{tag!r:.60} is not a tag for {value!r:.60}")
    restored: Any = msgspec.convert(value, _TEXTS[name])
    return _in_zone(restored, zone) if zone else restored


def _in_zone(value: datetime | time, name: str) -> datetime | time:
    from zoneinfo import ZoneInfo

    try:
        zone = ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"this host has no time zone {name!r:.60}. Check the name, or upgrade tzdata") from None
    if isinstance(value, time):
        return value.replace(tzinfo=zone)
    if (offset := value.utcoffset()) is None:
        raise ValueError(f"{value} has a zone but no offset")
    # When the clocks change, one local time can have two offsets. Choose the `fold` whose offset is the one that was
    # sent. JSON has the offset only to the minute.
    for fold in (0, 1):
        local = value.replace(tzinfo=zone, fold=fold)
        if abs((local.utcoffset() or timedelta()) - offset) < timedelta(minutes=1):
            return local
    return value.astimezone(zone)  # the sender's rules for this zone differ from ours, so keep the same instant
