"""Three supervisors, one fault at a time: the loop goes on as one chain."""

import contextlib
import os
import signal

import pytest

from actors.messages.topology import Topology
from tests.lab import broker as faults
from tests.lab.probe import now
from tests.lab.site import is_alive
from tests.lab.waiting import until
from tests.proof import history


class Fleet:
    def __init__(self, site, broker, app="loops/beat"):
        self.site, self.broker, self.topology = site, broker, Topology(site.name)
        self.faults = []
        site.install(app)
        for name in "abc":
            site.start(host=name, AMQP_URL=f"{broker.url}?heartbeat=2")
        site.healthy(hosts=3)
        site.wait_for("end")

    def run_in_progress(self):
        return self.site.wait_for("start", since=now())[-1]

    @contextlib.contextmanager
    def fault(self, kind, host=None):
        began = now()
        yield
        self.faults.append({"what": "fault", "kind": kind, "target": host, "t": began, "until": now()})

    def findings(self):
        return history.check([{"what": "loop", "t": 0, "job": "beat", "every": 1.5}, *self.faults, *self.site.marks()])

    def goes_on_as_one_chain(self):
        self.site.wait_for("end", 3, since=now(), timeout=60)
        assert self.findings().violations == []

    def said(self, text):
        return sum(host.log.count(text) for host in self.site.hosts)


@pytest.fixture
def fleet(site, broker):
    return Fleet(site, broker)


def test_a_purged_timer_is_reseeded(fleet):
    faults.lose_a_timer(fleet.broker, fleet.topology.timer_queues()[:3])
    faults.purge(fleet.broker, [fleet.topology.loop("beat").key])
    fleet.goes_on_as_one_chain()
    assert fleet.said("[beat] reseeded") >= 1
    assert fleet.site.job("beat")["reseeds"] >= 1


def test_another_host_reseeds_for_a_supervisor_that_is_frozen(fleet):
    host = fleet.site.host(fleet.run_in_progress()["host"])
    host.signal(signal.SIGSTOP)
    faults.lose_a_timer(fleet.broker, fleet.topology.timer_queues()[:3])
    fleet.goes_on_as_one_chain()
    host.signal(signal.SIGCONT)
    fleet.goes_on_as_one_chain()
    assert fleet.said("reseeded") >= 1
    assert fleet.site.job("beat")["restarts"] == 0


def test_deleted_queues_are_declared_again(fleet):
    until(lambda: faults.finished_timer_queues(fleet.broker) >= set(fleet.topology.timer_queues()))
    fleet.run_in_progress()
    faults.delete(fleet.broker, fleet.topology.loop("beat").key, *fleet.topology.timer_queues())
    fleet.goes_on_as_one_chain()


def test_duplicated_timers_start_no_second_chain(fleet):
    for _ in range(3):
        until(lambda: faults.duplicate(fleet.broker, fleet.topology.timer_queues()[:3]))
    fleet.goes_on_as_one_chain()


@pytest.mark.parametrize("fault", ["stop", "kill", "wipe"])
def test_the_loop_outlives_the_broker(fleet, fault):
    with fleet.fault("kill_broker"):
        getattr(fleet.broker, fault)()
        fleet.broker.start()
    fleet.goes_on_as_one_chain()
    assert fleet.said("waiting for it") >= 3


def test_a_killed_actors_slot_runs_again_as_the_next_attempt(fleet):
    run = fleet.run_in_progress()
    with fleet.fault("kill_actor", run["host"]):
        os.kill(run["pid"], signal.SIGKILL)
    fleet.goes_on_as_one_chain()
    assert fleet.said("killed by SIGKILL") >= 1
    assert fleet.said("lease ran out") == 0


def test_a_frozen_actor_is_replaced(fleet):
    run = fleet.run_in_progress()
    with fleet.fault("freeze_actor", run["host"]):
        os.kill(run["pid"], signal.SIGSTOP)
    fleet.goes_on_as_one_chain()
    assert not is_alive(run["pid"])
    assert fleet.said("no heartbeat") >= 1


def test_a_killed_supervisors_loop_moves_to_another_host(fleet):
    run = fleet.run_in_progress()
    with fleet.fault("kill_supervisor", run["host"]):
        fleet.site.host(run["host"]).kill()
    fleet.goes_on_as_one_chain()
    assert fleet.site.marks("end")[-1]["host"] != run["host"]


def test_a_host_that_thaws_after_a_takeover_completes_no_slot_twice(fleet):
    run = fleet.run_in_progress()
    with fleet.fault("freeze_host", run["host"]):
        thaw = fleet.site.host(run["host"]).freeze()
    fleet.goes_on_as_one_chain()
    thaw()
    fleet.goes_on_as_one_chain()
    ends = [end["id"] for end in fleet.site.marks("end")]
    assert len(ends) == len(set(ends))
    fleet.site.healthy(hosts=3)


def test_the_check_fails_when_the_lease_is_not_waited_for(site, broker):
    fleet = Fleet(site, broker, "loops/ignoring_leases")
    site.open("slow")
    host = site.host(site.wait_for("tick")[0]["host"])
    thaw = host.freeze()
    until(lambda: len({tick["run"] for tick in site.marks("tick")}) > 1)
    thaw()
    until(lambda: "overlap" in fleet.findings().kinds)


@pytest.mark.slow
def test_a_run_of_20_seconds_is_not_disturbed_by_a_broker_restart(site, broker):
    site.install("loops/long_run")
    hosts = [site.start(host=name) for name in "abc"]
    first = site.wait_for("start")[0]
    site.open("quick")
    broker.stop()
    broker.start()
    ends = site.wait_for("end", 2)
    assert (ends[0]["run"], ends[1]["attempt"]) == (first["run"], 1)
    assert len(site.marks("start", id=first["id"])) == 1
    assert not any("died" in host.log for host in hosts)


def test_a_run_that_is_cut_off_for_its_lease_is_killed_with_its_children_before_it_runs_again(site, broker, relay):
    site.install("loops/long_run_with_child")
    cut_off = site.start(AMQP_URL=relay.url(broker.url))
    child = site.wait_for("child")[0]["child"]
    site.start(host="b")
    site.healthy(hosts=2)
    relay.cut()
    again = site.wait_for("start", host="b")[0]
    assert again["attempt"] == 2
    assert site.marks("tick")[-1]["t"] < again["t"]
    assert not is_alive(child)
    cut_off.says("could not renew its lease")


def test_a_wiped_broker_does_not_reset_an_interval_even_with_the_supervisor_restarted(site, broker):
    site.install("loops/hourly")
    host = site.start()
    site.wait_for("end")
    host.stop()
    broker.wipe()
    broker.start()
    site.start()
    until(lambda: site.job("hourly")["state"] == "waiting")
    assert site.job("hourly")["next_run"] > 3500
    assert len(site.marks("start")) == 1
