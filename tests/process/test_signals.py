"""An actor obeys SIGTERM, whatever its app has done to the signal handlers or the wake-up descriptor."""

import os
import signal

from tests.lab.site import is_alive
from tests.lab.waiting import until

LEAVING = ["on_uvloop", "with_a_loops_handler", "without_a_descriptor", "ignoring", "calling_ours"]


def test_an_actor_leaves_at_sigterm_and_dies_at_a_second_whoever_has_taken_the_signal(site):
    site.install("taking_signals")
    host = site.start("--max-actors", "8")
    site.python(f"for name in {[*LEAVING, 'never_ending']}: app.jobs[name].send()")

    for job in LEAVING:
        pid = site.wait_for("ready", job=job)[0]["pid"]
        os.kill(pid, signal.SIGTERM)
        site.wait_for("stopping", pid=pid)
        own_handler_calls = 1 if job in ("with_a_loops_handler", "calling_ours") else 0
        assert len(site.marks("own handler", pid=pid)) == own_handler_calls, job

    busy = site.wait_for("ready", job="never_ending")[0]["pid"]
    os.kill(busy, signal.SIGTERM)
    host.says("was signalled", times=len(LEAVING) + 1)
    assert is_alive(busy)
    os.kill(busy, signal.SIGTERM)
    until(lambda: not is_alive(busy))
    assert not site.marks("stopping", pid=busy)
