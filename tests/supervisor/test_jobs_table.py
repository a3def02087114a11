"""The table of jobs, apart from any terminal."""

from actors.protocol.actor_messages import State
from actors.protocol.fleet_messages import JobStatus
from supervisor.terminal.jobs_table import table


def test_a_long_name_takes_the_place_of_the_cpu_column():
    def words(name):
        return [line.plain.split() for line in table([JobStatus(name=name, kind="loop", state=State.IDLE)], 80)]

    assert "cpu" in words("short")[0]
    titles, job = words("resolve_localhost")
    assert ("cpu" in titles, job[0]) == (False, "resolve_localhost")
