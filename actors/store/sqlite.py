"""A connection to a SQLite file, which someone may delete or replace while we have it open."""

import contextlib
import fcntl
import os
import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path

from actors.errors import StoreUnavailable, UsageError
from actors.store.errors import Refused
from actors.store.sql import Rows, Values

LOCK_LIMIT = 10.0  # for waiting on another transaction


def check_version() -> None:
    if sqlite3.sqlite_version_info < (3, 35):  # the first with `returning`
        raise UsageError(
            f"The store needs SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}. Use a Python that has"
            " a newer one, or name a PostgreSQL store with --store or STORE_URL"
        )


class SqliteConnection:
    def __init__(self, path: str) -> None:
        check_version()
        if path != ":memory:":
            make_if_missing(path)
        self._file = None if path == ":memory:" else OpenFile(path)
        self._connection = sqlite3.connect(path, timeout=LOCK_LIMIT, isolation_level=None, check_same_thread=False)
        self._lock_limit = LOCK_LIMIT

    def schema(self, deadline: float) -> str:
        return "main"

    def execute(self, statements: Sequence[tuple[str, Values]], *, patient: bool, deadline: float) -> list[Rows]:
        if self._file:
            self._file.check()
        if (seconds := max(0, min(LOCK_LIMIT, deadline - time.monotonic()))) != self._lock_limit:
            self._connection.execute(f"pragma busy_timeout = {round(seconds * 1000)}")
            self._lock_limit = seconds
        try:
            return [
                self._connection.execute("begin immediate" if text == "begin" else text, values).fetchall()
                for text, values in statements
            ]
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            raise TimeoutError(f"{error}. If your own transaction holds it, send with .within(db)") from None

    def kind_of(self, error: Exception) -> type[StoreUnavailable]:
        is_of_a_value = isinstance(error, sqlite3.DataError | sqlite3.IntegrityError | OverflowError | UnicodeError)
        return Refused if is_of_a_value else StoreUnavailable

    def roll_back(self) -> None:
        self._connection.rollback()

    def close(self) -> None:
        self._connection.close()


def make_if_missing(path: str) -> None:
    """Creates the database file if it is missing.

    It first removes any write-ahead log left by a deleted database, which SQLite would apply to the new file.
    """
    file = Path(os.path.realpath(path))
    if file.exists():
        return
    folder = os.open(file.parent, os.O_RDONLY)
    try:
        # Without this lock, we could remove the log of a file that another process has just made.
        fcntl.flock(folder, fcntl.LOCK_EX)
        if not file.exists():
            for ending in ("-wal", "-shm"):
                Path(f"{file}{ending}").unlink(missing_ok=True)
            with contextlib.suppress(FileExistsError):
                file.touch(0o600, exist_ok=False)
    finally:
        os.close(folder)


class OpenFile:
    """Notices that an open file has been deleted or replaced. SQLite would go on writing to it, and lose the data."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        self._inode = self._path.stat().st_ino

    def check(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            if self._path.stat().st_ino == self._inode:
                return
        raise FileNotFoundError("its file has been deleted or replaced")
