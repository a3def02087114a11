"""Notices that a queue has been deleted with its messages, even if it has been declared again since.

Each queue is bound to a marker of its own: an exchange that the broker deletes when it loses its last binding. So a
missing marker proves that the queue was deleted.
"""

import contextlib
from collections import deque
from collections.abc import Callable

from actors.broker.connection import Connection
from actors.errors import BrokerUnavailable
from actors.messages.topology import Topology
from supervisor.broker_watch.catch_all_rules import POLICY_ADVICE

_CHECKED_AT_ONCE = 10
_MOST_NAMED = 3


class DeletedQueues:
    def __init__(self, topology: Topology, report: Callable[[str, bool], None]) -> None:
        """`report` takes a warning, and whether it should make `status` unhealthy."""
        self._topology = topology
        self._report = report
        self._marked = deque[str]()  # the queues that have a marker. The next to be checked comes first

    def check(self, connection: Connection, queues: list[str]) -> None:
        """Warns of deleted queues, and binds a marker exchange to each of `queues` that has none yet.

        One call checks only a few markers. If one of those is missing, it checks them all.
        """
        self._marked = deque(queue for queue in self._marked if queue in queues)
        batch = list(self._marked)[:_CHECKED_AT_ONCE]
        self._marked.rotate(-len(batch))
        if not all(self._has_marker(connection, queue) for queue in batch):
            deleted = [queue for queue in self._marked if not self._has_marker(connection, queue)]
            self._warn_of(deleted)
            self._marked = deque(queue for queue in self._marked if queue not in deleted)
            connection.declarations.forget()  # so that each queue is declared again at its next use
        for queue in queues:
            if queue not in self._marked and connection.count(queue, fatal=False):
                with contextlib.suppress(BrokerUnavailable):
                    connection.prepare(self._topology.deletion_marker(queue), fatal=False)
                    self._marked.append(queue)

    def _has_marker(self, connection: Connection, queue: str) -> bool:
        return connection.has_exchange(self._topology.deletion_marker(queue).exchange)

    def _warn_of(self, deleted: list[str]) -> None:
        if len(deleted) == len(self._marked):
            self._report(
                "all our queues have vanished, so the broker has lost its data and the tasks that waited", False
            )
        elif deleted:
            names = ", ".join(deleted[:_MOST_NAMED]) + (" and others" if len(deleted) > _MOST_NAMED else "")
            cause = "Unless someone deleted it, the cause is a policy's `expires`"
            self._report(f"{names} vanished, with all that waited there. {cause}. {POLICY_ADVICE}", True)
