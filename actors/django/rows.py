"""Reads a run's row for a `TaskResult`, and keeps in it what Django wants to know of each failed attempt."""

import contextlib
from collections.abc import Container
from typing import NamedTuple

import msgspec

from actors.client.writing import Write
from actors.django.project import app
from actors.errors import StoreUnavailable
from actors.store import status, tables
from actors.store.database import Database
from actors.store.rows import Details
from actors.store.sql import Script, as_json
from actors.store.status import RunStatus

_MOST_FAILURES = 20


class Failure(msgspec.Struct):
    attempt: int
    started: float
    exception: str  # the path of its class
    traceback: str


class _Details(Details, omit_defaults=True):
    """Other readers pass over the added field, and a replay drops it."""

    failures: list[Failure] = msgspec.field(default_factory=list)


class Stored(NamedTuple):
    status: RunStatus[str]
    body: bytes
    details: _Details


def find(id: str, jobs: Container[str]) -> Stored | None:
    if connection := app.framework.connection():  # this transaction may have sent it
        return Write(app, lambda: _find(id, jobs), []).now(connection, "get_result")
    return app.destination.store(app).use(lambda db: db.play(_find(id, jobs)))


def _find(id: str, jobs: Container[str]) -> Script[Stored | None]:
    rows = yield tables.runs.FIND_WITH_INPUTS, {"id": id}
    for body, details, *columns in rows:
        if (run := status.read(tuple(columns))).job in jobs:
            return Stored(run, bytes(body), msgspec.json.decode(details or "{}", type=_Details))
    return None


def add_failure(id: str, job: str, failure: Failure) -> None:
    """Keeps the first failure and the latest ones. If the store is away, the run's own error must still be raised."""

    def add(db: Database) -> None:
        if (found := db.play(_find(id, [job]))) and failure not in found.details.failures:
            found.details.failures.append(failure)
            del found.details.failures[1 : 1 - _MOST_FAILURES]
            db.execute(tables.runs.SET_DETAILS, details=as_json(found.details), id=id, job=job)

    with contextlib.suppress(StoreUnavailable):
        app.destination.store(app).use(add)
