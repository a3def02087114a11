"""The operator's commands, the feed and the metrics."""

import json
import shutil
import signal
import subprocess
import sys
import urllib.request
from itertools import pairwise

from prometheus_client.parser import text_string_to_metric_families

from supervisor.private_broker.ports import Port
from tests.lab import broker as faults
from tests.lab.probe import now
from tests.lab.waiting import until


def test_a_pause_holds_on_all_hosts_over_restarts_and_a_wiped_broker(site, broker):
    site.install("supervisor/loop_and_tasks")
    hosts = [site.start(host=name) for name in "ab"]
    site.wait_for("ran")
    site.healthy(hosts=2)
    assert "is paused on 2 hosts" in site.ok("pause", "beat")
    assert "is paused on 2 hosts" in site.ok("pause", "task")
    for host in hosts:
        host.stop()
    paused = now()
    broker.wipe()
    broker.start()
    site.python("task.send(); witness.send()")
    site.start(host="a")
    site.healthy()
    site.start(host="newcomer")
    site.healthy(hosts=2)
    site.wait_for("witness")
    until(lambda: site.job("beat")["state"] == "paused")
    assert site.job("task")["backlog"] == 1
    assert not [run for run in site.marks("ran") if run["t"] > paused]
    for job in ("beat", "task"):
        assert "is resumed on 2 hosts" in site.ok("resume", job)
        site.wait_for("ran", job=job, since=paused)


def test_a_trigger_overlaps_no_run_and_does_not_move_the_schedule(site):
    site.install("supervisor/rare_loops")
    site.start()
    first = site.wait_for("start")[0]
    assert "takes effect when the run that is under way ends" in site.ok("trigger", "hourly")
    assert not site.marks("ran")
    site.open("go")
    ends = site.wait_for("end", 2)
    assert site.marks("start")[1]["t"] > ends[0]["t"]
    assert site.json("trigger", "yearly")["done"]
    site.wait_for("ran")
    (record,) = until(lambda: [r for r in [state(site)["records"].get("hourly", {})] if r.get("extra")])
    assert f"hourly@{record['slot']:.3f}" == first["id"]


def state(site):
    return json.loads((site.folder / "state-a" / "apps" / f"{site.name}.json").read_text())


def test_reset_forgets_a_record_from_a_clock_a_year_ahead(site):
    site.install("supervisor/every_second", CLOCK_IS_A_YEAR_AHEAD=True)
    host = site.start()
    site.wait_for("ran")
    host.stop()
    site.install("supervisor/every_second")
    site.start()
    until(lambda: (site.job("job")["next_run"] or 0) > 86400)
    assert "has forgotten its record" in site.ok("reset", "job")
    site.wait_for("ran", 2, since=now())


def test_after_downtime_missed_slots_give_no_run_one_run_or_all(site):
    site.install("supervisor/missed_slots")
    host = site.start()
    site.wait_for("ran", 6)
    host.stop()
    down = now()
    until(lambda: now() > down + 5)
    host = site.start()
    for job in ("skip", "once", "all"):
        site.wait_for("ran", 2, job=job, since=down)
    before = site.marks("ran", job="all")
    assert {after["due"] - run["due"] for run, after in pairwise(before)} == {1}
    for job in ("skip", "once"):
        assert max(after["due"] - run["due"] for run, after in pairwise(site.marks("ran", job=job))) >= 5
        assert site.job(job)["dropped_slots"] >= 4
    assert "[skip] missed: dropped" in host.log


def test_a_command_that_reaches_no_supervisor_says_so(site):
    site.install("supervisor/loop_and_tasks")
    done = site.run("pause", "beat")
    assert done.returncode == 1
    assert "nothing will take effect later" in done.stderr
    assert site.run("status").returncode == 1
    assert site.json("status")["problems"] == ["no supervisor is running"]


def test_status_shows_who_runs_a_loop_and_which_host_has_gone_silent(site):
    site.install("supervisor/loop_and_tasks")
    hosts = {name: site.start(host=name) for name in "ab"}
    runner = hosts.pop(site.wait_for("ran")[0]["host"])
    status = site.healthy(hosts=2)
    assert [host["pid"] for host in status["hosts"] if host["jobs"][0]["active"]] == [runner.pid]
    hosts.popitem()[1].signal(signal.SIGKILL)
    assert "silent for" in site.ok("status")


def test_the_feed_reaches_a_control_queue_and_tail(site, broker):
    site.install("supervisor/loop_and_tasks")
    host = site.start()
    site.wait_for("ran")
    with broker.channel() as channel, (site.folder / "tail").open("w") as output:
        queue = channel.queue_declare("", exclusive=True).method.queue
        channel.queue_bind(queue, f"{site.name}.feed", "dead.*")
        command = [sys.executable, "-m", "supervisor", "jobs.py", "tail"]
        with subprocess.Popen(command, cwd=site.folder, env=site.env, stdout=output) as tail:
            try:
                until(lambda: "[beat] started" in (site.folder / "tail").read_text())
                id = site.ok("send", "task", '{"fail": true}').strip()
                site.python("witness.send_many([{}] * 2000)")
                until(lambda: (site.folder / "tail").read_text().count("[witness] succeeded") >= 500)
                site.letters(1)
                host.actors("task")[0].kill()
                faults.lose_a_timer(broker, [f"{site.name}.timer.50ms"])
                for wanted in ("[task] retried", "[task] dead", "[task] restarted", "[beat] reseeded"):
                    until(lambda wanted=wanted: wanted in (site.folder / "tail").read_text(), what=wanted)
            finally:
                tail.terminate()
        event = json.loads(channel.basic_get(queue)[2])
    assert (event["event"], event["job"], event["id"], event["attempt"], event["app"]) == (
        "dead",
        "task",
        id,
        2,
        site.name,
    )


def test_prometheus_reads_the_metrics_with_odd_job_names(site):
    odd = 'ödd "name" \\ {x}'
    site.install("supervisor/loop_and_tasks", ODD_NAME=odd)
    port = Port()
    site.start("--metrics", str(port.number))
    site.ok("send", "task", '{"fail": true}')
    site.letters(1)

    def scrape():
        with urllib.request.urlopen(f"http://127.0.0.1:{port.number}/metrics") as response:
            text = response.read().decode()
        samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        found = {
            (s.name.removeprefix("perennial_"), s.labels.get("name"), s.labels.get("outcome")): s.value for s in samples
        }
        return (
            found.get(("last_success_timestamp_seconds", odd, None))
            and found.get(("dead_letters", None, None))
            and (text, found)
        )

    text, found = until(scrape)
    assert found["runs_total", "task", "retried"] == found["runs_total", "task", "dead"] == 1
    assert found["run_duration_seconds_count", "task", None] == 2
    assert found["lateness_seconds_count", odd, None] >= 1
    assert found["last_success_timestamp_seconds", odd, None] > 1e9
    assert (
        found["backlog", "task", None]
        == found["reseeds_total", "task", None]
        == found["restarts_total", "task", None]
        == 0
    )
    assert "already in use" in site.run("--metrics", str(port.number)).stderr
    if shutil.which("promtool"):
        subprocess.run(["promtool", "check", "metrics"], input=text.encode(), check=True)


def test_next_needs_no_broker_and_always_shows_the_zone(offline):
    offline.install("supervisor/nightly")
    assert offline.json("next", "nightly", "--after", "2026-03-28 12:00", "--count", "2") == [
        "2026-03-29T03:00:00+02:00",
        "2026-03-30T02:30:00+02:00",
    ]
    assert "Europe/Berlin" in offline.ok("next", "nightly")
    assert "Europe/Berlin" in offline.ok("check")
