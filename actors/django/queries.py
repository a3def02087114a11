"""Cancels the query that a run is waiting for when it times out. The server would otherwise go on with it."""

# mypy: disable-error-code="import-untyped"

import contextlib
import threading
from collections.abc import Callable, Mapping
from typing import Any

from django.db import OperationalError

from actors.django import internals
from actors.run import Interrupt

_this_thread = threading.local()


class Queries:
    """Tracks the query that one thread is running during one call, so that another thread can cancel it."""

    def __init__(self, connections: list[Any], is_abandoned: Callable[[], bool] = lambda: False) -> None:
        """`is_abandoned` says whether the run has stopped waiting for the call. Make the call in a `with` block."""
        self._connections = connections
        self._is_abandoned = is_abandoned
        self._lock = threading.Lock()
        self._under_way: Mapping[str, Any] | None = None  # Django's context for the current query, a new dict each time

    def __enter__(self) -> None:
        """Lets this thread use the connections, whichever thread made them, and tracks its queries on them.

        Two threads may watch one connection, and Django always removes the last wrapper that was added. So all threads
        install the same function, which finds its `Queries` in a thread-local.
        """
        self._outer = getattr(_this_thread, "queries", None)
        _this_thread.queries = self
        for connection in self._connections:
            internals.share(connection)
            internals.execute_wrappers(connection).append(_execute_watched)

    def __exit__(self, *_: object) -> None:
        for connection in self._connections:
            internals.execute_wrappers(connection).pop()
            internals.stop_sharing(connection)
        _this_thread.queries = self._outer

    def cancel(self) -> None:
        """Cancels the current query, if there is one, without waiting for that. Call it from another thread."""
        if query := self._under_way:
            threading.Thread(target=self._cancel, args=[query], name="cancel query", daemon=True).start()

    def _cancel(self, query: Mapping[str, Any]) -> None:
        with self._lock:
            if self._under_way is query:
                _cancel_query(query["connection"])

    def _execute(
        self, execute: Callable[..., object], sql: str, values: object, many: bool, context: Mapping[str, Any]
    ) -> object:
        connection = context["connection"]
        if self._is_abandoned() and has_tenants(connection):
            raise OperationalError("The run no longer waits for this call, and may have left its tenant's schema.")
        try:
            self._under_way = context
            return execute(sql, values, many, context)
        except Interrupt:
            # The driver was left in the middle of its request, so no later query could use this connection.
            with self._lock:
                self._under_way = None
                _cancel_query(connection)
            connection.close()
            raise
        finally:
            with self._lock:  # waits for a cancel that is under way, so that it cannot hit the next query
                self._under_way = None


def _execute_watched(execute: Callable[..., object], *query: Any) -> object:
    queries = getattr(_this_thread, "queries", None)
    return queries._execute(execute, *query) if queries else execute(*query)


def has_tenants(connection: Any) -> bool:
    """Whether the connection is from django-tenants, which keeps the current tenant on it."""
    return hasattr(connection, "set_tenant")


def _cancel_query(connection: Any) -> None:
    """Cancels a query on PostgreSQL or SQLite. Other databases' drivers have no way to do that."""
    driver = connection.connection
    with contextlib.suppress(connection.Database.Error):  # the connection has been lost, and the query with it
        if connection.vendor == "postgresql":
            driver.cancel()
        elif connection.vendor == "sqlite":
            driver.interrupt()
