"""A real cluster of three nodes."""

from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from actors.messages.topology import Topology
from tests.lab.broker import depth
from tests.lab.cluster import Cluster
from tests.lab.probe import now
from tests.lab.site import Site
from tests.lab.waiting import until
from tests.proof import history

pytestmark = pytest.mark.slow

SEND_LATER = "for id in job.later('1s').send_many([{}] * 300): mark('sent', job='job', id=id)"
BROKERS_RETRY = 2 * 180  # its dead-letter worker looks every 180 s for what has waited 180 s


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path / "cluster") as cluster:
        yield cluster


@pytest.fixture
def site(tmp_path, cluster):
    with Site(tmp_path, cluster.urls) as site:
        site.install("broker/beat_and_task")
        yield site


def keeps_its_promises(site, faults, timeout):
    def findings():
        return history.check([{"what": "loop", "t": 0, "job": "beat", "every": 0.5}, *faults, *site.marks()])

    until(lambda: not findings().violations, timeout, lambda: findings().violations[:5])
    return findings()


def has_run_all_that_was_sent(site):
    return {sent["id"] for sent in site.marks("sent")} <= {end["id"] for end in site.marks("end")}


def reports_stuck_timers(site):
    return "timers are stuck" in site.run("status").stdout


def restart_one_at_a_time(nodes):
    """The manual's remedy for stuck timers."""
    for node in nodes:
        node.stop()
        node.start()


def test_killing_any_node_loses_no_confirmed_task_and_no_loop(site, cluster):
    for name in "abc":
        site.start(host=name)
    site.wait_for("end")
    until(lambda: depth(cluster.nodes[0], Topology(site.name).timer_queues()[-1]) is not None)
    faults = []
    for node in cluster.nodes:
        site.python(SEND_LATER)
        began = now()
        node.kill()
        site.wait_for("end", 3, job="beat", since=now())
        site.python("for id in job.send_many([{}] * 300): mark('sent', job='job', id=id)")
        faults.append({"what": "fault", "kind": "kill_broker", "t": began, "until": now()})
        try:
            until(lambda: has_run_all_that_was_sent(site), BROKERS_RETRY + 60)  # with the node still down
        except AssertionError:
            # On 3.10 alone, timers can stay stuck under a new leader. They must then be reported, and not lost.
            if node.version >= (3, 11) or not reports_stuck_timers(site):
                raise
            node.start()
            restart_one_at_a_time(cluster.nodes)
            faults.append({"what": "fault", "kind": "kill_broker", "t": began, "until": now()})
        findings = keeps_its_promises(site, faults, BROKERS_RETRY + 60)
        print(f"{node.name}: all ran in {now() - began:.1f} s; the loop's longest gap: {findings.longest_gap}")
        node.start()
        site.healthy(hosts=3)


def nodes_of(process, cluster):
    ports = {connection.raddr.port for connection in process.net_connections() if connection.status == "ESTABLISHED"}
    return {index for index, node in enumerate(cluster.nodes) if node.port in ports}


@pytest.mark.parametrize("victim", ["job", "relay", "beat", "supervisor"])
def test_all_goes_on_and_no_send_fails_when_a_node_is_cut_off_and_keeps_its_clients(site, cluster, victim):
    site.install("broker/beat_and_task", WITH_CHAIN=True)
    host = site.start()
    site.healthy()
    until(lambda: depth(cluster.nodes[0], Topology(site.name).timer_queues()[-1]) is not None)
    (process,) = [psutil.Process(host.pid)] if victim == "supervisor" else host.actors(victim)
    (cut_off,) = nodes_of(process, cluster)
    with ThreadPoolExecutor() as pool:
        producers = [pool.submit(site.python, f"produce({node})") for node in range(3)]
        try:
            for node in range(3):
                site.wait_for("sent", node=node)
            site.wait_for("end", job="beat")
            cluster.partition(cut_off)
            began = now() + 1  # what was under way may still finish
            resumed = {job: site.wait_for("end", job=job, since=began)[0]["t"] for job in ("job", "beat")}
            resumed["relay"] = site.wait_for("sent", pid=host.actors("relay")[0].pid, since=began)[0]["t"]
            resumed["producer"] = site.wait_for("sent", node=cut_off, since=began)[0]["t"]
            until(lambda: nodes_of(process, cluster) - {cut_off} and cut_off not in nodes_of(process, cluster))
            resumed[f"{victim} has moved"] = now()
            site.python(f"start_at({cut_off}); mark('sent', job='job', id=job.send())")  # a new producer, too
        finally:
            site.open("enough")
        for producer in producers:
            producer.result()
    print({what: round(at - began + 1, 1) for what, at in resumed.items()})
    until(lambda: has_run_all_that_was_sent(site), 90)
    assert "dead" not in host.log


def test_timers_behind_a_queue_made_with_a_node_down_either_run_or_are_reported_and_freed(site, cluster):
    """RabbitMQ 3.10 starts the member that was missed in a way that its own dead-letter worker cannot hear."""
    absent, *others = cluster.nodes
    absent.stop()
    site.start()
    site.wait_for("end")
    until(lambda: depth(others[0], Topology(site.name).timer_queues()[-1]) is not None)
    began = now()
    absent.start()
    for queue in Topology(site.name).timer_queues()[:3]:
        until(lambda queue=queue: cluster.lead(queue, absent))
    site.python(SEND_LATER)
    until(lambda: len(site.marks("end", job="job")) >= 300 or reports_stuck_timers(site), 90)
    print("ran before the restarts:", len(site.marks("end", job="job")))
    restart_one_at_a_time(cluster.nodes)
    keeps_its_promises(site, [{"what": "fault", "kind": "kill_broker", "t": began, "until": now()}], BROKERS_RETRY + 60)
    site.healthy()
