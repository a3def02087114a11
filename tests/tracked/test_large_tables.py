"""A step's work does not grow with the tables, whatever PostgreSQL's statistics say of them."""

import contextlib

import pytest

from actors import App, Limit
from actors.broker.messages import Envelope
from actors.protocol.queries import Findings
from actors.store.store import Store
from actors.tracked import holders, joins, outbox, runs
from actors.tracked.claimer import Claimer
from actors.tracked.upkeep import Upkeep

app = App("large")
plain = app.task(lambda: None, name="plain", track=True)
limited = app.task(lambda: None, name="limited", limit=Limit("one", running=1, per=lambda: ""))
MANY, FEW = 10_000, 10
_TABLES = "runs", "lanes", "waits", "outbox"
_READ = (
    "select sum(pg_stat_get_xact_tuples_returned(oid))::bigint from pg_class"
    " where relname ~ '^perennial_' and relkind in ('r', 'i')"
)


def fill(db):
    def add_runs(job, name, count=MANY, state="waiting", **more):
        columns = {"app": "'large'", "job": f"'{job}'", "id": f"'{name}' || n", "state": f"'{state}'", "body": "'{}'"}
        columns |= {"sent": "0", "due": "n"} | more
        db.execute(
            f"insert into perennial_runs ({', '.join(columns)}) select {', '.join(columns.values())}"
            f" from generate_series(1, {count}) as n"
        )

    each = f"from generate_series(1, {MANY}) as n"
    add_runs("plain", "waiting")
    add_runs("plain", "ended", state="succeeded", ended="1", keep="NOW + 3600")
    add_runs("plain", "old", FEW, state="succeeded", ended="1", keep="2")
    add_runs("plain", "joining", due="null")
    add_runs("limited", "keyed", key="'key' || n")
    db.execute(f"insert into perennial_lanes (app, job, key, ready) select 'large', 'limited', 'key' || n, n {each}")
    db.execute("insert into perennial_terms values ('large', 'limited', ?)", f"one {limited.gate.terms}")
    db.execute(f"insert into perennial_waits select 'large', 'plain', 'joining' || n, 'waiting' || n, 0, 1 {each}")
    db.execute(
        "insert into perennial_outbox (app, kind, target, details, body, tries, made, due)"
        f" select 'large', 'task', '', '', '', 0, 0, n {each}"
    )


def steps(db):
    """Takes each step, and then gives its name."""
    upkeep = Upkeep(db, app.name)
    holders.renew(db, app.name, "actor", 60)
    assert upkeep.look(["plain", "limited"], 1).due == ["plain", "limited"]
    yield "look"
    db.play(runs.add(app.name, "plain", [runs.NewRun(Envelope(b"{}", "new", 0))], runs.After(("waiting1",), False)))
    yield "send"
    joins.resolve(db, app.name)
    yield "watch"
    for task in plain, limited:
        claimer = Claimer(db, task, "actor")
        rows = [row for row, _ in claimer.claim(FEW, FEW).rows]
        assert len(rows) == FEW
        yield f"claim {task.name}"
        claimer.review({row.id: row for row in rows})
        claimer.show_progress({rows[0].id: '{"done": 1}'})
        yield f"review {task.name}"
        claimer.write([rows[0].id], [rows[1].unchanged()], {row.key for row in rows[:2] if row.key})
        yield f"write {task.name}"
    assert joins.resolve(db, app.name) == {"plain"}
    yield "join"
    assert runs.find(db, app.name, "plain", "new")
    assert runs.awaited_by(db, app.name, "plain", "new")
    runs.cancel(db, app.name, "plain", "waiting500", ())
    assert runs.retry(db, app.name, "plain", "waiting500", ["cancelled"])
    yield "find, cancel and retry"
    assert holders.release(db, app.name, "actor", {}, lambda _: Findings())
    yield "release"
    outbox.remove(db, outbox.take(db, app.name, FEW))
    yield "relay"
    upkeep.prune()
    yield "prune"


@pytest.mark.parametrize("analysed", ["never", "when empty", "when full"])
def test_no_step_reads_more_than_its_own_rows(postgres, analysed):
    with contextlib.closing(Store(postgres.database(), app.name).db) as db:
        for table in _TABLES:
            db.execute(f"alter table perennial_{table} set (autovacuum_enabled = false)")
        if analysed == "when empty":
            db.execute("analyze")
        fill(db)
        if analysed == "when full":
            db.execute("analyze")
        with db.transaction():
            read, ((before,),) = {}, db.execute(_READ)
            for step in steps(db):
                ((after,),) = db.execute(_READ)
                read[step], before = after - before, after
    assert all(read.values())
    assert {step: rows for step, rows in read.items() if rows > MANY / 10} == {}
