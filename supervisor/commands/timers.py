"""Counts the timers that wait in the broker."""

from collections.abc import Sequence

from actors import App
from actors.broker.connection import Connection
from actors.protocol.fleet_messages import HostReport


def count_timers(connection: Connection, app: App, reports: Sequence[HostReport]) -> int:
    """AMQP cannot look inside a queue, so each supervisor says how many probes it has among them.

    Those of one that has stopped count as timers until they come out, within a minute.
    """
    waiting = sum((connection.count(queue) or (0, 0))[0] for queue in app.topology.timer_queues())
    return max(0, waiting - sum(report.probes for report in reports))
