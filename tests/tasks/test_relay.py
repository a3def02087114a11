"""The outbox's relay, when a queue is full, a row is damaged, or several hosts could relay."""

import contextlib
import json
from collections import Counter, deque

import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actors.messages.topology import Topology
from supervisor.store_watch.relay_scripts import Count, relay_events
from tests.lab import broker as faults
from tests.lab.waiting import until


@pytest.fixture
def db(site, postgres):
    site.env["STORE_URL"] = url = postgres.database()
    site.install("subscribers")
    with psycopg.connect(url, autocommit=True) as db:
        yield db


def outbox(db):
    return Counter(target for (target,) in db.execute("select target from perennial_outbox"))


def publish_within(site, count, first=0):
    site.python(f"""
        with connect() as db:
            for number in range({first}, {first + count}):
                app.within(db).publish(happened, number=number)
    """)


@contextlib.contextmanager
def another_apps_queue(site, broker):
    """Gives a function that empties it, and lists the numbers of its events."""
    with broker.channel() as channel:
        channel.exchange_declare("perennial.events", "topic", durable=True)
        channel.queue_declare(queue := f"other-{site.name}", durable=True)
        channel.queue_bind(queue, "perennial.events", f"{site.name}.happened")

        def next_body():
            return channel.basic_get(queue, auto_ack=True)[2]

        yield lambda: [json.loads(body)["number"] for body in iter(next_body, None)]
        channel.queue_delete(queue)


def test_each_subscriber_gets_an_event_although_queues_of_two_apps_are_full_together(site, broker, db):
    event = f"{site.name}.happened"
    full, stopped = (Topology(site.name).task(job, event).queue for job in ("full", "stopped"))
    faults.limit(broker, full, 2)
    faults.limit(broker, f"other-{site.name}", 5)
    site.python("""
        from actors import QueueFull
        try:
            while True:
                app.jobs["full"].send(-1)
        except QueueFull:
            pass
    """)
    host = site.start("--only", "task,running")
    until(lambda: site.job("running")["state"] == "idle")
    with another_apps_queue(site, broker) as numbers:
        publish_within(site, 20)
        host.says(f"a message for {full} waits in the outbox, since its queue refuses it")
        until(lambda: outbox(db) == {full: 20, event: 20})
        assert (faults.depth(broker, stopped), numbers()) == (20, list(range(5)))
        faults.limit(broker, f"other-{site.name}", 1000)
        site.start("--only", "full,stopped", host="b")
        faults.limit(broker, full, 1000)
        until(lambda: not outbox(db))
        assert set(numbers()) >= set(range(5, 20))

    def ran(job):
        return sorted(run["number"] for run in site.marks("ran", job=job) if run["number"] >= 0)

    jobs = "running", "stopped", "full"
    until(lambda: all(set(ran(job)) == set(range(20)) for job in jobs))
    # Those copies came so soon that they were known as twins. This one stands for a copy that comes days later.
    site.python("""
        with connect() as db:
            app.within(db).publish(happened, number=99)
            db.execute("update perennial_outbox set kind = 'others'")
    """)
    until(lambda: not outbox(db))
    publish_within(site, 1, first=20)  # it follows all the copies, in each queue
    until(lambda: all(20 in ran(job) for job in jobs))
    assert [ran(job) for job in jobs] == [list(range(21))] * 3


def test_events_leave_the_outbox_in_order_although_two_hosts_relay_it(site, broker, db):
    for name in "ab":
        site.start("--only", "task", host=name).says("broker: connected")
    with another_apps_queue(site, broker) as numbers:
        publish_within(site, 1500)
        until(lambda: not outbox(db), 90)
        assert numbers() == list(range(1500))


def test_a_damaged_row_is_a_dead_letter_and_its_neighbours_are_relayed(site, db):
    site.python("with connect() as db: task.within(db).send_many({'number': number} for number in range(6))")
    db.execute("update perennial_outbox set details = 'no JSON' where seq = 2")
    db.execute("update perennial_outbox set kind = 'parcel' where seq = 3")
    db.execute("update perennial_outbox set details = %s where seq = 4", ['{"body":"","id":"a","sent":-1}'])
    host = site.start("--only", "task")
    letters = site.letters(3)
    assert {(each["job"], each["error"].partition(":")[0]) for each in letters} == {
        ("task", "its row in the outbox cannot be read")
    }
    host.says("its row in the outbox cannot be read", 3)
    site.ok("dead", "replay", "--all")
    assert sorted(run["number"] for run in site.wait_for("ran", 6)) == list(range(6))


@pytest.mark.slow
def test_a_message_that_the_broker_forbids_does_not_keep_its_neighbours_in_the_outbox(site, broker, db):
    site.python("""
        with connect() as db:
            task.within(db).send(0, padding="x" * 2**20)
            task.within(db).send_many({"number": number} for number in range(1, 4))
    """)
    before = broker.eval("application:get_env(rabbit, max_message_size, 0)")
    set_limit = "application:set_env(rabbit, max_message_size, {0}), persistent_term:put(max_message_size, {0})".format
    broker.eval(set_limit(500_000))
    try:
        host = site.start("--only", "task")
        until(lambda: {run["number"] for run in site.marks("ran")} == {1, 2, 3}, 60)
        host.says("waits in the outbox, since the broker does not confirm it")
    finally:
        broker.eval(set_limit(before))


@given(
    limits=st.lists(st.integers(0, 12), min_size=1, max_size=4),
    events=st.integers(1, 130),
    chance=st.randoms(use_true_random=False),
)
def test_no_subscriber_misses_an_event_however_queues_fill_and_drain(limits, events, chance):
    limit = {f"queue{index}": most + 1 for index, most in enumerate(limits)}
    depth = {queue: chance.randint(0, most) for queue, most in limit.items()}
    consumers, received, fates = {queue: chance.randint(0, 1) for queue in limit}, Counter(), []

    def offer(row, queue):
        if has_room := depth[queue] < limit[queue]:
            depth[queue] += 1
            received[row, queue] += 1
        return has_room

    def answer(request):
        for queue in limit:
            depth[queue] -= chance.randint(0, depth[queue]) if consumers[queue] and chance.random() < 0.2 else 0
        if isinstance(request, Count):
            return depth[request.queue], consumers[request.queue]
        taken = [offer(request.row, queue) for queue in ([request.only_to] if request.only_to else limit)]
        return "confirmed" if all(taken) else "refused"

    script, answers = relay_events(deque(range(events)), list(limit), fates.append), None
    with contextlib.suppress(StopIteration):
        while True:
            answers = [answer(request) for request in script.send(answers)]
    assert sorted(fate.row for fate in fates) == list(range(events))
    for fate in fates:
        tried_again = fate.missed_by or (limit if fate.receipt != "confirmed" else ())
        assert all(received[fate.row, queue] or queue in tried_again for queue in limit)
    assert max(received.values(), default=0) <= 2
