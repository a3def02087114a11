"""The errors that we raise. Each message names the cause and the fix, and is fit to show without a traceback."""

from collections.abc import Iterable, Sequence


class PerennialError(Exception):
    """The base of all our errors."""


class UsageError(PerennialError, ValueError):
    """An app, an option or a setting is wrong."""


class BadArguments(PerennialError, TypeError, ValueError):
    """A message's arguments do not match its handler's parameters, or are too large or too deeply nested."""


class BrokerUnavailable(PerennialError, ConnectionError):
    """The broker is down, blocked or silent. A message that was being sent may still arrive."""

    confirmed = 0  # how many messages at the start of a `send_many` are known to have arrived


class BrokerRefused(BrokerUnavailable):
    """The broker answers, but refuses our login, our certificate, or something that we declare or publish."""


class QueueFull(BrokerUnavailable):
    """A queue refused a message, most likely because it is at its length limit. Other queues are not affected."""


class StoreUnavailable(PerennialError, ConnectionError):
    """The store cannot be reached or used."""

    ids: Sequence[str] = ()  # the ids of a send that may have been stored in spite of the error


class UnknownRun(PerennialError, LookupError):
    """The store has no tracked run of that id."""


class RunEnded(PerennialError):
    """A signal was sent to a run that has ended."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A hint to follow an "unknown name" error: the closest known name, or else the choices if there are few."""
    import difflib

    names = {name.casefold(): name for name in known}
    if close := difflib.get_close_matches(word.strip().casefold(), names, n=1):
        return f"Did you mean {names[close[0]]!r}?"
    return f"Choose from: {', '.join(sorted(names.values()))}." if 0 < len(names) <= 20 else ""
