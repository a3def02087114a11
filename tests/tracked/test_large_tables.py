"""A step's work does not grow with the tables, whatever PostgreSQL's statistics say of them."""

import contextlib
import time
from unittest.mock import Mock

import pytest

from actors import App, Limit
from actors.client import runs
from actors.messages.envelope import Envelope
from actors.protocol.queries import Findings
from actors.store import outbox, tables
from actors.store.lease import Lease
from actors.store.rows import Write
from actors.store.store import Store
from actors.tracked import endings, joins, pruning, terms, upkeep
from actors.tracked.claimer import Claimer
from actors.tracked.release import Death, release

app = App("large")
plain = app.task(lambda: None, name="plain", track=True)
limited = app.task(lambda: None, name="limited", limit=Limit("one", running=1, per=lambda: ""))
MANY, FEW = 10_000, 10
_TABLES = "runs", "checks", "waits", "outbox"
_READ = (
    "select cast(sum(pg_stat_get_xact_tuples_returned(oid)) as bigint) from pg_class"
    " where relname ~ '^perennial_' and relkind in ('r', 'i')"
)


def fill(db):
    def add(table, count=MANY, **columns):
        db.execute(
            f"insert into ${table} (app, {', '.join(columns)}) select :app, {', '.join(columns.values())}"
            f" from generate_series(1, {count}) as n"
        )

    def add_runs(job, name, count=MANY, state="waiting", **more):
        columns = {"job": f"'{job}'", "id": f"'{name}' || n", "state": f"'{state}'", "body": "'{}'"}
        add("runs", count, sent="0", due="n", place="n", **columns, **more)

    keyed = {"keyed_by": f"'{limited.terms.keyed_by}'", "limit_key": "'key' || n"}
    add_runs("plain", "waiting")
    add_runs("plain", "ended", state="succeeded", ended="1", keep="$now + 3600")
    add_runs("plain", "old", FEW, state="succeeded", ended="1", keep="2")
    add_runs("plain", "joining", state="parked")
    add_runs("limited", "keyed", **keyed)
    add("checks", job="'limited'", ready="n", **keyed)
    add("waits", job="'plain'", waiter="'joining' || n", awaited="'waiting' || n", place="0", state="'open'")
    add("outbox", kind="'task'", target="''", details="''", body="''", tries="0", made="0", due="n")
    terms.set_for_release(db, [plain.terms, limited.terms], 0)


def steps(db):
    """Takes each step, and then gives its name."""
    lease = Lease(db, "actor", Mock(), time.monotonic)
    lease.keep()
    assert sorted(upkeep.look(db, ["plain", "limited"], 1).due) == ["limited", "plain"]
    yield "look"
    db.play(runs.add("plain", [runs.NewRun(Envelope(b"{}", "new", 0))], runs.After(("waiting1",), False)))
    yield "send"
    joins.resolve(db)
    yield "watch"
    for task in plain, limited:
        rows = [claim.row for claim in Claimer(task, lease).claim(FEW).runs]
        assert len(rows) == FEW
        yield f"claim {task.name}"
        held = {"job": task.name, "owner": "actor", "ids": [row.id for row in rows]}
        assert len(db.execute(tables.runs.STILL_HELD, **held)) == FEW
        db.execute(tables.runs.SHOW_PROGRESS, batch=[{"id": rows[0].id, "progress": '{"done": 1}'}], **held)
        yield f"review {task.name}"
        endings.store(db, task.terms, "actor", [Write(rows[0], None), Write.giving_back(rows[1])])
        yield f"write {task.name}"
    assert joins.resolve(db).jobs == {"plain"}
    yield "join"
    assert runs.find(db, "plain", ["new"])
    assert runs.awaited_by(db, "plain", "new")
    assert runs.cancel(db, "plain", ["waiting500"]).ended
    assert runs.retry(db, "plain", ["waiting500"], ["cancelled"])
    yield "find, cancel and retry"
    assert runs.drop(db, "plain", ["ended1"]) == 1
    yield "drop"
    while not release(db, Death("actor", lambda _: Findings())).is_done:
        pass
    yield "release"
    outbox.remove(db, outbox.take(db, FEW))
    yield "relay"
    list(pruning.steps(db, []))
    assert not runs.find(db, "plain", ["old1"])
    yield "prune"


@pytest.mark.parametrize("analysed", ["never", "when empty", "when full"])
def test_no_step_reads_more_than_its_own_rows(postgres, analysed):
    with contextlib.closing(Store(postgres.database(), app.name)) as db:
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
