"""Keeps the operators' orders in the broker, so that they outlast every host's state folder.

The queue has one active consumer, which holds the newest orders and acknowledges all that those cover. When it goes,
the broker hands them to the next supervisor. An app that has had no order has no such queue.
"""

import contextlib
from collections.abc import Callable

import msgspec

from actors.broker.confirms import Receipt
from actors.broker.connection import Connection
from actors.broker.messages import Message
from actors.broker.subscription import Subscription
from actors.broker.topology import Topology
from actors.errors import BrokerUnavailable
from actors.formats import Unreadable, decode
from actors.protocol.orders import Orders, covers

FORMAT = "perennial.orders.1"
_PREFETCH = 1000


class StoredOrders(msgspec.Struct):
    orders: dict[str, Orders]


class OrderQueue:
    def __init__(self, connection: Connection, topology: Topology, hear: Callable[[StoredOrders], None]) -> None:
        """It publishes nothing yet, so it can read during an alarm."""
        self._connection, self._route, self._hear = connection, topology.orders, hear
        self._subscription: Subscription | None = None
        self._sent: dict[str, Orders] = {}
        self.had_orders = any(connection.count(self._route.queue, fatal=False) or ())
        if self.had_orders:
            with contextlib.suppress(BrokerUnavailable):  # `keep` tries again
                self._subscribe().sync()

    def keep(self, orders: dict[str, Orders]) -> None:
        """Sees to it that the broker has these. To be called when they change, and now and then."""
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
        held: dict[int, dict[str, Orders]] = {}

        def deliver(message: Message, tag: int, *_: object) -> None:
            if (stored := _unpack(message)) is None:
                return  # held, so that a later release finds it whole
            self._hear(stored)
            spent = [older for older, orders in held.items() if covers(stored.orders, orders)]
            for older in spent:
                del held[older]
            if any(covers(orders, stored.orders) for orders in held.values()):
                spent.append(tag)
            else:
                held[tag] = stored.orders
            subscription.ack(*spent)

        subscription.consume(_PREFETCH, deliver)
        return subscription


def _unpack(message: Message) -> StoredOrders | None:
    try:
        return decode(msgspec.json.Decoder(StoredOrders), message.body) if message.type == FORMAT else None
    except Unreadable:
        return None
