"""A user's transaction that has changed a schedule holds its row. Waiting for it would stall others, or deadlock."""

import os
import signal

import psycopg
import pytest


@pytest.mark.parametrize("job", ["plain", "limited"])
def test_schedules_that_an_open_transaction_holds_hold_up_no_other(site, postgres, job):
    site.env["STORE_URL"] = url = postgres.database()
    site.install("tracked/ticking")
    site.python(f"""
        for name in "running", "waiting", "other":
            {job}.schedule(name, every="100ms", arguments={{"name": name}})
    """)
    site.start("--only", job)
    site.wait_for("start", name="running")
    with psycopg.connect(url) as db:
        db.execute("select from perennial_runs where id <> 'schedule:other' for update")  # as `within(db)` does
        site.open("finish")
        (ended,) = site.wait_for("end", name="running")
        site.wait_for("end", 5, timeout=9, since=ended["t"], name="other")
    for name in "running", "waiting":
        site.wait_for("end", 2, since=ended["t"], name=name)
    slots = [start["id"] for start in site.marks("start")]
    assert len(set(slots)) == len(slots)


@pytest.mark.parametrize("actor_dies", [False, True])
def test_nothing_waits_for_a_held_schedule_whose_run_shows_progress_or_whose_actor_dies(site, postgres, actor_dies):
    site.env["STORE_URL"] = url = postgres.database()
    site.install("endless_runs")
    site.python("job.schedule('held', every='100ms', arguments={'name': 'held'})")
    host = site.start()
    id = site.python("print(job.send('beside'))").strip()
    (held,) = site.wait_for("start", name="held")
    site.wait_for("start", name="beside")
    with psycopg.connect(url) as db:
        db.execute("select from perennial_runs where id = 'schedule:held' for update")  # as `within(db)` does
        if actor_dies:
            os.kill(held["pid"], signal.SIGKILL)
            site.wait_for("start", 2, name="beside")
        site.python(f"""
            import psycopg
            from tests.lab.waiting import until
            with psycopg.connect(os.environ["STORE_URL"]) as db:
                plain.within(db).send()
            before = until(lambda: job.status({id!r}).progress)
            until(lambda: job.status({id!r}).progress != before)
        """)
        site.wait_for("plain")
        site.open("beside")
        site.python(f"job.wait({id!r}, '30s'), job.wait(job.send('beside'), '30s')")
        assert len(site.marks("start", name="held")) == 1
        assert "is busy" not in host.log  # no statement has waited for the lock
    site.open("held")
    site.wait_for("end", 2, name="held")
