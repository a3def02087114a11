"""Policies that operators and managed brokers set. What can be prevented is, and other loss is reported."""

import json
import re
import shlex

import pytest

from actors.messages.topology import Queue, Topology, as_version_1
from tests.lab.broker import delete, depth, finished_timer_queues, policy, publish
from tests.lab.site import ROOT
from tests.lab.waiting import until


@pytest.fixture
def topology(site):
    site.install("broker/refused_sends")
    return Topology(site.name)


def numbers(site, count):
    return sorted(entry["number"] for entry in site.wait_for("ran", count, job="job"))


def test_a_queue_at_its_max_length_refuses_sends_and_drops_none(site, broker, topology):
    policy(broker, f"^{site.name}.task", {"max-length": 100})
    taken = int(site.python("send_until_refused()"))
    site.start()
    assert 100 <= taken < 110
    assert numbers(site, taken) == list(range(taken))


def test_what_a_ttl_or_a_delivery_limit_drops_is_put_back_and_the_policy_is_named(site, broker, topology):
    policy(broker, f"^{site.name}.task.job", {"message-ttl": 200})
    policy(broker, f"^{site.name}.task.other", {"delivery-limit": 2})
    host = site.start()
    site.healthy()
    for job in "job", "other":
        site.ok("pause", job)
    site.python("job.send_many([{'number': number} for number in range(20)]); other.send()")

    def spend_a_delivery():
        with broker.channel() as channel:
            channel.basic_get(topology.task("other").key)
        return "by a policy's delivery-limit" in host.log

    until(spend_a_delivery)
    host.says(f"{site.name}.task.job drops messages, by a policy's message-ttl")
    for job in "job", "other":
        site.ok("resume", job)
    site.wait_for("ran", job="other")
    assert numbers(site, 20) == list(range(20))


def test_what_a_policy_pushes_out_of_a_full_queue_becomes_a_dead_letter(site, broker, topology):
    policy(broker, f"^{site.name}.task.job", {"max-length": 5, "overflow": "drop-head"})
    site.start("--only", "other")
    until(lambda: depth(broker, topology.unrouted.key) is not None and site.job("other")["actors"])
    site.python("job.send_many([{'number': number} for number in range(8)])")
    assert all("overflow=drop-head" in letter["error"] for letter in site.letters(3))
    assert depth(broker, topology.task("job").key) == 5


def test_timers_that_a_policy_sends_astray_still_come(site, broker, topology):
    policy(broker, f"^{site.name}.timer", {"dead-letter-routing-key": "elsewhere"})
    host = site.start()
    site.python("job.later('1.3s').send(7)")
    assert numbers(site, 1) == [7]
    host.says("dead-letter-routing-key")
    assert site.healthy()["dead_letters"] == 0


def test_a_timer_queue_that_vanishes_is_reported_even_if_it_is_made_again_at_once(site, broker, topology):
    queue = topology.timer_queue("50ms")
    host = site.start()
    witnessed = f'rabbit_binding:list_for_source(rabbit_misc:r(<<"/">>, exchange, <<"{site.name}.dead.witness">>))'
    until(lambda: queue in finished_timer_queues(broker) and broker.eval(f"length({witnessed})") == "1")
    delete(broker, queue)
    site.python("job.later('0.15s').send()")
    host.says(f"{queue} vanished")
    status = site.json("status")
    assert not status["healthy"]
    assert all(words in status["problems"][0] for words in (queue, "deleted", "`expires`"))


@pytest.mark.slow
def test_timer_queues_do_not_expire_while_a_supervisor_runs(site, broker, topology):
    policy(broker, f"^{site.name}.timer.64d", {"expires": 170_000})
    site.python("job.later('100d').send()")
    site.install("broker/refused_sends", WITH_LOOP=True)
    site.start()
    site.wait_for("beat", 200, timeout=260)
    assert until(lambda: depth(broker, topology.timer_queue("64d")), 5) == 1


@pytest.mark.slow
def test_a_full_queue_that_holds_timers_up_is_named_as_the_cause(site, broker, topology):
    policy(broker, f"^{site.name}.task.job", {"max-length": 5})
    host = site.start()
    site.healthy()
    site.ok("pause", "job")
    site.python("job.later('0.15s').send_many([{}] * 100)")
    host.says("timers are stuck", timeout=60)
    assert f"The likely cause is a full queue: {site.name}.task.job." in site.json("status")["problems"][0]


def test_the_manuals_policy_shields_our_queues_and_those_of_version_1(site, broker, topology):
    route = topology.task("job")
    name, arguments = as_version_1(next(need for need in route.needs if isinstance(need, Queue)))
    with broker.channel() as channel:
        channel.queue_declare(name, durable=True, arguments=dict(arguments))
    policy(broker, f"^{site.name}", {"message-ttl": 1, "expires": 1000, "dead-letter-routing-key": "elsewhere"})
    manual = (ROOT / "docs/reference/broker.md").read_text().replace("\\\n", "")
    broker.ctl(*shlex.split(re.search(r"rabbitmqctl (set_policy .*)", manual)[1].replace("shop", site.name)))
    limit = json.dumps({"max-length": 20})
    broker.ctl("set_operator_policy", "--apply-to", "queues", site.name, f"^{site.name}.task", limit)
    taken = int(site.python("other.later('1.2s').send(); send_until_refused()"))
    until(lambda: depth(broker, topology.task("other").key) == 1)
    host = site.start()
    assert numbers(site, taken) == list(range(taken))
    assert "policy" not in host.log


def test_a_stray_whose_routing_key_is_not_text_is_set_aside(site, broker, topology):
    host = site.start()
    site.healthy()
    publish(broker, topology.unrouted.exchange, b"\xff\xfe", b"stray")
    until(lambda: depth(broker, topology.dead.key) == 1)
    assert site.healthy()
    assert "Traceback" not in host.log
