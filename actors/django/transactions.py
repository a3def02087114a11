"""Has a send inside `atomic()` go with that transaction."""

# mypy: disable-error-code="import-untyped"

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

from asgiref.sync import sync_to_async
from django.db import connections

T = TypeVar("T")
_IMMEDIATE = ContextVar("immediate", default=False)


@contextlib.contextmanager
def immediately() -> Iterator[None]:
    """Sends inside it leave at once, whatever becomes of the transaction around them."""
    token = _IMMEDIATE.set(True)
    try:
        yield
    finally:
        _IMMEDIATE.reset(token)


class Transactions:
    def __init__(self, alias: str | None) -> None:
        """`alias` is the database that is also the store, if one is."""
        self._alias = alias

    def connection(self) -> object:
        """The connection to the store's database, if this thread has a transaction open on it."""
        return next((each for each in _open() if each.alias == self._alias), None)

    def put_off(self, function: Callable[[], None]) -> bool:
        """Another database has no outbox, so the best that a send can do is to follow its commit."""
        if other := next((each for each in _open() if each.in_atomic_block), None):
            other.on_commit(function)
        return other is not None

    async def in_thread(self, function: Callable[[], T]) -> T:
        """A transaction is on the ORM's thread. Other sends keep off it, so that queries do not wait for the broker."""
        if await sync_to_async(_open)():
            return await sync_to_async(function)()
        return await asyncio.to_thread(function)


def _open() -> list[Any]:
    return [] if _IMMEDIATE.get() else [each for each in connections.all(initialized_only=True) if _is_open(each)]


def _is_open(connection: Any) -> bool:
    if connection.in_atomic_block:  # the blocks that a TestCase puts around a test are not there in production
        return not all(block._from_testcase for block in connection.atomic_blocks)
    return connection.connection is not None and not connection.autocommit
