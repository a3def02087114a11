"""Keeps a project's test run away from its real broker and store, as Django keeps it from the real email server."""

import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from actors.client import tracking
from actors.definitions import AppDefinition, Job, StoreAccess, TaskDefinition
from actors.django.transactions import in_transactions, tells_of_its_commit
from actors.django.under_test import current_test, is_testing
from actors.errors import UsageError
from actors.messages.envelope import Message
from actors.messages.topology import Route
from actors.sending import ToBroker
from actors.store.database import IN_MEMORY, Database
from actors.store.store import Store

if TYPE_CHECKING:
    from actors.connections.transaction import Transaction
    from actors.store.sql import PlainScript, Script
    from actors.store.status import RunStatus

T = TypeVar("T")
_ONLY_IN_A_SANDBOX = "In a test, jobs run only in a sandbox. Send and wait inside `with Sandbox(app)`."
_NOT_WHILE_LOCKED = "On SQLite, no run can start or end while this transaction is open. Wait after the atomic() block."


class UnlessTesting(ToBroker, frozen=True):
    """The `Destination` of a Django project. In a test run, a send outside a sandbox is validated but never runs."""

    sqlite_alias: str | None = None  # the alias of the store's database, if that is a SQLite file

    def send(self, messages: Iterable[tuple[Route, Message]]) -> None:
        if not is_testing():
            super().send(messages)

    def trigger(self, loop: Job[Any, Any]) -> None:
        if not is_testing():
            super().trigger(loop)

    def store(self, app: AppDefinition) -> StoreAccess:
        if is_testing():
            return _store_of_this_test(app.name)
        if connection := self._locking_the_store():
            from actors.django.locked_file import LockedFile

            return LockedFile(super().store(app), connection, self.settings.store(), app.name)
        return super().store(app)

    def _locking_the_store(self) -> Any:
        """This thread's connection to the store's SQLite file, if it is inside `atomic()`."""
        if self.sqlite_alias is None or self.settings.named_store != self.settings.app_store:
            return None
        found = (each for each in in_transactions() if each.alias == self.sqlite_alias)
        return next(filter(tells_of_its_commit, found), None)

    def wait(self, task: TaskDefinition[Any, Any], id: str, limit: float) -> "RunStatus[Any]":
        if is_testing():
            return _if_ended(task, id, _ONLY_IN_A_SANDBOX)
        if self._locking_the_store():
            return _if_ended(task, id, _NOT_WHILE_LOCKED)
        return super().wait(task, id, limit)

    async def wait_async(self, task: TaskDefinition[Any, Any], id: str, limit: float) -> "RunStatus[Any]":
        if is_testing():
            return _if_ended(task, id, _ONLY_IN_A_SANDBOX)
        return await super().wait_async(task, id, limit)


def _if_ended(task: TaskDefinition[Any, Any], id: str, why_not: str) -> "RunStatus[Any]":
    """Returns the run's status if it has ended. Otherwise raises `UsageError(why_not)`, since waiting would hang."""
    if not (status := tracking.status(task, id)).has_ended:
        raise UsageError(why_not)
    return status


class _InMemory:
    """The store for tests outside a sandbox. Runs can be added and their status read, but nothing runs them."""

    def __init__(self, app: str, test: object) -> None:
        self._db = Store(IN_MEMORY, app)
        self.test = test

    def close(self) -> None:
        self._db.close()

    def use(self, function: "Callable[[Database], T]") -> T:
        return function(self._db)

    def within(self, transaction: "Transaction", script: "Script[T]", wake: Iterable[str] = ()) -> "PlainScript[T]":
        yield from ()
        return self._db.play(script)

    def wake(self, jobs: Iterable[str]) -> None: ...
    def prepare(self) -> None: ...


_in_memory: _InMemory | None = None
_replacing = threading.Lock()


def _store_of_this_test(app: str) -> _InMemory:
    """The current test's store. Each test starts with an empty one."""
    global _in_memory
    test = current_test()
    with _replacing:
        if _in_memory is None or _in_memory.test != test:
            if _in_memory:
                _in_memory.close()
            _in_memory = _InMemory(app, test)
        return _in_memory
