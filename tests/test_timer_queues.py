"""The broker's side of the timers: made ahead, and watched."""

from actors.rules.topology import Topology
from tests.lab.broker import depth, suspended
from tests.lab.waiting import until

APP = """
    @app.task
    def job():
        work()
"""


def test_a_timer_queue_that_gives_nothing_back_is_reported_until_it_does(site, broker):
    site.write(APP)
    host = site.start()
    until(lambda: all(depth(broker, rung) is not None for rung in Topology(site.name).rungs()))
    site.healthy()
    with suspended(broker, "[P || {_, P, _, _} <- supervisor:which_children(rabbit_fifo_dlx_sup)]"):
        site.python("job.later('1s').send()")
        host.says("timers are stuck", timeout=60)
        status = site.json("status")
        assert not status["healthy"]
        assert f"{site.name}.timer.50ms" in status["problems"][0]
        assert not site.marks("end")
    site.wait_for("end")
    host.says("no longer known to be stuck")
    assert site.healthy()["dead_letters"] == 0


def test_a_queue_that_does_not_answer_is_named_with_the_fix(site, broker):
    site.write(APP)
    site.python("job.send()")
    with suspended(broker, f"['%2F_{site.name}.task.job']"):
        host = site.start()
        host.says(f"{site.name}.task.job does not answer. Bring back all of the broker's nodes", timeout=60)
    site.wait_for("end")
