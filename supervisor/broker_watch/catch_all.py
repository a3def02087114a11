"""Consumes the catch-all queue, and sends its messages on as `catch_all_rules.py` decides.

Two kinds of message land there: timers whose destination queue is missing, and messages that a queue has dropped
because of a broker policy.
"""

import time
from collections import deque
from collections.abc import Callable, Mapping

from actors.broker.confirms import Receipt
from actors.broker.connection import Connection
from actors.broker.subscription import Subscription
from actors.linux import uptime
from actors.messages.envelope import Message
from actors.messages.topology import QUIET, Topology
from supervisor.broker_watch.catch_all_rules import reroute

_PREFETCH = 200


class CatchAll:
    """The consumer of the catch-all queue, on one connection.

    It subscribes again whenever the queue is quiet. That reveals a node that is cut off from its cluster, since such a
    node does not answer a new subscription.
    """

    def __init__(
        self,
        connection: Connection,
        topology: Topology,
        host: str,
        task_queues: Callable[[], Mapping[str, str]],
        report: Callable[[str, bool], None],
    ) -> None:
        """`task_queues` maps queues to their jobs' names. `report` takes a warning, and whether work was lost."""
        self._connection = connection
        self._topology = topology
        self._host = host
        self._task_queues = task_queues
        self._report = report
        self._retries = deque[Callable[[], None]]()  # each publishes again a message that was not confirmed
        self._subscribe()

    def _subscribe(self) -> None:
        subscription = self._subscription = self._connection.subscribe(self._topology.unrouted, lambda: None)
        self._active_at = uptime()
        subscription.consume(_PREFETCH, lambda message, tag, _, key: self._send_on(subscription, message, tag, key))

    def step(self) -> None:
        """Renews a failed or quiet subscription, and repeats unconfirmed publishes. Call it every second."""
        if self._connection.blocked:
            return
        if self._subscription.problem or uptime() > self._active_at + QUIET:
            self._retries.clear()
            self._subscription.close()
            self._subscribe()
        for _ in range(len(self._retries)):
            retry = self._retries.popleft()
            retry()

    def _send_on(self, subscription: Subscription, message: Message, tag: int, key: str) -> None:
        decision = reroute(message, key, self._topology, self._task_queues(), self._host, time.time())
        if decision.warning:
            self._report(decision.warning, decision.is_loss)

        def confirm(receipt: Receipt) -> None:
            if receipt == "confirmed":
                subscription.ack(tag)
            elif subscription is self._subscription:
                # Keep the message and publish it again later. A requeue would count against a policy's delivery-limit.
                self._retries.append(send)

        def send() -> None:
            self._active_at = uptime()
            if decision.route:
                self._connection.publish_soon(decision.route, decision.message, confirm)
            else:
                subscription.ack(tag)

        send()
