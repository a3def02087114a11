"""Declares and probes the timer queues on one connection, and recovers strays: timers whose job's queue was missing."""

from collections import deque
from collections.abc import Callable

import msgspec

from actors.broker.confirms import Receipt
from actors.broker.connection import Connection
from actors.broker.headers import is_the_brokers
from actors.broker.messages import PROBE, Message
from actors.broker.subscription import Subscription
from actors.broker.topology import TIMER_QUEUES, Topology
from actors.process.linux import uptime
from supervisor.fleet.stalls import PROBE_EVERY, PROBED, Stalls


class TimerQueues:
    def __init__(self, connection: Connection, topology: Topology, supervisor: str) -> None:
        self._connection, self._topology = connection, topology
        self.probe_route = topology.probes(supervisor)
        self._routes = {timer_queue: topology.timer(timer_queue, self.probe_route) for timer_queue in TIMER_QUEUES}
        self._stalls, self._next_probes = Stalls(uptime()), 0.0
        self._channels: dict[str, Subscription] = {}
        self._unsent = deque[Callable[[], None]]()  # each gives back a stray that we could not publish again

    def tend(self) -> None:
        connection, now = self._connection, uptime()
        while self._unsent:
            self._unsent.popleft()()
        if connection.blocked:
            self._stalls = Stalls(now)
        elif now >= self._next_probes:
            self._next_probes = now + PROBE_EVERY
            # Declare them all now, and not on first use: on RabbitMQ 3.10, a queue that is made while a cluster's node
            # is down can stall.
            for route in self._routes.values():
                connection.prepare(route)
            for timer_queue in PROBED:
                route = self._routes[timer_queue]
                # Each queue gets its own channel, since one that does not answer holds its channel up.
                if timer_queue not in self._channels:
                    self._channels[timer_queue] = connection.subscribe(route)
                self._channels[timer_queue].cast(route, Message(timer_queue.encode(), PROBE))

    def hear(self, probe: Message) -> None:
        self._stalls.hear(probe.body.decode(errors="replace"), uptime())

    @property
    def stalled(self) -> list[str]:
        return [self._topology.timer_queue(timer_queue) for timer_queue in self._stalls.stalled(uptime())]

    def watch_strays(self, soon: Callable[[Callable[[], None]], None]) -> None:
        """`soon` calls a function on a thread that may wait for the broker."""

        def deliver(message: Message, tag: int, _: bool, key: str) -> None:
            soon(lambda: self._recover(subscription, message, tag, key))

        subscription = self._connection.subscribe(self._topology.unrouted)
        subscription.consume(200, deliver)

    def _recover(self, subscription: Subscription, message: Message, tag: int, key: str) -> None:
        """A timer came due while its job's queue was missing. Declaring the queue again gives it somewhere to go."""
        topology = self._topology
        if self._connection.problem:
            return
        if key.startswith(topology.loop("").key):
            subscription.ack(tag)  # safe to drop: it is a probe, or its loop arms another timer or is reseeded
            return
        headers = {name: value for name, value in (message.headers or {}).items() if not is_the_brokers(name)}
        outgoing = topology.task_by_queue(key) or topology.dead, msgspec.structs.replace(message, headers=headers)

        def confirm(receipt: Receipt) -> None:
            if receipt == "confirmed":
                subscription.ack(tag)
            else:
                self._unsent.append(lambda: subscription.give_back([tag]))

        self._connection.publish([outgoing], confirm)
