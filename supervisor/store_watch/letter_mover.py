"""Moves dead letters from their queue into the store, and acknowledges each only after the commit."""

from collections import deque
from collections.abc import Callable

from actors.broker.connection import Connection
from actors.broker.subscription import Subscription
from actors.errors import StoreUnavailable
from actors.linux import uptime
from actors.messages.envelope import MARKER, Message
from actors.messages.topology import QUIET, Topology
from actors.protocol.letters import letter_in
from actors.store import sql
from actors.store.database import Database
from actors.store.errors import Conflict
from actors.store.migrations import check_rights
from supervisor.store_watch import letter_rows

_BETWEEN_SUBSCRIPTIONS = 2.0


class LetterMover:
    """Consumes the dead letters' queue, and writes its letters to the store. It is not thread-safe.

    The queue has a single active consumer, so only one host moves letters at a time.
    """

    def __init__(self, db: Database, topology: Topology, prefetch: int, on_arrival: Callable[[], None]) -> None:
        self._db = db
        self._route = topology.dead
        self._prefetch = prefetch
        self._on_arrival = on_arrival
        self.subscription: Subscription | None = None
        self._arrived = deque[tuple[Message, int]]()
        self._subscribed = self._heard = -QUIET
        self._has_failed = False

    @property
    def has_letters(self) -> bool:
        return bool(self._arrived)

    def step(self, connection: Connection | None) -> int:
        """Stores one batch, and gives its size. It never waits for the broker. With no connection, it unsubscribes."""
        self._keep_subscribed(connection)
        batch = next(sql.in_batches(self._arrived.copy(), lambda each: len(each[0].body)), [])
        if not (batch and self.subscription):
            return 0
        try:
            letter_rows.store(self._db, [letter_in(message) for message, _ in batch if message.type != MARKER])
        except Conflict:
            raise
        except StoreUnavailable:  # requeue the letters, since another host may be able to reach the store
            self._has_failed = True
            self.stop()
            raise
        self.subscription.ack(through=batch[-1][1])
        for _ in batch:
            self._arrived.popleft()
        return len(batch)

    def _keep_subscribed(self, connection: Connection | None) -> None:
        """Subscribes if need be. It also renews a quiet subscription, since a cluster can silently drop a consumer."""
        now = uptime()
        if subscription := self.subscription:
            is_quiet = now > self._heard + QUIET and not self._arrived and not subscription.connection.blocked
            if subscription.connection is not connection or subscription.problem or is_quiet:
                self.stop()
        if self.subscription or not connection or connection.blocked:
            return
        # After a failure, we take letters again only once the store would accept them. Giving a letter back raises its
        # delivery count, and a policy may allow only a few deliveries.
        if self._has_failed:
            check_rights(self._db)
        if now >= self._subscribed + _BETWEEN_SUBSCRIPTIONS:
            self._subscribe(connection)

    def _subscribe(self, connection: Connection) -> None:
        arrived = self._arrived

        def deliver(message: Message, tag: int, *_: object) -> None:
            self._heard = uptime()
            arrived.append((message, tag))
            self._on_arrival()

        self._subscribed = self._heard = uptime()
        self._has_failed = False
        self.subscription = connection.subscribe(self._route, lambda: None)
        self.subscription.consume(self._prefetch, deliver)

    def stop(self) -> None:
        """Unsubscribes, which requeues the letters that have not been stored."""
        if self.subscription:
            self.subscription.close()
        self.subscription = None
        self._arrived = deque()
