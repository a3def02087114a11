"""Keys and records of `once` go when nothing can need them any more, and not before."""

import contextlib
import sqlite3
from datetime import UTC, datetime

import pytest

from actors import App, Limit, Reject, RetryPolicy, Row, current
from actors.store import letters, once
from actors.store.store import Store
from actors.testing import Sandbox
from tests.lab.waiting import until
from tests.protocol.old_stores import query


def test_records_go_after_a_stop_an_expiry_or_a_cancel_and_keys_after_their_job_has_been_removed(site, tmp_path):
    site.env["STORE_URL"] = path = str(tmp_path / "store.sqlite3")
    site.install("once_records")
    host = site.start()
    site.python("""
        for task in plain, tracked:
            task.send("stop")
            task.expires("10m").send("fail")  # it expires before its retry
            task.send("die")
        keyed.send("succeed")
    """)
    site.wait_for("recorded", 7)
    site.python('tracked.send("run on")')  # last, since it keeps the group's only thread until it is cancelled
    runs = site.wait_for("recorded", 8)
    site.ok("runs", "cancel", next(run["id"] for run in runs if run["then"] == "run on"))
    site.letters(2)
    site.open("removed")
    host.reload()
    assert query(path, "select job, state from perennial_keys") == [("keyed", "done")]
    query(path, "update perennial_keys set changed = changed - 3600")

    def with_records():
        kept = {run for (run,) in query(path, "select run from perennial_inbox")}
        return sorted((run["job"], run["then"]) for run in runs if run["id"] in kept)

    # A dead letter may be replayed, and the removed job's record has its hour.
    until(lambda: with_records() == [("keyed", "succeed"), ("plain", "die"), ("tracked", "die")], what=with_records)
    until(lambda: not query(path, "select key from perennial_keys"))
    site.ok("dead", "drop", "--all")
    until(lambda: with_records() == [("keyed", "succeed")], what=with_records)


def test_purge_lets_go_of_the_records_of_the_messages_that_it_drops_and_of_no_others(keyed):
    keyed.install("once_records")
    ids = keyed.python("""
        import sqlite3, psycopg
        url = os.environ["STORE_URL"]
        print(*plain.send_many([{"then": "stop"}] * 1200))
        tracked.send("stop")
        with psycopg.connect(url) if "://" in url else sqlite3.connect(url) as db:
            print(plain.within(db).send("stop"))
    """).split()
    first, with_letter, last, in_outbox = ids[0], ids[1], ids[-2], ids[-1]
    with contextlib.closing(Store(keyed.env["STORE_URL"], keyed.name)) as store:
        for id in first, with_letter, last, in_outbox, "in a timer queue":
            store.play(once.add("plain", id, id))
        letters.add(store, [(letters.letter_of_run("plain", with_letter, "its twin failed", 1, 0, 0), False)])
        purged = keyed.json("purge", "plain", "--yes")
        unsettled = {run for (run,) in store.execute("select run from $inbox where keep is null")}
    assert (purged["messages"], purged["outbox"]) == (1200, 1)
    assert unsettled == {with_letter, "in a timer queue"}


@pytest.fixture
def db(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "users.sqlite3")) as db:
        yield db


def records_in(app):
    return app.destination.store(app).use(lambda db: db.execute("select count(*) from $inbox"))[0][0]


@pytest.mark.parametrize("ending", ["cancelled", "expired"])
def test_a_record_goes_with_a_run_that_ends_while_it_waits_for_its_retry(db, ending):
    app = App("shop")

    @app.task(limit=Limit("one", rate="1/h"), retry=RetryPolicy(first="1m"), keep_keys="10d", expires="30m")
    def charge():
        with db:
            current().once(db)
        raise ValueError("no")

    with Sandbox(app) as sandbox:
        id = charge.send()
        sandbox.drain()
        if ending == "cancelled":
            charge.cancel(id)
        sandbox.advance("1h")
        assert charge.status(id).state == ending
        sandbox.advance("9d")
        assert records_in(app) == 1
        sandbox.advance("1d")
        assert records_in(app) == 0


def test_the_record_of_a_spare_lines_dead_row_is_kept_for_the_replay_of_its_letter(db):
    app = App("shop")

    @app.task(once_per="user", keep_keys="1s")
    def welcome(user: int):
        with db:
            current().once(db)
        raise Reject("no")

    @app.spare_line(welcome, start=0, every="1h")
    def users(after, limit):
        return [Row(1, datetime(2020, 1, 1, tzinfo=UTC), {"user": 1})][after:]

    with Sandbox(app) as sandbox:
        sandbox.start(users)
        for _ in range(3):
            sandbox.advance("1m")
            assert (len(sandbox.dead), records_in(app)) == (1, 1)
