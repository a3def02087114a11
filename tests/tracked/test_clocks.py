"""A row's times are by the store's clock, whatever the hosts' clocks say."""

import pytest

from actors import App, RetryPolicy
from actors.process.work_queue import JobQueue
from actors.protocol.queries import Ending
from actors.retry import Outcome
from actors.tracked.attempt import RowAttempt
from actors.tracked.rows import Row

NOW = 1_800_000_000
task = App("clocks").task(lambda: None, name="task", track=True, retry=RetryPolicy(first="10s"))


class Attempt(RowAttempt):
    host = "next"

    def now(self):
        return NOW

    store_time = now

    def changed(self, change, outcome, then):
        self.change = change


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_a_retry_waits_its_own_time_after_a_failure_on_a_dead_host_with_a_wrong_clock(skew):
    row = Row(**dict.fromkeys(Row.__struct_fields__, 0) | {"id": "run", "body": b"{}", "attempt": 1, "key": None})
    ending = Ending(Outcome("failed", "on purpose"), NOW + skew, row.id, logged=True)
    attempt = Attempt(task, JobQueue("", 0, 1), None, row.envelope(), row.token, ending)
    attempt.bind(row)
    attempt.finish(ending.outcome)
    assert attempt.change.due - NOW == pytest.approx(10, abs=5)
