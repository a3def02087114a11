"""A producer's calls share a few connections, and end in a stated time whatever the store does."""

import asyncio
import contextlib
import math
import os
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import psycopg2
import pytest

from actors import App, StoreUnavailable, UnknownRun
from actors.client import waiting
from actors.client.commit_watch import CommitWatch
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


async def _all_of(sends):
    return await asyncio.gather(*sends, return_exceptions=True)


def test_coroutines_that_send_together_share_a_transaction_and_a_refused_send_fails_alone(url):
    @App("shop", store=url).task(track=True)
    def job(number: int): ...

    job.send(0)
    with psycopg.connect(url, autocommit=True) as db:
        ids = asyncio.run(_all_of(job.send_async(number) for number in range(50)))
        transactions = "select count(*), count(distinct xmin::text) from perennial_runs where id = any(%s)"
        assert db.execute(transactions, [ids]).fetchone() == (50, 1)

        db.execute("""alter table perennial_runs add check (body <> '{"number":77}')""")
        before, refused, after = asyncio.run(_all_of(job.send_async(number) for number in (76, 77, 78)))
    assert isinstance(refused, StoreUnavailable)
    assert not refused.ids
    assert job.status(before).state == job.status(after).state == "waiting"


def test_each_coroutine_gets_its_own_id_when_a_shared_commit_has_no_answer(url, link, monkeypatch):
    monkeypatch.setattr(pool, "CALL_LIMIT", 1)
    job = task_in(link.url(url))
    job.send()
    link.silence("down")
    errors = asyncio.run(_all_of(job.send_async() for _ in range(3)))
    link.heal()
    ids = {id for error in errors for id in error.ids}
    assert [len(error.ids) for error in errors] == [1, 1, 1]
    assert [job.status(id).state for id in ids] == ["waiting"] * 3


def test_a_send_that_the_server_refuses_before_the_commit_is_not_in_doubt(url):
    job = task_in(url)
    job.send()
    with psycopg.connect(url, autocommit=True) as db:
        db.execute("alter table perennial_runs rename column body to gone")
    with pytest.raises(StoreUnavailable) as error:
        job.send()
    assert not error.value.ids


@pytest.mark.parametrize("connect", [psycopg.connect, psycopg2.connect])
def test_a_commit_that_the_driver_does_not_report_wakes_the_job(url, monkeypatch, connect):
    woken = []
    job = task_in(url)
    with contextlib.closing(connect(url)) as db:
        monkeypatch.setattr("actors.client.access.Client._send_wake", lambda _, jobs: woken.append(jobs))
        monkeypatch.setattr("actors.client.commit_watch._LONGEST_WATCH", 3600)
        job.within(db).send()
        db.commit()
        assert until(lambda: woken) == [{"job"}]


def test_the_watch_for_a_commit_waits_for_it_and_keeps_no_connection_alive():
    class Driver:
        is_open = True

    watch, driver, forgotten = CommitWatch(), Driver(), Driver()
    watch.add(driver, lambda each: each.is_open, frozenset(["job"]), 0)
    watch.add(forgotten, lambda each: each.is_open, frozenset(["other"]), 0)
    del forgotten
    assert watch.look(1) == (set(), 0.1)
    driver.is_open = False
    assert watch.look(2) == ({"job"}, math.inf)
