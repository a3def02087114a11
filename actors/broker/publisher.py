"""Confirmed sends, in batches, through the one connection that a process has to each broker."""

import atexit
import contextlib
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from actors import awaiting
from actors.broker.confirms import Receipt
from actors.broker.connection import Connection, Outgoing
from actors.broker.connector import Connector
from actors.broker.failures import BLOCKED, as_ours, describe, event_refused, forbids, task_refused
from actors.broker.rpc import SHORT_WAIT
from actors.errors import BrokerRefused, BrokerUnavailable, QueueFull
from actors.lazy import to_thread
from actors.lifecycle import STOPPING
from actors.messages.envelope import Message
from actors.messages.topology import EVENTS, Route, to_subscriber
from actors.settings import Settings

FAIL_FAST_FOR = 2.0  # seconds for which sends raise at once, after the connection has failed
_FALLBACK_LIFETIME = 30.0  # seconds for which an actor's sends use a second connection; see `leave_node`
_BATCH = 500
_BATCH_BYTES = 4 * 2**20
_BATCHES_AHEAD = 4  # how many batches may be unconfirmed before a send waits
SEND_TIMEOUT = 4.0  # seconds, on each node that is tried
_MOST_NODES = 3
_TIME_TO_EXPLAIN = 0.5  # for asking the broker why a send has failed


class _Failure(NamedTuple):
    """A recent failure of the connection, which sends raise at once until the time `until`."""

    error: BrokerUnavailable
    until: float
    connection: Connection | None  # if the connector has a different one, the broker is back


class Publisher:
    def __init__(self, connector: Connector) -> None:
        self.connector = connector
        self._failure: _Failure | None = None
        self._fallback: Connector | None = None

    def connection(self, timeout: float) -> Connection:
        return (self._fallback or self.connector).connection(timeout)

    def leave_node(self, connection: Connection, problem: str) -> None:
        """Moves sends to another node of the cluster, since this node may be cut off from the rest.

        Replacing a connection that has consumers would requeue the messages of its runs. So it is kept, and sends use a
        second connection for `_FALLBACK_LIFETIME`. By then the consumers have checked the node themselves, and have
        moved if they must.
        """
        if not connection.has_consumers:
            connection.fail(problem)
            return
        connection.replace_publishing_channel(problem, if_older_than=0)
        if not self._fallback:
            self._fallback = self.connector.to_next_node()
            closing = threading.Timer(_FALLBACK_LIFETIME, self._close_fallback)
            closing.daemon = True
            closing.start()

    def _close_fallback(self) -> None:
        fallback = self._fallback
        self._fallback = None
        if fallback:
            time.sleep(SEND_TIMEOUT)  # for the sends that are under way on it
            fallback.close()

    def send(self, messages: Iterable[Outgoing]) -> None:
        """Publishes the messages, and waits for all their confirms. Raises if there is no progress for a while."""
        failure = self._failure
        if failure and time.monotonic() < failure.until and self.connector.latest in (None, failure.connection):
            raise type(failure.error)(*failure.error.args)
        ahead: list[Batch] = []
        confirmed = 0
        try:
            for batch in _batches(messages):
                ahead.append(Batch(self, batch))
                ahead[-1].publish()
                if len(ahead) > _BATCHES_AHEAD:
                    ahead[0].wait()
                    confirmed += ahead.pop(0).size
            for waiting in ahead:
                waiting.wait()
        except BrokerUnavailable as error:
            for waiting in ahead:
                arrived = waiting.confirmed
                confirmed += arrived
                if arrived < waiting.size:
                    break
            error.confirmed = confirmed
            raise

    async def send_async(self, outgoing: Outgoing) -> None:
        """Like `send`, for one message. It needs a thread only to connect, to declare the route, or after trouble."""
        connection = (self._fallback or self.connector).latest
        is_ready = (
            connection
            and not (connection.problem or self.connector.alarm)
            and connection.may_publish
            and connection.declarations.is_declared(outgoing[0])
        )
        batch = Batch(self, [outgoing])
        if connection and is_ready and batch.publish_on(connection):
            await batch.wait_async()
        else:
            await to_thread(self.send, [outgoing])

    def fail_fast(self, error: BrokerUnavailable) -> BrokerUnavailable:
        """Makes sends raise this connection error at once for `FAIL_FAST_FOR` seconds. Returns the error."""
        self._failure = _Failure(type(error)(*error.args), time.monotonic() + FAIL_FAST_FOR, self.connector.latest)
        return error


class Batch:
    """Messages that are published together. Any that are returned or lost are published again, with the same ids."""

    def __init__(self, publisher: Publisher, messages: list[Outgoing]) -> None:
        self.size = len(messages)
        self._deadline = 0.0  # set by `publish`
        self._publisher = publisher
        self._messages = messages  # only those of the latest try
        self._places: Sequence[int] = range(self.size)  # where each of those messages is in the batch
        self._receipts = _Receipts(self.size)
        self._nodes_tried = 1
        self._was_refused = False
        self._seen_with_messages = set[str]()

    @property
    def confirmed(self) -> int:
        """How many messages at the start of the batch are confirmed, with no gap."""
        receipts = zip(self._places, self._receipts.each, strict=True)
        return next((place for place, receipt in receipts if receipt != "confirmed"), self.size)

    def publish(self) -> None:
        self._restart_timeout()
        self._publish()
        self._time_left = self._deadline - time.monotonic()

    def publish_on(self, connection: Connection) -> bool:
        """Publishes from a coroutine, on routes that are declared. Returns False if nothing could be published."""
        import asyncio

        self._restart_timeout()
        self._connection = connection
        self._earlier_error = connection.publishing_error
        try:
            connection.publish_declared(self._messages, self._receipts.confirms(), asyncio.get_running_loop().call_soon)
        except BrokerUnavailable:
            return False
        return True

    def _publish(self) -> None:
        while True:
            try:
                connection = self._connection = self._publisher.connection(self._deadline - time.monotonic())
            except BrokerUnavailable as error:
                self._publisher.fail_fast(error)
                raise
            if self._waits_for_alarm(connection):
                self._restart_timeout()
                time.sleep(SHORT_WAIT)
                continue
            if not connection.may_publish:
                raise self._publisher.fail_fast(BrokerUnavailable(BLOCKED))
            self._earlier_error = connection.publishing_error
            try:
                connection.publish_each(
                    self._messages, self._receipts.confirms(), max(0.1, self._deadline - time.monotonic())
                )
            except BrokerRefused:
                raise
            except BrokerUnavailable as error:
                if self._is_late():
                    self._try_next_node(f"{error}, while declaring the route to {_name(self._messages[0][0])}")
                time.sleep(SHORT_WAIT)
            else:
                return

    def wait(self) -> None:
        self._deadline = time.monotonic() + self._time_left
        self._wait_until_deadline()

    async def wait_async(self) -> None:
        """Waits on the event loop for prompt confirms. Anything else is dealt with on a thread."""
        receipts = self._receipts
        await awaiting.until_called(receipts.call_when_complete, briefly=True)
        if receipts.complete.locked() or receipts.failed:
            await to_thread(self._wait_until_deadline)

    def _wait_until_deadline(self) -> None:
        while True:
            connection = self._connection
            receipts = self._receipts
            complete = receipts.complete.acquire(timeout=SHORT_WAIT)
            if complete and not receipts.failed:
                return
            if self._waits_for_alarm(connection):
                self._restart_timeout()
                hopeless = False
            else:
                hopeless = connection.blocked or self._is_late()
            if not (complete or hopeless or connection.problem):
                continue
            self._keep_unconfirmed()
            if not self._messages:
                return  # the last confirm has only just come
            if hopeless:
                self._try_next_node(self._why_unconfirmed())
            time.sleep(SHORT_WAIT)
            self._publish()

    def _is_late(self) -> bool:
        return time.monotonic() + 0.2 > self._deadline

    def _restart_timeout(self) -> None:
        self._deadline = time.monotonic() + SEND_TIMEOUT

    def _waits_for_alarm(self, connection: Connection) -> bool:
        """Whether there is an alarm that this send waits out. That time does not count towards its timeout."""
        connector = self._publisher.connector
        return (connection.blocked or connector.alarm) and connector.waits_out_alarms and not STOPPING.is_set()

    def _try_next_node(self, problem: str) -> None:
        """Moves to another node, since a node that is cut off confirms nothing. Raises if none is left."""
        if self._connection.blocked or self._nodes_tried >= min(self._publisher.connector.nodes, _MOST_NODES):
            raise self._give_up(problem) from None
        self._publisher.leave_node(self._connection, problem)
        self._nodes_tried += 1
        self._restart_timeout()

    def _keep_unconfirmed(self) -> None:
        """Keeps only the unconfirmed messages, for the next try. Raises if one of them must not be tried again."""
        connection = self._connection
        error = self._new_error()
        places = list[int]()
        messages = list[Outgoing]()
        refusing = set[str]()
        for place, (route, message), receipt in zip(self._places, self._messages, self._receipts.each, strict=True):
            if receipt == "confirmed":
                continue
            routes = [route]
            if receipt == "refused" and route.exchange == EVENTS:
                message = message.as_twin()
                routes = self._routes_for_refused_event(route, message)
            elif receipt == "refused":
                refusing.add(route.queue)
            elif receipt != "returned":
                if error and forbids(error, route, message):
                    raise as_ours(error, connection.address)
                message = message.as_twin()  # the first try may have arrived too
            places += [place] * len(routes)
            messages += [(each, message) for each in routes]
        self._raise_if_full(refusing)
        self._places, self._messages, self._receipts = places, messages, _Receipts(len(messages))

    def _raise_if_full(self, refusing: set[str]) -> None:
        """Raises `QueueFull` if a queue has refused a message after we saw other messages in it.

        A refusal alone proves nothing. A queue refuses messages too while another client is still creating it, or while
        it has no leader, but then it looks empty.
        """
        if full := refusing & self._seen_with_messages:
            raise task_refused(min(full))
        self._seen_with_messages |= {queue for queue, depth in self._depths(sorted(refusing)).items() if depth}
        self._was_refused = bool(refusing)

    def _routes_for_refused_event(self, event: Route, twin: Message) -> list[Route]:
        """Returns the routes on which to retry a refused event: those to subscribers' queues that are being created.

        Raises `QueueFull` if there is no such queue, or if another of this app's subscribers is full. To find that out,
        it sends those others the event again, marked as a possible duplicate.
        """
        depths = self._depths(event.queues)
        is_new = self._connection.declarations.may_be_unfinished
        unfinished = [queue for queue, depth in depths.items() if is_new(queue) and not depth]
        if not unfinished:
            raise event_refused(event.key, depths)
        others = [queue for queue, depth in depths.items() if depth != 0 and queue not in unfinished]
        if others:
            try:
                self._publisher.send((to_subscriber(event, queue), twin) for queue in others)
            except QueueFull:
                raise event_refused(event.key, depths) from None
        return [to_subscriber(event, queue) for queue in unfinished]

    def _new_error(self) -> Exception | None:
        """The error that closed the publishing channel during the latest try, if any."""
        error = self._connection.publishing_error
        return None if error is self._earlier_error else error

    def _why_unconfirmed(self) -> str:
        route = self._messages[0][0]
        if self._was_refused:
            return f"{route.queue} refuses messages although it looks empty. Most likely it has no leader yet"
        cause = f": {describe(error)}" if (error := self._new_error()) else " in time"
        return f"the broker at {self._connection.address} did not confirm a message for {_name(route)}{cause}"

    def _give_up(self, problem: str) -> BrokerUnavailable:
        """Replaces the channel or the connection, so that later sends may work. Returns the error to raise."""
        connection = self._connection
        if connection.blocked:
            return self._publisher.fail_fast(BrokerUnavailable(BLOCKED))
        down = connection.problem or (None if connection.ping(_TIME_TO_EXPLAIN) else "no answer in time")
        # Keep a connection that has consumers, since replacing it would requeue their messages. If it is dead, AMQP
        # heartbeats will show that.
        if connection.has_consumers:
            connection.replace_publishing_channel(problem, if_older_than=SEND_TIMEOUT / 2)
        else:  # the next connection tries another of a cluster's nodes
            connection.fail(down or problem)
        if down:
            return self._publisher.fail_fast(
                BrokerUnavailable(f"the broker at {connection.address} is unavailable: {down}")
            )
        return BrokerUnavailable(problem)

    def _depths(self, queues: list[str]) -> dict[str, int | None]:
        """How many messages wait in each queue, with None where the broker did not say in time."""
        deadline = time.monotonic() + _TIME_TO_EXPLAIN
        depths: dict[str, int | None] = dict.fromkeys(queues)
        with contextlib.suppress(BrokerUnavailable):
            for name in depths:
                if (left := deadline - time.monotonic()) > 0:
                    depths[name] = (self._connection.count(name, left, fatal=False) or (0, 0))[0]
        return depths


def _batches(messages: Iterable[Outgoing]) -> Iterator[list[Outgoing]]:
    messages = iter(messages)
    while True:
        batch = []
        size = 0
        for outgoing in itertools.islice(messages, _BATCH):
            batch.append(outgoing)
            size += len(outgoing[1].body)
            if size > _BATCH_BYTES:
                break
        if not batch:
            return
        yield batch


# Keyed by pid as well as by broker, since a server such as uWSGI forks without calling Python's fork hooks.
_publishers: dict[tuple[int, str | None], Publisher] = {}
_inherited: list[Publisher] = []


def publisher_for(settings: Settings) -> Publisher:
    """The process's one publisher for this broker. An actor's consumers share its connection with handlers' sends."""
    key = os.getpid(), settings.broker
    if publisher := _publishers.get(key):
        return publisher
    _drop_inherited()
    return _publishers.setdefault(key, Publisher(Connector(settings)))


def _drop_inherited() -> None:
    """In a forked child, closes its copies of the parent's sockets, so that it makes connections of its own."""
    for pid, broker in list(_publishers):
        if pid != os.getpid() and (publisher := _publishers.pop((pid, broker), None)):
            if connection := publisher.connector.latest:
                connection.close_socket()
            _inherited.append(publisher)  # kept, so that no finalizer touches what the parent still uses


@atexit.register
def _close_all() -> None:
    _drop_inherited()
    for publisher in list(_publishers.values()):
        publisher.connector.close()


os.register_at_fork(after_in_child=_drop_inherited)


def _name(route: Route) -> str:
    return f"the subscribers of {route.key}" if route.exchange == EVENTS else route.queue


class _Receipts:
    """The receipts of one try. pika's I/O thread fills them in."""

    def __init__(self, count: int) -> None:
        self.each: list[Receipt | None] = [None] * count
        self.failed = False
        self._left = itertools.count(count - 1, -1)
        self.complete = threading.Lock()  # released when the last receipt has come
        self.complete.acquire()
        self._then: Callable[[], None] | None = None

    def call_when_complete(self, function: Callable[[], None]) -> None:
        """The function may be called twice, and on any thread."""
        self._then = function
        if not self.complete.locked():
            function()

    def confirms(self) -> list[Callable[[Receipt], None]]:
        return [partial(self._add, index) for index in range(len(self.each))]

    def _add(self, index: int, receipt: Receipt) -> None:
        self.each[index] = receipt
        self.failed |= receipt != "confirmed"
        if not next(self._left):
            self.complete.release()
            if self._then:
                self._then()
