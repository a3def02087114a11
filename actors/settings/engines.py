"""Turns the SQLAlchemy engine in `App(store=)` into a URL or a path that connects as the engine does.

A supervisor runs none of the user's code, so only settings can be carried over. An engine that runs the user's code to
connect is refused.
"""

import functools
from contextvars import ContextVar
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import sqlalchemy
from sqlalchemy.engine import URL, Engine

from actors.errors import UsageError
from actors.settings import parameters

_IS_ASKING = ContextVar("is asking an engine how it connects", default=False)


class _Arguments(Exception):
    """Raised to abort a connection attempt. It carries the arguments that the driver would have been given."""

    def __init__(self, positional: list[Any], named: dict[str, Any]) -> None:
        super().__init__()  # pass no arguments, since they include the password and SQLAlchemy's pool logs the error
        self.positional = positional
        self.named = named


@functools.cache
def location_of(store: Any) -> str:
    """Returns the store's URL or path for a SQLAlchemy engine, async engine or `URL`.

    Raises `UsageError` if the engine has a connection setting that a URL cannot express.
    """
    url = store if isinstance(store, URL) else store.url
    if (vendor := url.get_backend_name()) not in ("postgresql", "sqlite"):
        raise UsageError(f"App(store=) is given a {vendor} database, and the store must be PostgreSQL or SQLite.")
    if store is url:
        positional, named = url.get_dialect()().create_connect_args(url)
    else:
        positional, named = _arguments_of(getattr(store, "sync_engine", store))
    if vendor == "sqlite":
        return _sqlite_path(positional[0], is_uri=bool(named.get("uri")))
    return parameters.as_url({"dsn": positional[0] or None, **named} if positional else dict(named))


def _arguments_of(engine: Engine) -> tuple[list[Any], dict[str, Any]]:
    """The arguments that the engine would pass to its driver.

    An engine shows its `connect_args` only to a `do_connect` listener, so we begin to connect and abort there.
    """
    if any(listener is not _stop_if_asking for listener in _connect_listeners(engine)):
        raise parameters.not_carried_over("has a do_connect listener")
    if not sqlalchemy.event.contains(engine, "do_connect", _stop_if_asking):
        # The listener is never removed, since other threads may be calling it.
        sqlalchemy.event.listen(engine, "do_connect", _stop_if_asking)
    pool = engine.pool.recreate()  # an empty pool, which has to connect
    asking = _IS_ASKING.set(True)
    try:
        pool.connect().close()
    except _Arguments as arguments:
        return arguments.positional, arguments.named
    except Exception:  # only the user's `creator` can have raised this, and its text may hold a password
        pass
    finally:
        _IS_ASKING.reset(asking)
        pool.dispose()
    raise parameters.not_carried_over("connects through creator=, async_creator= or pool=")


def _connect_listeners(engine: Any) -> list[object]:
    """The engine's `do_connect` listeners. SQLAlchemy documents no way to list them, so this uses its internals."""
    try:
        return list(engine.dialect.dispatch.do_connect)
    except (AttributeError, TypeError):
        raise parameters.not_carried_over("is of a version of SQLAlchemy whose listeners we cannot see") from None


def _stop_if_asking(dialect: object, record: object, positional: list[Any], named: dict[str, Any]) -> None:
    if _IS_ASKING.get():
        raise _Arguments(list(positional), dict(named))


def _sqlite_path(name: str, *, is_uri: bool) -> str:
    mode = "rwc"
    if is_uri and name.startswith("file:"):
        uri = urlsplit(name)
        name = unquote(uri.path)
        mode = parse_qs(uri.query).get("mode", [mode])[-1]
    if name in ("", ":memory:") or mode not in ("rw", "rwc"):
        raise UsageError(
            "The engine in App(store=) keeps its SQLite database in memory or opens it read-only. The store is shared"
            " by several processes, so give an engine that writes to a file. A test needs no store in a Sandbox."
        )
    return name
