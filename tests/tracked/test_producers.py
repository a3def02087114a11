"""A producer's calls share a few connections, and end in a stated time whatever the store does."""

import asyncio
import contextlib
import os
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from actors import App, StoreUnavailable, UnknownRun
from actors.client import waiting
from actors.store import pool
from actors.store import postgres as postgres_connection
from actors.store.database import Database
from tests.lab.relay import Relay
from tests.lab.waiting import until

_SLACK = 3  # connecting can take 2 s past the limit


@pytest.fixture
def threads():
    with ThreadPoolExecutor(60) as threads:
        yield threads


@pytest.fixture
def url(postgres):
    return postgres.database()


@pytest.fixture
def link(postgres):
    with Relay(postgres.port) as relay:
        yield relay


@pytest.fixture(autouse=True)
def no_wake_ups(monkeypatch):
    """There is no broker, and no supervisor to wake."""
    monkeypatch.delenv("STORE_URL", raising=False)
    monkeypatch.setattr("actors.client.access.Client._send_wake", lambda *_: None)


def task_in(url):
    @App("shop", store=url).task(track=True)
    def job() -> int: ...

    return job


def succeed(url, *ids):
    with contextlib.closing(Database(url, "shop")) as db:
        ended = """state = 'succeeded', ended = 1, result = '{"result": 7}'"""
        db.execute(f"update $runs set {ended} where id $among(:ids)", ids=list(ids))


def sessions(db, condition="true"):
    others = "datname = current_database() and backend_type = 'client backend' and pid <> pg_backend_pid()"
    return [pid for (pid,) in db.execute(f"select pid from pg_stat_activity where {others} and {condition}")]


def test_when_the_store_goes_silent_every_call_ends_within_the_stated_time(url, link, threads, monkeypatch):
    monkeypatch.setattr(pool, "CALL_LIMIT", 3)
    job = task_in(link.url(url))
    id = job.send()
    link.silence()

    def time_to_raise(kind, call, *arguments):
        began = time.monotonic()
        with pytest.raises(kind):
            call(*arguments)
        return time.monotonic() - began

    sends = [threads.submit(time_to_raise, StoreUnavailable, job.send) for _ in range(6)]
    assert time_to_raise(TimeoutError, job.wait, id, "1s") < pool.CALL_LIMIT
    assert max(send.result() for send in sends) < pool.CALL_LIMIT + _SLACK
    link.heal()
    assert job.status(job.send()).state == "waiting"


def test_a_wait_rides_out_a_short_outage_and_reports_a_long_one(url, link, threads, monkeypatch):
    job = task_in(link.url(url))
    first, second = job.send(), job.send()
    link.cut()
    waited = threads.submit(job.wait, first)
    with pytest.raises(TimeoutError, match=r"not seen to end within .*, since the store at .* is unavailable"):
        asyncio.run(job.wait_async(second, "1s"))
    succeed(url, first)
    link.heal()
    assert waited.result(30) == 7
    assert job.wait(first, timeout=0) == 7
    with pytest.raises(TimeoutError, match="It goes on"):
        job.wait(second, timeout=0)
    with pytest.raises(UnknownRun):
        job.wait("unheard of")
    monkeypatch.setattr(waiting, "LONGEST_OUTAGE", 0.5)
    link.cut()
    with pytest.raises(StoreUnavailable):
        job.wait(second)


def test_a_send_whose_commit_gets_no_answer_gives_its_id_and_any_other_gives_none(url, link, threads):
    job = task_in(link.url(url))
    job.send()
    with psycopg.connect(url, autocommit=True) as db:
        db.execute("""
            create function hold() returns trigger language plpgsql set lock_timeout = 0
                as 'begin perform pg_advisory_xact_lock(1); return null; end';
            create constraint trigger at_commit after insert on perennial_runs
                initially deferred for each row execute function hold();
            select pg_advisory_lock(1)""")
        sent = threads.submit(job.send)
        until(lambda: sessions(db, "wait_event = 'advisory'"))
        link.cut()
    (id,) = sent.exception(30).ids
    assert f"may have been stored, with the id {id}" in str(sent.exception())
    with pytest.raises(StoreUnavailable) as surely_not_stored:
        job.send()
    assert not surely_not_stored.value.ids
    link.heal()
    assert job.status(id).state == "waiting"


def test_a_call_that_meets_a_lock_is_tried_again_and_holds_up_no_other_thread(url, threads, monkeypatch):
    monkeypatch.setattr(postgres_connection, "LOCK_LIMIT", 0.1)
    job = task_in(url)
    with psycopg.connect(url) as db:
        job.within(db).schedule("report", every="1h")
        changed, tries = threads.submit(job.schedule, "report", every="2h"), set()
        blocked = "select virtualtransaction from pg_locks where not granted"
        until(lambda: tries.update(db.execute(blocked)) or len(tries) > 3)
        assert job.status(job.send()).state == "waiting"
        assert not changed.done()
    changed.result(30)
    assert [each.rule for each in job.schedules()] == ["every 2h"]


def test_a_lock_that_outlasts_the_calls_time_is_reported(store_url, threads, monkeypatch):
    monkeypatch.setattr(pool, "CALL_LIMIT", 1)
    monkeypatch.setattr(postgres_connection, "LOCK_LIMIT", 0.1)
    job = task_in(store_url)
    job.send()
    connect = psycopg.connect if store_url.startswith("postgres") else sqlite3.connect
    with contextlib.closing(connect(store_url)) as db:
        job.within(db).schedule("report", every="1h")
        error = threads.submit(job.schedule, "report", every="2h").exception(pool.CALL_LIMIT + _SLACK)
    assert isinstance(error, StoreUnavailable)
    assert "lock" in str(error)


def test_many_threads_use_a_few_connections_and_a_forked_child_uses_its_own(url, threads):
    job = task_in(url)
    assert len(set(threads.map(lambda _: job.send(), range(200)))) == 200
    with psycopg.connect(url, autocommit=True) as db:
        before = sessions(db)
        assert 1 < len(before) <= pool.SIZE
        sending = [threads.submit(job.send) for _ in range(100)]
        if not (child := os.fork()):
            try:
                os._exit(job.status(job.send()).state != "waiting")
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        assert all(each.result() for each in sending)
        assert set(before) <= set(sessions(db))
        assert db.execute("select count(*) from perennial_runs").fetchone() == (301,)


def test_all_waits_share_their_queries(url, monkeypatch):
    job = task_in(url)
    ids, looks, look = job.send_many([{}] * 500), [], waiting._poll
    monkeypatch.setattr(waiting, "_poll", lambda waits, db: looks.append(len(waits)) or look(waits, db))

    async def wait_for_all():
        results = asyncio.gather(*(job.wait_async(id, "60s") for id in ids))
        await asyncio.to_thread(until, lambda: sum(looks) >= 3 * len(ids))
        succeed(url, *ids)
        return await results

    assert asyncio.run(wait_for_all()) == [7] * len(ids)
    assert len(looks) < len(ids) / 2
    until(lambda: "store waits" not in [thread.name for thread in threading.enumerate()])
