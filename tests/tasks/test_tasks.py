"""Sending tasks, retrying them, and what one bad message does to the others."""

import json
import os
import random
import signal
import subprocess
from collections import Counter
from itertools import pairwise

import pytest

from actors.messages.topology import Topology
from tests.lab import broker as faults
from tests.lab.broker import Broker
from tests.lab.probe import now
from tests.lab.site import Site
from tests.lab.waiting import until


def numbers(site, count, **options):
    return sorted(run["number"] for run in site.wait_for("ran", count, **options))


def test_arguments_come_back_as_annotated_even_if_sent_before_any_worker_started(site):
    site.install("tasks/annotated_arguments")
    id = site.python("print(order.send(**GIVEN))").strip()
    site.start()
    (run,) = site.wait_for("ran")
    assert (run["same"], run["note"], run["id"], run["attempt"]) == (True, "none", id, 1)


def test_a_task_sent_for_later_runs_no_sooner_and_survives_restarts(site, broker):
    site.install("tasks/echo")
    sent = float(site.python("""
        import time
        from datetime import UTC, datetime, timedelta
        print(time.time())
        echo.later("6s").send(1)
        echo.later(datetime.now(UTC) + timedelta(seconds=2)).send(2)
        echo.later(datetime(2020, 1, 1, tzinfo=UTC)).send(3)
    """))  # fmt: skip
    broker.stop()
    broker.start()
    site.start()
    runs = {run["number"]: run["wall"] for run in site.wait_for("ran", 3)}
    assert runs[1] >= sent + 6
    assert runs[2] >= sent + 2


def test_sends_from_threads_forks_and_async_code_all_arrive_on_sockets_of_their_own(site):
    site.install("tasks/echo")
    site.start()
    site.python("""
        import asyncio, threading
        import psutil
        ports = lambda: {each.laddr.port for each in psutil.Process().net_connections()}
        echo.send(0)
        parents = ports()
        if not (child := os.fork()):
            echo.send(1)
            os._exit(bool(ports() & parents))
        threads = [threading.Thread(target=echo.send, args=(number,)) for number in range(2, 20)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        assert os.waitpid(child, 0)[1] == 0
        asyncio.run(echo.send_async(20))
        asyncio.run(echo.send_many_async({"number": number} for number in range(21, 3000)))
        assert ports() == parents
    """)
    assert numbers(site, 3000) == list(range(3000))


def test_a_producer_that_idled_or_lost_its_connection_or_its_queue_sends_with_no_error(site, broker):
    site.install("tasks/echo")
    site.python(
        """
        import ctypes, time
        from tests.lab.broker import channel_to
        echo.send(0)
        time.sleep(3.5)
        echo.send(1)
        ctypes.PyDLL(None).sleep(4)  # no heartbeat leaves while the GIL is held
        echo.send(2)
        with channel_to(os.environ["AMQP_URL"]) as channel:
            assert channel.queue_delete(echo.route.key).method.message_count in (3, 4)
        echo.send(3)
        """,
        AMQP_URL=f"{broker.url}?heartbeat=1",
    )
    site.start()
    assert numbers(site, 1) == [3]


@pytest.mark.parametrize("fault", ["cut", "silence"])
def test_a_send_raises_a_named_error_when_the_broker_is_away_and_does_not_try_again_at_once(site, broker, relay, fault):
    site.install("tasks/echo")
    getattr(relay, fault)()
    said = site.python(
        """
        import pika
        from actors import BrokerUnavailable
        for _ in range(2):
            try:
                echo.send()
            except BrokerUnavailable as error:
                print(error)
            pika.Connection = None  # the second send must not even try
        """,
        AMQP_URL=relay.url(broker.url),
    )
    first, second = said.splitlines()
    assert first == second
    assert f"127.0.0.1:{relay.port} is unavailable" in first


def test_a_handlers_sends_use_its_actors_one_connection(site, broker, relay):
    site.install("tasks/echo", WITH_FAN_OUT=True)
    site.start(AMQP_URL=relay.url(broker.url))
    site.ok("send", "fan_out")
    assert numbers(site, 10) == list(range(10))
    assert relay.accepted == 3


def test_a_handler_that_always_fails_is_tried_five_times_and_holds_up_nothing(site):
    site.install("tasks/always_failing")
    site.start()
    site.python("job.send(True); job.send(False)")
    tries = site.wait_for("ran", 5, bad=True)
    assert [run["attempt"] for run in tries] == [1, 2, 3, 4, 5]
    assert all(
        after["t"] - before["t"] >= wait for (before, after), wait in zip(pairwise(tries), (1, 2, 4, 8), strict=True)
    )
    assert site.marks("ran", bad=False)[0]["t"] < tries[1]["t"]
    assert [(letter["attempts"], letter["message_id"]) for letter in site.letters(1)] == [(5, tries[0]["id"])]


def test_25_attempts_end_in_our_dead_letter_whatever_the_brokers_delivery_limit(site):
    site.install("tasks/many_attempts")
    site.start()
    site.ok("send", "job")
    assert site.letters(1)[0]["attempts"] == len(site.marks("ran")) == 25


def test_stop_reject_snooze_and_on_act_as_documented(site):
    site.install("tasks/endings")
    host = site.start()
    site.python("job.send_many({'how': how} for how in ('stop', 'reject', 'snooze', 'other'))")
    site.wait_for("ran", 7, how="snooze")
    site.open("go")
    assert site.wait_for("woke")[0]["attempt"] == 1
    assert sorted(letter["error"] for letter in site.letters(2)) == ["KeyError", "Reject: no"]
    assert [len(site.marks("ran", how=how)) for how in ("stop", "reject", "other")] == [1, 1, 1]
    assert "[job] stopped: why" in host.log


@pytest.mark.parametrize(
    ("harm", "options", "cause"),
    [
        ("segfault", {}, "SIGSEGV"),
        ("exit", {"processes": 2}, "exited with status 0"),
        ("hang", {"timeout": "500ms"}, "timed out"),
        ("hog memory", {"memory": "100MB"}, "memory="),
    ],
)
def test_a_message_that_kills_its_actor_costs_the_others_nothing(site, harm, options, cause):
    site.install("tasks/killing_message", HARM=harm, OPTIONS=options)
    site.python("job.send_many({'number': number} for number in range(200))")
    site.start()
    (letter,) = site.letters(1)
    assert (letter["attempts"], cause in letter["error"]) == (3, True)
    runs = site.wait_for("ran", 202)
    assert [run["attempt"] for run in runs if run["number"] == 100] == [1, 2, 3]
    assert sorted((run["number"], run["attempt"]) for run in runs if run["number"] != 100) == [
        (number, 1) for number in range(200) if number != 100
    ]


@pytest.mark.parametrize("harm", ["segfault", "hang"])
def test_runs_that_die_beside_a_guilty_one_spend_no_attempt(site, harm):
    site.install("tasks/guilty_neighbour", HARM=harm)
    site.python("job.send_many({'number': number} for number in range(16))")
    site.start()
    assert [letter["attempts"] for letter in site.letters(1)] == [2]
    assert {(run["number"], run["attempt"]) for run in site.wait_for("ran", 15)} == {(n, 1) for n in range(1, 16)}
    assert len(site.marks("harm")) <= 3


def test_a_plain_json_object_from_another_stack_runs(site, broker):
    site.install("tasks/echo", WITH_SUBSCRIBER=True)
    site.start()
    site.healthy()
    for exchange, key, number in (
        (f"{site.name}.jobs", f"{site.name}.task.echo", 1),
        ("perennial.events", f"{site.name}.happened", 2),
    ):
        for _ in range(2):
            body = json.dumps({"number": number})
            subprocess.run(["amqp-publish", "-u", broker.url, "-e", exchange, "-r", key, "-p", "-b", body], check=True)
    assert numbers(site, 4) == [1, 1, 2, 2]
    assert len({run["id"] for run in site.marks("ran")}) == 4


def test_a_body_that_cannot_be_used_is_a_dead_letter_at_once_with_its_bytes(site, broker):
    bodies = {
        b"\x80\x04K\x01.": "not a JSON object",
        b"": "not a JSON object",
        b"[1]": "not a JSON object",
        b'{"number": "one"}': "Expected `int`",
        b'{"numbr": 1}': "Did you mean 'number'?",
        b'{"number": ' + b"[" * 100_000: "nested",
        b'{"number": 1' + b" " * 2**23 + b"}": "limit is 8 MiB",
    }
    site.install("tasks/echo")
    site.start()
    site.healthy()
    faults.publish(broker, "", f"{site.name}.task.echo", *bodies, b'{"number": 5}')
    faults.publish(broker, "", f"{site.name}.task.echo", b"{}", type="perennial.task.3")
    letters = site.letters(len(bodies) + 1)
    by_body = {site.json("dead", "show", letter["id"])["body"]: letter for letter in letters}
    for body, cause in (bodies | {b"{}": "perennial.task.3"}).items():
        letter = by_body[body.decode(errors="backslashreplace")]
        assert (letter["attempts"], cause in letter["error"]) == (1, True), letter
    assert numbers(site, 1) == [5]


def test_the_send_command_takes_json_lines_and_sends_nothing_if_one_is_bad(site):
    site.install("tasks/echo")
    done = site.run("send", "echo", "-", input=b'{"number": 1}\n\n{"number": x}\n')
    assert (done.returncode, "Line 3:" in done.stderr, "Nothing was sent" in done.stderr) == (2, True, True)
    assert site.ok("send", "Echo", "-", input=b'\xef\xbb\xbf{"number": 2}\r\n \r{"number": 3}') == "Sent 2 messages.\n"
    site.start()
    assert numbers(site, 2) == [2, 3]


def test_timers_for_a_queue_that_is_gone_are_kept_and_hold_up_no_others(site, broker):
    site.install("tasks/echo", WITH_OTHER_TASK=True)
    site.python("""
        from tests.lab.broker import channel_to
        echo.later("4500ms").send_many({"number": number} for number in range(1000))
        other.later("4500ms").send()
        with channel_to(os.environ["AMQP_URL"]) as channel:
            channel.queue_delete(echo.route.key)
    """)
    until(lambda: faults.depth(broker, Topology(site.name).unrouted.key) == 1000)
    until(lambda: faults.depth(broker, f"{site.name}.task.other") == 1)
    site.start("--only", "other")
    site.wait_for("other")
    site.start()
    assert numbers(site, 1000) == list(range(1000))


def test_a_private_node_puts_no_limit_on_the_length_of_a_run(broker):
    assert broker.eval("application:get_env(rabbit, consumer_timeout)") == "{ok, undefined}"


@pytest.mark.slow
def test_a_run_that_outlasts_the_brokers_consumer_timeout_runs_once(tmp_path):
    config = "[{rabbit, [{consumer_timeout, 7000}, {channel_tick_interval, 500}]}]."
    with Broker(tmp_path / "broker", advanced=config) as broker, Site(tmp_path, broker.url) as site:
        site.install("tasks/outlasting_consumer_timeout")
        host = site.start()
        site.ok("send", "task")
        site.wait_for("end", 2)
        until(lambda: not (job := site.job("task"))["set_aside"] and not job["backlog"])
        assert site.json("dead", "list") == []
        host.says("[loop] succeeded")
        assert host.stop() == 0
        assert len(site.marks("start")) == 2
        assert faults.depth(broker, f"{site.name}.task.task") == 0


@pytest.mark.slow
def test_10000_tasks_all_run_while_actors_a_supervisor_and_the_broker_are_killed(site, broker):
    site.install("tasks/busy_task")
    hosts, chance = {name: site.start(host=name) for name in "ab"}, random.Random(1)
    for round, fault in enumerate(["actor", "supervisor", "actor", "broker", "actor"]):
        site.python(f"job.send_many({{'number': number}} for number in range({round * 2000}, {round * 2000 + 2000}))")
        run = chance.choice(site.wait_for("ran", 50, since=now() - 0.5)[-50:])
        if fault == "broker":
            broker.kill()
            broker.start()
        elif fault == "supervisor":
            hosts[run["host"]].kill()
            hosts[run["host"]] = site.start(host=run["host"])
        else:
            os.kill(run["pid"], signal.SIGKILL)
    until(lambda: len(Counter(run["number"] for run in site.marks("ran"))) == 10_000, 90)
    assert site.json("dead", "list") == []


def test_a_strangers_message_runs_however_deep_its_headers_nest(site, broker, monkeypatch):
    site.install("tasks/echo")
    site.start()
    site.healthy()
    headers = {}
    for _ in range(40):
        headers = {"inner": headers}
    monkeypatch.setattr("pika.data._MAX_FIELD_NESTING_DEPTH", 100)  # or it would refuse to send them
    faults.publish(broker, f"{site.name}.jobs", f"{site.name}.task.echo", b'{"number": 1}', headers=headers)
    assert numbers(site, 1) == [1]
