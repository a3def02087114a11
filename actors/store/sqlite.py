"""A connection to a SQLite file."""

import contextlib
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from actors.errors import UsageError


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
            with contextlib.suppress(FileExistsError):
                Path(path).touch(0o600, exist_ok=False)
        self._connection = sqlite3.connect(path, timeout=10, isolation_level=None, check_same_thread=False)

    def execute(self, statement: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        try:
            return self._connection.execute(statement, parameters).fetchall()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            raise TimeoutError(f"{error}. If your own transaction holds it, send with .within(db)") from None

    def close(self) -> None:
        self._connection.close()
