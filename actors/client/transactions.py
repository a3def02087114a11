"""Runs our statements on the user's own connection, through the matching adapter in `actors/connections/`."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

from actors.connections import postgres, refusals, sqlite
from actors.connections.django import Django
from actors.connections.transaction import ScriptFor, Transaction
from actors.errors import UsageError

T = TypeVar("T")
_Kind = Callable[[Any], Transaction]
# The adapter for each driver, by the module and the name of its connection class.
_SYNC_DRIVERS: dict[tuple[str, str], _Kind] = {
    ("psycopg", "Connection"): postgres.Psycopg,
    ("psycopg2.extensions", "connection"): postgres.Psycopg2,
    ("sqlite3", "Connection"): sqlite.Sqlite3,
}
_ASYNC_DRIVERS: dict[tuple[str, str], _Kind] = {
    ("psycopg", "AsyncConnection"): postgres.Psycopg,
    ("asyncpg", "Connection"): postgres.Asyncpg,
    ("aiosqlite", "Connection"): sqlite.Aiosqlite,
}
_OTHER_CLASSES = (
    ("asyncpg.pool", "PoolConnectionProxy"),
    ("sqlalchemy.orm", "Session"),
    ("sqlalchemy.engine", "Connection"),
    ("sqlalchemy.ext.asyncio", "AsyncSession"),
    ("sqlalchemy.ext.asyncio", "AsyncConnection"),
)


def check(db: object) -> None:
    """Raises `UsageError` unless `db` is a connection or session that we support."""
    if not is_async(db := _unwrapped(db)):
        _sync_kind(db)


def run(db: Any, script_for: ScriptFor[T], other_method: str) -> T:
    """Runs a script in the user's transaction. If `db` is async, the error recommends the method `other_method`."""
    if is_async(db := _unwrapped(db)):
        raise UsageError(f"This {type(db).__name__} is async, so nothing was written. Await {other_method}() instead.")
    transaction = _sync_kind(db)(db)
    with refusals.explained(transaction):
        return transaction.play(script_for)


async def run_async(db: Any, script_for: ScriptFor[T], other_method: str) -> T:
    if _is_async_sqlalchemy(db := _unwrapped(db)):
        result: T = await db.run_sync(run, script_for, other_method)
        return result
    if (kind := _driver_among(_ASYNC_DRIVERS, db)) is None:
        _sync_kind(db)  # raises a better error if this is not a connection at all
        raise UsageError(
            f"This {type(db).__name__} is not async, so nothing was written. Call {other_method}() instead."
        )
    transaction = kind(db)
    with refusals.explained(transaction):
        return await transaction.play_async(script_for)


def is_connection_class(kind: type) -> bool:
    """Whether this is the class of a driver's connection, or of a SQLAlchemy connection or session."""
    return any(
        issubclass(kind, getattr(sys.modules.get(module), name, ()))
        for module, name in (*_SYNC_DRIVERS, *_ASYNC_DRIVERS, *_OTHER_CLASSES)
    )


def _is_a(value: object, module: str, name: str) -> bool:
    """`isinstance` that imports nothing: a library that the user has not imported cannot have made the value."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _unwrapped(db: Any) -> Any:
    """Replaces a SQLAlchemy scoped session by the session of the current thread or task."""
    if _is_a(db, "sqlalchemy.orm", "scoped_session") or _is_a(db, "sqlalchemy.ext.asyncio", "async_scoped_session"):
        return db()
    return db


def _driver_among(drivers: dict[tuple[str, str], _Kind], db: object) -> _Kind | None:
    return next((kind for (module, name), kind in drivers.items() if _is_a(db, module, name)), None)


def _is_async_sqlalchemy(db: object) -> bool:
    return any(_is_a(db, "sqlalchemy.ext.asyncio", name) for name in ("AsyncSession", "AsyncConnection"))


def is_async(db: object) -> bool:
    return _is_async_sqlalchemy(db) or _driver_among(_ASYNC_DRIVERS, db) is not None


def _sync_kind(db: object) -> _Kind:
    if kind := _driver_among(_SYNC_DRIVERS, db):
        return kind
    if _is_a(db, "sqlalchemy.orm", "Session") or _is_a(db, "sqlalchemy.engine", "Connection"):
        from actors.connections.sqlalchemy import SqlAlchemy

        return SqlAlchemy
    if hasattr(db, "vendor") and hasattr(db, "in_atomic_block"):  # `django.db.connection` is a proxy
        return Django
    raise UsageError(
        f"This {type(db).__name__} is not a connection that we can use. Give the connection or session on which your"
        " transaction is open, and not its engine, pool or cursor. It may be from psycopg, psycopg2, asyncpg, sqlite3,"
        " aiosqlite, SQLAlchemy or Django."
    )
