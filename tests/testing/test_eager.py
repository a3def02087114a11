"""An eager sandbox runs each send at once, or at its commit, and lets the handler's error out."""

import asyncio
import sqlite3
from types import SimpleNamespace

import psycopg
import pytest
import sqlalchemy
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from actors import App, Event, Limit, Snooze, Stop, current
from actors.testing import Sandbox


@pytest.fixture
def shop():
    app, happened, ran = App("shop"), Event("happened"), []

    def note(text: str) -> None:
        if text == "bad":
            raise KeyError(text)
        ran.append(text)

    async def note_async(text: str) -> None:
        note(text)

    app.on(happened, name="listener")(note)
    return SimpleNamespace(
        app=app,
        happened=happened,
        ran=ran,
        plain=app.task(name="plain")(note),
        keyed=app.task(name="keyed", once_per="text")(note),
        tracked=app.task(name="tracked", track=True)(note),
        ordered=app.task(name="ordered", limit=Limit("one", ordered=True))(note),
        awaited=app.task(name="awaited")(note_async),
    )


@pytest.mark.parametrize("kind", ["plain", "keyed", "tracked", "ordered", "awaited", "event"])
def test_a_send_runs_at_once_and_raises_the_handlers_error(shop, kind):
    send = (lambda text: shop.app.publish(shop.happened, text=text)) if kind == "event" else getattr(shop, kind).send
    with Sandbox(shop.app, eager=True) as sandbox:
        send("good")
        assert shop.ran == ["good"]
        with pytest.raises(KeyError, match="bad"):
            send("bad")
        assert [run.outcome for run in sandbox.runs] == ["succeeded", "retried"]
        with pytest.raises(KeyError, match="bad"):
            sandbox.advance("1m")
        assert sandbox.dead[0].attempts == 5


def test_what_a_run_sends_follows_it_and_its_error_reaches_the_test(shop):
    @shop.app.task
    def first() -> None:
        shop.plain.send("bad")
        shop.tracked.send("second")
        shop.ran.append("first")

    with Sandbox(shop.app, eager=True) as sandbox:
        with pytest.raises(KeyError):
            first.send()
        assert shop.ran == ["first", "second"]
        assert (sandbox.runs[0].job, sandbox.runs[0].outcome) == ("first", "succeeded")


def test_joins_triggers_and_a_start_hooks_sends_run_at_once(shop):
    shop.app.on_start(lambda: (shop.plain.send("sent by the hook"), shop.ran.append("hook")))
    loop = shop.app.loop(every="1h", name="loop")(lambda: shop.ran.append("loop"))
    with Sandbox(shop.app, eager=True):
        shop.tracked.after([shop.tracked.send("part")]).send("join")
        loop.trigger()
        assert shop.ran == ["hook", "sent by the hook", "part", "join", "loop"]


def test_delays_keep_their_times_and_snooze_and_stop_are_no_errors(shop):
    @shop.app.task
    def poll() -> None:
        shop.ran.append(current().name)
        raise Snooze("1m") if len(shop.ran) == 1 else Stop

    with Sandbox(shop.app, eager=True) as sandbox:
        poll.send()
        shop.plain.later("1h").send("later")
        assert shop.ran == ["poll"]
        sandbox.advance("1h")
        assert shop.ran == ["poll", "poll", "later"]


def test_an_async_test_can_send_in_either_way(shop):
    loops = []

    @shop.app.task
    async def where() -> None:
        loops.append(asyncio.get_running_loop())

    async def main():
        async with Sandbox(shop.app, eager=True):
            await where.send_async()
            assert loops == [asyncio.get_running_loop()]
            shop.awaited.send("blocking")
            await shop.tracked.send_async("awaited")
            assert shop.ran == ["blocking", "awaited"]
            with pytest.raises(KeyError):
                await shop.awaited.send_async("bad")

    asyncio.run(main())


@pytest.mark.parametrize("kind", [Session, sqlalchemy.Engine.connect])
def test_sqlalchemys_commit_runs_a_send_and_leaves_the_connection_usable(shop, tmp_path, kind):
    engine = sqlalchemy.create_engine(f"sqlite:///{tmp_path}/shop.db")
    with Sandbox(shop.app, eager=True), kind(engine) as db:
        shop.plain.within(db).send("rolled back")
        db.rollback()
        with db.begin():
            shop.tracked.within(db).send("kept")
            assert shop.ran == []
        assert shop.ran == ["kept"]
        shop.plain.within(db).send("bad")
        with pytest.raises(KeyError):
            db.commit()
        assert db.scalar(sqlalchemy.text("select 7")) == 7
    engine.dispose()


def test_psycopgs_commits_run_a_send(shop, postgres):
    url = postgres.database()
    with Sandbox(shop.app, eager=True), psycopg.connect(url) as db:
        with db.transaction():
            shop.plain.within(db).send("in a block")
            assert shop.ran == []
        assert shop.ran == ["in a block"]
        shop.tracked.within(db).send("by commit")
        db.commit()
        assert shop.ran == ["in a block", "by commit"]

    async def main():
        engine = create_async_engine(url.replace("postgresql://", "postgresql+psycopg://"))
        async with Sandbox(shop.app, eager=True), AsyncSession(engine) as session:
            await shop.awaited.within(session).send_async("async")
            assert len(shop.ran) == 2
            await session.commit()
            assert shop.ran[2:] == ["async"]
        await engine.dispose()

    asyncio.run(main())


def test_sqlite3s_commit_is_seen_at_the_next_look_or_else_at_the_end(shop):
    db = sqlite3.connect(":memory:")

    def commit(text):
        shop.plain.within(db).send(text)
        db.commit()

    with Sandbox(shop.app, eager=True) as sandbox:
        commit("good")
        assert [run.outcome for run in sandbox.runs] == ["succeeded"]
    with pytest.raises(KeyError), Sandbox(shop.app, eager=True):
        commit("bad")
    db.close()
