"""Declares the timer queues on one connection, probes them, and keeps them from expiring."""

import contextlib
import itertools
import time

from actors.broker.connection import Connection
from actors.broker.subscription import Subscription
from actors.errors import BrokerUnavailable
from actors.linux import uptime
from actors.messages.envelope import PROBE, Message
from actors.messages.topology import TIMER_QUEUES, Topology
from supervisor.broker_watch.stalls import PROBED, Stalls


class TimerQueues:
    def __init__(self, connection: Connection, topology: Topology, supervisor: str) -> None:
        self._connection = connection
        self._topology = topology
        self._probe_route = topology.probes(supervisor)
        self._routes = {timer_queue: topology.timer(timer_queue, self._probe_route) for timer_queue in TIMER_QUEUES}
        self._stalls = Stalls(uptime())
        self._probed_at: list[float] = []
        self._channels: dict[str, Subscription] = {}
        # The leading None skips the first round, when the queues have only just been declared and cannot expire.
        self._to_keep_alive = itertools.cycle([None, *reversed(self._routes.values())])

    def probe(self) -> None:
        connection = self._connection
        # Declare all timer queues now, and not on first use. On RabbitMQ 3.10, a queue can stall if it is declared
        # while one of the cluster's nodes is down.
        for route in self._routes.values():
            with contextlib.suppress(BrokerUnavailable):  # this queue will be reported as stalled
                connection.prepare(route, fatal=False)
        for timer_queue in PROBED:
            route = self._routes[timer_queue]
            # Each queue gets its own channel, since a queue that does not answer blocks its channel.
            if timer_queue not in self._channels or self._channels[timer_queue].problem:
                self._channels[timer_queue] = connection.subscribe(route, lambda: None)
            self._channels[timer_queue].cast(route, Message(timer_queue.encode(), PROBE))
        self._probed_at = [*self._probed_at[-9:], uptime()]
        self._keep_next_alive()

    @property
    def probes_in_flight(self) -> int:
        """How many of our probes are in the timer queues now."""
        now = uptime()
        return sum(now < sent + TIMER_QUEUES[timer_queue] for sent in self._probed_at for timer_queue in PROBED)

    def _keep_next_alive(self) -> None:
        """Consumes from the next timer queue for a moment, so that a policy's `expires` does not delete it.

        `expires` deletes a quorum queue that has had no consumer for a time, even if it holds messages. A timer that is
        delivered to us is not acknowledged, and so returns to its place.
        """
        if route := next(self._to_keep_alive):
            subscription = self._connection.subscribe(route, lambda: None)
            subscription.consume(1, lambda *_: None)
            with contextlib.closing(subscription), contextlib.suppress(BrokerUnavailable):
                subscription.sync()

    def forgive_silence(self) -> None:
        """Restarts the wait for probes, so that no queue counts as stalled because we could not send any."""
        self._stalls = Stalls(uptime())

    def hear(self, probe: Message) -> None:
        # The probe has passed through a quorum queue, which proves that our node is not cut off.
        self._connection.served[self._probe_route.key] = time.monotonic()
        self._stalls.hear(probe.body.decode(errors="replace"), uptime())

    @property
    def stalled(self) -> list[str]:
        return [self._topology.timer_queue(timer_queue) for timer_queue in self._stalls.stalled(uptime())]
