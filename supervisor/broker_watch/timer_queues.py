"""Declares the timer queues on one connection, probes them, and keeps them from expiring."""

import contextlib
import itertools
import time

from actors.broker.connection import Connection
from actors.broker.messages import PROBE, Message
from actors.broker.subscription import Subscription
from actors.broker.topology import TIMER_QUEUES, Topology
from actors.errors import BrokerUnavailable
from actors.process.linux import uptime
from supervisor.broker_watch.stalls import PROBED, Stalls


class TimerQueues:
    def __init__(self, connection: Connection, topology: Topology, supervisor: str) -> None:
        self._connection, self._topology = connection, topology
        self.probe_route = topology.probes(supervisor)
        self._routes = {timer_queue: topology.timer(timer_queue, self.probe_route) for timer_queue in TIMER_QUEUES}
        self._stalls = Stalls(uptime())
        self._probed_at: list[float] = []
        self._channels: dict[str, Subscription] = {}
        self._to_use = itertools.cycle([None, *reversed(self._routes.values())])

    def probe(self) -> None:
        connection = self._connection
        # Declare them all now, and not on first use: on RabbitMQ 3.10, a queue that is made while a cluster's node is
        # down can stall.
        for route in self._routes.values():
            with contextlib.suppress(BrokerUnavailable):  # its probes will not come back, which is reported
                connection.prepare(route, fatal=False)
        for timer_queue in PROBED:
            route = self._routes[timer_queue]
            # Each queue gets its own channel, since one that does not answer holds its channel up.
            if timer_queue not in self._channels or self._channels[timer_queue].problem:
                self._channels[timer_queue] = connection.subscribe(route, lambda: None)
            self._channels[timer_queue].cast(route, Message(timer_queue.encode(), PROBE))
        self._probed_at = [*self._probed_at[-9:], uptime()]
        self._use_next()

    @property
    def probes(self) -> int:
        """How many of ours are in the timer queues now."""
        now = uptime()
        return sum(now < sent + TIMER_QUEUES[timer_queue] for sent in self._probed_at for timer_queue in PROBED)

    def _use_next(self) -> None:
        """A policy's `expires` deletes a quorum queue that has had no consumer for a time, whatever waits in it.

        So each has one for a moment, in turn. The timer that it is handed goes back to its place.
        """
        if route := next(self._to_use):
            visit = self._connection.subscribe(route, lambda: None)
            visit.consume(1, lambda *_: None)
            with contextlib.closing(visit), contextlib.suppress(BrokerUnavailable):
                visit.sync()

    def excuse(self) -> None:
        """No probe could be sent lately."""
        self._stalls = Stalls(uptime())

    def hear(self, probe: Message) -> None:
        self._connection.served[self.probe_route.key] = time.monotonic()
        self._stalls.hear(probe.body.decode(errors="replace"), uptime())

    @property
    def stalled(self) -> list[str]:
        return [self._topology.timer_queue(timer_queue) for timer_queue in self._stalls.stalled(uptime())]
