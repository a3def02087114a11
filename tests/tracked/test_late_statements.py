"""A statement can reach the store long after its sender has died, or has given up waiting for the answer."""

import contextlib
import copy
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from actors import App, Limit
from actors.client import runs
from actors.messages.envelope import Envelope
from actors.protocol.queries import Findings
from actors.store import tables
from actors.store.lease import Lease
from actors.store.rows import Write
from actors.store.store import Store
from actors.tracked import endings, terms
from actors.tracked.claimer import Claimer
from actors.tracked.release import Death, forget_idle, release
from tests.lab.waiting import until

app = App("late")
plain = app.task(lambda: None, name="plain", track=True)
limited = app.task(lambda: None, name="limited", limit=Limit("one", running=1))
DEATH = Death("actor", lambda _: Findings())


def new_lease(db, owner):
    lease = Lease(db, owner, Mock(), time.monotonic)
    lease.keep()
    return lease


@contextlib.contextmanager
def one_run(url, task):
    """Gives a connection, and the lease of an actor."""
    with contextlib.closing(Store(url, app.name)) as db:
        terms.set_for_release(db, [task.terms], 0)
        db.play(runs.add(task.name, [runs.with_keys(task, Envelope(b"{}", "run", 0))], keyed_for=task))
        yield db, new_lease(db, "actor")


def state(db, task):
    return runs.find(db, task.name, ["run"])["run"].state


@pytest.mark.parametrize("task", [plain, limited])
def test_a_claim_that_arrives_after_its_actors_death_takes_nothing(store_url, task):
    with one_run(store_url, task) as (db, lease):
        release(db, DEATH)
        assert Claimer(task, lease).claim(1).runs == []
        assert len(Claimer(task, new_lease(db, "next")).claim(1).runs) == 1


def deaths(*owners, lapsed_at=None):
    return [DEATH._replace(owner=owner, lapsed_at=lapsed_at) for owner in owners]


def test_of_many_lapsed_leases_only_those_that_are_idle_and_unrenewed_are_forgotten_at_once(store_url):
    with one_run(store_url, plain) as (db, lease):
        assert Claimer(plain, lease).claim(1).runs
        new_lease(db, "idle")
        renewed = new_lease(db, "renewed")
        renewed.doubt()
        renewed.keep()
        assert forget_idle(db, deaths("actor", "idle", "renewed", "gone", lapsed_at=1)) == {"idle", "gone"}
        assert sorted(owner for owner, *_ in db.execute(tables.holders.ALL)) == ["actor", "renewed"]


def test_of_many_dead_actors_only_those_that_hold_nothing_are_forgotten_at_once(store_url):
    with one_run(store_url, plain) as (db, lease):
        idle, keyed = new_lease(db, "idle"), new_lease(db, "keyed")
        db.execute(tables.keys.CLAIM, job="other", batch=[{"key": "7"}], **keyed.values)
        assert Claimer(plain, lease).claim(1).runs
        assert forget_idle(db, deaths("actor", "idle", "keyed", "never held a lease")) == {"idle", "never held a lease"}
        release(db, DEATH)
        assert Claimer(plain, idle).claim(1).runs == []
        assert state(db, plain) == "waiting"


def test_a_dead_actor_whose_claim_is_being_committed_is_not_taken_for_idle(postgres):
    url = postgres.database()
    with one_run(url, plain) as (db, lease), contextlib.closing(Store(url, app.name)) as other, db.transaction():
        assert Claimer(plain, lease).claim(1).runs
        assert forget_idle(other, deaths("actor", "idle")) == {"idle"}


@pytest.mark.parametrize("task", [plain, limited])
def test_a_claim_that_arrives_after_its_actor_has_given_up_on_it_takes_nothing(store_url, task):
    with one_run(store_url, task) as (_, lease):
        as_it_was = copy.copy(lease)
        lease.doubt()
        lease.keep()
        assert Claimer(task, as_it_was).claim(1).runs == []
        assert len(Claimer(task, lease).claim(1).runs) == 1


@pytest.mark.parametrize("task", [plain, limited])
def test_a_claim_that_is_being_committed_as_its_actor_dies_is_freed_too(postgres, task):
    url = postgres.database()
    with one_run(url, task) as (db, lease), contextlib.closing(Store(url, app.name)) as other:
        with ThreadPoolExecutor() as pool, db.transaction():
            assert Claimer(task, lease).claim(1).runs
            releasing = pool.submit(release, other, DEATH)
            until(lambda: releasing.done() or db.execute("select 1 from pg_locks where not granted"))
        assert releasing.result().is_done
        assert state(db, task) == "waiting"


def test_a_write_that_arrives_again_does_not_free_a_row_that_is_running_again(store_url):
    with one_run(store_url, plain) as (db, lease):
        claimer = Claimer(plain, lease)
        (claim,) = claimer.claim(1).runs
        endings.store(db, plain.terms, "actor", [Write.giving_back(claim.row)])
        assert claimer.claim(1).runs
        endings.store(db, plain.terms, "actor", [Write.giving_back(claim.row)])
        assert state(db, plain) == "running"
