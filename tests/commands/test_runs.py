"""The commands on tracked runs and stored schedules."""

import pytest

from actors.store.store import Store
from tests.lab.waiting import until
from tests.test_bad_input import refused

NO_BROKER = "amqp://127.0.0.1:1"


def quick_on(store):
    """The other kind of store is tried among the slow tests."""
    kinds = [pytest.param(kind, marks=() if kind == store else pytest.mark.slow) for kind in ("sqlite", "postgres")]
    return pytest.mark.parametrize("store_url", kinds, indirect=True)


def states(site, *filters):
    return {run["id"]: run["state"] for run in site.json("runs", "list", *filters)}


@quick_on("postgres")
def test_runs_are_chosen_cancelled_retried_and_dropped_with_no_broker_even_if_their_task_has_gone(offline, store_url):
    site = offline
    site.env |= {"STORE_URL": store_url, "AMQP_URL": NO_BROKER}
    site.install("commands/tracked_code", WITH_GONE_TASK=True)
    refused(site.run("runs", "list"), 1, "has never held a tracked run")
    assert not (site.folder / "store.sqlite3").exists()
    first, second, later, waiter, orphan, _ = site.python("""
        first = job.send("'\\x1b[2J'")
        print(first, job.send(), job.later("1h").send(), job.after([first]).send(), gone.send(7), limited.send())
    """).split()
    site.install("commands/tracked_code")

    table = site.ok("RUNS", "List")
    assert all(text in table for text in (first[:12], "due in ", "after other runs", "gone", '{"number":7}'))
    assert list(states(site, "--job", " Job", "--older-than", "0s", "--state", "Waiting,dead")).count(later) == 1
    assert states(site, "--older-than", "1h") == {}
    assert "There are more than 2" in site.run("runs", "list", "--count", "2").stderr
    assert site.json("runs", "show", orphan[:8].upper())["body"] == '{"number":7}'
    assert f"{first[:12]} of job: waiting" in site.ok("runs", "show", waiter)

    refused(site.run("runs", "cancel", first, "f" * 32), 1, "has no run")
    refused(site.run("runs", "list", "--job", "plain"), 2, "not a tracked task")
    refused(site.run("runs", "retry", "--state", "waiting"), 2, "cannot be retried")
    refused(site.run("runs", "drop", second), 1, "Cancel it first")
    assert site.json("runs", "cancel", first[:12]) == {"cancelled": 1, "stopping": 0}
    assert site.json("runs", "cancel", "--all")["cancelled"] == 5
    done = site.run("runs", "retry", "--state", "canceled")
    assert (done.returncode, done.stdout, "Left the runs of 'gone'" in done.stderr) == (1, "Retried 5 runs.\n", True)
    assert site.json("runs", "drop", "--job", "gone", "--state", "cancelled") == {"dropped": 1}
    refused(site.run("runs", "show", orphan), 1, "has no run")
    assert list(states(site).values()) == ["waiting"] * 5


@quick_on("sqlite")
@pytest.mark.slow_on_sqlite
def test_a_dead_run_and_its_letter_stay_in_step(keyed):
    site = keyed
    site.install("commands/tracked_code")
    site.start()
    failing = "is_open('mended') or 1 / 0"
    ids = site.python(f"print(*(job.send({failing!r}) for _ in range(4)))").split()
    retried, unheard, dropped, last = ids
    site.letters(4)
    site.open("mended")

    assert site.json("runs", "retry", retried) == {"retried": 1}
    assert site.json("runs", "retry", unheard, AMQP_URL=NO_BROKER) == {"retried": 1}
    until(lambda: states(site, "--state", "succeeded").keys() == {retried, unheard})
    assert site.json("runs", "show", retried)["result"] is True
    assert {letter["message_id"] for letter in site.json("dead", "list")} == {dropped, last}
    site.ok("runs", "drop", "--state", "succeeded")  # as they would be pruned in time
    done = site.run("dead", "replay", unheard)
    assert (done.stdout, "There is no dead letter" in done.stderr) == ("Replayed 0 dead letters.\n", True)

    assert site.run("dead", "drop", dropped, STORE_URL=str(site.folder / "other.db")).returncode == 1
    assert site.json("dead", "drop", dropped) == {"dropped": 1}
    assert states(site) == {last: "dead"}
    assert site.json("runs", "drop", "--job", "job") == {"dropped": 1}
    store = Store(site.env["STORE_URL"], site.name)
    assert store.execute("select id from $runs union all select id from $letters") == []
    store.close()
    assert len(site.marks("ran")) == 6

    running = site.python("print(job.send('until_stopping()'))").strip()
    until(lambda: "3/10 rows" in site.ok("runs", "list"))
    assert site.json("runs", "cancel", "--job", "job") == {"cancelled": 0, "stopping": 1}
    until(lambda: states(site) == {running: "cancelled"})


@quick_on("sqlite")
@pytest.mark.slow_on_sqlite
def test_schedules_are_listed_and_controlled_with_no_broker_even_if_their_task_has_gone(offline, store_url):
    site = offline
    site.env |= {"STORE_URL": store_url, "AMQP_URL": NO_BROKER}
    site.install("commands/tracked_code", WITH_GONE_TASK=True)
    site.python("""
        job.schedule("Nightly", cron="0 3 1 1 *", arguments={"code": "7"})
        job.schedule("hourly", cron="0 4 1 1 *", arguments={"code": "1 / 0"})
        for number in range(60):
            gone.schedule(f"account-{number}", every="1h", arguments={"number": number})
    """)
    site.install("commands/tracked_code")
    assert len(site.json("schedules", "list")) == 50
    assert site.json("schedules", "show", "gone", "account-7")["arguments"] == {"number": 7}
    refused(site.run("schedules", "trigger", "gone", "account-7"), 1, "nothing would run")
    refused(site.run("schedules", "remove", "job", "hourly", "weekly"), 1, "has no schedule 'weekly'")
    assert site.json("schedules", "remove", "gone", "--all") == {"removed": 60}
    assert site.json("runs", "list") == []

    site.start()
    assert site.ok("schedules", "pause", "JOB", " nightly") == "Paused 1 schedule of job.\n"
    until(lambda: [each["name"] for each in site.json("schedules", "list", "--state", "paused")] == ["Nightly"])
    site.ok("schedules", "resume", "job", "Nightly")
    assert site.json("schedules", "trigger", "job", "--all") == {"triggered": 2}
    assert sorted(run["code"] for run in site.wait_for("ran", 2)) == ["1 / 0", "7"]
    until(lambda: "ZeroDivisionError" in site.ok("schedules", "list", "--state", "failing"))
