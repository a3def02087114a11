"""The rules of `App(scope=)`, which keeps each tenant's keys and schedules apart by the value of one header."""

from collections.abc import Mapping
from urllib.parse import unquote
from uuid import UUID

from actors.errors import UsageError

NO_SCOPE = ""  # the scope of work that lacks the header, and of all work in an app without `scope=`
LONGEST = 200  # the most characters in a schedule's name, and in its scope
_LONGEST_HEADER = 128


def header_name(given: object) -> str:
    """Validates `App(scope=)`, and returns the header's name, or "" for an app without a scope."""
    if given is None:
        return ""
    if not isinstance(given, str) or not given.isprintable() or not 0 < len(given.strip().encode()) <= _LONGEST_HEADER:
        raise UsageError(
            f"App(scope={given!r:.60}) must be the name of a header, such as 'tenant'. Give its value with"
            " @app.on_send."
        )
    return given.strip()


def scope_in(headers: Mapping[str, str] | None, header: str) -> str:
    return headers.get(header, NO_SCOPE) if header and headers else NO_SCOPE


def as_text(given: object, what: str) -> str:
    """Validates a schedule's name or scope, and returns it as text. Users may also give an int or a UUID."""
    if isinstance(given, int) and not isinstance(given, bool) and abs(given) < 10**LONGEST:
        return str(int(given))
    if isinstance(given, UUID):
        return str(given)
    if not isinstance(given, str) or not given.isprintable() or len(given) > LONGEST:
        shown = "A number so long" if type(given) is int else f"{given!r:.60}"
        raise UsageError(f"{shown} cannot be {what}. Give text of up to {LONGEST} characters, an int or a UUID.")
    return str.__str__(given)


def qualified(name: str, scope: str) -> str:
    """Joins a schedule's name and scope, as in "nightly (acme) ".

    The final space prevents a clash with a name that has no scope, since such a name never ends in a space.
    """
    escaped = scope.replace("%", "%25").replace("(", "%28")
    return f"{name} ({escaped}) "


def split(stored: str) -> tuple[str, str | None]:
    """The name and the scope that `qualified` has joined. A plain name has None for its scope."""
    if not stored.endswith(") "):
        return stored, None
    name, _, escaped = stored.removesuffix(") ").rpartition(" (")
    return name, unquote(escaped)
