"""The user's headers, which travel in the same AMQP table as ours."""

from collections.abc import Mapping
from typing import Any

from actors.errors import UsageError

MOST_BYTES = 8192  # of all names and values together
_LONGEST_NAME = 128
# This name has a prefix because a message that is already in a queue may use any plain name for a user's header.
FIRST_FAILURE = "perennial-first-failure"
_OURS = frozenset(
    "attempt due wait round redeliveries token twin not-for alone replayed letter types expires headers".split()  # noqa: SIM905
) | {FIRST_FAILURE}
_ROUTING = ("CC", "BCC")  # RabbitMQ reads these headers as extra routing keys
_BROKERS = ("x-death", "x-first-death-", "x-last-death-", "x-delivery-count", "x-acquired-count", "x-original-")


def is_the_brokers(name: object) -> bool:
    """Whether RabbitMQ itself sets the header of this name."""
    return str(name).startswith(_BROKERS)


def _size(name: str, value: str) -> int:
    return len(name.encode()) + len(value.encode())


def check_headers(given: object, so_far: Mapping[str, str], hook: str) -> dict[str, str]:
    """Validates the headers that an `on_send` hook has returned. `so_far` counts towards the size limit too."""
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
    """Returns `headers` updated with those of `more`, such as tracing headers, that fit in the size limit."""
    found = dict(headers)
    room = MOST_BYTES - sum(_size(name, value) for name, value in headers.items())
    for name, value in more.items():
        replaced = _size(name, found[name]) if name in found else 0
        if (size := _size(name, value) - replaced) <= room:
            found[name] = value
            room = room - size
    return found


def to_amqp(headers: Mapping[str, str]) -> dict[str, Any]:
    """Gives each of the user's headers an AMQP header of its own, as consumers in other languages expect.

    Those whose names we or the broker use go into a nested table, under `headers`.
    """
    taken = {
        name: value for name, value in headers.items() if name in _OURS or name in _ROUTING or is_the_brokers(name)
    }
    free = {name: value for name, value in headers.items() if name not in taken}
    return {**free, "headers": taken} if taken else free


def from_amqp(table: Mapping[str, Any], *, ours: bool) -> dict[str, str] | None:
    """Picks the user's text headers out of an AMQP table, leaving out any that exceed the size limit.

    `ours` says that this library sent the message, so that the names in `_OURS` are not the user's.
    """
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
