"""Processes: starting, restarting, stopping, and leaving nothing behind."""

import json
import os
import signal

import psutil
import pytest

from actors import linux
from tests.lab.probe import now
from tests.lab.site import is_alive, send_all
from tests.lab.waiting import until


@pytest.fixture
def busy(site):
    """A supervisor in the middle of a run."""

    def start(*options):
        site.install("supervisor/gated_with_child")
        host = site.start(*options)
        site.ok("send", "job")
        site.wait_for("start")
        return host

    return start


def gone(processes):
    until(lambda: not any(is_alive(process.pid) for process in processes), what="the processes to end")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_all_our_processes_lets_the_run_finish(site, busy, number):
    host = busy()
    family = host.family()
    send_all([psutil.Process(host.pid), *host.actors("job"), *host.titled("(template)")], number)
    site.wait_for("stopping")
    site.open("go")
    assert host.process.wait(30) == 0
    assert len(site.marks("end")) == 1
    gone(family)


def test_an_actor_that_alone_is_signalled_finishes_and_is_replaced(site, busy):
    host = busy()
    (actor,) = host.actors("job")
    actor.terminate()
    site.wait_for("stopping")
    site.open("go")
    gone([actor])
    site.ok("send", "job")
    assert [end["pid"] == actor.pid for end in site.wait_for("end", 2)] == [True, False]


@pytest.mark.parametrize("how", ["second signal", "grace"])
def test_a_run_that_a_stop_kills_spends_no_attempt(site, busy, how):
    host = busy("--grace", "500ms" if how == "grace" else "1h")
    family = host.family()
    host.signal(signal.SIGTERM)
    site.wait_for("stopping")
    if how == "second signal":
        until(lambda: host.signal(signal.SIGINT) or "stopping: at once" in host.log)
    host.process.wait(30)
    gone(family)
    site.open("go")
    site.start()
    assert site.wait_for("end")[0]["attempt"] == 1


def test_kill_9_of_the_supervisor_leaves_no_actor_and_no_grandchild(site, busy):
    host = busy()
    family = host.family()
    assert site.marks("start")[0]["child"] in {process.pid for process in family}
    host.kill()
    gone(family)


def test_an_actors_children_die_with_it_even_while_the_supervisor_is_frozen(site, busy):
    host = busy()
    run = site.marks("start")[0]
    host.signal(signal.SIGSTOP)
    os.kill(run["pid"], signal.SIGKILL)
    until(lambda: not is_alive(run["child"]))


def test_a_dead_template_is_replaced_and_the_run_goes_on(site, busy):
    host = busy()
    host.titled("(template)")[0].kill()
    host.says("reloaded")
    site.open("go")
    site.ok("send", "job")
    assert [end["attempt"] for end in site.wait_for("end", 2)] == [1, 1]
    until(lambda: len(host.actors("job")) == 1)


def test_a_frozen_template_is_replaced_when_an_actor_needs_it(site, busy):
    host = busy()
    host.titled("(template)")[0].suspend()
    host.actors("job")[0].kill()
    site.open("go")
    assert site.wait_for("end")[0]["attempt"] == 2


@pytest.mark.skipif(not linux.AVAILABLE, reason="only Linux shows how a process has ended before its parent asks")
def test_an_actors_death_is_noticed_while_its_template_is_frozen(site, busy):
    """Until then, no other host is told of the runs that it had finished, and its rows in the store are not freed."""
    host = busy()
    (template,) = host.titled("(template)")
    template.suspend()
    host.actors("job")[0].kill()
    host.says("restarted: actor")
    assert "died: the process was killed by SIGKILL" in host.log
    assert template.status() == psutil.STATUS_STOPPED


def test_a_crash_loop_is_shown_with_its_cause_and_never_given_up(site):
    site.install("supervisor/crashing_on_start")
    host = site.start()
    host.says("crash loop")
    done = site.run("status")
    assert done.returncode == 1
    assert "crash loop: on_start raised OSError: the database is away" in done.stdout
    site.open("database")
    site.wait_for("ran")
    site.healthy()


def test_an_actor_that_holds_the_gil_is_busy_if_it_computes_and_frozen_if_it_sleeps(site):
    site.install("supervisor/holding_gil")
    host = site.start()
    site.ok("send", "computing")
    run = site.wait_for("start")[0]
    site.ok("send", "asleep")
    host.says("[asleep] restarted")
    assert "frozen" in site.letters(1)[0]["error"]
    assert is_alive(run["pid"])
    assert site.job("computing")["state"] == "running"


@pytest.mark.parametrize("reminders", [1, pytest.param(3, marks=pytest.mark.slow)])  # they are a minute apart
def test_it_waits_for_a_broker_that_is_down_and_says_so(site, broker, reminders):
    site.install("supervisor/one_loop")
    broker.kill()
    host = site.start()
    host.says(
        f"the broker at 127.0.0.1:{broker.port} is unavailable: Connection refused; waiting for it", reminders, 150
    )
    broker.start()
    site.wait_for("ran")


@pytest.mark.parametrize("opens", ["database", "thread"])
def test_what_an_import_opens_is_not_shared_between_actors(site, opens):
    site.install("supervisor/opening_at_import", OPENS=opens)
    host = site.start()
    site.python("one.send(); two.send()")
    assert all(run["importer"] == run["pid"] for run in site.wait_for("ran", 2))
    assert "each actor imports it anew" in host.log


def test_a_plain_import_happens_once_and_ps_shows_names_but_no_password(site, broker):
    site.install("supervisor/two_tasks")
    host = site.start("--broker", broker.url)
    until(lambda: host.actors("one") and host.actors("two"))
    assert len(site.marks("imported")) == 1
    password = broker.url.split(":")[2].partition("@")[0]
    assert password not in host.log + " ".join(psutil.Process(host.pid).cmdline())


def test_prints_and_logs_become_plain_lines_with_their_job(site):
    site.install("supervisor/printing_and_logging")
    host = site.start()
    id = site.ok("send", "job").strip()
    host.says("[job] plain \\x1b]0;title\\x07 [bold]text")
    host.says("[job] from a child")
    host.says(f"WARNING [job] two\\nlines id={id} attempt=1")
    assert host.log.count("two") == 1
    assert "\x1b" not in host.log


def test_logs_can_be_json(site):
    site.install("supervisor/json_logs")
    host = site.start("--log", "json")
    id = site.ok("send", "job").strip()
    host.says('"dead"')
    lines = [line for line in map(json.loads, host.log.splitlines()) if line["job"] == "job"]
    assert [(line["event"], line["id"], line["attempt"]) for line in lines] == [("log", id, 1), ("dead", id, 1)]
    assert "return 1 / 0" in lines[1]["traceback"]


def usage(process):
    return process.num_threads(), process.num_fds(), process.memory_info().rss


@pytest.mark.parametrize("drops", [20, pytest.param(200, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_reconnects_and_failed_runs_leave_memory_threads_and_descriptors_flat(site, broker, relay, drops):
    site.install("supervisor/always_failing")
    host = site.start("--log-level", "error", AMQP_URL=relay.url(broker.url))

    def strain(reconnects, messages, letters):
        for _ in range(reconnects):
            accepted = relay.accepted
            relay.drop()
            until(lambda accepted=accepted: relay.accepted >= accepted + 2)
        site.healthy()
        site.python(f"failing.send_many([{{}}] * {messages})")
        host.says("] dead:", letters, timeout=120)

    strain(3, 20, 20)
    processes = [psutil.Process(host.pid), *host.actors("failing")]
    before = list(map(usage, processes))
    strain(drops, 100, 120)
    for process, (threads, descriptors, memory) in zip(processes, before, strict=True):
        assert process.num_threads() <= threads + 1
        assert process.num_fds() <= descriptors + 2
        assert process.memory_info().rss < memory + 8 * 2**20


def test_connections_that_fail_or_end_leave_no_descriptor_to_the_garbage_collector(site, broker):
    site.install("supervisor/idle")
    script = """
        import gc, psutil, contextlib
        from actors.broker.publisher import publisher_for
        gc.disable()
        for _ in range(10):
            with contextlib.suppress(ConnectionError):
                publisher_for(app.settings).connector.connection()
                publisher_for(app.settings).connector.close()
            print(psutil.Process().num_fds())
    """
    for url in (broker.url, "amqp://127.0.0.1:1"):
        assert len(set(site.python(script, AMQP_URL=url).split())) == 1


@pytest.mark.long
def test_with_no_broker_setting_it_runs_on_a_private_node_that_commands_find(offline):
    offline.install("supervisor/keyed_task")
    state = str(offline.folder / "state")
    first, second = (offline.start(host=name, STATE_DIRECTORY=state) for name in "ab")
    offline.healthy(hosts=2)
    family = first.family() + second.family()
    assert first.stop() == 0
    offline.python("job.send(1)")
    offline.wait_for("ran", since=0)
    stopped = now()
    second.kill()
    gone(family)
    assert offline.marks("ran")[0]["t"] < stopped
    assert "unavailable" in offline.json("status")["problems"][0]
