"""A user's transaction that has changed a schedule holds its row. Waiting for it would stall others, or deadlock."""

import psycopg
import pytest

APP = """
    from actors import Limit

    def tick(name: str):
        work(0, lambda: name == "running" and gate("finish"), name=name)

    plain = app.task(tick, name="plain", track=True, concurrency=3)
    limited = app.task(tick, name="limited", limit=Limit("three", running=3), concurrency=3)
"""


@pytest.mark.parametrize("job", ["plain", "limited"])
def test_schedules_that_an_open_transaction_holds_hold_up_no_other(site, postgres, job):
    site.env["STORE_URL"] = url = postgres.database()
    site.write(APP)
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
