"""Consumes the catch-all, where timers land whose queue is missing, and what a policy makes a queue drop."""

import time
from collections import deque
from collections.abc import Callable, Mapping

from actors.broker.confirms import Receipt
from actors.broker.connection import Connection
from actors.broker.messages import Message
from actors.broker.subscription import Subscription
from actors.broker.topology import QUIET, Topology
from actors.process.linux import uptime
from supervisor.broker_watch.catch_all_rules import rescue
from supervisor.broker_watch.notices import Notices

_PREFETCH = 200


class CatchAll:
    """Its subscription is renewed whenever it is quiet, by which the supervisor finds out if its node is cut off."""

    def __init__(
        self,
        connection: Connection,
        topology: Topology,
        host: str,
        jobs: Callable[[], Mapping[str, str]],
        notices: Notices,
    ) -> None:
        self._connection, self._topology, self._host, self._jobs, self._notices = (
            connection,
            topology,
            host,
            jobs,
            notices,
        )
        self._refused = deque[Callable[[], None]]()  # each tries again to send a stray on
        self._subscribe()

    def _subscribe(self) -> None:
        subscription = self._subscription = self._connection.subscribe(self._topology.unrouted, lambda: None)
        self._heard = uptime()
        subscription.consume(_PREFETCH, lambda message, tag, _, key: self._rescue(subscription, message, tag, key))

    def tend(self) -> None:
        """To be called every second."""
        if self._connection.blocked:
            return
        if self._subscription.problem or uptime() > self._heard + QUIET:
            self._refused.clear()
            self._subscription.close()
            self._subscribe()
        for _ in range(len(self._refused)):
            self._refused.popleft()()

    def _rescue(self, subscription: Subscription, stray: Message, tag: int, key: str) -> None:
        route, message, news, is_loss = rescue(stray, key, self._topology, self._jobs(), self._host, time.time())
        if news:
            self._notices.add(news, is_loss=is_loss)

        def confirm(receipt: Receipt) -> None:
            if receipt == "confirmed":
                subscription.ack(tag)
            elif subscription is self._subscription:
                self._refused.append(send)  # giving it back would count against a policy's delivery-limit

        def send() -> None:
            self._heard = uptime()
            self._connection.publish_soon(route, message, confirm) if route else subscription.ack(tag)

        send()
