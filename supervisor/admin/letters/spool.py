"""A table in a temporary file, for commands that go through more letters than should be kept in memory."""

import sqlite3
from collections.abc import Iterator
from typing import Self

from actors.errors import PerennialError


class Spool:
    """Values by key. SQLite keeps the first 2 MB in memory, and the rest in a file that has no name."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._run("create table spool (key text primary key, rank real, value blob)")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, statement: str, *values: object) -> sqlite3.Cursor:
        try:
            return self._database.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise PerennialError(f"Cannot write a temporary file: {error}. Set TMPDIR to a folder with room.") from None

    def add(self, key: str, value: bytes = b"", rank: float = 0) -> bool:
        """Adds the value, unless the key is there with the same rank or a higher one. Returns whether it was added."""
        statement = """
            insert into spool values (?, ?, ?)
            on conflict (key) do update set rank = excluded.rank, value = excluded.value where excluded.rank > rank"""
        return self._run(statement, key, rank, value).rowcount > 0

    def __contains__(self, key: str) -> bool:
        return self._run("select 1 from spool where key = ?", key).fetchone() is not None

    def __len__(self) -> int:
        return int(self._run("select count(*) from spool").fetchone()[0])

    def __iter__(self) -> Iterator[bytes]:
        """The values, from the lowest rank up."""
        return (value for (value,) in self._run("select value from spool order by rank, key"))

    def __reversed__(self) -> Iterator[bytes]:
        return (value for (value,) in self._run("select value from spool order by rank desc, key desc"))

    def clear(self) -> None:
        self._run("delete from spool")

    def close(self) -> None:
        self._database.close()
