"""A message's body, which is a plain JSON object, and its limits."""

import math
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
    if b"null" in body:
        for level in _levels(msgspec.to_builtins(arguments)):
            if any(isinstance(value, float) and not math.isfinite(value) for value in level):
                raise BadArguments("the arguments hold NaN or infinity, which JSON lacks. Send None or text.")
    return body


def check_size(body: bytes) -> None:
    if len(body) > LARGEST:
        raise BadArguments(f"the arguments take {len(body):,} bytes, and the limit is 8 MiB. Send a reference to them.")


def check_limits(body: bytes) -> None:
    check_size(body)
    if len(body) > DEEPEST and body.count(b"{") + body.count(b"[") > DEEPEST:
        for depth, level in enumerate(_levels(parse(body)), 1):
            if depth > DEEPEST and any(isinstance(value, dict | list) for value in level):
                raise BadArguments(TOO_DEEP)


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
