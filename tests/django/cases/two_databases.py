"""Sends inside transactions on the store's database and on another."""

import contextlib

from django.db import transaction

from actors import UnknownRun
from actors.django import app


@app.task(track=True)
def note() -> None: ...


@contextlib.contextmanager
def atomic(alias, commits=True):
    with transaction.atomic(alias):
        yield
        transaction.set_rollback(not commits, alias)


def is_sent(id):
    try:
        return note.status(id).state == "waiting"
    except UnknownRun:
        return False


def is_scheduled(name):
    return name in [each.name for each in note.schedules()]


def all_must_commit():
    for outer, inner in (("default", "other"), ("other", "default")):
        for failing in (None, "default", "other"):
            name = f"{outer} around {inner}, and {failing} rolls back"
            note.schedule(f"old {name}", every="1h")
            with atomic(outer, outer != failing), atomic(inner, inner != failing):
                id = note.send()
                note.schedule(name, every="1h")
                assert note.unschedule(f"old {name}")
                assert not note.unschedule("never made")
            took_place = [is_sent(id), is_scheduled(name), not is_scheduled(f"old {name}")]
            assert took_place == [failing is None] * 3, name

        for savepoint in ("default", "other"):
            with atomic(outer), atomic(inner):
                with atomic(savepoint, commits=False):
                    taken_back = note.send()
                kept = note.send()
            assert [is_sent(taken_back), is_sent(kept)] == [False, True], (outer, savepoint)


def it_commits_with_the_outer_store():
    """A process that dies just after its commit has called no commit hook."""

    def die():
        raise SystemExit

    with contextlib.suppress(SystemExit), atomic("default"):
        transaction.on_commit(die)
        with atomic("other"):
            id = note.send()
    assert is_sent(id)
