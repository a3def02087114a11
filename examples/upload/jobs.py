"""Counts the words of uploaded files, each in a run of its own. Run: python -m supervisor examples/upload/jobs.py"""

import contextlib
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path

from actors import App, Reject, current

DATABASE = os.environ.get("UPLOAD_DATABASE") or Path(tempfile.gettempdir(), f"perennial-upload-{os.getuid()}.sqlite3")

app = App("upload", store=DATABASE)  # the app's own database is its store, so one transaction covers both


@contextlib.contextmanager
def transaction() -> Iterator[sqlite3.Connection]:
    with contextlib.closing(sqlite3.connect(DATABASE, timeout=30)) as db, db:
        db.execute("create table if not exists files (id integer primary key, name text, content blob)")
        db.execute("create table if not exists reports (text text)")
        yield db


def upload(files: list[tuple[str, bytes]]) -> str:
    """What a web view would do. The files and the sends are committed together, or not at all."""
    with transaction() as db:
        counts = []
        for name, content in files:
            file_id = db.execute("insert into files (name, content) values (?, ?)", (name, content)).lastrowid
            counts.append(count_words.within(db).send(file_id))
        return report.within(db).after(counts, always=True).send([name for name, _ in files])


@app.task(track=True, concurrency=4)
def count_words(file_id: int) -> int:
    with transaction() as db:
        (content,) = db.execute("select content from files where id = ?", (file_id,)).fetchone()
    try:
        return len(content.decode().split())
    except UnicodeDecodeError:
        raise Reject("it is not text") from None


@app.task(track=True)
def report(names: list[str]) -> str:
    """Runs when every count has ended, in success or not."""
    counts = current().after
    lines = [
        f"{name}: {count.result:,} words" if count.state == "succeeded" else f"{name}: {count.error or count.state}"
        for name, count in zip(names, counts, strict=True)
    ]
    text = "\n".join([*lines, f"In all: {sum(count.result or 0 for count in counts):,} words"])
    with transaction() as db:
        if current().once(db):  # a crash can repeat this run, but not this row
            db.execute("insert into reports (text) values (?)", (text,))
    return text
