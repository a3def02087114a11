"""Notices that a queue has been deleted with its messages, even if it has been made again since."""

import contextlib
from collections import deque

from actors.broker.connection import Connection
from actors.broker.topology import Topology
from actors.errors import BrokerUnavailable
from supervisor.broker_watch.catch_all_rules import SHIELD
from supervisor.broker_watch.notices import Notices

_AT_ONCE = 10


class DeletedQueues:
    """Binds each queue to its witness, an exchange that goes when the queue does, and looks for those in turn."""

    def __init__(self, topology: Topology, notices: Notices) -> None:
        self._topology, self._notices = topology, notices
        self._bound = deque[str]()

    def tend(self, connection: Connection, queues: list[str]) -> None:
        self._bound = deque(queue for queue in self._bound if queue in queues)
        batch = list(self._bound)[:_AT_ONCE]
        self._bound.rotate(-len(batch))
        if not all(self._stands(connection, queue) for queue in batch):
            self._report([queue for queue in self._bound if not self._stands(connection, queue)])
            connection.declarations.forget()
        for queue in queues:
            if queue not in self._bound and connection.count(queue, fatal=False):
                with contextlib.suppress(BrokerUnavailable):
                    connection.prepare(self._topology.witness(queue), fatal=False)
                    self._bound.append(queue)

    def _stands(self, connection: Connection, queue: str) -> bool:
        return connection.has_exchange(self._topology.witness(queue).exchange)

    def _report(self, gone: list[str]) -> None:
        if len(gone) == len(self._bound):
            self._notices.add("all our queues have vanished, so the broker has lost its data and the tasks that waited")
        elif gone:
            self._notices.add(
                f"{', '.join(gone[:3])}{' and others' * (len(gone) > 3)} vanished, with all that waited there. Unless"
                f" someone deleted it, the cause is a policy's `expires`. {SHIELD}",
                is_loss=True,
            )
        self._bound = deque(queue for queue in self._bound if queue not in gone)
