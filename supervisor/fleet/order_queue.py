"""Keeps the operators' orders in the broker, so that they outlast every host's state folder.

Each message has all the orders that one supervisor knows. The queue has one active consumer. It leaves the newest
message unacknowledged, and acknowledges the older ones that add nothing to it. When that supervisor goes, the broker
delivers the newest message to the next. An app that has had no order has no such queue.
"""

import contextlib
from collections.abc import Callable

import msgspec

from actors.broker.confirms import Receipt
from actors.broker.connection import Connection
from actors.broker.subscription import Subscription
from actors.errors import BrokerUnavailable
from actors.formats import Unreadable, decode
from actors.messages.envelope import Message
from actors.messages.topology import Topology
from actors.protocol.orders import Orders, covers

FORMAT = "perennial.orders.1"
_PREFETCH = 1000


class StoredOrders(msgspec.Struct):
    orders: dict[str, Orders]


class OrderQueue:
    def __init__(self, connection: Connection, topology: Topology, hear: Callable[[StoredOrders], None]) -> None:
        """Starts to read any stored orders. It does not publish, so an alarm cannot block it."""
        self._connection = connection
        self._route = topology.orders
        self._hear = hear
        self._subscription: Subscription | None = None
        self._sent: dict[str, Orders] = {}
        self.had_orders = any(connection.count(self._route.queue, fatal=False) or ())
        if self.had_orders:
            with contextlib.suppress(BrokerUnavailable):  # `keep` tries again
                self._subscribe().sync()

    def keep(self, orders: dict[str, Orders]) -> None:
        """Publishes the orders, unless the broker has them. Call it when they change, and every few seconds."""
        if not (orders or self.had_orders) or self._connection.blocked:
            return
        if not self._subscription or self._subscription.problem:
            self._subscribe()
        if orders and orders != self._sent:
            self._sent = orders
            self._connection.publish_soon(
                self._route, Message(msgspec.json.encode(StoredOrders(orders)), FORMAT), self._confirm
            )

    def _confirm(self, receipt: Receipt) -> None:
        if receipt != "confirmed":
            self._sent = {}

    def _subscribe(self) -> Subscription:
        subscription = self._subscription = self._connection.subscribe(self._route, lambda: None)
        self._sent = {}  # the queue may have been deleted
        held: dict[int, dict[str, Orders]] = {}  # the unacknowledged messages, by delivery tag

        def deliver(message: Message, tag: int, *_: object) -> None:
            if (stored := _unpack(message)) is None:
                return  # perhaps a later release wrote it, so leave it unacknowledged for that release to read
            self._hear(stored)
            obsolete = [older for older, orders in held.items() if covers(stored.orders, orders)]
            for older in obsolete:
                del held[older]
            if any(covers(orders, stored.orders) for orders in held.values()):
                obsolete.append(tag)
            else:
                held[tag] = stored.orders
            subscription.ack(*obsolete)

        subscription.consume(_PREFETCH, deliver)
        return subscription


def _unpack(message: Message) -> StoredOrders | None:
    try:
        return decode(msgspec.json.Decoder(StoredOrders), message.body) if message.type == FORMAT else None
    except Unreadable:
        return None
