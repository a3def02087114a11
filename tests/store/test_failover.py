"""A standby is promoted that lacks the latest writes. An earlier copy of the database stands in for it."""

from urllib.parse import urlsplit

import psycopg
import pytest

from tests.lab.relay import Relay
from tests.lab.site import is_alive
from tests.lab.waiting import until


@pytest.fixture
def promote(site, postgres):
    """The standby has a run that waits, and will get nothing more."""
    site.env["STORE_URL"] = url = postgres.database()
    site.install("endless_runs")
    site.env["RUN"] = site.python("print(job.send('finish'))").strip()
    name = urlsplit(url).path[1:]
    with psycopg.connect(postgres.database(), autocommit=True) as admin:
        admin.execute(f"create database {name}_standby template {name}")

        ((oid,),) = admin.execute("select oid from pg_database where datname = %s", [name])

        def promote():
            admin.execute(f"drop database {name} with (force)")
            admin.execute(f"create database {name} template {name}_standby oid {oid}")  # a standby has the same oid

        yield promote


def result(site):
    site.open("finish")
    return site.python("print(job.wait(os.environ['RUN'], '30s'))").strip()


def test_a_run_that_another_host_has_claimed_since_is_stopped(site, postgres, promote):
    with Relay(postgres.port) as link:
        first = site.start(STORE_URL=link.url(site.env["STORE_URL"]))
        (old,) = site.wait_for("start", host="a")
        link.cut()
        promote()
        site.start(host="b")
        site.wait_for("start", host="b")
        link.heal()
        first.says("is stopped, since the store says that it is not ours")
        until(lambda: site.marks("raised", run=old["run"]) or not is_alive(old["pid"]))
        assert result(site) == "b"
        assert len(site.marks("start")) == 2
        assert "KeyError" not in first.log
        assert site.json("dead", "list") == []


@pytest.mark.parametrize("concurrency", ["1", "4"])
def test_a_run_whose_own_host_finds_it_unclaimed_never_overlaps_itself_and_ends_well(site, promote, concurrency):
    host = site.start(CONCURRENCY=concurrency)
    site.wait_for("start")
    promote()
    host.says("the store is back")
    with psycopg.connect(site.env["STORE_URL"], autocommit=True) as db:
        until(lambda: db.execute("select from perennial.perennial_runs where state = 'running'").fetchall())
    assert result(site) == "a"
    assert [mark["what"] for mark in site.marks()] in (["start", "end"], ["start", "raised", "start", "end"])
    assert "KeyError" not in host.log


def test_a_run_whose_ending_is_lost_runs_again_though_its_actor_saw_no_error(site, postgres):
    """A pooler can hide a failover. The actor's other run keeps its lease from lapsing."""
    site.env |= {"STORE_URL": (url := postgres.database()), "UNKNOWN_ROWS_EVERY": "1"}
    site.install("endless_runs")
    site.start()
    site.open("short")
    id = site.python("job.send('long'); job.wait(id := job.send('short'), '30s'); print(id)").strip()
    with psycopg.connect(url) as db:
        owner = until(lambda: db.execute("select owner from perennial_runs where state = 'running'").fetchone())
        undo = "update perennial_runs set state = 'running', ended = null, keep = null, owner = %s where id = %s"
        db.execute(undo, [*owner, id])
    site.wait_for("end", 2, timeout=20, name="short")


def test_a_run_that_is_claimed_again_while_it_is_being_stopped_is_not_taken_for_cancelled(site, postgres):
    site.env["STORE_URL"] = url = postgres.database()
    site.install("endless_runs")
    host = site.start("--only", "slow_to_stop")
    id = site.python("print(slow_to_stop.send())").strip()
    site.wait_for("began")
    with psycopg.connect(url, autocommit=True) as db:
        db.execute("update perennial_runs set state = 'waiting', owner = null, place = place + 3600")
        host.says("is stopped, since the store says that it is not ours")
        db.execute("update perennial_runs set place = due")
        until(lambda: db.execute("select from perennial_runs where state = 'running'").fetchall())
    site.open("stopped")
    assert site.python(f"print(slow_to_stop.wait('{id}', '30s'))").strip() == "1"
