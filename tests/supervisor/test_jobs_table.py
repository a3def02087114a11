"""The table of jobs, apart from any terminal."""

from actors.protocol.actor_messages import State
from actors.protocol.fleet_messages import JobStatus
from supervisor.terminal.jobs_table import table
from supervisor.terminal.names import shortened


def test_a_long_name_takes_the_place_of_the_cpu_column():
    def words(name):
        return [line.plain.split() for line in table([JobStatus(name=name, kind="loop", state=State.IDLE)], 80)]

    assert "cpu" in words("short")[0]
    titles, job = words("resolve_localhost")
    assert ("cpu" in titles, job[0]) == (False, "resolve_localhost")


def test_shortened_names_keep_the_part_that_differs():
    names = "shop.billing.invoices.send", "shop.orders.invoices.send", "shop.orders.refunds.retry"
    assert list(shortened(names, 16).values()) == ["…billing.…send", "…orders.…send", "…refunds.retry"]
