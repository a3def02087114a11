"""One subscription to a task's queue: its prefetch, and its acknowledgements in batches."""

import threading
import time

from actors.io.link import Link
from actors.io.linux import uptime
from actors.io.subscription import Deliver
from actors.rules import prefetch
from actors.rules.messages import Envelope
from actors.rules.prefetch import Acks
from actors.rules.topology import Route, Topology

_ACK_DELAY = 0.005
_CALM = 2.0  # after a job has turned out slow, before its prefetch may grow again


class Intake:
    def __init__(self, link: Link, topology: Topology, route: Route, lanes: int) -> None:
        self.link, self._topology, self._route, self._lanes = link, topology, route, lanes
        self._acks, self._lock = Acks(), threading.Lock()
        self._acked = self._calm_until = 0.0
        self.runs, self.seconds, self.size = 0, 0.0, 0  # since the prefetch was last reviewed

    def open(self, deliver: Deliver) -> None:
        self.subscription = self.link.subscribe(self._route, 0, deliver)

    def received(self, tag: int) -> None:
        with self._lock:
            self._acks.received(tag)

    @property
    def unsettled(self) -> int:
        return len(self._acks)

    def ack(self, tag: int, *, now: bool = True) -> None:
        self._acks.finished.append(tag)
        if now or uptime() > self._acked + _ACK_DELAY:
            self.flush()

    def flush(self) -> None:
        with self._lock:
            self._acked = uptime()
            for tag, multiple in self._acks.take():
                self.subscription.ack(tag, multiple)

    def forward(self, tag: int, envelope: Envelope) -> None:
        """Sends a message round through a timer, or to the back of its queue, and lets go once that is safe."""
        self.link.publish_or_fail(
            [(self._topology.after(envelope.hop(time.time()), self._route), envelope.pack())],
            lambda: self.ack(tag),
        )

    def take_more(self) -> None:
        """Starts taking messages, and takes more ahead once the job has shown itself quick."""
        subscription = self.subscription
        if not subscription.prefetch:
            subscription.widen(self._lanes)
        if self.runs >= 3 * self._lanes:
            wanted = prefetch.wanted(self._lanes, self.runs, self.seconds, self.size)
            self.runs, self.seconds, self.size = 0, 0.0, 0
            if wanted >= 2 * subscription.prefetch and uptime() > self._calm_until:
                subscription.widen(wanted)
            elif wanted * 8 <= subscription.prefetch:
                self.take_fewer()

    def take_fewer(self) -> None:
        self.subscription.narrow(self._lanes)
        self.runs, self.seconds, self.size, self._calm_until = 0, 0.0, 0, uptime() + _CALM

    @property
    def takes_ahead(self) -> bool:
        return self.unsettled > self._lanes
