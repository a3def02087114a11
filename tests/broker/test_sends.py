"""A send that goes wrong fails alone: nothing is sent twice, and the runs beside it go on."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from actors.messages.topology import Topology
from tests.lab.broker import delete, depth, half_made, led_by_a_lost_node, suspended
from tests.lab.waiting import until


@pytest.fixture
def queues(site, broker):
    """Writes the app, and gives its queues' names by job."""
    site.install("broker/crowded_queues")
    topology = Topology(site.name)
    names = {job: topology.task(job).key for job in ("target", "other", "handler")}
    names |= {job: topology.task(job, f"{site.name}.happened").key for job in ("healthy", "crowded")}
    yield names
    delete(broker, *names.values())


@pytest.fixture
def limit(site, broker):
    """Has a queue refuse messages past a length, as an operator's policy does."""
    vhost, name = '<<"/">>', f'<<"{site.name}">>'

    def set_policy(queue, length):
        rules = f'[{{<<"max-length">>, {length}}}, {{<<"overflow">>, <<"reject-publish">>}}]'
        said = broker.eval(f'rabbit_policy:set({vhost}, {name}, <<"^{queue}$">>, {rules}, 0, <<"queues">>, <<"test">>)')
        assert said == "ok"

    yield set_policy
    broker.eval(f'catch rabbit_policy:delete({vhost}, {name}, <<"test">>)')


@pytest.fixture
def in_handler(site, broker, relay, queues):
    """Evaluates code in a handler while another run is under way in its actor, which must not notice."""
    site.python("handler.send('')")
    host = site.start("--only", "handler", AMQP_URL=relay.url(broker.url))
    site.wait_for("neighbour")

    def evaluate(code):
        before = len(site.marks("sent"))
        site.python(f"handler.send({code!r})")
        return site.wait_for("sent", before + 1)[before]["outcome"]

    yield evaluate
    site.open("finish")
    site.wait_for("finished")
    assert relay.accepted == 2, host.log  # the supervisor's connection and the actor's
    assert len(site.marks("neighbour")) == 1


def produce(site, code, **env):
    return json.loads(site.python(code, **env))


def with_target_silent(site, broker, queues, code):
    """Runs a producer's code, with the target's queue silent until that code marks "done"."""
    warm_up = """
        from actors.broker.publisher import publisher_for
        from actors.messages.envelope import Envelope
        from tests.lab.waiting import until
        other.send()
        target.send()  # a channel's first publish to a silent queue would hold up the whole channel
        mark("ready")
        gate("silent")
    """
    with ThreadPoolExecutor() as pool:
        producer = pool.submit(site.python, warm_up + code)
        until(lambda: site.marks("ready") or producer.done())
        with suspended(broker, f"['%2F_{queues['target']}']"):
            site.open("silent")
            until(lambda: site.marks("done") or producer.done())
        producer.result()


def waiting(broker, queue):
    """Takes out a queue's messages, and gives the number and the headers of each."""
    found = []
    with broker.channel() as channel:
        while (got := channel.basic_get(queue, auto_ack=True))[0]:
            headers = {name: value for name, value in (got[1].headers or {}).items() if not name.startswith("x-")}
            found.append((json.loads(got[2]).get("number"), headers))
    return found


def test_an_event_that_one_full_queue_refuses_reaches_the_other_subscriber_once(site, broker, queues, limit):
    limit(queues["crowded"], 5)
    site.python("fill(crowded.send)")
    failed = produce(site, "show(attempt(app.publish, happened))")
    assert depth(broker, queues["healthy"]) == 1
    assert failed["error"] == "QueueFull"
    assert f"{queues['crowded']} ({depth(broker, queues['crowded'])} waiting)" in failed["text"]
    assert all(words in failed["text"] for words in ("max-length", "another app", "not published again"))


@pytest.mark.parametrize("job", ["target", "crowded"])
def test_a_send_waits_for_a_queue_that_another_client_is_slow_to_make(site, broker, queues, job):
    route = Topology(site.name).task(job, f"{site.name}.happened" if job == "crowded" else "")
    send = "app.publish, happened" if job == "crowded" else "target.send"
    code = f"""
        import threading
        other.send()
        healthy.send()
        mark("ready")
        gate("half made")
        threading.Timer(2, mark, ["has waited"]).start()
        show(attempt({send}))
    """
    with ThreadPoolExecutor() as pool:
        producer = pool.submit(produce, site, code)
        site.wait_for("ready")
        with half_made(broker, route):
            site.open("half made")
            site.wait_for("has waited")
        assert producer.result() is None
    assert len(waiting(broker, queues[job])) == 1
    originals = [headers for _, headers in waiting(broker, queues["healthy"]) if not headers.get("twin")]
    assert len(originals) == 1 + (job == "crowded")


def test_a_send_to_a_queue_whose_leader_is_lost_arrives_once_it_has_another(site, broker, queues):
    site.python("target.send(1)")  # so that the queue looks as if it may be full
    code = """
        import threading
        other.send()
        mark("ready")
        gate("lost")
        threading.Timer(0.5, mark, ["has waited"]).start()
        show(attempt(target.send, 2))
    """
    with ThreadPoolExecutor() as pool:
        producer = pool.submit(produce, site, code)
        site.wait_for("ready")
        with led_by_a_lost_node(broker, queues["target"]):
            site.open("lost")
            site.wait_for("has waited")
        assert producer.result() is None
    assert [number for number, _ in waiting(broker, queues["target"])] == [1, 2]


def test_a_full_queue_fails_its_own_sends_only_and_takes_more_once_it_has_room(site, broker, relay, queues, limit):
    limit(queues["target"], 5)
    code = """
        from tests.lab.broker import channel_to
        from tests.lab.waiting import until
        show(failed := fill(target.send))
        other.send()
        with channel_to(os.environ["DIRECT"]) as channel:
            assert channel.queue_purge(target.route.key).method.message_count == failed["taken"]
        until(lambda: not attempt(target.send))
    """
    failed = produce(site, code, AMQP_URL=relay.url(broker.url), DIRECT=broker.url)
    assert (failed["error"], failed["confirmed"], relay.accepted) == ("QueueFull", 0, 1)
    assert all(words in failed["text"] for words in (queues["target"], "full", "reject-publish", "raise its limit"))


def test_send_many_into_a_queue_that_fills_says_how_many_arrived_and_doubles_none(site, broker, queues, limit):
    limit(queues["target"], 20)
    failed = produce(site, "show(attempt(target.send_many, [{'number': number} for number in range(5000)]))")
    done = site.run("send", "target", "{}")
    numbers = [number for number, _ in waiting(broker, queues["target"])]
    assert failed["error"] == "QueueFull"
    assert numbers == list(range(failed["confirmed"]))
    assert (done.returncode, queues["target"] in done.stderr, "may still arrive" in done.stderr) == (1, True, False)


def test_a_handlers_sends_to_full_queues_disturb_no_other_run(broker, queues, limit, in_handler):
    limit(queues["crowded"], 5)
    assert in_handler("fill(crowded.send)")["error"] == "QueueFull"
    failed, after = in_handler("attempt(app.publish, happened), attempt(other.send)")
    assert (failed["error"], after, depth(broker, queues["healthy"])) == ("QueueFull", None, 1)


def test_a_handlers_send_makes_a_deleted_queue_or_exchange_again(broker, queues, in_handler):
    assert in_handler("attempt(target.send, 1)") is None
    delete(broker, queues["target"])
    assert in_handler("attempt(target.send, 2)") is None
    assert in_handler(f"delete_exchange({broker.url!r}) or attempt(target.send, 3)") is None
    assert waiting(broker, queues["target"]) == [(2, {}), (3, {"twin": True})]


def test_a_declaration_that_is_refused_fails_only_the_handlers_send_that_needs_it(broker, queues, in_handler):
    with broker.channel() as channel:
        channel.queue_declare(queues["target"], durable=True, arguments={"x-queue-type": "classic"})
    failed, after = in_handler("attempt(target.send), attempt(other.send)")
    assert (failed["error"], queues["target"] in failed["text"], after) == ("BrokerRefused", True, None)


def test_a_declaration_with_no_answer_fails_only_the_handlers_send_that_needs_it(site, broker, queues, in_handler):
    site.python("other.send()")
    with suspended(broker, "[ra_server_sup_sup]"):  # which starts each new quorum queue
        failed, after = in_handler("attempt(target.send), attempt(other.send)")
    assert (failed["error"], queues["target"] in failed["text"], after) == ("BrokerUnavailable", True, None)
    assert in_handler("attempt(target.send)") is None


def test_a_queue_that_does_not_confirm_fails_only_the_handlers_send_to_it(broker, queues, in_handler):
    assert in_handler("attempt(target.send)") is None
    with suspended(broker, f"['%2F_{queues['target']}']"):
        failed, after = in_handler("attempt(target.send), attempt(other.send)")
    assert (failed["error"], queues["target"] in failed["text"], after) == ("BrokerUnavailable", True, None)
    assert in_handler("attempt(target.send)") is None


def test_a_message_that_the_broker_closes_the_channel_for_is_refused_with_the_cause(site, broker, queues):
    before = broker.eval("application:get_env(rabbit, max_message_size, 0)")
    # Later versions of RabbitMQ read the limit from a persistent term, which they copy from the setting as they start.
    limit = "application:set_env(rabbit, max_message_size, {0}), persistent_term:put(max_message_size, {0})"
    broker.eval(limit.format(1000))
    try:
        failed, after = produce(site, "show([attempt(handler.send, 'x' * 2000), attempt(other.send)])")
    finally:
        broker.eval(limit.format(before))
    assert (failed["error"], "message size" in failed["text"], after) == ("BrokerRefused", True, None)


def test_only_what_a_lost_connection_left_unconfirmed_goes_again_and_is_marked(site, broker, queues):
    code = """
        import threading
        link = publisher_for(app.settings).connector.connection()
        batch = [(job.route, Envelope(b'{"number": 1}', job.name, 0).pack()) for job in (other, target)]
        (sender := threading.Thread(target=app.destination.send, args=[batch])).start()
        until(lambda: link.count(other.route.key)[0] == 2 and link.unconfirmed == 1)
        link.close()
        mark("done")
        sender.join()
    """
    with_target_silent(site, broker, queues, code)
    assert waiting(broker, queues["other"]) == [(None, {}), (1, {})]
    assert waiting(broker, queues["target"])[-1] == (1, {"twin": True})


def test_a_publish_that_sticks_is_lost_with_its_channel_and_the_connection_goes_on(site, broker, queues):
    code = """
        import actors.broker.connection
        actors.broker.connection.PATIENCE = 0.1
        link, receipts = publisher_for(app.settings).connector.connection(), []
        link.publish([(target.route, Envelope(b"{}", "stuck", 0).pack())], receipts.append)
        until(lambda: link.check_confirms() or receipts)
        other.send()
        assert (receipts, link.problem, link.unconfirmed) == (["lost"], None, 0)
        assert f"{target.route.key} does not answer" in str(link.publishing_error)
        mark("done")
    """
    with_target_silent(site, broker, queues, code)


def test_a_send_that_is_interrupted_at_any_point_spoils_no_later_one(site, broker, queues):
    code = """
        import itertools, sys
        from actors.broker.publisher import publisher_for

        class Interrupt(BaseException):
            pass

        def interrupted(point):
            "CPython raises an asynchronous exception as a function begins, or after any call but `__enter__`."
            points = itertools.count()

            def profile(frame, event, called):
                is_a_point = event == "call" or (event == "c_return" and called.__name__ != "__enter__")
                if is_a_point and next(points) == point:
                    raise Interrupt

            try:
                sys.setprofile(profile)
                other.send()
            except Interrupt:
                return True
            finally:
                sys.setprofile(None)
            return next(points) > point  # CPython ignores one that it raises while it discards a generator

        other.send()
        link = publisher_for(app.settings).connector.connection()
        for point in itertools.count():
            link.declarations.forget()
            if not interrupted(point):
                break
            target.send(point)
        assert publisher_for(app.settings).connector.connection() is link
        show(point)
    """
    points = produce(site, code)
    assert points > 50
    assert waiting(broker, queues["target"]) == [(point, {}) for point in range(points)]


@pytest.mark.slow
def test_sends_during_the_first_start_of_100_jobs_find_no_queue_full(site):
    site.install("broker/hundred_tasks")
    site.start().says("broker: connected")
    site.python("""
        from concurrent.futures import ThreadPoolExecutor
        list(ThreadPoolExecutor(100).map(send, tasks))
    """)
    until(lambda: len({run["job"] for run in site.marks("ran")}) == 100, 120)
    print(len(site.marks("late")), "sends ran out of time")


def test_coroutines_sends_fail_alone_and_none_is_lost_or_doubled(site, broker, queues, limit):
    limit(queues["target"], 5)
    code = """
        import asyncio
        other.send()
        fill(target.send)
        async def send_all():
            sends = [job.send_async(number) for number in range(40) for job in (other, target)]
            return await asyncio.gather(*sends, return_exceptions=True)
        show([type(each).__name__ for each in asyncio.run(send_all())])
    """
    outcomes = produce(site, code)
    assert set(outcomes[::2]) == {"str"}
    assert set(outcomes[1::2]) == {"QueueFull"}
    assert [number for number, _ in waiting(broker, queues["other"])] == [None, *range(40)]
    assert {number for number, _ in waiting(broker, queues["target"])} == {None}


def test_an_async_send_that_a_lost_connection_left_unconfirmed_goes_again(site, broker, queues):
    code = """
        import asyncio, threading
        link = publisher_for(app.settings).connector.connection()
        (sender := threading.Thread(target=asyncio.run, args=[target.send_async(1)])).start()
        until(lambda: link.unconfirmed == 1)
        link.close()
        mark("done")
        sender.join()
    """
    with_target_silent(site, broker, queues, code)
    assert waiting(broker, queues["target"])[-1] == (1, {"twin": True})
