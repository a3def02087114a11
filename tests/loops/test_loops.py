"""Loops on one host: schedules, hooks, and the ways a run can end."""

import signal
from itertools import pairwise

import pytest

from actors.messages.topology import TIMER_QUEUES, Topology
from tests.lab import broker as faults
from tests.lab.probe import now
from tests.lab.waiting import until


def test_a_100_ms_loop_goes_round_50_times_on_its_grid_and_never_early(site):
    site.install("loops/quick")
    host = site.start()
    runs = site.wait_for("ran", 50)
    assert all(run["wall"] >= run["due"] for run in runs)
    assert {round(after["due"] - before["due"], 3) for before, after in pairwise(runs)} == {0.1}
    assert "[quick] succeeded" in host.log


def test_between_counts_from_the_end_of_a_run_and_every_makes_one_run_of_missed_slots(site):
    site.install("loops/between_and_every")
    host = site.start()
    starts = site.wait_for("start", 4, job="polite")
    assert all(
        start["t"] - end["t"] >= 0.299 for end, start in zip(site.marks("end", job="polite"), starts[1:], strict=False)
    )
    first, second, *_ = site.wait_for("start", 2, job="slow")
    assert second["due"] - first["due"] >= 0.799
    host.says("missed slots")


def test_hooks_run_once_for_each_actor_and_around_each_run(site):
    site.install("loops/hooks")
    site.start()
    site.wait_for("after", 2)
    assert [entry["what"] for entry in site.marks()][:7] == ["connected", *["before", "ran", "after"] * 2]
    assert all(entry["same"] for entry in site.marks("ran"))


def test_each_way_of_ending_acts_as_documented(site):
    site.install("loops/endings")
    host = site.start()
    failing = site.wait_for("ran", 7, job="failing")
    assert [run["attempt"] for run in failing[:7]] == [1, 2, 3, 1, 2, 3, 1]
    assert failing[0]["id"] == failing[2]["id"] != failing[3]["id"]
    assert {run["attempt"] for run in site.wait_for("ran", 3, job="rejecting")} == {1}
    assert len({(run["id"], run["attempt"]) for run in site.wait_for("ran", 3, job="snoozing")}) == 1
    letters = site.letters(2)
    assert sorted((letter["job"], letter["attempts"]) for letter in letters) == [("failing", 3), ("rejecting", 1)]
    status = site.json("status")
    assert not status["healthy"]
    assert any("failing: its last" in problem and "no luck" in problem for problem in status["problems"])

    host.stop()
    host = site.start()
    site.wait_for("ran", 2, job="rejecting", since=now())
    until(lambda: site.job("stopping")["state"] == "stopped")
    assert len(site.marks("ran", job="stopping")) == 1
    assert len(site.json("dead", "list")) == 2
    site.ok("resume", "stopping")
    site.wait_for("ran", 2, job="stopping")


def test_a_timeout_stops_a_blocking_c_call_and_a_segfault_is_an_attempt(site):
    site.install("loops/stuck_and_crashing")
    site.start()
    errors = {letter["job"]: letter["error"] for letter in site.letters(3)}
    assert errors["stuck"] == "timed out after 500ms"
    assert "SIGSEGV" in errors["crashing"]
    assert "timed out after 200ms" in errors["waiting"]
    assert all([run["attempt"] for run in site.marks("ran", job=job)] == [1, 2] for job in errors)
    assert len({run["pid"] for run in site.marks("ran", job="waiting")}) == 1


def test_a_changed_period_holds_at_once_and_the_old_timer_starts_no_second_chain(site):
    for period, runs in (("1h", 1), ("500ms", 4)):
        site.install("loops/changing_period", PERIOD=period)
        host = site.start()
        site.wait_for("ran", runs)
        assert host.stop() == 0
    assert all(after["due"] - before["due"] > 0.499 for before, after in pairwise(site.marks("ran")))
    count = len(site.marks("ran"))
    site.install("loops/changing_period", PERIOD="1h")
    host = site.start()
    until(lambda: site.job("job")["state"] == "waiting")
    assert site.job("job")["next_run"] > 3500
    assert len(site.marks("ran")) == count
    assert not any("PRECONDITION" in host.log for host in site.hosts)


def test_a_timer_that_never_comes_out_of_its_queue_is_reseeded(site, broker):
    site.install("loops/lost_timer")
    host = site.start()
    site.wait_for("ran")
    with broker.channel() as channel:
        # Held, and never acknowledged. A supervisor's probe passes through that queue too.
        until(lambda: getattr(channel.basic_get(f"{site.name}.timer.900ms")[1], "type", None) == "perennial.loop.1")
        host.says("reseeded")
        site.wait_for("ran", since=now())


@pytest.mark.parametrize("computes", [False, True])
def test_a_handler_that_runs_ten_heartbeats_keeps_its_connection(site, broker, relay, computes):
    site.install("loops/ten_second_run", COMPUTES=computes)
    host = site.start(AMQP_URL=f"{relay.url(broker.url)}?heartbeat=1")
    site.wait_for("end")
    host.says("succeeded")
    assert len(site.marks("start")) == 1
    assert relay.accepted == 2  # the supervisor's and the actor's


def test_a_silent_connection_is_noticed_and_replaced(site, broker, relay):
    site.install("loops/silent_connection")
    host = site.start(AMQP_URL=f"{relay.url(broker.url)}?heartbeat=1")
    site.wait_for("ran")
    relay.silence()
    host.says("went silent")
    relay.heal()
    site.wait_for("ran", 2, since=now())


@pytest.mark.slow
def test_a_memory_alarm_is_shown_hangs_nothing_and_ends(site, alarm):
    site.install("loops/loop_and_task")
    host, other = site.start(), site.start(host="b")
    site.wait_for("ran")
    site.healthy(hosts=2)
    alarm(True)
    host.says("blocked")
    assert "blocked" in site.json("status")["problems"][0]
    assert "blocked" in site.run("send", "task").stderr
    assert other.stop() == 0
    assert "grace period is over" not in other.log
    alarm(False)
    site.wait_for("ran", 2, since=now(), timeout=90)


def test_a_foreign_message_and_a_damaged_state_file_are_set_aside(site, broker):
    site.install("loops/silent_connection")
    state = site.folder / "state-a" / "apps" / f"{site.name}.json"
    state.parent.mkdir(parents=True)
    state.write_bytes(b'{"version": 1, "records": {"job": \xff')
    host = site.start()
    site.wait_for("ran")
    faults.publish(broker, "", Topology(site.name).loop("job").key, b"\x80\x04 not ours")
    faults.publish(broker, f"{site.name}.heartbeats", "", b"[[[")
    host.says("set aside", 3)
    site.wait_for("ran", 2, since=now())
    assert site.json("dead", "show", site.letters(1)[0]["id"])["body_base64"] == "gAQgbm90IG91cnM="
    assert next(state.parent.glob("*.damaged-*")).read_bytes().endswith(b"\xff")


def test_loops_in_a_group_share_one_actor_and_take_turns(site):
    site.install("loops/group_of_loops")
    site.start()
    for number in range(5):
        site.wait_for("end", 5, job=f"loop{number}")
    assert len({entry["pid"] for entry in site.marks()}) == 1
    assert all(before["what"] != after["what"] for before, after in pairwise(site.marks()))


def test_a_run_that_its_supervisors_death_interrupted_runs_again_with_no_wait_for_the_lease(site):
    site.install("loops/interrupted_run")
    host = site.start()
    site.wait_for("ran")
    host.signal(signal.SIGKILL)
    site.start()
    first, again = site.wait_for("ran", 2)
    assert (again["id"], again["attempt"]) == (first["id"], 1)


def test_everything_is_durable_and_quorum_with_readable_names(site, broker):
    site.install("loops/hourly_with_defaults")
    site.start().says("succeeded")
    until(
        lambda: all(
            faults.depth(broker, f"{site.name}.timer.{timer_queue}") is not None for timer_queue in TIMER_QUEUES
        )
    )
    listed = broker.ctl("list_queues", "name", "durable", "type", "exclusive", "arguments").splitlines()
    ours = {
        line.split("\t")[0].removeprefix(site.name): line.split("\t") for line in listed if line.startswith(site.name)
    }
    kept = {name for name, fields in ours.items() if fields[1:3] == ["true", "quorum"]}
    assert kept == {".loop.hourly", ".unrouted", ".dead", *(f".timer.{timer_queue}" for timer_queue in TIMER_QUEUES)}
    assert all(fields[3] == "true" for name, fields in ours.items() if name not in kept)
    assert not any("x-queue-mode" in fields[4] or "x-expires" in fields[4] for fields in ours.values())


def test_when_the_wall_clock_steps_an_interval_keeps_its_cadence_and_no_cron_slot_repeats(site):
    site.install("loops/stepping_clock")
    site.start()
    for step in ("forward", "back", "none"):
        site.wait_for("ran", 6, job="interval", since=now())
        site.open(step)
    slots = [float(run["id"].partition("@")[2]) for run in site.marks("ran", job="interval")]
    assert {round(after - before, 3) for before, after in pairwise(slots)} == {0.3}
    assert slots[-1] - slots[0] < 600
    dues = [run["due"] for run in site.marks("ran", job="calendar")]
    assert dues == sorted(set(dues))
