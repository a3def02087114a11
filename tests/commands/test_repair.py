"""`repair` mends the queues that can never work, and no others."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from actors.messages.topology import Topology
from tests.lab import broker as faults
from tests.lab.cluster import Cluster
from tests.lab.waiting import until


@pytest.fixture
def app(offline):
    offline.install("commands/each_kind_of_job")
    return Topology(offline.name)


def kinds(report):
    return {fault["queue"].partition(".")[2]: fault["kind"] for fault in report["faults"]}


def repair_twice_at_once(site, routes):
    with ThreadPoolExecutor() as pool:
        looking = pool.submit(site.run, "repair")
        both = [pool.submit(site.run, "repair", "--yes", "--json") for _ in range(2)]
    looked = looking.result()
    mended, refused = sorted((each.result() for each in both), key=lambda done: done.returncode)
    assert (looked.returncode, mended.returncode, refused.returncode) == (1, 0, 1), mended.stderr
    assert looked.stdout.startswith("Would mend 6 queues (half made).")
    assert "Another `repair`" in refused.stderr
    assert json.loads(mended.stdout)["mended"] == sorted(route.queue for route in routes)


@pytest.mark.slow
def test_half_made_queues_are_mended_while_a_supervisor_runs(site, broker, app):
    event = f"placed_{site.name}"
    routes = [app.task("broken"), app.task("listener", event), app.loop("tick"), app.dead, app.unrouted]
    routes.append(app.timer("900ms", app.dead))
    site.ok("send", "healthy")
    faults.kill_while_making(broker, routes)
    site.start()
    witness = app.deletion_marker(app.task("broken").queue).exchange
    has_witness = f'element(1, rabbit_exchange:lookup(rabbit_misc:r(<<"/">>, exchange, <<"{witness}">>)))'
    until(lambda: broker.eval(has_witness) == "ok")
    if broker.version >= (4, 3):  # which finishes such queues itself as it starts
        assert site.ok("repair") == "No queue needs repair.\n"
    else:
        repair_twice_at_once(site, routes)

    site.python("broken.later('1s').send(); app.publish(placed)")
    until(lambda: {run["name"] for run in site.marks("ran")} == {"broken", "healthy", "listener", "tick"}, 60)
    assert site.ok("dead", "list") == "No dead letters.\n"
    assert site.ok("repair", "--yes") == "No queue needs repair.\n"
    assert broker.eval(has_witness) == "ok"
    site.healthy()


@pytest.mark.slow
def test_a_queue_that_never_runs_is_mended_once_a_restart_has_not_helped(site, broker, app):
    faults.kill_while_remaking(broker, app.loop("tick"))
    if kinds(site.json("repair")) != {"loop.tick": "not running"} and broker.version >= (4,):
        pytest.skip("this release of RabbitMQ starts such a queue anew")
    site.start().says("INTERNAL_ERROR")
    left = site.run("repair", "--yes")
    assert (left.returncode, left.stdout.startswith("Left 1 queue (not running).")) == (1, True)
    assert "--restarted --yes" in " ".join(left.stdout.split())
    assert site.json("repair", "--yes", "--restarted")["mended"] == [app.loop("tick").queue]
    site.wait_for("ran", name="tick")
    site.healthy()


def test_a_queue_with_other_arguments_is_replaced_only_when_asked_and_unused(site, broker, app):
    queue = app.task("broken").queue
    site.ok("send", "healthy")
    with broker.channel() as channel:
        channel.queue_declare(queue, durable=True)
        consumer = channel.basic_consume(queue, lambda *_: None)
        assert kinds(site.json("repair", "--yes")) == {"task.broken": "in use"}
        channel.basic_cancel(consumer)
    faults.publish(broker, "", queue, b"{}", b"{}")
    done = site.run("repair")
    assert (done.returncode, faults.depth(broker, queue)) == (1, 2)
    assert "would lose 2 waiting messages" in " ".join(done.stdout.split())
    assert site.json("repair", "--yes")["mended"] == [queue]
    site.ok("send", "broken")
    assert [faults.depth(broker, app.task(job).queue) for job in ("broken", "healthy")] == [1, 1]
    assert faults.depth(broker, app.loop("tick").queue) is None


@pytest.mark.slow
def test_a_queue_that_is_still_being_made_is_left_alone(site, broker, app):
    site.ok("dead", "list")
    with faults.half_made(broker, app.task("broken")) as making:
        report = site.json("repair", "--yes")
    assert (kinds(report), report["mended"]) == ({"task.broken": "waiting"}, [])
    making.result()
    assert site.ok("repair") == "No queue needs repair.\n"


@pytest.mark.slow
def test_a_queue_that_is_only_busy_keeps_its_messages(site, broker, app):
    queue = app.task("healthy").queue
    site.ok("send", "healthy")
    with faults.suspended(broker, f"['%2F_{queue}']"):
        assert faults.depth(broker, queue) == 0  # which is all that AMQP shows
        assert kinds(site.json("repair", "--yes")) == {"task.healthy": "waiting"}
    until(lambda: faults.depth(broker, queue) == 1)


@pytest.mark.slow
def test_queues_that_wait_for_a_clusters_nodes_are_left_alone(offline, app, tmp_path):
    with Cluster(tmp_path / "cluster") as cluster:
        first, *others = cluster.nodes
        offline.env["AMQP_URL"] = first.url
        offline.ok("send", "healthy")
        offline.ok("dead", "list")
        for node in others:
            node.kill()
        for urls in (cluster.urls, first.url):  # the second is like a load balancer's, which hides the nodes
            done = offline.run("repair", "--yes", "--json", AMQP_URL=urls)
            assert done.returncode == 1
            if first.version >= (4, 2):  # which declares nothing without a majority
                assert "Nothing was changed. Bring all its nodes back" in done.stderr
            else:
                assert kinds(json.loads(done.stdout)) == {"dead": "waiting"}
        for node in others:
            node.start()
        until(lambda: offline.run("repair", AMQP_URL=cluster.urls).returncode == 0, 60)
        assert faults.depth(first, app.task("healthy").queue) == 1
