"""Puts what an earlier release stored where today's code finds it."""

import contextlib
import shutil
import sqlite3
from pathlib import Path

import psycopg
import pytest

from actors.store.database import is_postgres
from tests.lab.broker import delete

STORED = Path(__file__).parent / "stored"


@pytest.fixture
def stored_site(site, broker):
    """Many tests share the stored app's name, so none may leave a queue, even of a job that it has not started."""
    site.name = "stored"
    yield site
    site.__exit__()
    tasks = "render", "join", "post", "call", "index", "report", "charge", "welcome", "mail", "alert", "export"
    delete(broker, *(f"stored.task.{task}" for task in tasks), "stored.on.stored.registered.greet")


def folder_of(release, store_url):
    if is_postgres(store_url):
        return STORED / release / "postgres"
    return STORED / release if release == "0.2.0" else STORED / release / "sqlite"


def connect(store_url):
    """A context manager that gives the driver's own connection, which commits each statement."""
    if is_postgres(store_url):
        return psycopg.connect(store_url, autocommit=True)
    return contextlib.closing(sqlite3.connect(store_url, isolation_level=None, timeout=30))


def query(store_url, *statements):
    """Gives the rows of the last statement."""
    with connect(store_url) as db:
        for statement in statements:
            cursor = db.execute(statement)
        return cursor.fetchall() if cursor.description else []


def restore(release, store_url):
    """Fills an empty store, and gives the folder that has the rest of what the release left."""
    folder = folder_of(release, store_url)
    if is_postgres(store_url):
        query(store_url, (folder / "store.sql").read_text())
    else:
        shutil.copyfile(folder / "store.sqlite3", store_url)
    return folder


def list_dead_actors(site, folder):
    """Gives host `a` the killed supervisor's list of actors, so that it need not wait for their leases."""
    listed = site.folder / "state-a" / "actors" / "1eda23a8cc87b5c1.json"
    listed.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(folder / "actors.json", listed)
    # A list counts only in the very file in which it was written.
    boot, file = Path("/proc/sys/kernel/random/boot_id").read_text().strip(), listed.stat()
    listed.write_text(listed.read_text().replace("BOOT_ID DEVICE INODE", f"{boot} {file.st_dev} {file.st_ino}"))
