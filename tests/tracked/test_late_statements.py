"""A statement can reach the store long after its sender has died, or has given up waiting for the answer."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from actors import App, Limit
from actors.broker.messages import Envelope
from actors.protocol.queries import Findings
from actors.store.store import Store
from actors.tracked import holders, runs, writing
from actors.tracked.claimer import Claimer
from tests.lab.waiting import until

app = App("late")
plain = app.task(lambda: None, name="plain", track=True)
limited = app.task(lambda: None, name="limited", limit=Limit("one", running=1))


@contextlib.contextmanager
def one_run(url, task):
    """Gives a connection, and the claimer of an actor that has a lease."""
    with contextlib.closing(Store(url, app.name).db) as db:
        db.play(writing.sending(app, task.route, task, [Envelope(b"{}", "run", 0)], None).script())
        holders.renew(db, app.name, "actor", 60)
        yield db, Claimer(db, task, "actor")


def state(db, task):
    return runs.find(db, app.name, task.name, "run").state


@pytest.mark.parametrize("task", [plain, limited])
def test_a_claim_that_arrives_after_its_actors_death_takes_nothing(store_url, task):
    with one_run(store_url, task) as (db, claimer):
        holders.release(db, app.name, "actor", {}, lambda _: Findings())
        assert claimer.claim(1, 1).rows == []
        holders.renew(db, app.name, "next", 60)
        assert len(Claimer(db, task, "next").claim(1, 1).rows) == 1


@pytest.mark.parametrize("task", [plain, limited])
def test_a_claim_that_is_being_committed_as_its_actor_dies_is_freed_too(postgres, task):
    url = postgres.database()
    with one_run(url, task) as (db, claimer), contextlib.closing(Store(url, app.name).db) as other:
        with ThreadPoolExecutor() as pool, db.transaction():
            assert claimer.claim(1, 1).rows
            release = pool.submit(holders.release, other, app.name, "actor", {}, lambda _: Findings())
            until(lambda: release.done() or db.execute("select 1 from pg_locks where not granted"))
        assert state(db, task) == "waiting"


def test_a_write_that_arrives_again_does_not_free_a_row_that_is_running_again(store_url):
    with one_run(store_url, plain) as (db, claimer):
        ((row, _),) = claimer.claim(1, 1).rows
        claimer.write([], [row.unchanged()], set())
        assert claimer.claim(1, 1).rows
        claimer.write([], [row.unchanged()], set())
        assert state(db, plain) == "running"
