"""Tracked tasks: following a run, its result, cancelling it, and waiting for others."""

import json

import pytest

from actors.messages.topology import Topology
from tests.lab.broker import publish
from tests.lab.probe import now
from tests.lab.site import is_alive
from tests.lab.waiting import until


@pytest.mark.slow_on_sqlite
def test_a_run_is_followed_from_its_send_to_its_result_or_its_failure(keyed):
    keyed.install("tracked/tracked_code")
    slow = "[current().progress(n, of=1e6, text='rows') for n in range(1_000_000)] and gate('end')"
    first = keyed.python(f"id = job.send({slow!r}); assert state(id) == 'waiting'; print(id)").strip()
    keyed.start()
    keyed.python(f"""
        from tests.lab.waiting import until
        until(lambda: str(job.status("{first}").progress) == "999,999/1,000,000 rows")
        assert state("{first}") == "running"
        assert error_of(job.wait, "{first}", timeout="50ms").startswith("TimeoutError")
    """)
    assert keyed.job("job")["progress"] == "999,999/1,000,000 rows"
    keyed.open("end")
    keyed.python(f"""
        assert job.wait(str(UUID("{first}")).upper(), "30s") is None
        status = job.status("{first}")
        assert status.sent <= status.started <= status.ended and status.progress.done == 999_999
        assert export.wait(export.send("Report('7.csv', UUID(int=7))"), "30s") == Report("7.csv", UUID(int=7))
        assert asyncio.run(job.wait_async(job.send("UUID(int=1), 2"), "30s")) == (UUID(int=1), 2)

        failing = job.send("1 / 0")
        assert "is dead: ZeroDivisionError" in error_of(job.wait, failing, "30s")
        assert job.status(failing).attempt == 2
        assert job.wait(job.send("current().attempt if current().attempt > 1 else 1 / 0"), "30s") == 2
        assert "Return what its annotation says" in error_of(export.wait, export.send("7"), "30s")
        assert "has no result" in error_of(export.wait, export.send("fail(Stop())"), "30s")
        assert "the limit is 1 MiB" in error_of(job.wait, job.send("'x' * 2**20"), "30s")
        assert "is expired" in error_of(job.wait, job.expires("5s").send("fail(Snooze('10s'))"), "30s")

        assert error_of(job.status, "made-up").startswith("UnknownRun")
        assert error_of(export.status, failing).startswith("UnknownRun")
        assert "Give it track=True" in error_of(plain.status, plain.send())
    """)
    assert sorted(letter["job"] for letter in keyed.letters(3)) == ["export", "job", "job"]


@pytest.mark.slow_on_sqlite
def test_cancelling_keeps_a_run_from_starting_or_stops_it_and_never_retries_it(keyed):
    keyed.install('tracked/tracked_code', WITH_SLEEPER=True)  # fmt: skip
    keyed.python("""
        for id in job.send("'now'"), job.later("1s").send("'later'"):
            assert job.cancel(id).state == "cancelled"
    """)
    host = keyed.start()
    keyed.python("""
        from tests.lab.probe import Marks
        from tests.lab.waiting import until
        ids = [job.send(code) for code in ("until_stopping()", "until_stopping() or 1 / 0", "gate('never')")]
        asleep = sleeper.send()
        until(lambda: len(Marks(os.environ["PROBE_FILE"])("ran")) == 4)
        assert [job.cancel(id).state for id in ids] + [sleeper.cancel(asleep).state] == ["running"] * 4
        assert job.wait(ids[0], "30s") is None
        assert all("is cancelled" in error_of(job.wait, id, "30s") for id in ids[1:])
        assert "is cancelled" in error_of(sleeper.wait, asleep, "30s")
        assert job.cancel(ids[0]).state == "succeeded"
    """)
    assert (len(keyed.marks("ran")), keyed.healthy()["dead_letters"], "died" in host.log) == (4, 0, False)


@pytest.mark.slow_on_sqlite
def test_a_run_waits_for_a_set_of_others_and_runs_once(keyed):
    keyed.install("tracked/tracked_code")
    keyed.start()
    keyed.python("""
        assert job.wait(job.after([]).send("'none'"), "30s") == "none"
        job.wait(done := job.send("1"), "30s")
        assert job.wait(job.after([done, done]).send("'ended'"), "30s") == "ended"

        held = job.send("gate('go') or 2")
        joined = job.after([held]).after([UUID(done)]).send("'pair'")
        assert (state(joined), job.status(joined).due) == ("waiting", None)
        failing = job.send("1 / 0")
        assert f"the run {failing} of job is dead" in error_of(job.wait, job.after([held, failing]).send("'no'"), "30s")
        anyway = job.after([held, failing], always=True).send("'anyway'")
        open(os.path.join(os.path.dirname(os.environ["PROBE_FILE"]), "gate-go"), "w").close()
        assert (job.wait(joined, "30s"), job.wait(anyway, "30s")) == ("pair", "anyway")

        many = listener.send_many([{"number": number} for number in range(10_000)])
        assert job.wait(job.after(many).send("len(current().after)"), "60s") == 10_000
        assert "no tracked run" in error_of(job.after([done, plain.send()]).send)
    """)
    after = {entry["code"]: entry["after"] for entry in keyed.marks("ran")}
    assert len(after) == len(keyed.marks("ran")) - 1  # only the failing one ran twice
    assert (after["'pair'"], "'no'" in after) == ([["succeeded", 2], ["succeeded", 1]], False)
    assert after["'anyway'"] == [["succeeded", 2], ["dead", None]]


@pytest.mark.slow_on_sqlite
def test_messages_in_its_queue_become_rows_and_a_replay_revives_the_same_run(keyed, broker):
    keyed.install("tracked/tracked_code")
    keyed.start()
    keyed.healthy()
    route, body = Topology(keyed.name).task("job"), json.dumps({"code": "'foreign'"}).encode()
    odd = {"type": "perennial.task.1", "message_id": "nul\0", "headers": {"attempt": 2**50, "due": 2**52}}
    publish(broker, route.exchange, route.key, body, **odd)
    publish(broker, route.exchange, route.key, body, body, message_id="reused")
    keyed.python("""
        from tests.lab.waiting import until
        id = app.publish(happened, number=7)
        until(lambda: not error_of(listener.status, id))
        listener.wait(id, "30s")
    """)
    keyed.wait_for("ran", 2, code="'foreign'")
    dead = keyed.python("print(job.send('is_open(\"mended\") or 1 / 0'))").strip()
    (letter,) = keyed.letters(1)
    keyed.open("mended")
    keyed.ok("dead", "replay", letter["id"])
    until(lambda: keyed.python(f"print(state('{dead}'))").strip() == "succeeded")


@pytest.mark.slow_on_sqlite
def test_deaths_cost_only_the_guilty_runs_their_attempts_even_with_the_broker_down(keyed, relay, broker):
    keyed.install("tracked/tracked_code", GROUP_OF_JOB=None)
    relay.cut()
    host = keyed.start("--only", "job", AMQP_URL=relay.url(broker.url))
    keyed.python("""
        ids = job.send_many([{"code": "os._exit(3)" if number % 150 == 70 else "None"} for number in range(600)])
        last = job.after(ids, always=True).send("plain.send()")
        job.wait(last, "90s")
        states = [job.status(id) for id in ids]
        assert [(each.state, each.attempt) for each in states if each.state != "succeeded"] == [("dead", 2)] * 4
    """)  # fmt: skip
    ran = keyed.marks("ran", code="None")
    assert len({entry["id"] for entry in ran}) == 596
    assert len(ran) <= 596 + 4 * 3  # those that were under way beside a crash
    relay.heal()
    assert len(keyed.letters(4)) == 4
    until(lambda: keyed.job("plain")["backlog"] == 1, what="the send that waited in the outbox")
    assert "Traceback" not in host.log


def test_a_run_whose_host_dies_is_taken_over_and_the_old_holder_changes_nothing(keyed):
    keyed.install("tracked/tracked_code", LEASE=2)
    first = keyed.start()
    id = keyed.python("""print(job.send("gate('go') or os.environ['PROBE_HOST']"))""").strip()
    keyed.wait_for("ran")
    keyed.start(host="b")
    thaw, frozen_at = first.freeze(), now()
    try:
        (again,) = keyed.wait_for("ran", host="b")
    finally:
        thaw()
    keyed.open("go")
    assert keyed.python(f"print(job.wait('{id}', '30s'), job.status('{id}').attempt)").split() == ["b", "1"]
    assert again["t"] > frozen_at + 1.5


@pytest.mark.parametrize("heir", ["a", "b"])
def test_a_run_that_returned_is_not_repeated_if_its_host_stops_while_the_store_refuses_writes(site, postgres, heir):
    site.env["STORE_URL"] = postgres.database()
    lease = 3 if heir == "b" else 600  # another host waits for the lease, and the same host must not
    site.install("tracked/tracked_code", LEASE=lease)
    first = site.start()
    id = site.python("""print(job.send("gate('go') or mark('returns')"))""").strip()
    site.wait_for("ran")
    if heir == "b":
        site.start(host="b")
        site.healthy(hosts=2)
    postgres.read_only(True)
    try:
        site.open("go")
        site.wait_for("returns")
        assert first.stop() == 0
    finally:
        postgres.read_only(False)
    if heir == "a":
        site.start()
    site.python(f"job.wait('{id}', '30s')")
    assert len(site.marks("ran")) == 1


@pytest.mark.slow_on_sqlite
def test_a_sleeping_job_is_woken_by_its_rows_and_ended_rows_are_pruned(keyed):
    keyed.install("tracked/tracked_code", WITH_RARE_TASK=True)
    keyed.start("--only", "rare")
    # It sleeps after 60 times its actor's start, which on a busy machine takes more than half a second.
    until(lambda: keyed.job("rare")["state"] == "asleep", 120)
    keyed.python("""
        from tests.lab.waiting import until
        waiter = job.later("1h").after([kept := rare.send()]).send()
        gone = rare.later("1s").send()
        until(lambda: error_of(rare.status, gone), 40)
        assert rare.wait(kept) == 7
    """)


def test_a_send_on_a_new_machine_waits_for_the_first_supervisor(offline):
    offline.install("tracked/tracked_code")
    assert offline.python("print(state(job.send()))").strip() == "waiting"


def test_rows_are_freed_at_once_although_the_supervisor_that_was_to_free_them_is_killed_too(site, postgres):
    site.env["STORE_URL"] = postgres.database()
    site.install("endless_runs")
    first = site.start("--only", "job")
    site.python("job.send('long')")
    site.wait_for("start")
    postgres.read_only(True)
    try:
        for host in first, None:
            host = host or site.start("--only", "job")
            host.says("[job] store:" if host is not first else "starting:")
            family = host.family()
            host.kill()
            until(lambda family=family: not any(is_alive(process.pid) for process in family))
    finally:
        postgres.read_only(False)
    site.start("--only", "job")
    assert len(site.wait_for("start", 2, timeout=25)) == 2  # a lease takes 60 s to lapse
