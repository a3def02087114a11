"""Sends in a transaction, and `once`, in a sandbox and on each library's real connections."""

import asyncio
import contextlib
import sqlite3
import subprocess
import sys
from types import SimpleNamespace

import psycopg
import pytest
import sqlalchemy
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from actors import App, Event, UnknownRun, UsageError, current
from actors.testing import Sandbox


@pytest.fixture
def shop(monkeypatch, tmp_path):
    monkeypatch.setenv("STORE_URL", str(tmp_path / "never-made.sqlite3"))
    app, happened, ran = App("shop", broker="amqp://127.0.0.1:1"), Event("happened"), []

    def note(text: str) -> None:
        ran.append(text)

    plain, tracked = app.task(name="plain")(note), app.task(name="tracked", track=True)(note)
    app.on(happened, name="listener")(note)

    def send(db, text):
        plain.within(db).send(text)
        app.within(db).publish(happened, text=text)
        return tracked.within(db).after([tracked.within(db).send(text)]).send(text)

    async def send_async(db, text):
        await plain.within(db).send_async(text)
        await app.within(db).publish_async(happened, text=text)
        await tracked.within(db).after([await tracked.within(db).send_async(text)]).send_async(text)

    yield SimpleNamespace(app=app, ran=ran, plain=plain, tracked=tracked, send=send, send_async=send_async)
    assert not (tmp_path / "never-made.sqlite3").exists()


@pytest.fixture(params=["memory", "file", "postgres"])
def location(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres").database()
    return ":memory:" if request.param == "memory" else str(tmp_path / "test 100%.sqlite3")


def url(location, sqlite="sqlite", postgres="psycopg"):
    if location.startswith("postgres"):
        return location.replace("postgresql", f"postgresql+{postgres}", 1)
    return sqlalchemy.URL.create(sqlite, database=location)


@pytest.fixture(params=["driver", "connection", "session"])
def db(request, location):
    if request.param == "driver":
        connect = psycopg.connect if location.startswith("postgres") else sqlite3.connect
        with contextlib.closing(connect(location)) as connection:
            yield connection
        return
    engine = sqlalchemy.create_engine(url(location))
    with engine.connect() if request.param == "connection" else Session(engine) as connection:
        yield connection
    engine.dispose()


def execute(db, statement):
    return db.execute(sqlalchemy.text(statement) if isinstance(db, Session | sqlalchemy.Connection) else statement)


def test_only_what_is_committed_runs_and_only_then(shop, db):
    with Sandbox(shop.app) as sandbox:
        undone = shop.send(db, "rolled back")
        db.rollback()
        id = shop.send(db, "kept")
        execute(db, "savepoint inner_part")
        shop.send(db, "savepoint")
        execute(db, "rollback to savepoint inner_part")
        shop.tracked.within(db).schedule("gone", every="1m", arguments={"text": "slot"})
        assert [shop.tracked.within(db).unschedule("gone") for _ in range(2)] == [True, False]
        sandbox.advance("1h")
        assert (shop.ran, sandbox.sent) == ([], [])
        db.commit()
        assert [sent.name for sent in sandbox.sent] == ["plain", "happened", "tracked", "tracked"]
        assert shop.tracked.status(id).state == "waiting"
        sandbox.drain()
        assert shop.ran == ["kept"] * 4
        with pytest.raises(UnknownRun):
            shop.tracked.within(db).after([undone]).send("never")


def test_once_counts_only_a_committed_transaction(shop, db):
    answers = []

    @shop.app.task
    def credit():
        answers.append((current().once(db), current().once(db)))
        db.commit() if current().attempt > 1 else db.rollback()
        if current().attempt < 3:
            raise ConnectionError

    with Sandbox(shop.app) as sandbox:
        credit.send()
        sandbox.advance("1m")
    assert answers == [(True, False), (True, False), (False, False)]


@pytest.mark.parametrize(
    ("transactions", "is_warned"),
    [
        ([("", "commit"), ("", "commit")], True),
        ([("invoice", "commit"), ("stock", "commit")], False),
        ([("", "rollback"), ("", "commit")], False),
    ],
)
def test_once_warns_if_a_run_skips_a_transaction_for_want_of_a_step(caplog, transactions, is_warned):
    app = App("shop")

    @app.task
    def book() -> None:
        with contextlib.closing(sqlite3.connect(":memory:")) as db:
            for step, ending in transactions:
                current().once(db, step)
                getattr(db, ending)()

    with Sandbox(app, eager=True):
        book.send()
    assert ("Give each transaction its own step=" in caplog.text) == is_warned


def test_a_connection_may_be_closed_before_the_drain(shop, store_url):
    with Sandbox(shop.app) as sandbox:
        for text in "kept", "dropped":
            with contextlib.closing(
                (psycopg if store_url.startswith("postgres") else sqlite3).connect(store_url)
            ) as db:
                shop.plain.within(db).later("1m").send(text)
                if text == "kept":
                    db.commit()
        assert [sent.arguments for sent in sandbox.sent] == [{"text": "kept"}]
        sandbox.advance("59s")
        assert shop.ran == []
        sandbox.advance("1s")
    assert shop.ran == ["kept"]


def test_a_session_may_be_kept_inside_a_tests_outer_transaction(shop, postgres):
    engine = sqlalchemy.create_engine(url(postgres.database()))
    with engine.connect() as outer, outer.begin() as never_committed, Sandbox(shop.app) as sandbox:
        with Session(outer, join_transaction_mode="create_savepoint") as db:
            shop.send(db, "rolled back")
            db.rollback()
            shop.send(db, "kept")
            sandbox.drain()
            assert shop.ran == []
            db.commit()
        sandbox.drain()
        never_committed.rollback()
    engine.dispose()
    assert shop.ran == ["kept"] * 4


def test_a_commit_that_fails_sends_nothing(shop, postgres):
    engine = sqlalchemy.create_engine(url(postgres.database()))
    with Sandbox(shop.app) as sandbox:
        for opened in engine.connect(), Session(engine):
            with opened as db:
                execute(db, "create table pairs (n int unique deferrable initially deferred)")
                execute(db, "insert into pairs values (1), (1)")
                shop.send(db, "refused")
                with pytest.raises(sqlalchemy.exc.IntegrityError):
                    db.commit()
        sandbox.drain()
    engine.dispose()
    assert shop.ran == []


def test_async_connections(shop, location):
    async def check(db, sandbox):
        shop.ran.clear()
        await shop.send_async(db, "rolled back")
        await db.rollback()
        await shop.send_async(db, "kept")
        await sandbox.drain_async()
        assert shop.ran == []
        await db.commit()
        await sandbox.drain_async()
        assert shop.ran == ["kept"] * 4

    async def test():
        engine = create_async_engine(url(location, "sqlite+aiosqlite", "asyncpg"))
        async with Sandbox(shop.app) as sandbox:
            for opened in engine.connect(), AsyncSession(engine):
                async with opened as db:
                    await check(db, sandbox)
            if location.startswith("postgres"):
                async with await psycopg.AsyncConnection.connect(location) as db:
                    await check(db, sandbox)
        await engine.dispose()

    asyncio.run(test())


def test_an_async_test_may_use_a_plain_connection_in_memory(shop):
    async def test():
        async with Sandbox(shop.app) as sandbox:
            with contextlib.closing(sqlite3.connect(":memory:")) as db:
                with db:
                    shop.send(db, "kept")
                await sandbox.drain_async()

    asyncio.run(test())
    assert shop.ran == ["kept"] * 4


def test_without_a_transaction_a_send_is_made_at_once_and_once_is_refused(shop):
    with Sandbox(shop.app) as sandbox, contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        shop.app.task(name="credit", track=True)(lambda: current().once(db)).send()
        shop.send(db, "kept")
        sandbox.drain()
        assert shop.ran == ["kept"] * 4
        assert f"{UsageError.__name__}: once() needs an open transaction" in sandbox.runs[0].error


def test_both_of_djangos_test_cases(location):
    done = subprocess.run(
        [sys.executable, "-m", "tests.testing.apps.django_test_cases", location],
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, "Ran 2 tests" in done.stderr) == (0, True), done.stderr
