"""A message's body, which is a plain JSON object, and its limits."""

import math
import re
import typing
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from actors.errors import BadArguments
from actors.formats import Unreadable, decode

LARGEST = 8 * 2**20
DEEPEST = 100
TOO_DEEP = f"the arguments are nested more than {DEEPEST} deep. Flatten them."
SCALARS = frozenset({str, int, float, bool, type(None)})
_AS_SQUARE = bytes.maketrans(b"{}", b"[]")
_ALL_BUT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STRING = re.compile(b'"[^"]*"')
_NOT_FINITE = re.compile(b"\xcb[\x7f\xff][\xf0-\xff]")  # how MessagePack begins NaN and the infinities
_OBJECTS = msgspec.json.Decoder(dict[str, Any])


class Payload(NamedTuple):
    """Encoded arguments."""

    body: bytes  # plain JSON
    types: str | None = None  # the `types` header, for types that plain JSON would lose; see `shapes.py`


def write(arguments: Mapping[str, Any]) -> bytes | None:
    """Encodes arguments as JSON, and checks the limits. Returns None if they hold a type that msgspec does not know."""
    try:
        body = msgspec.json.encode(arguments)
    except TypeError:
        return None
    except (ValueError, OverflowError) as error:
        raise BadArguments(f"the arguments cannot be sent as JSON: {error}. Send an id or plain data.") from None
    except RecursionError:
        raise BadArguments(TOO_DEEP) from None
    check_limits(body)
    if b"null" in body and _may_hold_nan(arguments):  # msgspec writes NaN as null
        for level in _levels(msgspec.to_builtins(arguments)):
            if any(isinstance(value, float) and not math.isfinite(value) for value in level):
                raise BadArguments("the arguments hold NaN or infinity, which JSON lacks. Send None or text.")
    return body


def _may_hold_nan(arguments: Mapping[str, Any]) -> bool:
    """A quick test that never misses NaN or infinity, and seldom gives a false alarm. It saves a walk in Python."""
    try:
        return bool(_NOT_FINITE.search(msgspec.msgpack.encode(arguments)))
    except OverflowError:  # MessagePack has no integers past 64 bits
        return True


def check_size(body: bytes) -> None:
    if len(body) > LARGEST:
        raise BadArguments(f"the arguments take {len(body):,} bytes, and the limit is 8 MiB. Send a reference to them.")


def check_limits(body: bytes) -> None:
    check_size(body)
    if len(body) > 2 * DEEPEST and _is_too_deep(body):
        parse(body)  # brackets that do not match get their own error
        raise BadArguments(TOO_DEEP)


def _is_too_deep(body: bytes) -> bool:
    """Reduces the JSON to its brackets, and then removes the innermost pairs, one level at a time."""
    if b"\\" in body:
        body = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    brackets = body.translate(_AS_SQUARE, _ALL_BUT_STRUCTURE).replace(b'""', b"")
    brackets = _STRING.sub(b"", brackets)  # the strings that had brackets in them
    for _ in range(DEEPEST):
        if b"[]" not in brackets:
            break
        brackets = brackets.replace(b"[]", b"")
    return bool(brackets)


def parse(body: bytes) -> dict[str, Any]:
    try:
        return decode(_OBJECTS, body)
    except Unreadable as error:
        raise BadArguments(f"the arguments are not a JSON object: {error}") from None


def _levels(value: object) -> typing.Iterator[list[object]]:
    """Yields the values at each depth of a tree, breadth first, so that deep nesting cannot overflow the stack."""
    level = [value]
    while level:
        yield level
        containers = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for each in containers if isinstance(each, _CONTAINERS) for item in each]


_CONTAINERS: tuple[type[typing.Iterable[object]], ...] = (list, tuple, type({}.values()))
