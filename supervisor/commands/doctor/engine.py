"""Compares the connections of the SQLAlchemy engine in `App(store=)` with ours.

Its listeners for "connect" can change a connection once it is made, and only connecting shows what they do.
"""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from actors import App, UsageError
from actors.client import transactions
from actors.connections.transaction import Transaction
from actors.store.database import Database
from actors.store.sql import PlainScript
from supervisor.commands.doctor.findings import Finding

_SETTINGS = "select cast(current_user as text), cast(current_schema() as text)"


class _Found(NamedTuple):
    role: str
    schema: str | None
    has_transaction: bool


def check(app: App, location: str) -> Iterator[Finding]:
    """Compares the engine's role, schema and autocommit with what we need. The store must be a reachable PostgreSQL."""
    engine: Any = app.settings.given_store
    if app.settings.app_store is None or not hasattr(engine, "begin"):
        return
    try:
        theirs = asyncio.run(_ask_async(engine)) if hasattr(engine, "sync_engine") else _ask(engine)
    except UsageError as refusal:
        yield Finding("engine", "warning", f"within() and once() refuse its connections: {refusal}")
        return
    except Exception as error:  # from a listener or the driver. Its text may hold a password
        yield Finding("engine", "problem", f"Connecting through it raised {type(error).__name__}. Check its listeners.")
        return
    with contextlib.closing(Database(location, app.name)) as db:
        ((role, schema),) = db.execute(_SETTINGS)
    findings = list(_differences(theirs, role, schema))
    yield from findings or [Finding("engine", "ok", "We connect as it does.")]


def _differences(theirs: _Found, our_role: str, our_schema: str | None) -> Iterator[Finding]:
    for setting, ours, set_to in (("role", our_role, theirs.role), ("search_path", our_schema, theirs.schema)):
        if set_to != ours:
            yield Finding(
                "engine",
                "warning",
                f"A listener sets its {setting} to {set_to}. A supervisor runs no listeners, so ours is {ours}. If the"
                f" store should follow, put `-c {setting}={set_to}` in the options of connect_args, or the same in"
                " asyncpg's server_settings. Another search_path means another store, so let its work end first.",
            )
    if not theirs.has_transaction:
        yield Finding(
            "engine",
            "warning",
            "It commits each statement by itself, so a rollback does not undo a send, and once() is refused. Turn its"
            " autocommit off, or set isolation_level on the connections that you give to within() and once().",
        )


def _ask(engine: Any) -> _Found:
    with engine.connect() as connection:
        return transactions.run(connection, _asking, "doctor")


async def _ask_async(engine: Any) -> _Found:
    try:
        async with engine.connect() as connection:
            return await transactions.run_async(connection, _asking, "doctor")
    finally:
        await engine.dispose()  # its connections belong to this event loop


def _asking(transaction: Transaction) -> PlainScript[_Found]:
    ((role, schema),) = yield _SETTINGS, {}
    return _Found(role, schema, transaction.is_open)
