"""The broker's side of the timers: made ahead, and watched."""

import pytest

from actors.messages.topology import Topology
from tests.lab.broker import delete, depth, finished_timer_queues, half_made, suspended
from tests.lab.waiting import until


@pytest.mark.slow
def test_a_timer_queue_that_gives_nothing_back_is_reported_until_it_does(site, broker):
    site.install("broker/one_task")
    host = site.start()
    until(lambda: finished_timer_queues(broker) >= set(Topology(site.name).timer_queues()))
    site.healthy()
    with suspended(broker, "[P || {_, P, _, _} <- supervisor:which_children(rabbit_fifo_dlx_sup)]"):
        site.python("job.later('1s').send()")
        host.says(f"timers are stuck in {site.name}.timer.50ms", timeout=60)
        status = site.json("status")
        assert not status["healthy"]
        assert f"{site.name}.timer.50ms" in status["problems"][0]
        assert not site.marks("end")
    site.wait_for("end")
    host.says("no longer known to be stuck")
    assert site.healthy()["dead_letters"] == 0


def test_a_timer_comes_back_from_a_queue_whose_ttl_was_never_set_and_then_keeps(site, broker):
    """RabbitMQ 3.10 leaves a queue so when its making is cut short."""
    topology = Topology(site.name)
    site.install("broker/one_task")
    site.python("job.later('0.15s').send()")
    until(lambda: depth(broker, topology.task("job").key) == 1)
    queue = f"{{'%2F_{topology.timer_queue('50ms')}', node()}}"
    broker.eval(f"ok = rabbit_fifo_client:update_machine_state({queue}, #{{dead_letter_handler => at_least_once}})")
    site.python("job.later('0.15s').send()")
    until(lambda: depth(broker, topology.task("job").key) == 2)
    with broker.channel() as channel:
        assert [channel.basic_get(topology.task("job").key)[1].expiration for _ in range(2)] == [None, None]
    site.start()
    site.wait_for("end", 2)


def test_the_longest_queue_takes_a_timer(site, broker):
    site.install("broker/one_task")
    site.python("job.later('100d').send()")
    assert depth(broker, Topology(site.name).timer_queue("64d")) == 1


def test_the_labs_cleanup_cannot_break_the_broker_by_deleting_a_timer_queue_as_it_is_made(site, broker):
    topology = Topology(site.name)
    name = topology.timer_queue("50ms")
    dead_lettering = broker.eval("whereis(rabbit_fifo_dlx_sup)")
    with half_made(broker, topology.timer("50ms", topology.dead)) as making:
        delete(broker, name)
    making.result()
    until(lambda: name in finished_timer_queues(broker))
    delete(broker, name)
    assert depth(broker, name) is None
    assert broker.eval("whereis(rabbit_fifo_dlx_sup)") == dead_lettering


def test_a_queue_that_does_not_answer_is_named_with_the_fix(site, broker):
    site.install("broker/one_task")
    site.python("job.send()")
    with suspended(broker, f"['%2F_{site.name}.task.job']"):
        host = site.start()
        host.says(f"{site.name}.task.job does not answer. Bring back all of the broker's nodes", timeout=60)
    site.wait_for("end")
