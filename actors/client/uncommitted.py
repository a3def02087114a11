"""Refuses to record a step while the handler has writes that could still be rolled back.

A step is stored on Perennial's own connection. If the handler's transaction then rolled back, the step would count as
done, and its work would be lost. We look at Django's connections, and at the connections and sessions that are among
the step's arguments or the local variables of the handler and of the functions through which it has called us.
"""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

from actors.client import transactions
from actors.connections.transaction import Transaction
from actors.definitions import AppDefinition, in_thread
from actors.errors import UsageError
from actors.store.sql import PlainScript

_ABOVE_THE_HANDLER = ("actors.tracked.attempt", "actors.process.calling", "asyncio.events")


def refuse(app: AppDefinition, what: str, given: Iterable[object] = ()) -> None:
    """Raises `UsageError` if a transaction has uncommitted writes. Only `refuse_async` can ask an async connection."""
    if app.framework and app.framework.is_in_transaction():
        raise _refusal(what, "an atomic() block")
    for db in _in_transactions(given):
        if not transactions.is_async(db) and (_has_pending_objects(db) or _ask(db)):
            raise _refusal(what, f"a transaction that has written on a {type(db).__name__}")


async def refuse_async(app: AppDefinition, what: str, given: Iterable[object] = ()) -> None:
    for db in _in_transactions(given):
        if _has_pending_objects(db) or (await _ask_async(db) if transactions.is_async(db) else _ask(db)):
            raise _refusal(what, f"a transaction that has written on a {type(db).__name__}")
    if app.framework:
        is_open = await in_thread(app, app.framework.is_in_transaction)
        if is_open:
            raise _refusal(what, "an atomic() block")


def _refusal(what: str, where: str) -> UsageError:
    return UsageError(
        f"{what} cannot be recorded inside {where}, since that could still roll back. Commit first. A step's function"
        " may have a transaction of its own, which must end before the function returns."
    )


def _in_transactions(given: Iterable[object]) -> list[Any]:
    found = {id(each): each for each in (*given, *_local_variables()) if _is_a_connection(type(each))}
    return [db for db in found.values() if _is_in_transaction(db)]


def _local_variables() -> Iterator[object]:
    frame: FrameType | None = sys._getframe()
    while frame and (module := frame.f_globals.get("__name__", "")) not in _ABOVE_THE_HANDLER:
        if not module.startswith("actors."):
            yield from frame.f_locals.values()
        frame = frame.f_back


_is_a_connection: Callable[[Any], bool] = functools.lru_cache(2000)(transactions.is_connection_class)


def _is_in_transaction(db: Any) -> bool:
    """Asks the driver or SQLAlchemy, without a statement."""
    try:
        if (is_open := getattr(db, "in_transaction", None) or getattr(db, "is_in_transaction", None)) is not None:
            return bool(is_open() if callable(is_open) else is_open)
        return hasattr(db, "info") and not db.closed and db.info.transaction_status in (2, 3)  # open, or failed
    except Exception:  # each driver has its own error for a connection that is closed or back in its pool
        return False


def _has_pending_objects(db: Any) -> bool:
    """Whether a SQLAlchemy session has changes that it has not flushed."""
    return hasattr(db, "dirty") and bool(db.new or db.dirty or db.deleted)


def _ask(db: Any) -> bool:
    try:
        return transactions.run(db, _has_written, "")
    except Exception:  # a failed transaction, or a database that we cannot ask
        return True


async def _ask_async(db: Any) -> bool:
    try:
        return await transactions.run_async(db, _has_written, "")
    except Exception:
        return True


def _has_written(transaction: Transaction) -> PlainScript[bool]:
    """A transaction that has only read loses nothing by a rollback. SQLite's drivers begin one at the first write."""
    if not transaction.is_postgres:
        return transaction.is_open and bool(transaction.driver.in_transaction)
    ((has_written,),) = yield "select txid_current_if_assigned() is not null", {}
    return bool(has_written)
