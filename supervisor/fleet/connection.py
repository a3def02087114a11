"""The supervisor's own connection to the broker, kept on threads so that the main loop never waits for it."""

import contextlib
import logging
import queue
import threading
import time
from collections.abc import Callable

from actors.broker.confirms import Confirm, Receipt
from actors.broker.connection import Link
from actors.broker.connector import Line
from actors.broker.failures import BLOCKED
from actors.broker.messages import PROBE, Message
from actors.broker.topology import Route, Topology
from actors.errors import BrokerRefused, BrokerUnavailable, UsageError
from actors.formats import Unreadable
from actors.process.linux import uptime
from actors.protocol import fleet_messages as heartbeats
from actors.protocol import queries
from actors.protocol.actor_messages import Event
from actors.protocol.fleet_messages import Ask, Heartbeat
from actors.protocol.queries import Done, Query, Reply
from supervisor.fleet import feed
from supervisor.fleet.peers import SILENT
from supervisor.fleet.timer_queues import Ladder

Heard = Heartbeat | Query | Reply | Done | Event

_MOST_WAITING = 20_000
_COUNTED_AT_ONCE = 50


def has_listeners(link: Link, topology: Topology) -> bool:
    """Whether it is worth waiting for other supervisors. Ask before listening."""
    receipts = queue.SimpleQueue[Receipt]()
    link.publish([(topology.heartbeats._replace(mandatory=True), heartbeats.pack(Ask("")))], receipts.put)
    try:
        return receipts.get(timeout=1) != "returned"
    except queue.Empty:
        return True


class Wire:
    _ladder: Ladder  # of the link

    def __init__(self, line: Line, topology: Topology, me: str, host: str, post: Callable[[Heard], None]):
        self.link: Link | None = None
        self.trouble: Exception | None = None  # of the last attempt to connect
        self.company: bool | None = None  # whether others were listening when we first connected
        self.counts: dict[str, int] = {}
        self.to_count: list[str] = []
        self.followed_at = -SILENT  # when a run's event last reached a listener
        self._line, self._topology, self._me, self._host, self._post = line, topology, me, host, post
        self._outbox = queue.SimpleQueue[Callable[[Link], object] | None]()
        self._heard = self._complained = 0.0
        self._closing = False
        line.on_change = lambda: self._outbox.put(None)
        for work in (self._run, self._patrol):
            threading.Thread(target=work, name="wire", daemon=True).start()

    @property
    def problem(self) -> str:
        link = self.link
        return (BLOCKED if link.blocked else "") if link else str(self.trouble or "connecting")

    @property
    def stalled(self) -> list[str]:
        """The timer queues that give nothing back."""
        return [] if self.problem else self._ladder.stalled

    def publish(self, route: Route, message: Message, confirm: Confirm = lambda _: None) -> None:
        """`confirm` is called once, on any thread."""

        def publish(link: Link) -> None:
            try:
                link.publish([(route, message)], confirm)
            except BrokerUnavailable:
                confirm("lost")

        if self.problem or not self._soon(publish):
            confirm("lost")

    def cast(self, route: Route, message: Message) -> None:
        self._soon(lambda link: link.cast(route, message))

    def tell(self, heartbeat: Heartbeat) -> None:
        self.cast(self._topology.heartbeats, heartbeats.pack(heartbeat))

    def feed(self, event: Event) -> None:
        def confirm(receipt: Receipt) -> None:
            if receipt == "confirmed" and event.event in ("started", "succeeded"):
                self.followed_at = uptime()

        def publish(link: Link) -> None:
            if not link.blocked and link.unconfirmed < _MOST_WAITING:
                route = self._topology.feed(f"{event.event}.{event.job}")
                link.publish([(route, feed.pack(event, self._topology.app, self._host))], confirm)

        self._soon(publish)

    def _soon(self, action: Callable[[Link], object]) -> bool:
        if taken := bool(self.link) and self._outbox.qsize() < _MOST_WAITING:
            self._outbox.put(action)
        return taken

    def _run(self) -> None:
        while not self._closing:
            link = None
            try:
                self._set_up(link := self._line.link())
                self.link, self.trouble = link, None
                self._serve(link)
            except (BrokerUnavailable, UsageError) as error:
                self.link, self.trouble = None, error
                if link:
                    link.fail(str(error))
                time.sleep(2 if isinstance(error, BrokerRefused | UsageError) else 0.25)

    def _set_up(self, link: Link) -> None:
        topology, greeting = self._topology, heartbeats.pack(Ask(self._me))
        if self.company is None:
            self.company = has_listeners(link, topology)
        self._ladder = Ladder(link, topology, self._me)
        link.listen(self._hear, topology.heartbeats, topology.queries, self._ladder.way_back)
        self._heard = uptime()
        link.cast(topology.heartbeats, greeting)

    def _serve(self, link: Link) -> None:
        self._post(Ask(""))  # so that we report at once
        link.prepare(self._topology.feed())
        link.prepare(self._topology.dead)
        self._ladder.watch_strays(lambda recover: self._outbox.put(lambda _: recover()))
        while not link.problem:
            with contextlib.suppress(queue.Empty):
                if action := self._outbox.get(timeout=5):
                    action(link)
            link.check_confirms()
            if link.blocked:
                self._heard = uptime()
            elif uptime() > self._heard + SILENT:  # our own reports come back to us
                link.fail("our heartbeats no longer come back")
        raise BrokerUnavailable(f"the broker at {link.address} is unavailable: {link.problem}")

    def _hear(self, message: Message) -> None:
        if message.type == PROBE:
            self._ladder.hear(message)
            return
        self._heard = uptime()
        try:
            self._post((queries if message.type == queries.FORMAT else heartbeats).unpack(message))
        except Unreadable as error:
            if uptime() > self._complained + 60 or not self._complained:
                self._complained = uptime()
                text = f"ignored a foreign message in {self._topology.heartbeats.exchange}: {error}"
                self._post(Event("set aside", text=text, level=logging.WARNING))

    def _patrol(self) -> None:
        """What waits for the broker's answers, and so must not hold up the outbox."""
        waiting: list[str] = []
        while not self._closing:
            time.sleep(1)
            waiting = waiting or list(self.to_count)
            batch, waiting = waiting[:_COUNTED_AT_ONCE], waiting[_COUNTED_AT_ONCE:]
            with contextlib.suppress(BrokerUnavailable):
                if self.link:
                    self._ladder.tend()
                for name in batch:
                    if (link := self.link) and not link.blocked:
                        self.counts[name] = (link.count(name) or (0, 0))[0]
            if not self.link:
                self.counts = {}

    def close(self) -> None:
        """Gives what is waiting to be sent a moment to go."""
        self._closing = True
        if (link := self.link) and not link.blocked:
            sent = threading.Event()
            self._outbox.put(lambda _: sent.set())
            sent.wait(1)
            link.goodbye()
