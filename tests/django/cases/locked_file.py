"""Calls that act at once, inside `atomic()` on SQLite."""

import contextlib

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction

from actors import Limit, Snooze, UsageError, current
from actors.django import app, immediately
from tests.lab.probe import mark


@app.task(track=True)
def note() -> None: ...


@app.task(limit=Limit("api", running=1))
def call_api(number: int) -> None:
    with transaction.atomic():
        current().hold_back("1h")
        mark("held back", number=number)
        raise Snooze(0)


@contextlib.contextmanager
def committed():
    with transaction.atomic():
        yield


@contextlib.contextmanager
def rolled_back():
    with contextlib.suppress(ZeroDivisionError), transaction.atomic():
        yield
        raise ZeroDivisionError


@contextlib.contextmanager
def in_a_savepoint_that_is_rolled_back():
    with committed(), rolled_back():
        yield


def they_last_however_it_ends():
    with rolled_back(), immediately():  # the first call of all, which has to make the tables
        first = note.send()
    assert note.status(first).state == "waiting"

    for block in (committed, rolled_back, in_a_savepoint_that_is_rolled_back):
        to_cancel = [note.send(), note.send()]
        with block():
            assert note.cancel(to_cancel[0]).state == "cancelled"
            assert async_to_sync(note.cancel_async)(to_cancel[1]).state == "cancelled"
            with immediately():
                sent = [note.send(), async_to_sync(note.send_async)()]
                note.schedule(block.__name__, every="1h")
        assert [note.status(id).state for id in to_cancel + sent] == ["cancelled"] * 2 + ["waiting"] * 2, block
        assert block.__name__ in [each.name for each in note.schedules()]

    with committed(), pytest.raises(UsageError, match="after the atomic"):
        note.wait(note.send())
