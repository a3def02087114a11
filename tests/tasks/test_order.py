"""An ordered or debounced subscriber's events enter the store in the order of its queue, on any number of hosts."""

from collections import defaultdict
from queue import SimpleQueue

import psycopg
import pytest

from actors.broker.connector import Connector
from actors.broker.sole_consumer import COUNT_EVERY, SoleConsumer
from actors.messages.envelope import digest
from actors.messages.topology import Topology, lock_of
from actors.settings import Settings
from actors.tracked.arrivals import PREFETCH
from tests.lab import broker as faults
from tests.lab.relay import Relay
from tests.lab.site import is_alive
from tests.lab.waiting import until

pytestmark = pytest.mark.slow_on_sqlite


def queue_of(site, job="post", event="posted"):
    return Topology(site.name).task(job, f"{site.name}.{event}").queue


def wait_until_all_have_ended(site):
    """Or a fault could make one of them run twice."""
    until(lambda: len(site.json("runs", "list", "--state", "succeeded", "--count", "200")) == 100)


def assert_in_order(site):
    entries = defaultdict(list)
    for run in site.wait_for("posted", 400, timeout=90):
        entries[run["account"]].append(run["entry"])
    assert {account: each for account, each in entries.items() if each != [0, 1, 2, 3]} == {}


def test_two_hosts_run_each_accounts_events_in_order_and_debounce_to_the_last(keyed):
    keyed.install("ordered_events")
    keyed.python("publish(posted, range(4)); publish(edited, range(4))")
    keyed.start(host="a"), keyed.start(host="b")
    assert_in_order(keyed)
    keyed.wait_for("indexed", 100, entry=3)
    assert {run["account"]: run["entry"] for run in keyed.marks("indexed")} == dict.fromkeys(range(100), 3)


@pytest.mark.parametrize("fault", ["reload", "death", "lost connection"])
def test_the_order_holds_when_the_consumer_goes_with_events_in_hand(site, postgres, broker, relay, fault):
    site.env["STORE_URL"] = url = postgres.database()
    site.install("ordered_events")
    first = site.start("--only", "post", host="a", AMQP_URL=relay.url(broker.url))
    site.python("publish(posted, [0])")
    wait_until_all_have_ended(site)
    second = site.start("--only", "post", host="b")
    with psycopg.connect(url) as db:
        db.execute("select pg_advisory_xact_lock(%s)", [digest(site.name, "intake post")])  # so nothing is stored
        until(lambda: second.actors("post"))
        site.python("publish(posted, [1, 2, 3])")
        until(lambda: faults.depth(broker, queue_of(site)) <= 300 - PREFETCH)
        (actor,) = first.actors("post")
        if fault == "reload":
            first.reload(), second.reload()
            until(lambda: not is_alive(actor.pid))
        elif fault == "death":
            actor.kill()
        else:
            relay.cut()
    assert_in_order(site)


def test_a_sleeping_job_is_woken_without_a_delivery_to_the_supervisor(site, postgres, broker):
    site.env |= {"STORE_URL": postgres.database(), "SLEEPS": "1"}
    site.install("ordered_events")
    site.start(host="a"), site.start(host="b")
    site.healthy(hosts=2)
    assert site.job("post")["state"] == "asleep"
    with broker.channel() as channel:
        assert channel.queue_declare(queue_of(site), passive=True).method.consumer_count == 0
    site.python("publish(posted, range(4))")
    assert_in_order(site)


@pytest.mark.slow
def test_a_consumer_makes_way_when_only_its_host_has_lost_the_store(site, postgres):
    site.env["STORE_URL"] = url = postgres.database()
    site.install("ordered_events")
    with Relay(postgres.port) as relay:
        site.start("--only", "post", host="a", STORE_URL=relay.url(url))
        site.python("publish(posted, [0])")
        wait_until_all_have_ended(site)
        relay.cut()
        site.python("publish(posted, [1, 2, 3])")
        site.start("--only", "post", host="b")
        assert_in_order(site)


@pytest.fixture
def connect(broker):
    connectors = []

    def connect():
        connectors.append(Connector(Settings(broker.url, environment={})))
        return connectors[-1].connection()

    yield connect
    for connector in connectors:
        connector.close()


def test_the_broker_keeps_the_order_however_often_a_full_prefetch_comes_back(site, broker, connect):
    route, acknowledged = Topology(site.name).task("job"), []
    connect().prepare(route)
    faults.publish(broker, route.exchange, route.key, *(b"%d" % number for number in range(300)))
    for turn, taken in enumerate([0, 10, 0, 33, 0, 64, 1]):
        connection, arrived = connect(), SimpleQueue()
        until(lambda: connection.count(route.queue) == (300 - len(acknowledged), 0))  # noqa: B023
        subscription = connection.subscribe(route)
        subscription.consume(PREFETCH, lambda message, tag, *_, put=arrived.put: put((int(message.body), tag)))
        held = [arrived.get(timeout=30) for _ in range(PREFETCH)]
        assert [*acknowledged, *(number for number, _ in held)] == list(range(len(acknowledged) + PREFETCH))
        if taken:
            acknowledged += [number for number, _ in held[:taken]]
            subscription.ack(through=held[taken - 1][1])
            for _ in range(taken):
                arrived.get(timeout=30)
        subscription.cut_connection() if turn % 2 else subscription.close()
    faults.delete(broker, route.queue)


def test_a_queues_lock_has_one_holder_and_ends_with_its_subscription(site, broker, connect):
    route = Topology(site.name).task("job")
    holder, rival = connect().subscribe(route, lambda: None), connect().subscribe(route, lambda: None)
    holder.lock()
    holder.sync()
    rival.lock()
    until(lambda: rival.problem)
    assert rival.is_locked_out
    holder.close()
    until(lambda: _is_gone(broker, lock_of(route.queue)))
    again = rival.connection.subscribe(route, lambda: None)
    again.lock()
    again.sync()
    faults.delete(broker, route.queue)


@pytest.mark.slow
def test_a_client_that_may_not_subscribe_still_finds_out_that_its_node_serves_no_queue(site, broker, connect):
    route, served, cut_off = Topology(site.name).unrouted, connect(), connect()
    served.prove_service(route)
    until(lambda: served.served and served.count(route.queue) == (0, 0))
    with faults.suspended(broker, f"['%2F_{route.queue}']"):
        cut_off.prove_service(route)
        assert "does not answer" in until(lambda: cut_off.problem)
    assert not served.problem


def _is_gone(broker, queue):
    return "not_found" in broker.eval(
        f'element(2, rabbit_amqqueue:lookup({{resource, <<"/">>, queue, <<"{queue}">>}}))'
    )


@pytest.mark.parametrize(
    ("counts", "requests"),
    [
        ([(5, 0), (5, 0)], ["lock", "count", "consume", "unlock"]),
        ([(5, 1)], []),
        ([(0, 0)], []),  # which is also what the broker says of a queue that does not answer
        ([(5, 0), (0, 0)], ["lock", "count", "unlock"]),
        ([(5, 0), (5, 1)], ["lock", "count", "unlock"]),
        ([(5, 0), (5, 0), (9, 1), (0, 0)], ["lock", "count", "consume", "unlock"]),
        ([(5, 0), (5, 0), (0, 2)], ["lock", "count", "consume", "unlock", "resubscribe"]),
        ([(5, 0), (5, 0), (3, 0)], ["lock", "count", "consume", "unlock", "resubscribe"]),
    ],
)
def test_an_actor_consumes_only_a_queue_that_has_messages_and_no_other_consumer(counts, requests):
    sole = SoleConsumer(first_count=0)
    assert sole.step(0) == ["count"]
    assert [request for found in counts for request in sole.counted(*found, now=1)] == requests
    assert (sole.step(1), sole.step(1 + COUNT_EVERY)) == ([], ["count"])
