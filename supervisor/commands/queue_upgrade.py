"""Gives a queue that 0.2.0 made today's arguments, and keeps its messages.

A queue's arguments cannot be changed, so the queue is deleted and made again. Meanwhile its messages wait in a holding
queue, which also takes whatever is sent to the queue. A message is acknowledged only once its copy is confirmed. So at
every step each message is in at least one of the two queues, and an interrupted upgrade can simply be run again.
"""

import contextlib
import queue
import time
from typing import NamedTuple

from msgspec.structs import replace

from actors.broker import trials
from actors.broker.connection import Connection
from actors.broker.publisher import publisher_for
from actors.definitions import AppDefinition
from actors.errors import PerennialError
from actors.messages.envelope import MARKER, Message, new_id
from actors.messages.headers import is_the_brokers
from actors.messages.topology import Binding, Route, entrance_of

_PREFETCH = 100
_POLL = 0.05  # seconds
_PATIENCE = 60.0  # seconds, for each answer or message from the broker
_MOVED = "x-perennial-moved"  # a header of the messages that we put in the holding queue


class InUse(PerennialError):
    """Another program consumes the queue, and may hold messages that we cannot see."""


class _Delivery(NamedTuple):
    message: Message
    tag: int
    redelivered: bool
    key: str


def upgrade(app: AppDefinition, connection: Connection, route: Route) -> bool:
    """Upgrades one queue, and returns whether it is now up to date.

    If another program consumes from the queue, it keeps its old arguments, and its messages are moved back.
    """
    holding = app.topology.holding(route.queue)
    connection.prepare(route, _PATIENCE)
    connection.prepare(holding, _PATIENCE)
    if route.queue in connection.declarations.outdated:
        with contextlib.suppress(InUse):
            _empty_and_delete(app, connection, route, holding)
        # Clear both connections' caches of declarations, so that they declare the queue and its bindings again.
        connection.declarations.forget()
        publisher_for(app.settings).connector.connection().declarations.forget()
        connection.prepare(route, _PATIENCE)
    _move_back(app, connection, route, holding)
    return route.queue not in connection.declarations.outdated


def _bindings(route: Route, queue: str) -> list[Binding]:
    """The route's bindings, made to lead to this queue."""
    return [need._replace(queue=queue) for need in route.needs if isinstance(need, Binding)]


def _empty_and_delete(app: AppDefinition, connection: Connection, route: Route, holding: Route) -> None:
    with contextlib.closing(_Mover(app, connection, entrance_of(route.queue), holding)) as mover:
        mover.move_backlog()  # first, so that the backlog stays ahead of new messages
        # Unbinding the queue does not keep new messages out, since a producer binds it again when it connects. So give
        # the holding queue the same bindings. A message that arrives just before the deletion is then in both queues.
        connection.prepare(holding._replace(needs=tuple(_bindings(route, holding.queue))), _PATIENCE)
        for binding in _bindings(route, route.queue):
            trials.unbind(connection, binding)
        mover.move_the_rest()
    trials.delete(connection, route.queue, _PATIENCE)


def _move_back(app: AppDefinition, connection: Connection, route: Route, holding: Route) -> None:
    entrance = entrance_of(route.queue)
    for binding in _bindings(route, holding.queue):
        trials.unbind(connection, binding)
    with contextlib.closing(_Mover(app, connection, holding, entrance)) as mover:
        mover.move_backlog()  # first, since a full queue would refuse the marker
        mover.move_the_rest()
    trials.unbind(connection, Binding(route.queue, entrance.exchange))  # the broker then deletes that exchange
    trials.delete(connection, holding.queue, _PATIENCE)


class _Mover:
    """Moves messages from one queue to another, in order and with their routing keys."""

    def __init__(self, app: AppDefinition, connection: Connection, source: Route, target: Route) -> None:
        self._publisher = publisher_for(app.settings)
        self._connection = connection
        self._source = source
        self._target = target
        self._is_moving_back = source.queue == app.topology.holding(target.queue).queue
        # A supervisor reads the broker's `x-death` header to decide where a message in the catch-all belongs.
        self._keeps_brokers_headers = app.topology.unrouted.queue in (source.queue, target.queue)
        self._both_queues_are_bound = False
        self._deliveries = queue.SimpleQueue[_Delivery]()
        self._last_progress = time.monotonic()
        self._subscription = connection.subscribe(source, lambda: None)
        self._subscription.consume(_PREFETCH, lambda *delivery: self._deliveries.put(_Delivery(*delivery)))

    def close(self) -> None:
        self._subscription.close()

    def move_backlog(self) -> None:
        """Moves about as many messages as wait now. More may keep coming."""
        left = self._count_waiting() + _PREFETCH
        while left > 0:
            moved = self._move_batch()
            if not moved and not self._count_waiting():
                return
            left -= len(moved)

    def move_the_rest(self) -> None:
        """Moves every message that reached the source queue before this call.

        A queue's count leaves out messages that are on their way to us. So we publish a marker message, and move
        messages until it arrives. A second marker then catches any message that another consumer took and has requeued.
        """
        self._both_queues_are_bound = True
        for _ in range(2):
            marker = Message(b"", MARKER, new_id())
            self._publisher.send([(self._source, marker)])
            while marker.id not in self._move_batch():
                self._count_waiting()  # raises if another consumer has come, which may have the marker
            self._count_waiting()

    def _count_waiting(self) -> int:
        """Returns the source queue's length. Raises `InUse` unless we are its only consumer."""
        while True:
            self._subscription.sync()
            messages, consumers = self._connection.count(self._source.queue, _PATIENCE) or (0, 0)
            if consumers > 1:
                raise InUse(f"Another program is reading {self._source.queue}. Stop it, and run `repair --yes` again.")
            if consumers == 1:  # 0 means that the queue was too busy to give real counts, so ask again
                return messages
            self._raise_if_stalled()
            time.sleep(_POLL)

    def _move_batch(self) -> list[str | None]:
        """Moves the messages delivered so far, and returns their ids.

        Marker messages are dropped and not moved, including any that an interrupted upgrade has left.
        """
        try:
            batch = [self._deliveries.get(timeout=_POLL)]
        except queue.Empty:
            self._raise_if_stalled()
            return []
        batch += [self._deliveries.get() for _ in range(self._deliveries.qsize())]
        self._publisher.send(
            (self._target._replace(key=delivery.key), self._copy(delivery))
            for delivery in batch
            if delivery.message.type != MARKER
        )
        self._subscription.ack(through=batch[-1].tag)
        self._last_progress = time.monotonic()
        return [delivery.message.id for delivery in batch]

    def _copy(self, delivery: _Delivery) -> Message:
        """Builds the message to publish in the target queue.

        It is marked as a possible duplicate (a twin) if the original may be in both queues, or may have run already.
        """
        headers = dict(delivery.message.headers or {})
        if self._is_moving_back:
            was_moved = headers.pop(_MOVED, False)
            may_be_in_both = not was_moved
        else:
            headers[_MOVED] = True
            may_be_in_both = self._both_queues_are_bound
        if not self._keeps_brokers_headers:
            headers = {name: value for name, value in headers.items() if not is_the_brokers(name)}
        copy = replace(delivery.message, headers=headers or None)
        return copy.as_twin() if may_be_in_both or delivery.redelivered else copy

    def _raise_if_stalled(self) -> None:
        if time.monotonic() > self._last_progress + _PATIENCE:
            raise PerennialError(f"{self._source.queue} has stopped delivering.")
