"""The supervisor's own connection to the broker. It is kept on a thread, so that the main loop never waits for it."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable
from typing import Protocol

from actors.broker.confirms import Confirm, Receipt
from actors.broker.connection import Connection
from actors.broker.connector import Connector
from actors.broker.failures import BLOCKED
from actors.broker.notifying import publish_and_wait, send_wake_up
from actors.formats import Unreadable
from actors.linux import uptime
from actors.messages.envelope import PROBE, Message
from actors.messages.topology import Route, Topology
from actors.protocol import fleet_messages, queries
from actors.protocol.actor_messages import LogEntry
from actors.protocol.fleet_messages import NO_REQUEST_ID, FleetMessage, StatusRequest
from actors.protocol.orders import Orders
from actors.protocol.queries import Done, Query, Reply
from supervisor.fleet import feed
from supervisor.fleet.order_queue import OrderQueue, StoredOrders
from supervisor.fleet.peers import SILENT

Heard = FleetMessage | Query | Reply | Done | StoredOrders | LogEntry

_MOST_UNCONFIRMED = 20_000  # with this many unconfirmed publishes, events for the lifecycle feed are dropped
_CHECK_EVERY = 2.5
_REPEAT_WARNING_AFTER = 60.0
_FOLLOWED_FOR = 10.0


def has_listeners(connection: Connection, topology: Topology) -> bool:
    """Whether any supervisor is listening. It publishes a mandatory status request, which is returned if none is.

    Call it before you start listening yourself, or your own queue counts as a listener.
    """
    route = topology.heartbeats._replace(mandatory=True)
    request = fleet_messages.pack(StatusRequest(NO_REQUEST_ID))
    return publish_and_wait(connection, route, request, timeout=1) != "returned"


class Checks(Protocol):
    """The checks of the broker that share this connection. Both methods are called on other threads."""

    def attach(self, connection: Connection) -> None:
        """Starts to use a new connection, without publishing."""

    def hear_probe(self, probe: Message) -> None: ...


class FleetConnection:
    _checks: Checks
    _order_queue: OrderQueue  # made anew for each connection

    def __init__(self, connector: Connector, topology: Topology, me: str, host: str, post: Callable[[Heard], None]):
        """`me` is this supervisor's id. `post` hands what arrives to the main loop."""
        self.current: Connection | None = None
        self.trouble: Exception | None = None  # why the last attempt to connect failed
        self.has_peers: bool | None = None  # whether others were listening when we first connected
        self.is_first = False  # whether the current connection is the first that any supervisor of the app has made
        self.had_orders = False  # whether the broker held orders when we first connected
        self.is_closing = False
        self._connector = connector
        self._topology = topology
        self._me = me
        self._host = host
        self._post = post
        self._changed = threading.Event()
        self._orders: dict[str, Orders] = {}
        self._heard_at = 0.0
        self._warned_at = -math.inf
        self._unread_events = feed.UnreadEvents()
        self._feed_read_at = -math.inf  # when a feed event about a run last reached a listener
        connector.on_change = self._changed.set

    def start(self, checks: Checks) -> None:
        self._checks = checks
        threading.Thread(target=self._run, name="fleet", daemon=True).start()

    @property
    def problem(self) -> str:
        """Why nothing can be published now. Empty if all is well."""
        if connection := self.current:
            return BLOCKED if connection.blocked else ""
        return str(self.trouble or "connecting")

    @property
    def is_feed_followed(self) -> bool:
        """Whether someone, such as `tail`, listens to the lifecycle feed."""
        return uptime() < self._feed_read_at + _FOLLOWED_FOR

    # Any thread may call the methods below, and none of them blocks.

    def keep_orders(self, orders: dict[str, Orders]) -> None:
        """Asks the connection's thread to save these operators' orders in the broker's order queue."""
        self._orders = orders.copy()
        self._changed.set()

    def publish(self, route: Route, message: Message, confirm: Confirm = lambda _: None) -> None:
        """Publishes a message. `confirm` is called once, on any thread, with the broker's receipt or with "lost"."""
        if (connection := self.current) and not connection.blocked:
            connection.publish_soon(route, message, confirm)
        else:
            confirm("lost")

    def count(self, queue: str, tell: Callable[[tuple[int, int]], None]) -> None:
        """Counts a queue's messages and consumers.

        `tell` is called once, on any thread, with both, or (0, 0) if unknown.
        """
        if (connection := self.current) and not connection.blocked:
            connection.count_soon(queue, tell)
        else:
            tell((0, 0))

    def cast(self, route: Route, message: Message) -> None:
        """Publishes with no confirm. While we are not connected, the message is dropped."""
        if connection := self.current:
            connection.cast(route, message)

    def tell(self, message: FleetMessage) -> None:
        """Sends the message to every supervisor of the app, this one included."""
        self.cast(self._topology.heartbeats, fleet_messages.pack(message))

    def send_wake_up(self, jobs: Iterable[str]) -> None:
        if connection := self.current:
            send_wake_up(connection, self._topology, jobs)

    def publish_to_feed(self, entry: LogEntry) -> None:
        key = f"{entry.kind}.{entry.job}"

        def confirm(receipt: Receipt) -> None:
            self._unread_events.note_receipt(key, was_read=receipt != "returned")
            if receipt == "confirmed" and entry.kind in ("started", "succeeded"):
                self._feed_read_at = uptime()

        connection = self.current
        if connection and connection.unconfirmed < _MOST_UNCONFIRMED and self._unread_events.admit(key, uptime()):
            self.publish(self._topology.feed(key), feed.pack(entry, self._topology.app, self._host), confirm)

    def close(self) -> None:
        self.is_closing = True
        if (connection := self.current) and not connection.blocked:
            connection.close_gracefully()

    # On its own thread

    def _run(self) -> None:
        def use(connection: Connection) -> None:
            if not self.is_closing:
                self._set_up(connection)
                self._make_current(connection)
                self._serve(connection)

        def on_trouble(error: Exception) -> None:
            self.current = None
            self.trouble = error

        self._connector.keep_connected(use, on_trouble)

    def _make_current(self, connection: Connection) -> None:
        self.current = connection
        self.trouble = None

    def _set_up(self, connection: Connection) -> None:
        """Waits for few round trips, since other hosts may repeat our runs until we answer their queries again."""
        topology = self._topology
        routes = topology.heartbeats, topology.queries, topology.probes(self._me)
        for route in routes:
            connection.prepare_soon(route)
        # Every supervisor declares and consumes the catch-all queue, so its consumers are the other supervisors.
        counted = connection.count(topology.unrouted.queue)
        self.is_first = counted is None
        # This comes second, since looking for a missing queue closes the channel, and most apps have no order queue.
        self._order_queue = OrderQueue(connection, topology, self._post)
        # `attach` subscribes to the catch-all queue. Do that before our first publish, which an alarm may block. During
        # an alarm, this subscription is the only way for other hosts to see that we exist.
        self._checks.attach(connection)
        if self.has_peers is None:
            self.had_orders = self._order_queue.had_orders
            self._look_for_peers(connection, catch_all_consumers=counted[1] if counted else 0)
        connection.listen(self._hear, *routes)
        self._heard_at = uptime()
        connection.cast(topology.heartbeats, fleet_messages.pack(StatusRequest(self._me)))

    def _look_for_peers(self, connection: Connection, catch_all_consumers: int) -> None:
        """Sets `has_peers`, by publishing a request that any other supervisor would receive.

        If an alarm blocks that publish, we count the catch-all queue's consumers instead. We also make the connection
        `current` during the alarm, since actors must start and drain the queues to end it.
        """
        is_anyone_listening = has_listeners(connection, self._topology)
        self.has_peers = bool(catch_all_consumers) if connection.blocked else is_anyone_listening
        while connection.blocked and not connection.problem:
            self._make_current(connection)
            time.sleep(0.1)
        self.current = None

    def _serve(self, connection: Connection) -> None:
        self._post(StatusRequest(NO_REQUEST_ID))  # so that the main loop sends our report at once
        for route in self._topology.feed(), self._topology.dead:
            connection.prepare_soon(route)
        while not connection.problem:
            self._order_queue.keep(self._orders)
            self._changed.wait(_CHECK_EVERY)
            self._changed.clear()
            connection.check_confirms()
            if connection.blocked:
                self._heard_at = uptime()
            elif uptime() > self._heard_at + SILENT:  # we receive our own reports, so silence means a dead connection
                connection.fail("our heartbeats no longer come back")
        raise connection.lost()

    def _hear(self, message: Message) -> None:
        if message.type == PROBE:
            self._checks.hear_probe(message)
            return
        self._heard_at = uptime()
        unpack = queries.unpack if message.type == queries.FORMAT else fleet_messages.unpack
        try:
            self._post(unpack(message))
        except Unreadable as error:
            if uptime() > self._warned_at + _REPEAT_WARNING_AFTER:
                self._warned_at = uptime()
                text = f"ignored a foreign message in {self._topology.heartbeats.exchange}: {error}"
                self._post(LogEntry("set aside", text=text, level=logging.WARNING))
