"""A row's times are by the store's clock, whatever the hosts' clocks say."""

import pytest

from actors import App, RetryPolicy
from actors.process.work_queue import JobQueue
from actors.protocol.queries import Ending
from actors.retry import Outcome
from actors.store.rows import Row
from actors.store.sql import as_json
from actors.tracked.attempt import RowAttempt
from actors.tracked.claimer import Claim

NOW = 1_800_000_000
task = App("clocks").task(lambda: None, name="task", track=True, retry=RetryPolicy(first="10s"))


class Attempt(RowAttempt):
    host = "next"

    def now(self):
        return NOW

    store_time = now

    def changed(self, write, outcome, then):
        self.write = write


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_a_retry_waits_its_own_time_after_a_failure_on_a_dead_host_with_a_wrong_clock(skew):
    ending = Ending(Outcome("failed", "on purpose"), NOW + skew, "run", logged=True)
    columns = {"id": "run", "kind": "run", "state": "running", "body": b"{}", "attempt": 1, "ending": as_json(ending)}
    row = Row(**dict.fromkeys(Row.__struct_fields__, 0) | {"once_key": None} | columns)
    attempt = Attempt(task, JobQueue("", 0, 1), Claim(row, NOW))
    attempt.finish(ending.outcome)
    assert attempt.write.change.due - NOW == pytest.approx(10, abs=5)
