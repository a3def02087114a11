"""The user's own headers, which travel with a message beside ours."""

from collections.abc import Mapping
from typing import Any

from actors.errors import UsageError

MOST_BYTES = 8192  # of all names and values together
_LONGEST_NAME = 128
FIRST_FAILURE = "perennial-first-failure"  # with a prefix, since stored messages may have users' headers of any name
_OURS = frozenset(
    "attempt due wait round redeliveries token twin not-for alone replayed letter types expires headers".split()  # noqa: SIM905
) | {FIRST_FAILURE}
_ROUTING = ("CC", "BCC")  # the broker takes these for more routing keys
_BROKERS = ("x-death", "x-first-death-", "x-last-death-", "x-delivery-count", "x-acquired-count", "x-original-")


def is_the_brokers(name: object) -> bool:
    return str(name).startswith(_BROKERS)


def _size(name: str, value: str) -> int:
    return len(name.encode()) + len(value.encode())


def check_headers(given: object, so_far: Mapping[str, str], hook: str) -> dict[str, str]:
    """What an `on_send` hook has returned."""
    if not isinstance(given, Mapping):
        raise UsageError(f"{hook} returned a {type(given).__name__}. Return a dict of text, or None.")
    try:
        for name, value in given.items():
            if not (isinstance(name, str) and isinstance(value, str) and 0 < len(name.encode()) <= _LONGEST_NAME):
                raise UsageError(
                    f"{hook} returned the header {name!r:.60} as {type(value).__name__}. Names and values must be text,"
                    f" and a name has 1 to {_LONGEST_NAME} bytes."
                )
        size = sum(_size(name, value) for name, value in {**so_far, **given}.items())
    except UnicodeError:
        raise UsageError(f"{hook} returned a header that is not valid Unicode text. Encode it first.") from None
    if size > MOST_BYTES:
        raise UsageError(
            f"With what {hook} returned, the headers take {size:,} bytes, and the limit is {MOST_BYTES:,}."
            " Send large values as arguments."
        )
    return {str.__str__(name): str.__str__(value) for name, value in given.items()}


def with_those_that_fit(headers: Mapping[str, str], more: Mapping[str, str]) -> dict[str, str]:
    """Adds headers that a message can do without. Each replaces one of its name, if there is room for that."""
    found = dict(headers)
    room = MOST_BYTES - sum(_size(name, value) for name, value in headers.items())
    for name, value in more.items():
        replaced = _size(name, found[name]) if name in found else 0
        if (size := _size(name, value) - replaced) <= room:
            found[name] = value
            room = room - size
    return found


def to_amqp(headers: Mapping[str, str]) -> dict[str, Any]:
    """Each is an AMQP header of its own, as other languages expect. Names that are taken go in a table."""
    taken = {
        name: value for name, value in headers.items() if name in _OURS or name in _ROUTING or is_the_brokers(name)
    }
    free = {name: value for name, value in headers.items() if name not in taken}
    return {**free, "headers": taken} if taken else free


def from_amqp(table: Mapping[str, Any], *, ours: bool) -> dict[str, str] | None:
    """The text headers. Of another producer's, those that no longer fit in the limit are left out."""
    named = {name: value for name, value in table.items() if not (is_the_brokers(name) or (ours and name in _OURS))}
    if ours and isinstance(table.get("headers"), dict):
        named |= table["headers"]
    found = {}
    room = MOST_BYTES
    for name, value in named.items():
        if isinstance(name, str) and isinstance(value, str) and (size := _size(name, value)) <= room:
            found[name] = value
            room = room - size
    return found or None
