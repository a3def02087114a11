"""During a memory or disk alarm the backlog drains, since nothing else can end it, and what must be published waits."""

from actors.messages.topology import Topology
from tests.lab.broker import depth
from tests.lab.waiting import until
from tests.proof import history


def test_a_supervisor_that_starts_in_an_alarm_drains_the_backlog_and_publishes_afterwards(site, broker, alarm):
    site.install("broker/sender_and_loop")
    site.python("job.send_many([{'fails': number % 100 == 0} for number in range(2000)]); sender.send()")
    alarm(True)
    host = site.start()
    site.wait_for("end", 1980)
    site.wait_for("sending")
    until(lambda: depth(broker, Topology(site.name).task("job").key) == 0)
    assert (len(site.marks("end")), site.marks("beat")) == (1980, [])
    assert "alarm" in host.log
    alarm(False)
    site.wait_for("end", 2001)
    site.wait_for("beat")
    assert (len(site.marks("failed")), len(site.marks("sending")), site.healthy()["dead_letters"]) == (20, 1, 0)
    assert not history.check(site.marks()).violations


def test_an_actor_that_is_blocked_by_its_own_retry_goes_on_with_the_backlog(site, alarm):
    site.install("broker/sender_and_loop")
    site.python("job.send(fails=True, waits=True); job.send_many([{}] * 500)")
    site.start("--only", "job")
    site.wait_for("waiting")
    alarm(True)
    site.open("alarm")
    site.wait_for("end", 500)
    alarm(False)
    site.wait_for("end", 501)
    assert len(site.marks("failed")) == 1
    assert not history.check(site.marks()).violations
