"""Jobs that take large messages, and note the most memory that their actor has used."""

import os
import sqlite3
from pathlib import Path

from actors import App, Event
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])
uploaded = Event(f"{app.name}.uploaded")


def peak(pid="self"):
    """In MiB."""
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) // 1024


def take(number: int, data: str = ""):
    mark("took", number=number, size=len(data), peak=peak())


plain = app.task(take, name="plain")
tracked = app.task(take, name="tracked", track=True)
subscriber = app.on(uploaded, name="subscriber", track=True)(take)


def messages(count, mebibytes):
    data = "x" * (mebibytes * 2**20 - 100)
    return [{"number": number, "data": data} for number in range(count)]


def connect():
    if not (url := os.environ["STORE_URL"]).startswith("postgres"):
        return sqlite3.connect(url, timeout=60)
    import psycopg

    return psycopg.connect(url)
