"""The supervisor stops a cancelled run as it does one that has timed out."""

from types import SimpleNamespace

from actors.protocol.run_table import Stage
from supervisor.processes.liveness import CLEAN_UP, Kill, Timeouts


def test_a_cancelled_run_with_no_timeout_is_interrupted_and_then_killed():
    running = [SimpleNamespace(token=7, started=0.0, timeout=0, stage=Stage.ASYNC)]
    timeouts = Timeouts(grace=30)
    assert timeouts.step(running, 100, silent=False).interrupt == []
    assert timeouts.step(running, 101, silent=False, cancelled=[7]).interrupt == [7]
    later = timeouts.step(running, 101 + CLEAN_UP, silent=False, cancelled=[7])
    assert later.kill == Kill("timeout", "killed, since a cancelled run did not stop", (7,))
