"""`doctor` finds the queues that 0.2.0 made, and `repair` upgrades them without losing a message."""

import contextlib
import itertools

import pytest

from actors import App
from actors.broker.connection import Connection
from actors.broker.publisher import publisher_for
from actors.broker.subscription import Subscription
from actors.messages.envelope import Envelope, Message
from actors.messages.topology import Queue, Topology, as_version_1
from supervisor.admin.broker import connect_to
from supervisor.commands import queue_upgrade
from tests.lab.broker import delete, depth, publish
from tests.lab.waiting import until


def make_as_version_1(broker, *routes):
    with connect_to(*App("any", broker=broker.url).settings.addresses()) as connection:
        for route in routes:
            needs = [as_version_1(need) if isinstance(need, Queue) else need for need in route.needs]
            connection.prepare(route._replace(needs=tuple(needs)))


def take_all(broker, queue):
    """Gives each message's routing key, properties and body."""
    taken = []
    with broker.channel() as channel:
        while (got := channel.basic_get(queue, auto_ack=True))[0]:
            taken.append((got[0].routing_key, got[1], got[2]))
    return taken


@pytest.fixture
def app(site, broker):
    app = App(site.name, broker=broker.url)
    yield app
    publisher_for(app.settings).connector.close()


def upgrade(app, route):
    with connect_to(*app.settings.addresses()) as connection:
        return queue_upgrade.upgrade(app, connection, route)


def send(app, route, *numbers):
    """As a producer that has just connected, and so declares and binds the queue again."""
    publisher = publisher_for(app.settings)
    publisher.connector.connection().declarations.forget()
    publisher.send((route, Envelope(b"%d" % number, f"id{number}", 1).pack()) for number in numbers)


def test_doctor_finds_old_queues_and_repair_upgrades_them_with_their_messages(site, broker):
    site.install("old_queues")
    topology = Topology(site.name)
    routes = [topology.task("job"), topology.task("listener", f"placed_{site.name}"), topology.dead]
    if broker.version >= (4, 3):  # earlier versions ignore the one argument that a loop's queue has gained
        routes.append(topology.loop("tick"))
    make_as_version_1(broker, *routes)
    site.python("job.send_many([{'number': number} for number in range(250)]); app.publish(placed, number=1)")

    (finding,) = [each for each in site.json("doctor")["findings"] if each["check"] == "queues"]
    assert finding["result"] == "warning"
    assert all(words in finding["text"] for words in ("0.2.0", "repair --yes", *(route.queue for route in routes)))
    looked = site.run("repair")
    assert (looked.returncode, "would keep 250 waiting messages" in looked.stdout) == (1, True)

    assert site.json("repair", "--yes")["mended"] == sorted(route.queue for route in routes)
    assert site.ok("repair") == "No queue needs repair.\n"
    site.python("app.publish(placed, number=2)")
    site.start()
    assert [run["number"] for run in site.wait_for("ran", 250, job="job")] == list(range(250))
    assert [run["number"] for run in site.wait_for("ran", 2, job="listener")] == [1, 2]
    assert site.healthy()["dead_letters"] == 0


def test_doctor_finds_an_unfinished_upgrade_and_repair_finishes_it(site, broker, app):
    site.install("old_queues")
    route = app.topology.task("job")
    send(app, app.topology.holding(route.queue), 0, 1)  # and the queue itself has been deleted
    (finding,) = [each for each in site.json("doctor")["findings"] if each["check"] == "queues"]
    assert (finding["result"], finding["text"].partition(". ")[0]) == ("problem", f"Half upgraded: {route.queue}")
    assert site.json("repair", "--yes")["mended"] == [route.queue]
    assert [body for _, _, body in take_all(broker, route.queue)] == [b"0", b"1"]
    delete(broker, route.queue)


class Killed(BaseException):
    pass


def before_each_step(patch, act):
    """Calls `act` before each request by which an upgrade changes something in the broker."""
    is_acting = False

    def preceded(function):
        def step(*args, **kwargs):
            nonlocal is_acting
            if not is_acting:
                is_acting = True
                try:
                    act()
                finally:
                    is_acting = False
            return function(*args, **kwargs)

        return step

    trials = queue_upgrade.trials
    for owner, name in (Connection, "prepare"), (Subscription, "ack"), (trials, "unbind"), (trials, "delete"):
        patch.setattr(owner, name, preceded(getattr(owner, name)))


@pytest.mark.parametrize("stride", [4, pytest.param(1, marks=pytest.mark.slow)])
def test_an_upgrade_that_is_killed_at_any_step_loses_nothing_and_can_be_run_again(app, broker, monkeypatch, stride):
    for last_step in itertools.count(0, stride):
        route = app.topology.task(f"job{last_step}")
        make_as_version_1(broker, route)
        send(app, route, 0, 1, 2)
        steps, has_finished = itertools.count(), False

        def kill(steps=steps, last_step=last_step):
            if next(steps) >= last_step:
                raise Killed

        with monkeypatch.context() as patch, contextlib.suppress(Killed):
            before_each_step(patch, kill)
            has_finished = upgrade(app, route)
        # Another language's producer declares nothing, so its message is lost unless some queue is bound.
        publish(broker, route.exchange, route.key, b"3")
        until(lambda route=route: upgrade(app, route))

        taken = take_all(broker, route.queue)
        assert {body for _, _, body in taken} == {b"0", b"1", b"2", b"3"}, last_step
        unmarked = [body for _, properties, body in taken if properties.type and not properties.headers]
        assert len(unmarked) == len(set(unmarked)), "a second copy must be marked as a twin"
        assert depth(broker, app.topology.holding(route.queue).queue) is None
        delete(broker, route.queue)
        if has_finished:
            break
    assert last_step > 12


def test_what_producers_send_during_an_upgrade_is_kept(app, broker, monkeypatch):
    route, sent = app.topology.task("job"), []
    make_as_version_1(broker, route)

    def produce():
        sent.append(len(sent))
        send(app, route, sent[-1])

    with monkeypatch.context() as patch:
        for name in "unbind", "delete":
            real = getattr(queue_upgrade.trials, name)
            patch.setattr(queue_upgrade.trials, name, lambda *args, real=real: (produce(), real(*args), produce()))
        assert upgrade(app, route)
    assert {int(body) for _, _, body in take_all(broker, route.queue)} == set(sent)
    delete(broker, route.queue)


def test_a_queue_in_use_is_left_with_its_messages(app, broker):
    route = app.topology.task("job")
    make_as_version_1(broker, route)
    send(app, route, 0, 1, 2)
    with broker.channel() as channel:
        channel.basic_qos(prefetch_count=1)
        channel.basic_consume(route.queue, lambda *_: None)
        assert not upgrade(app, route)
    until(lambda: depth(broker, route.queue) == 3)
    assert depth(broker, app.topology.holding(route.queue).queue) is None
    delete(broker, route.queue)


def test_the_catch_all_keeps_what_says_where_each_message_belongs(app, broker):
    route, deaths = app.topology.unrouted, [{"queue": "somewhere", "reason": "expired"}]
    make_as_version_1(broker, route)
    publisher_for(app.settings).send([(route._replace(key="a.key"), Message(b"stray", headers={"x-death": deaths}))])
    assert upgrade(app, route)
    ((key, properties, body),) = take_all(broker, route.queue)
    assert (key, properties.headers["x-death"], body) == ("a.key", deaths, b"stray")
