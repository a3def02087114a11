"""Steps, cursors, sleeps and signals, in a sandbox."""

import asyncio
import sqlite3
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import date, timedelta
from uuid import UUID

import pytest
import sqlalchemy
from sqlalchemy.orm import Session

from actors import App, BadArguments, Limit, RetryPolicy, RunEnded, UnknownRun, UsageError, current
from actors.client import runs, signals
from actors.testing import Sandbox
from actors.tracked import journal


@dataclass
class Plan:
    account: UUID
    day: date


PLAN = Plan(UUID(int=7), date(2030, 1, 2))


@pytest.fixture
def app():
    return App("shop", defaults={"retry": RetryPolicy(attempts=2, first="1s")})


@pytest.fixture
def sandbox(app):
    with Sandbox(app) as sandbox:
        yield sandbox


def outcomes(sandbox):
    return [run.outcome for run in sandbox.runs]


def in_store(app, function):
    return app.destination.store(app).use(function)


def entries(app):
    return in_store(app, lambda db: db.execute("select kind, name from $steps order by 1, 2"))


def error_of(sandbox, task):
    id = task.send()
    sandbox.advance("1m")
    assert task.status(id).state == "dead"
    return task.status(id).error


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_each_step_and_item_runs_once_over_all_passes(app, sandbox, is_interrupted):
    done = []

    def make_plan(account: int) -> Plan:
        done.append("plan")
        return PLAN

    @app.task(track=True)
    def move() -> Plan:
        run = current()
        plan = run.step("plan", make_plan, account=7)
        for item in range(run.cursor("copy", start=0) + 1, 4):
            run.checkpoint()
            done.append(item)
            run.advance("copy", item)
        run.sleep("cool off", "1h")
        if run.receive("approved", bool, timeout="3d"):
            run.step("switch", done.append, "switch")
        return plan

    if is_interrupted:
        sandbox.interrupt(move, after_each_step=True)
    id = move.send()
    sandbox.advance("59m")
    assert move.status(id).due == sandbox.now + timedelta(minutes=1)
    sandbox.advance("1d")
    assert done == ["plan", 1, 2, 3]
    assert move.signal(id, "approved", True)
    assert move.wait(id, "1s") == PLAN
    assert done == ["plan", 1, 2, 3, "switch"]
    cut = ["interrupted"] * is_interrupted
    assert outcomes(sandbox) == [*cut * 4, "suspended", "suspended", *cut, "succeeded"]
    assert {run.attempt for run in sandbox.runs} == {1}


def test_an_early_signal_is_kept_and_the_first_of_a_name_wins(app, sandbox):
    @app.task(track=True)
    def ask() -> tuple[Plan, None]:
        return current().receive("plan", Plan), current().receive("nothing", timeout=0)

    id = ask.later("1h").send()
    assert ask.signal(id, "plan", PLAN)
    assert not ask.signal(id, "plan", 8)
    assert ask.signal(str(UUID(id)), "nothing")
    sandbox.advance("59m")
    assert not sandbox.runs
    assert ask.wait(id) == (PLAN, None)
    assert outcomes(sandbox) == ["succeeded"]


def test_a_signal_that_comes_as_the_wait_begins_is_received(app, sandbox):
    @app.task(track=True)
    def ask() -> int:
        try:
            return current().receive("answer", int)
        finally:
            ask.signal(current().id, "answer", 42)
            sandbox.drain()  # the supervisor sees the signal while the run is still held

    assert ask.wait(ask.send(), "1s") == 42


def test_a_wait_that_timed_out_does_so_again_at_once_and_except_exception_still_suspends(app, sandbox):
    @app.task(track=True, expires="1m")
    def ask() -> list[str]:
        got = []
        for name, timeout in ("first", "1h"), ("second", None):
            try:
                got.append(current().receive(name, str, timeout=timeout))
            except Exception as error:
                got.append(type(error).__name__)
        return got

    id = ask.send()
    sandbox.advance("30m")
    ask.signal(id, "other")
    sandbox.advance("30m")
    assert outcomes(sandbox) == ["suspended", "suspended"]
    assert ask.status(id).due is None
    assert not ask.signal(id, "first", "late")
    with pytest.raises(TimeoutError, match="nothing left to run"):
        ask.wait(id)
    ask.signal(id, "second", "yes")
    assert ask.wait(id, "1s") == ["TimeoutError", "yes"]


def test_a_handler_that_swallows_its_suspension_still_waits(app, sandbox):
    done = []

    @app.task(track=True)
    def careless() -> None:
        with suppress(BaseException):
            current().sleep("nap", "1h")
        with suppress(BaseException):
            current().step("after", done.append, sandbox.now)

    id = careless.send()
    careless.wait(id)
    assert done == [careless.status(id).sent + timedelta(hours=1)]


def test_steps_beside_a_wait_finish_and_each_gets_its_own_result(app, sandbox):
    calls = []

    async def double(number: int) -> int:
        await asyncio.sleep(0.003 * (3 - number))
        calls.append(number)
        return 2 * number

    async def chain():
        return await current().step_async("next", str, await current().step_async("first", double, 0))

    @app.task(track=True)
    async def fan() -> list[int | str]:
        run = current()
        steps = [run.step_async(f"double {n}", double, n) for n in (1, 2)]
        await run.advance_async("seen", await run.cursor_async("seen", start=0) + 1)
        waits = run.receive_async("go", str), run.sleep_async("nap", "1m")
        return [each for each in await asyncio.gather(*waits, *steps, chain()) if each]

    id = fan.send()
    sandbox.advance("1h")
    fan.signal(id, "go", "gone")
    assert fan.wait(id, "1s") == ["gone", 2, 4, "0"]
    assert sorted(calls) == [0, 1, 2]


def test_steps_are_added_and_removed_while_a_run_waits(app, sandbox):
    names, done = ["a", "b"], []

    @app.task(track=True)
    def pipeline() -> None:
        for name in names:
            current().step(name, done.append, name)
        current().receive("go")

    id = pipeline.send()
    sandbox.drain()
    names[:] = ["new", "b"]
    pipeline.signal(id, "go")
    pipeline.wait(id, "1s")
    assert done == ["a", "b", "new"]


def test_a_retry_starts_at_the_failed_item_and_progress_resets_the_attempts(app, sandbox):
    tried = []

    @app.task(track=True)
    def backfill() -> None:
        day = current().cursor("day", start=date(2030, 1, 1))
        while True:
            day += timedelta(days=1)
            tried.append(day.day)
            if day.day == 6 or (day.day > 2 and tried.count(day.day) == 1):
                raise OSError
            current().advance("day", day)

    assert error_of(sandbox, backfill) == "OSError"
    assert tried == [2, 3, 3, 4, 4, 5, 5, 6, 6]
    id = sandbox.sent[0].id
    for afresh, first in (False, 6), (True, 2):
        tried.clear()
        in_store(app, lambda db, afresh=afresh: runs.retry(db, "backfill", [id], ["dead"], afresh=afresh))
        app.destination.store(app).wake(["backfill"])
        sandbox.advance("1m")
        assert tried[0] == first


@pytest.mark.parametrize("position", [(date(2030, 1, 1), UUID(int=1)), "é", {"page": [1]}, 2**70])
def test_a_cursor_with_no_start_keeps_its_positions_type(app, sandbox, position):
    seen = []

    @app.task(track=True)
    def pages() -> None:
        seen.append(current().cursor("page"))
        current().advance("page", position)
        current().sleep("nap", 1)

    pages.wait(pages.send())
    assert seen == [None, position]


@pytest.mark.parametrize(("ordered", "order"), [(False, "b a"), (True, "a b")])
def test_a_waiting_run_frees_its_place_under_running_and_keeps_it_in_an_order(app, sandbox, ordered, order):
    done = []

    @app.task(limit=Limit("one", ordered=True) if ordered else Limit("one", running=1))
    def work(name: str) -> None:
        if name == "a":
            current().receive("go")
        done.append(name)

    first, second = work.send("a"), work.send("b")
    sandbox.advance("1d")
    work.signal(first, "go")
    sandbox.drain()
    assert " ".join(done) == order
    assert work.status(second).state == "succeeded"


def test_a_waiting_run_is_joined_cancelled_and_pruned_with_its_entries(app, sandbox):
    @app.task(track=True, keep_runs="1h")
    def part() -> None:
        current().step("one", int)
        current().receive("go")

    @app.task(track=True, keep_runs="1h")
    def total() -> list[str]:
        return [each.state for each in current().after]

    ids = [part.send(), part.send()]
    join = total.after(ids, always=True).send()
    sandbox.advance("1d")
    part.signal(ids[0], "go")
    part.cancel(ids[1])
    assert total.wait(join, "1s") == ["succeeded", "cancelled"]
    assert len(entries(app)) == 5
    with pytest.raises(RunEnded, match=r"has ended \(cancelled\).*runs retry"):
        part.signal(ids[1], "go")
    for _ in range(2):
        sandbox.advance("8d")
        entries(app)
    assert entries(app) == []
    with pytest.raises(UnknownRun, match="keep_runs"):
        part.signal(ids[0], "go")


def test_each_slot_of_a_schedule_has_steps_of_its_own(app, sandbox):
    done = []

    @app.task(track=True, expires="1m")
    def report() -> None:
        for name in "abc":
            current().step(name, done.append, name)
            if done[-1] == name:
                done.append("failed")
                raise OSError
        current().sleep("nap", "10m")
        done.append("end")

    report.schedule("hourly", every="1h")
    sandbox.advance("90m")
    assert [each for each in done if each != "failed"] == ["a", "b", "c", "end"] * 2
    assert len(entries(app)) == 4
    report.unschedule("hourly")
    assert entries(app) == []


def test_a_signal_goes_with_the_senders_transaction(app, sandbox):
    ask = app.task(track=True, name="ask")(lambda: current().receive("answer"))
    id = ask.send()
    with closing(sqlite3.connect(":memory:")) as db:
        for answer, end in ("no", db.rollback), ("yes", db.commit):
            db.execute("begin")
            assert ask.within(db).signal(id, "answer", answer)
            sandbox.drain()
            assert ask.status(id).state == "waiting"
            end()
        assert ask.wait(id, "1s") == "yes"


def test_a_stored_value_that_no_longer_fits_fails_its_run_by_name_and_is_kept(app, sandbox):
    def as_text() -> str:
        return "seven"

    def as_number() -> int:
        return 7

    code = [as_text]

    @app.task(track=True)
    def work() -> object:
        return current().step("count", code[0]), current().receive("go", bool)

    def retry():
        in_store(app, lambda db: runs.retry(db, "work", [id], ["dead"]))
        app.destination.store(app).wake(["work"])
        sandbox.drain()

    id = work.send()
    sandbox.drain()
    code[0] = as_number
    work.signal(id, "go", "yes")
    sandbox.drain()
    assert "result of the step 'count' does not fit" in work.status(id).error
    code[0] = as_text
    retry()
    assert "signal 'go' does not fit" in work.status(id).error
    assert work.signal(id, "go", True)
    retry()
    assert work.status(id).result == ("seven", True)


def wrong() -> int:
    return "seven"


async def coroutine() -> None: ...


MISTAKES = {
    "is used twice in one pass": lambda run: [run.step("a", int), run.sleep("a", 1)],
    "cannot be a step's name": lambda run: run.step(7, int),
    "cannot be a cursor's name": lambda run: run.cursor([]),
    "Give a function": lambda run: run.step("a", 7),
    "Await step_async": lambda run: run.step("a", coroutine),
    "the step 'a' cannot be stored. Make it fit": lambda run: run.step("a", wrong),
    "the limit is 1 MiB": lambda run: run.step("a", lambda: "x" * 2**20),
    "may take 8 MiB": lambda run: [run.step(str(n), lambda: "x" * 10**6) for n in range(9)],
    "the step '20' is one too many": lambda run: [run.step(str(n), int) for n in range(21)],
    "Call cursor('a', start=...) first": lambda run: run.advance("a", 1),
    "fit the type of start=": lambda run: [run.cursor("a", start=0), run.advance("a", 1), run.advance("a", "x")],
    "the cursor 'a' cannot be stored": lambda run: [
        run.cursor("a", 0.0),
        *(run.advance("a", n) for n in (1, 2**53 + 1)),
    ],
    "sleep's duration": lambda run: run.sleep("a", "soon"),
    "its type <class 'sqlite3.Connection'> cannot be": lambda run: run.receive("a", sqlite3.Connection),
}


@pytest.mark.parametrize("error", MISTAKES)
def test_a_mistake_in_a_handler_is_named(app, sandbox, monkeypatch, error):
    monkeypatch.setattr(journal, "MOST_ENTRIES", 20)
    assert error in error_of(sandbox, app.task(track=True, name="work")(lambda: MISTAKES[error](current())))


def test_long_work_is_refused_where_it_cannot_work(app, sandbox):
    app.task(name="plain")(lambda: current().step("a", int)).send()
    app.task(name="keyed", track=True, once_per="key")(lambda key: current().sleep("a", 1)).send(1)
    app.task(name="planned", track=True)(lambda: current().receive("a")).schedule("daily", every="1d")
    sandbox.advance("1m")
    errors = {letter.job: letter.error for letter in sandbox.dead}
    assert "track=True" in errors["plain"]
    assert "ordered=True" in errors["keyed"]
    assert "no signal can name that" in errors["planned"]


def test_a_senders_mistake_is_named(app, sandbox, monkeypatch):
    monkeypatch.setattr(signals, "MOST_SIGNALS", 1)
    work = app.task(track=True, name="work")(lambda: None)
    id = work.send()
    work.signal(id, "first")
    for error, text, call in [
        (UsageError, "track=True", lambda: app.task(name="plain")(lambda: None).signal(id, "a")),
        (UsageError, "signal's name", lambda: work.signal(id, "a\0")),
        (UsageError, "which is the limit", lambda: work.signal(id, "a")),
        (UsageError, "no other option", lambda: work.later(1).signal(id, "a")),
        (BadArguments, "limit is 1 MiB", lambda: work.signal(id, "a", "x" * 2**20)),
        (BadArguments, "cannot be stored", lambda: work.signal(id, "a", object())),
        (UnknownRun, "has no run", lambda: work.signal("nobody", "a")),
    ]:
        with pytest.raises(error, match=text):
            call()


@pytest.mark.parametrize("library", ["sqlite3", "sqlalchemy"])
@pytest.mark.parametrize("call", ["step", "advance", "sleep", "receive"])
def test_nothing_is_recorded_beside_writes_that_could_roll_back(app, sandbox, call, library):
    engine = sqlalchemy.create_engine("sqlite://")
    text = str if library == "sqlite3" else sqlalchemy.text

    @app.task(track=True)
    def work() -> None:
        run = current()
        with closing(sqlite3.connect(":memory:") if library == "sqlite3" else Session(engine)) as db:
            db.execute(text("create table if not exists paid (id)"))
            db.execute(text("select * from paid"))
            run.step("after a read", int)
            run.cursor("a", start=0)
            if call == "step":
                run.step("b", lambda: db.execute(text("insert into paid values (1)")) and None)
            db.execute(text("insert into paid values (1)"))
            run.advance("a", 1) if call == "advance" else run.sleep("b", 1) if call == "sleep" else run.receive("b")

    assert "could still roll back" in error_of(sandbox, work)
    assert entries(app) == [("step", "after a read")]
    engine.dispose()


def test_a_cursor_is_stored_with_the_next_step(app, sandbox):
    @app.task(track=True)
    def work() -> list[object]:
        current().advance("item", current().cursor("item", start=0) + 1)
        before = entries(app)
        current().step("next", int)
        return [len(before), len(entries(app))]

    assert work.wait(work.send()) == [0, 2]
