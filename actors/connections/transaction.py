"""The base class of the adapters, which runs a script of our statements in the user's transaction."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, TypeVar

from actors.store.sql import PlainScript, Rows, Steps, Values, gives_rows, play

T = TypeVar("T")
ScriptFor = Callable[["Transaction"], PlainScript[T]]


class Transaction:
    """Wraps a user's connection for one call. A subclass has `execute`, or `execute_async` if its driver is async."""

    is_postgres: bool
    is_open: bool  # false if each statement would commit by itself. `play` sets it before it makes the script
    how_to_choose = ""  # a hint for error messages: how to pass another connection, if a session picked this one

    # For a driver that reports no commit: tells whether its connection is in a transaction, without I/O, on any thread.
    is_still_open: ClassVar[Callable[[Any], bool] | None] = None

    def __init__(self, driver: Any) -> None:
        self.driver = driver  # the driver's own connection
        self._after_own_commit: list[Callable[[], None]] = []

    def execute(self, statement: str, values: Values) -> Rows:
        raise NotImplementedError

    async def execute_async(self, statement: str, values: Values) -> Rows:
        raise NotImplementedError

    def checking_if_open(self) -> PlainScript[bool]:
        """A script that returns whether a write would wait for the user's commit."""
        raise NotImplementedError

    def after_commit(self, function: Callable[[], None]) -> None:
        """Calls the function after the commit, if we make that commit or the user's library reports it."""
        if self.is_open:
            self._listen_for_commit(function)
        else:
            self._after_own_commit.append(function)

    def _listen_for_commit(self, function: Callable[[], None]) -> None:
        """Arranges to call the function at the user's commit. By default it does nothing: drivers report no commits."""

    def play(self, script_for: ScriptFor[T]) -> T:
        """Runs the script in the user's transaction. If none is open, the script gets a transaction of its own."""
        with self._reading_text():
            self.is_open = play(self.checking_if_open(), self.execute)
            script = script_for(self)
            if self.is_open:
                return play(script, self.execute)
            self.execute(self._begin, {})
            try:
                result = play(script, self.execute)
                self.execute("commit", {})
            except BaseException:
                with contextlib.suppress(Exception):  # the connection may be lost, and the first error matters more
                    self.execute("rollback", {})
                raise
        self._note_own_commit()
        return result

    async def play_async(self, script_for: ScriptFor[T]) -> T:
        with self._reading_text():
            self.is_open = await self._await_each(self.checking_if_open())
            script = script_for(self)
            if self.is_open:
                return await self._await_each(script)
            try:
                # Inside the `try`, since the task may be cancelled after `begin` has been sent.
                await self.execute_async(self._begin, {})
                result = await self._await_each(script)
                await self.execute_async("commit", {})
            except BaseException:
                with contextlib.suppress(Exception):
                    await self.execute_async("rollback", {})
                raise
        self._note_own_commit()
        return result

    async def _await_each(self, script: PlainScript[T]) -> T:
        steps = Steps(script)
        for statement, values in steps:
            steps.rows = await self.execute_async(statement, values)
        return steps.result

    @property
    def _begin(self) -> str:
        return "begin" if self.is_postgres else "begin immediate"

    def _note_own_commit(self) -> None:
        for function in self._after_own_commit:
            function()

    @contextlib.contextmanager
    def _reading_text(self) -> Iterator[None]:
        """Makes SQLite return text as `str` during the block. `text_factory` can only be set for a whole connection."""
        if self.is_postgres or self.driver.text_factory is str:
            yield
            return
        users_factory = self.driver.text_factory
        self.driver.text_factory = str
        try:
            yield
        finally:
            self.driver.text_factory = users_factory


def fetch(cursor: Any, statement: str, values: Values, **options: object) -> Rows:
    with contextlib.closing(cursor):
        cursor.execute(statement, values, **options)
        return list(cursor.fetchall()) if gives_rows(statement) else []
