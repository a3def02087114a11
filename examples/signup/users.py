"""The user table that both services read, and the event that announces a new row."""

import contextlib
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from actors import Event, Row

user_registered = Event("user.registered")

DATABASE = os.environ.get("SIGNUP_DATABASE") or Path(tempfile.gettempdir(), f"perennial-signup-{os.getuid()}.sqlite3")


@contextlib.contextmanager
def transaction() -> Iterator[sqlite3.Connection]:
    with contextlib.closing(sqlite3.connect(DATABASE, timeout=30)) as db, db:
        db.execute("create table if not exists users (id integer primary key autoincrement, email text, created text)")
        yield db


def registered_after(after: int, limit: int) -> list[Row]:
    with transaction() as db:
        rows = db.execute("select id, email, created from users where id > ? order by id limit ?", (after, limit))
        return [Row(id, datetime.fromisoformat(at), {"user_id": id, "email": email}) for id, email, at in rows]
