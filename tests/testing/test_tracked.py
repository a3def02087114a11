"""Tracked runs, limits and schedules in a sandbox."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from actors import App, Debounce, Event, Limit, Reject, RunFailed, Snooze, Stop, UnknownRun, UsageError, current
from actors.testing import Sandbox

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


@pytest.fixture
def app(monkeypatch):
    monkeypatch.setenv("STORE_URL", "not a store, which a sandbox never looks at://")
    return App("shop", broker="amqp://127.0.0.1:1")


def times(sandbox, job=None):
    return [round((run.at - NOON).total_seconds(), 3) for run in sandbox.runs if job in (None, run.job)]


def test_a_run_is_followed_from_its_send_until_it_is_pruned(app):
    seen = []

    @app.task(track=True)
    def export(day: datetime) -> datetime:
        current().progress(current().attempt, of=3)
        seen.append(export.status(current().id))
        if current().attempt < 3:
            raise ConnectionError("away")
        return day

    with Sandbox(app, now=NOON) as sandbox:
        id = export.later("10s").send(NOON)
        assert [(sent.name, sent.arguments, sent.id, sent.due) for sent in sandbox.sent] == [
            ("export", {"day": NOON}, id, NOON + timedelta(seconds=10))
        ]
        with pytest.raises(TimeoutError):
            export.wait(id, timeout="5s")
        assert (export.status(id).state, sandbox.now) == ("waiting", NOON + timedelta(seconds=5))
        assert export.wait(id) == NOON
        assert sandbox.now == export.status(id).ended == NOON + timedelta(seconds=13)
        assert [run.outcome for run in sandbox.runs] == ["retried", "retried", "succeeded"]
        assert [(each.state, str(each.progress)) for each in seen] == [("running", f"{n}/3") for n in (1, 2, 3)]
        sandbox.advance("23h")
        assert export.status(id).state == "succeeded"
        sandbox.advance("2h")
        with pytest.raises(UnknownRun):
            export.status(id)


def test_joins_cancels_and_dead_letters(app):
    told = []
    app.on_dead(name="alert")(told.append)

    @app.task(track=True)
    def part(number: int) -> int:
        if number == 13:
            raise Reject("unlucky")
        if number == 0:
            part.cancel(current().id)
            assert current().stopping
            raise ConnectionError
        return number * 2

    @app.task(track=True)
    def total() -> list[int | None]:
        return [each.result for each in current().after]

    with Sandbox(app) as sandbox:
        good, bad, unwanted, running = [part.send(1), part.later("1m").send(2)], *map(part.send, (13, 3, 0))
        assert part.cancel(unwanted).state == "cancelled"
        assert total.wait(total.after(good).send()) == [2, 4]
        assert total.wait(total.after([bad, unwanted, *good], always=True).send()) == [None, None, 2, 4]
        with pytest.raises(RunFailed, match=f"the run {bad} of part is dead"):
            total.wait(total.after([bad]).send())
        with pytest.raises(RunFailed, match=f"the run {unwanted} of part is cancelled"):
            total.wait(total.after([unwanted]).send())
        assert {run.id: run.outcome for run in sandbox.runs}[running] == "cancelled"
    assert [letter.job for letter in sandbox.dead] == ["part", "total"]  # of the join whose part has no letter
    assert unwanted in sandbox.dead[1].error
    assert told == sandbox.dead


def test_a_wait_that_cannot_end_is_an_error_not_a_hang(app):
    @app.task(limit=Limit("one", running=1))
    def outer(depth: int) -> None:
        if depth:
            outer.wait(outer.send(0))

    with Sandbox(app) as sandbox:
        outer.send(1)
        sandbox.drain()
    assert "nothing left to run" in sandbox.runs[0].error


def test_a_wait_jumps_ahead_and_gives_up_on_a_run_that_snoozes_for_ever(app, monkeypatch):
    monkeypatch.setattr("actors.testing.world.MOST_PAUSES", 20)

    @app.task(track=True)
    def track(has_arrived: bool):
        if not has_arrived:
            raise Snooze("1m")

    with Sandbox(app, now=NOON) as sandbox:
        track.wait(track.later("365d").send(has_arrived=True))
        assert sandbox.now == NOON + timedelta(days=365)
        id = track.send(has_arrived=False)
        with pytest.raises(TimeoutError, match="moved its clock 20 times"):
            track.wait(id)
        for timeout in 0.1, 0.3, "1h":
            with pytest.raises(TimeoutError, match="has not ended within"):
                track.wait(id, timeout)


def test_an_async_test_awaits_a_run_that_awaits_another(app):
    @app.task(track=True)
    async def inner() -> int:
        return 7

    @app.task(track=True)
    async def outer() -> int:
        return await inner.wait_async(await inner.later("2s").send_async()) + 1

    async def test():
        async with Sandbox(app):
            id = await outer.send_async()
            with pytest.raises(UsageError, match="Await wait_async"):
                outer.wait(id)
            return await outer.wait_async(id)

    assert asyncio.run(test()) == 8
    with Sandbox(app):
        assert outer.wait(outer.send()) == asyncio.run(outer.wait_async(outer.send())) == 8


def test_a_rate_is_shared_and_a_key_can_be_held_back(app):
    partner = Limit("partner", rate="6/m", per="account")

    @app.task(limit=partner)
    def push(account: int):
        if account == 2 and len(times(sandbox, "push")) < 3:
            current().hold_back("5m")

    @app.task(limit=partner)
    def pull(account: int): ...

    with Sandbox(app, now=NOON) as sandbox:
        ids = [push.send(1), pull.send(1), push.send(1), push.send(2), pull.send(2)]
        sandbox.advance("1h")
    started = dict(zip((run.id for run in sandbox.runs), times(sandbox), strict=True))
    assert [started[id] for id in ids] == [0, 10, 20, 0, 300]


def test_events_keep_their_order_under_a_limit_through_a_retry(app):
    posted, entries = Event("posted"), []

    @app.on(posted, limit=Limit("ledger", per="account", ordered=True))
    def post(account: int, entry: int):
        if entry == 1 and current().attempt == 1:
            raise ConnectionError
        entries.append(entry)

    with Sandbox(app) as sandbox:
        for account, entry in (1, 1), (1, 2), (2, 3):
            app.publish(posted, account=account, entry=entry)
        sandbox.drain()
        assert entries == [3]
        sandbox.advance("1s")
    assert (entries, [sent.name for sent in sandbox.sent]) == ([3, 1, 2], ["posted"] * 3)


def test_debounced_work_runs_after_a_pause_or_at_the_longest(app):
    @app.task(debounce=Debounce("30s", longest="1m"))
    def reindex(version: int) -> int:
        return version

    with Sandbox(app, now=NOON) as sandbox:
        ids = []
        for version in range(4):
            ids.append(reindex.send(version))
            sandbox.advance("25s")
        assert reindex.wait(ids[-1]) == 3
        assert [reindex.status(id).state for id in ids] == ["cancelled", "cancelled", "succeeded", "succeeded"]
    assert times(sandbox) == [60, 105]


def test_schedules_follow_the_clock(app):
    slots = []

    @app.task(track=True)
    def sync(account: int):
        slots.append((account, (current().due - NOON).total_seconds() / 3600))
        if account == 2:
            raise Stop

    with Sandbox(app, now=NOON) as sandbox:
        sync.schedule("one", cron="0 */6 * * *", arguments={"account": 1})
        sync.schedule("two", every="1h", arguments={"account": 2})
        sandbox.advance("13h")
        assert [(each.name, each.state) for each in sync.schedules()] == [("one", "waiting"), ("two", "stopped")]
        assert sync.unschedule("one")
        sandbox.advance("1d")
    assert (slots, sandbox.sent) == ([(2, 0), (1, 6), (1, 12)], [])


@pytest.mark.parametrize("microsecond", [0, 400, 600, 123_500])
def test_an_advance_takes_in_the_slot_at_its_very_end(app, microsecond):
    tick = app.task(name="tick", track=True)(lambda: None)
    with Sandbox(app, now=NOON.replace(microsecond=microsecond)) as sandbox:
        tick.schedule("often", every="1m")
        sandbox.advance("10m")
    assert len(sandbox.runs) == 11
