"""What every kind of user's connection does for us: it runs a script in the user's transaction."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from actors.store.sql import PlainScript, Rows, Steps, Values, play

T = TypeVar("T")
ScriptFor = Callable[["Transaction"], PlainScript[T]]


class Transaction:
    """One call's use of a user's connection. A subclass has `execute`, or `execute_async` if its driver is async."""

    is_postgres: bool
    is_open: bool  # false if each statement would be committed by itself. It is set before the script is made
    how_to_choose = ""  # for an error: how to give another connection, if a library has picked this one

    def __init__(self, driver: Any) -> None:
        self.driver = driver  # the driver's own connection
        self._after_own_commit: list[Callable[[], None]] = []

    def execute(self, statement: str, values: Values) -> Rows:
        raise NotImplementedError

    async def execute_async(self, statement: str, values: Values) -> Rows:
        raise NotImplementedError

    def checking_if_open(self) -> PlainScript[bool]:
        """Finds out whether a write would wait for the user's commit."""
        raise NotImplementedError

    def after_commit(self, function: Callable[[], None]) -> None:
        """Calls the function after the commit, if that is ours or the library tells of it."""
        if self.is_open:
            self._listen_for_commit(function)
        else:
            self._after_own_commit.append(function)

    def _listen_for_commit(self, function: Callable[[], None]) -> None:
        """A bare driver tells of no commit."""

    def play(self, script_for: ScriptFor[T]) -> T:
        """If the user has no transaction open, the script gets one of its own."""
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
                with contextlib.suppress(Exception):  # the connection may be lost, and the first error says more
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
                await self.execute_async(self._begin, {})  # in the `try`, since it may be cancelled once it is sent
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
        """SQLite's `text_factory` is the whole connection's, so a cursor of our own does not escape it."""
        if self.is_postgres or self.driver.text_factory is str:
            yield
            return
        users_factory = self.driver.text_factory
        self.driver.text_factory = str
        try:
            yield
        finally:
            self.driver.text_factory = users_factory


def gives_rows(statement: str) -> bool:
    """A cursor's `description` cannot tell, since in psycopg's pipeline mode it is None until the rows are fetched."""
    return statement.startswith(("select ", "pragma ")) or " returning " in statement


def fetch(cursor: Any, statement: str, values: Values, **options: object) -> Rows:
    with contextlib.closing(cursor):
        cursor.execute(statement, values, **options)
        return list(cursor.fetchall()) if gives_rows(statement) else []
