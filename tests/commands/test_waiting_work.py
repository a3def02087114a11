"""Operators can see and drop all the work that waits, by the app's name, even when its code does not load."""

import contextlib
import json
import subprocess
import sys
import time

import pytest
from pika import BasicProperties

from actors.store.store import Store
from actors.tracked import counting
from supervisor.fleet.health import store_warnings
from tests.commands.test_runs import quick_on
from tests.lab.waiting import until
from tests.test_bad_input import refused


def test_timers_are_counted_stranded_work_is_unhealthy_and_a_live_job_is_purged(site):
    site.env["STORE_URL"] = "store.sqlite3"
    site.install("commands/plain_and_tracked", WITH_OLD_TASK=True)
    site.install("commands/plain_and_tracked", "before.py", WITH_OLD_TASK=True)
    host = site.start()
    site.healthy()
    site.install("commands/plain_and_tracked")
    host.reload()
    site.ok("pause", "plain")
    site.ok("pause", "tracked")
    id = site.python(
        """
        old.send(), old.later("1h").send(), plain.later("20m").send()
        plain.send_many([{}] * 3)
        tracked.schedule("kept", cron="0 0 1 1 *")
        print(tracked.send_many([{}] * 2)[0])
        """,
        "before",
    ).strip()
    status = until(lambda: (found := site.json("status"))["timers"] == 2 and found["leftovers"] and found)
    assert [problem.partition(",")[0] for problem in status["problems"]] == [f"work waits in {site.name}.task.old"]
    assert not status["healthy"]
    assert "may hold retries or later sends" in " ".join(site.ok("clear", "--yes").split())

    assert site.ok("purge", "Plain").startswith("Would drop 3 waiting messages of plain.")
    assert site.json("purge", "plain", "--yes")["messages"] == 3
    assert site.json("purge", "tracked")["runs"] == site.json("purge", "tracked", "--yes")["runs"] == 2
    assert site.json("runs", "show", id)["state"] == "cancelled"
    assert len(site.json("schedules", "list")) == 1
    assert site.healthy()["jobs"][0]["backlog"] == 0
    assert site.marks("ran") == []


@quick_on("sqlite")
def test_sends_for_later_in_the_outbox_are_healthy_and_are_purged(keyed):
    site = keyed
    site.install("commands/plain_and_tracked", WITH_OLD_TASK=True)
    site.start()
    site.healthy()
    site.python("""
        import sqlite3, psycopg
        url = os.environ["STORE_URL"]
        with psycopg.connect(url) if "://" in url else sqlite3.connect(url) as db:
            plain.within(db).later("2m").send_many([{}] * 2500)
            old.within(db).later("2m").send()
    """)
    until(lambda: site.json("status")["outbox"] == 2501)
    in_100_seconds = Store(site.env["STORE_URL"], site.name, lambda: time.time() + 100)
    with contextlib.closing(in_100_seconds), pytest.raises(StopIteration) as counted:
        next(counting.steps(in_100_seconds))
    assert (counted.value.value.outbox, store_warnings(counted.value.value, [])) == (2501, [])

    assert site.ok("purge", "plain").startswith("Would drop 0 waiting messages of plain, and 2,500 in the outbox.")
    assert "leaves out any of its sends" in site.run("purge", "plain", "--yes", STORE_URL=None).stderr
    assert site.json("purge", "plain", "--yes")["outbox"] == 2500
    until(lambda: site.healthy()["outbox"] == 1)


def test_commands_work_by_the_apps_name_when_a_deploy_has_broken_the_code(site, broker):
    site.install("commands/plain_and_tracked")
    (site.folder / site.name).mkdir()  # a package of the same name, which must not be imported
    (site.folder / site.name / "__init__.py").write_text("open('imported', 'w')")
    host = site.start(STORE_URL="store.sqlite3")
    site.env["STATE_DIRECTORY"] = str(site.folder / "state-a")
    site.healthy(STORE_URL="store.sqlite3")
    run = site.python("print(tracked.later('1h').send())", STORE_URL="store.sqlite3").strip()
    with broker.channel() as channel:
        for id in ("abcd1", "abcd2", "abcd2x"):
            channel.basic_publish("", f"{site.name}.task.plain", b'{"fail": true}', BasicProperties(message_id=id))
    letters = {letter["message_id"]: letter["id"] for letter in site.letters(3, STORE_URL="store.sqlite3")}
    (site.folder / "jobs.py").write_text("def broken(:")
    by_name = {"file": site.name}

    refused(site.run("status"), 2, "SyntaxError", f"give the app's name as APP: {site.name}")
    assert site.json("status", **by_name)["healthy"]
    refused(site.run("dead", "drop", "abcd", **by_name), 2, "Several letters' ids begin with")
    assert site.json("dead", "drop", "ABCD2", letters["abcd1"][:6], **by_name) == {"dropped": 2}
    assert not (site.folder / "imported").exists()
    refused(site.run("status", AMQP_URL=None, **by_name), 2, "Give their --broker or AMQP_URL")

    elsewhere = site.env | {"STATE_DIRECTORY": str(site.folder / "elsewhere")}
    command = [sys.executable, "-m", "supervisor", site.name, "tail", "--json", "--job=Plain", "--event=dead,retried"]
    with subprocess.Popen(command, cwd="/", env=elsewhere, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as tail:
        try:
            assert b"following" in tail.stderr.readline()
            assert site.json("dead", "replay", "--all", **by_name) == {"replayed": 1}
            assert json.loads(tail.stdout.readline())["event"] == "dead"
        finally:
            tail.terminate()
    refused(site.run("status", file=f"{site.name}x"), 2, "There is no app", f"It knows {site.name}")

    host.stop()
    assert site.json("status", **by_name)["problems"] == ["no supervisor is running"]
    assert site.json("runs", "cancel", run, AMQP_URL="amqp://127.0.0.1:1", **by_name)["cancelled"] == 1
    password = broker.url.partition("@")[0].rpartition(":")[2]
    assert password not in (site.folder / "state-a" / "jobs" / f"{site.name}.json").read_text()
