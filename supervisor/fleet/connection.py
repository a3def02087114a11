"""The supervisor's own connection to the broker, kept on threads so that the main loop never waits for it."""

import contextlib
import logging
import queue
import threading
import time
from collections.abc import Callable

from actors.broker.confirms import Confirm, Receipt
from actors.broker.connection import Connection
from actors.broker.connector import Connector
from actors.broker.failures import BLOCKED
from actors.broker.messages import PROBE, Message
from actors.broker.topology import Route, Topology
from actors.errors import BrokerUnavailable
from actors.formats import Unreadable
from actors.process.linux import uptime
from actors.protocol import fleet_messages, queries
from actors.protocol.actor_messages import LogEntry
from actors.protocol.fleet_messages import FleetMessage, StatusRequest
from actors.protocol.orders import Orders
from actors.protocol.queries import Done, Query, Reply
from supervisor.broker_watch import stalls
from supervisor.broker_watch.catch_all import CatchAll
from supervisor.broker_watch.deleted_queues import DeletedQueues
from supervisor.broker_watch.notices import Notices
from supervisor.broker_watch.timer_queues import TimerQueues
from supervisor.fleet import feed
from supervisor.fleet.order_queue import OrderQueue, StoredOrders
from supervisor.fleet.peers import SILENT

Heard = FleetMessage | Query | Reply | Done | StoredOrders | LogEntry

_MOST_WAITING = 20_000
_COUNTED_AT_ONCE = 50
_CHECK_EVERY = 2.5


def has_listeners(connection: Connection, topology: Topology) -> bool:
    """Whether any supervisor listens, and so is worth waiting for. Call it before listening, or we count too."""
    receipts = queue.SimpleQueue[Receipt]()
    connection.publish(
        [(topology.heartbeats._replace(mandatory=True), fleet_messages.pack(StatusRequest("")))], receipts.put
    )
    try:
        return receipts.get(timeout=1) != "returned"
    except queue.Empty:
        return True


class FleetConnection:
    # These are made anew for each connection.
    _timer_queues: TimerQueues
    _catch_all: CatchAll
    _order_queue: OrderQueue

    def __init__(self, connector: Connector, topology: Topology, me: str, host: str, post: Callable[[Heard], None]):
        self.current: Connection | None = None
        self.trouble: Exception | None = None  # why the last attempt to connect failed
        self.has_peers: bool | None = None  # whether others were listening when we first connected
        self.is_first = False  # whether the current connection is the first that any supervisor of the app has made
        self.had_orders = False  # whether the broker held orders when we first connected
        self.tasks: dict[str, str] = {}  # the names of this host's tasks and subscribers, by queue
        self.counts: dict[str, int] = {}
        self.to_count: list[str] = []
        self.followed_at = -SILENT  # when a feed event about a run last reached a listener
        self._connector, self._topology, self._me, self._host, self._post = connector, topology, me, host, post
        self._changed = threading.Event()
        self._heard = self._complained = 0.0
        self._closing = False
        self._orders: dict[str, Orders] = {}
        self._notices = Notices(post)
        self._witnesses = DeletedQueues(topology, self._notices)
        self._stalled: list[str] = []
        self._stall = ""
        connector.on_change = self._changed.set
        for work in (self._run, self._poll_broker):
            threading.Thread(target=work, name="fleet", daemon=True).start()

    @property
    def problem(self) -> str:
        connection = self.current
        return (BLOCKED if connection.blocked else "") if connection else str(self.trouble or "connecting")

    @property
    def stalled(self) -> list[str]:
        """The timer queues whose probes have stopped coming back."""
        return [] if self.problem else self._stalled

    @property
    def probes(self) -> int:
        return self._timer_queues.probes if self.current else 0

    @property
    def stall(self) -> str:
        """Those in words, with the likely cause."""
        return "" if self.problem else self._stall

    @property
    def warnings(self) -> list[str]:
        """What is wrong in a broker that does answer."""
        return [*filter(None, [self.stall]), *self._notices.losses]

    def keep_orders(self, orders: dict[str, Orders]) -> None:
        self._orders = orders.copy()
        self._changed.set()

    def publish(self, route: Route, message: Message, confirm: Confirm = lambda _: None) -> None:
        """`confirm` is called once, on any thread."""
        if (connection := self.current) and not connection.blocked:
            connection.publish_soon(route, message, confirm)
        else:
            confirm("lost")

    def count(self, queue: str, tell: Callable[[tuple[int, int]], None]) -> None:
        """`tell` is called once, on any thread, with its messages and its consumers. Both are 0 if we cannot tell."""
        if (connection := self.current) and not connection.blocked:
            connection.count_soon(queue, tell)
        else:
            tell((0, 0))

    def cast(self, route: Route, message: Message) -> None:
        if connection := self.current:
            connection.cast(route, message)

    def tell(self, message: FleetMessage) -> None:
        self.cast(self._topology.heartbeats, fleet_messages.pack(message))

    def feed(self, entry: LogEntry) -> None:
        def confirm(receipt: Receipt) -> None:
            if receipt == "confirmed" and entry.kind in ("started", "succeeded"):
                self.followed_at = uptime()

        if (connection := self.current) and connection.unconfirmed < _MOST_WAITING:
            route = self._topology.feed(f"{entry.kind}.{entry.job}")
            self.publish(route, feed.pack(entry, self._topology.app, self._host), confirm)

    def _run(self) -> None:
        def use(connection: Connection) -> None:
            if not self._closing:
                self._set_up(connection)
                self.current, self.trouble = connection, None
                self._serve(connection)

        def on_trouble(error: Exception) -> None:
            self.current, self.trouble = None, error

        self._connector.keep_connected(use, on_trouble)

    def _set_up(self, connection: Connection) -> None:
        topology, greeting = self._topology, fleet_messages.pack(StatusRequest(self._me))
        self._timer_queues = TimerQueues(connection, topology, self._me)
        self._order_queue = OrderQueue(connection, topology, self._post)
        counted = connection.count(topology.unrouted.queue)  # every supervisor declares it
        self.is_first, rescuers = counted is None, counted[1] if counted else 0
        # Before the first publish, which an alarm may block: other hosts can then know of us only by this subscription.
        self._catch_all = CatchAll(connection, topology, self._host, lambda: self.tasks, self._notices)
        if self.has_peers is None:
            self.had_orders = self._order_queue.had_orders
            self._look_for_peers(connection, rescuers)
        connection.listen(self._hear, topology.heartbeats, topology.queries, self._timer_queues.probe_route)
        self._heard = uptime()
        connection.cast(topology.heartbeats, greeting)

    def _look_for_peers(self, connection: Connection, rescuers: int) -> None:
        """This is our first publish. If an alarm blocks it, the actors must start all the same, to drain the broker.

        Then we go by the `rescuers`, the consumers that the catch-all had before ours.
        """
        listeners = has_listeners(connection, self._topology)
        self.has_peers = bool(rescuers) if connection.blocked else listeners
        while connection.blocked and not connection.problem:
            self.current, self.trouble = connection, None
            time.sleep(0.1)
        self.current = None

    def _serve(self, connection: Connection) -> None:
        self._post(StatusRequest(""))  # a status request with no id makes us report at once
        for route in self._topology.feed(), self._topology.dead:
            connection.prepare_soon(route)
        while not connection.problem:
            self._order_queue.keep(self._orders)
            self._changed.wait(_CHECK_EVERY)
            self._changed.clear()
            connection.check_confirms()
            if connection.blocked:
                self._heard = uptime()
            elif uptime() > self._heard + SILENT:  # our own reports come back, so silence means a dead connection
                connection.fail("our heartbeats no longer come back")
        raise connection.lost()

    def _hear(self, message: Message) -> None:
        if message.type == PROBE:
            self._timer_queues.hear(message)
            return
        self._heard = uptime()
        try:
            self._post((queries if message.type == queries.FORMAT else fleet_messages).unpack(message))
        except Unreadable as error:
            if uptime() > self._complained + 60 or not self._complained:
                self._complained = uptime()
                text = f"ignored a foreign message in {self._topology.heartbeats.exchange}: {error}"
                self._post(LogEntry("set aside", text=text, level=logging.WARNING))

    def _poll_broker(self) -> None:
        """Counts and probes queues. That waits for the broker, so it has a thread of its own."""
        waiting: list[str] = []
        probed: tuple[Connection | None, float] = None, 0.0
        while not self._closing:
            time.sleep(1)
            waiting = waiting or list(self.to_count)
            batch, waiting = waiting[:_COUNTED_AT_ONCE], waiting[_COUNTED_AT_ONCE:]
            if not (connection := self.current):
                self.counts = {}
            elif connection.blocked:
                self._timer_queues.excuse()
            else:
                with contextlib.suppress(BrokerUnavailable):
                    self._catch_all.tend()
                    self._follow_stalls(connection)
                    if connection is not probed[0] or uptime() > probed[1] + stalls.PROBE_EVERY:
                        probed = connection, uptime()
                        self._timer_queues.probe()
                        lossless = [*self._topology.timer_queues(), self._topology.dead.queue, *self.tasks]
                        self._witnesses.tend(connection, lossless)
                    for name in batch:
                        self.counts[name] = (connection.count(name, fatal=False) or (0, 0))[0]

    def _follow_stalls(self, connection: Connection) -> None:
        if (stalled := self._timer_queues.stalled) != self._stalled:
            backlogs = {name: (connection.count(name, fatal=False) or (0, 0))[0] for name in self.tasks if stalled}
            self._stall = stalls.describe(stalled, backlogs) if stalled else ""
            self._stalled = stalled

    def close(self) -> None:
        self._closing = True
        if (connection := self.current) and not connection.blocked:
            connection.goodbye()
