"""Reads a run's row for a `TaskResult`, and stores each failed attempt's error in the row for Django to show."""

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
    exception: str  # the import path of the exception's class
    traceback: str


class _Details(Details, omit_defaults=True):
    """A row's details, with Django's failures added. Other readers ignore that field, and a replay drops it."""

    failures: list[Failure] = msgspec.field(default_factory=list)


class Stored(NamedTuple):
    status: RunStatus[str]
    body: bytes
    details: _Details


def find(id: str, jobs: Container[str]) -> Stored | None:
    """Finds the run of this id, if it belongs to one of these jobs."""
    if connection := app.framework.connection():  # this transaction may have sent the run, and not yet committed
        return Write(app, lambda: _find(id, jobs), []).perform(connection, "get_result")
    return app.destination.store(app).use(lambda db: db.play(_find(id, jobs)))


def _find(id: str, jobs: Container[str]) -> Script[Stored | None]:
    rows = yield tables.runs.FIND_WITH_INPUTS, {"id": id}
    for body, details, *columns in rows:
        if (run := status.read(tuple(columns))).job in jobs:
            return Stored(run, bytes(body), msgspec.json.decode(details or "{}", type=_Details))
    return None


def add_failure(id: str, job: str, failure: Failure) -> None:
    """Adds a failure to the run's row, which keeps the first failure and the latest ones.

    An unavailable store is ignored, so that the caller still raises the run's own error.
    """

    def add(db: Database) -> None:
        if (found := db.play(_find(id, [job]))) and failure not in found.details.failures:
            found.details.failures.append(failure)
            del found.details.failures[1 : 1 - _MOST_FAILURES]
            db.execute(tables.runs.SET_DETAILS, details=as_json(found.details), id=id, job=job)

    with contextlib.suppress(StoreUnavailable):
        app.destination.store(app).use(add)
