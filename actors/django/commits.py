"""Calls a function when Django's transactions end."""

# mypy: disable-error-code="import-untyped"

import functools
from collections.abc import Callable, Sequence
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, transaction

from actors.django import internals


class _Hook:
    """One of our commit hooks. It runs only once, though a test's `captureOnCommitCallbacks` may call it again."""

    def __init__(self, function: Callable[[], None]) -> None:
        self._function = function
        self.was_called = False

    def __call__(self) -> None:
        if not self.was_called:
            self.was_called = True
            self._function()


def on_commit(connection: Any, function: Callable[[], None]) -> _Hook:
    """Like Django's `on_commit`, but it also works in a `TestCase`. See `stand_in_for_commits`."""
    hook = _Hook(function)
    connection.on_commit(hook)
    return hook


@functools.cache
def stand_in_for_commits() -> None:
    """Patches `atomic()` for test runs, so that the end of the outermost block inside a `TestCase` calls our hooks.

    A `TestCase` never commits, and Django has no signal for the end of a block. The project's own hooks are left to
    `captureOnCommitCallbacks`.
    """
    leave = transaction.Atomic.__exit__

    @functools.wraps(leave)
    def leave_and_call_hooks(block: Any, *error: object) -> None:
        leave(block, *error)
        connection = connections[block.using or DEFAULT_DB_ALIAS]
        is_a_commit = internals.is_in_a_test_case(connection) and not internals.own_blocks(connection)
        if is_a_commit and not connection.get_rollback():
            for hook in internals.commit_hooks(connection):
                if isinstance(hook, _Hook):
                    hook()

    transaction.Atomic.__exit__ = leave_and_call_hooks


class AfterAllCommits:
    """Calls `write` once the transactions on all the other databases have committed.

    It never calls it if the transaction on the store's database is rolled back. If that transaction is the outermost,
    it is still open when the others have committed, and the write becomes part of it.
    """

    def __init__(self, write: Callable[[], object], others: Sequence[Any], store: Any | None) -> None:
        """`others` are connections to other databases. `store` is the one to the store's, if that is in `atomic()`."""
        self._write = write
        self._store = store
        self._is_written = False
        self._other_hooks = [on_commit(each, self._write_if_due) for each in others]
        self._store_hook = on_commit(store, self._write_if_due) if store else None

    def _write_if_due(self) -> None:
        if not self._is_written and all(hook.was_called for hook in self._other_hooks) and self._store_agrees():
            self._is_written = True
            self._write()

    def _store_agrees(self) -> bool:
        """Whether the store's transaction, if there is one, has committed or still can."""
        if self._store is None or self._store_hook is None or self._store_hook.was_called:
            return True
        return self._store_hook in internals.commit_hooks(self._store) and not self._store.get_rollback()


def unless_committed(connection: Any, function: Callable[[], object]) -> None:
    """Calls the function when the outermost `atomic()` ends, if the writes made just before were rolled back.

    Django has no hook for a rollback. But it calls `set_autocommit` at the end of that block, after a commit and after
    a rollback alike, so we intercept that call.
    """
    commit = on_commit(connection, lambda: None)
    if not isinstance(connection.set_autocommit, _RollbackDetector):
        connection.set_autocommit = _RollbackDetector(connection)
    connection.set_autocommit.waiting.append((commit, function))


class _RollbackDetector:
    """Stands in for a connection's `set_autocommit` for one call, and runs the callbacks of writes rolled back."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self.waiting: list[tuple[_Hook, Callable[[], object]]] = []

    def __call__(self, *args: object, **kwargs: object) -> None:
        del self._connection.set_autocommit
        try:
            self._connection.set_autocommit(*args, **kwargs)  # this calls the commit hooks
        finally:
            for commit, function in self.waiting:
                if not commit.was_called:
                    function()
