"""One connection to the broker.

Publishes, confirms and deliveries are handled on pika's I/O thread, so no callback given to a connection may wait for
anything. We use pika's plain channels, since its thread-safe ones would add a thread and a hand-over to each message.
"""

import contextlib
import itertools
import logging
import re
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from queue import SimpleQueue
from typing import Any

import pika
from pika import exceptions

from actors.broker.channels import CastChannel, Outgoing, message_of
from actors.broker.confirm_channel import ConfirmChannel, Defer
from actors.broker.confirms import Confirm
from actors.broker.declarations import Declarations
from actors.broker.failures import BLOCKED, as_ours, describe, too_old
from actors.broker.pika_private import ConsumerChannel, Internals
from actors.broker.rpc import Request, Rpc
from actors.broker.subscription import Subscription
from actors.errors import BrokerRefused, BrokerUnavailable, UsageError
from actors.messages.envelope import Message, new_id
from actors.messages.topology import BELOW_OTHERS, QUIET, Route
from actors.settings.addresses import Address

__all__ = ["Connection", "Outgoing"]

PATIENCE = 10.0  # seconds to wait for an answer from the broker
OLDEST_RABBITMQ = (3, 10)
_NUMBER = re.compile(r"\d+")

# pika logs a traceback for each failed connect. We report the cause ourselves, once.
if logging.getLogger("pika").level == logging.NOTSET:
    logging.getLogger("pika").setLevel(logging.CRITICAL)


class Connection:
    """A connection to one broker node. After any error, `problem` says what it was, and it must be replaced.

    An error in publishing with confirms is the exception, and goes only to the caller. Handlers publish on their
    actor's connection, and replacing it would requeue the messages of all the actor's runs.
    """

    def __init__(self, address: Address, name: str, timeout: float, on_change: Callable[[], None]) -> None:
        self.address = address
        self.has_consumers = False
        self.has_other_nodes = False  # whether the broker's URL names other nodes of a cluster
        self.blocked = False  # we published during an alarm, so the broker reads nothing from us until that is over
        self.alarm = False  # we know of an alarm, so nothing may be published
        self.served: dict[str, float] = {}  # by queue: when it last delivered a message or accepted a consumer
        self._abandoned = False
        self._on_change = on_change
        self._unanswered: set[Callable[[Exception | None], None]] = set()  # callbacks that await the broker's answer
        self._problem: str | None = None
        self._held_back: dict[int, list[Callable[[], None]]] = {}  # by thread, while it is inside `together`
        refused: list[Any] = []
        try:
            with self._translated():
                self._connection = pika.Connection(
                    _parameters_for(address, name, timeout),
                    on_open_error_callback=lambda inner, _: refused.append(inner),
                    on_close_callback=lambda _, reason: self._closed(reason),
                    timeout=timeout + 0.2,
                    work_queue_maxsize=0,  # a full queue would stop the heartbeat
                )
        finally:
            for inner in refused:
                _close_poller(inner)
        try:
            self._internals = Internals(self._connection)
        except UsageError:
            self._connection.abort(0)
            raise
        self._plain = self._internals.plain
        self.rpc = Rpc(self._plain, self.schedule)
        self.declarations = Declarations(self.rpc)
        self._confirming = ConfirmChannel(self._plain, self.schedule, self.declarations)
        self._casting = CastChannel(self._plain, self._on_channel_close)
        server: dict[str, Any] = self._plain.server_properties or {}
        self.version = tuple(map(int, _NUMBER.findall(str(server.get("version")))[:3]))
        try:
            if server.get("product") == "RabbitMQ" and self.version < OLDEST_RABBITMQ:
                raise too_old(address, server["version"])
            with self._translated():
                self._connection.add_on_connection_blocked_callback(lambda *_: self._block(True))
                self._connection.add_on_connection_unblocked_callback(lambda *_: self._block(False))
        except BrokerUnavailable:
            self.close()
            raise

    @property
    def problem(self) -> str | None:
        # A blocked connection is kept whatever has failed, since a new one would be blocked at its first publish too.
        return None if self.blocked and self.is_open and not self._abandoned else self._problem

    @property
    def is_open(self) -> bool:
        return self._plain.is_open

    @property
    def most_channels(self) -> int:
        return self._plain.params.channel_max

    @property
    def may_publish(self) -> bool:
        return not (self.blocked or self.alarm)

    def lost(self) -> BrokerUnavailable:
        """The error to raise once the connection has a `problem`."""
        return BrokerUnavailable(f"the broker at {self.address} is unavailable: {self.problem}")

    def check_confirms(self) -> None:
        """Reports stuck publishes as lost, and notices a crash of pika's I/O thread. Call it regularly.

        A cluster can leave publishes unconfirmed for ever when a node dies.
        """
        if not self._internals.io_thread.is_alive():  # pika tells nobody if it crashes
            self._abandoned = True
            self.fail("pika's I/O thread has ended")
        if self.unconfirmed:
            with contextlib.suppress(BrokerUnavailable):
                self.schedule(lambda: self._confirming.give_up_if_stalled(PATIENCE, excused=self.blocked))

    def replace_publishing_channel(self, problem: str, *, if_older_than: float) -> None:
        """Replaces the publishing channel after a confirm never came. Its unconfirmed publishes become "lost".

        A channel with none, or one opened in the last `if_older_than` seconds, is kept.
        """
        with contextlib.suppress(BrokerUnavailable):
            self.schedule(lambda: self._confirming.replace_if_older(if_older_than, problem))

    def fail(self, problem: str) -> None:
        """Marks the connection as one to replace. It keeps the first problem, and does not close the socket."""
        self._problem = self._problem or problem
        self._on_change()

    def abandon(self) -> None:
        """Gives up a blocked connection, so that a new one can consume. The broker notices within two heartbeats."""
        self._abandoned = True
        self.fail(BLOCKED)

    def _block(self, blocked: bool) -> None:
        self.blocked = blocked
        self._on_change()

    def _closed(self, reason: BaseException) -> None:
        self.fail(describe(reason))
        if confirming := getattr(self, "_confirming", None):  # the connection can end before we have made one
            confirming.close()
        self._lose_unanswered()

    def _lose_unanswered(self) -> None:
        """Fails the callbacks that still wait, since pika's I/O thread may end without running what was scheduled."""
        for go_on in self._unanswered.copy():
            go_on(ConnectionError())

    def schedule(self, function: Callable[[], None]) -> None:
        """Has pika's I/O thread call a function. An error in it fails the connection, and not the thread."""

        def guarded() -> None:
            try:
                function()
            except Exception as error:
                self.fail(describe(error))

        if self._held_back and (calls := self._held_back.get(threading.get_ident())) is not None:
            calls.append(guarded)
            return
        try:
            self._connection.add_callback_threadsafe(guarded)
        except Exception as error:
            raise self._failure(error) from None

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """Holds back what this thread sends until the block ends, so the block must not wait for an answer.

        Sending it all together wakes pika's I/O thread and the broker only once.
        """
        self._held_back[threading.get_ident()] = calls = list[Callable[[], None]]()

        def make_calls() -> None:
            for call in calls:
                call()

        try:
            yield
        finally:
            del self._held_back[threading.get_ident()]
            try:
                if calls:
                    self.schedule(make_calls)
            except BrokerUnavailable:
                self._lose_unanswered()

    def open_channel(self, on_open: Callable[[ConsumerChannel], None]) -> ConsumerChannel:
        """Opens a channel to consume on. Only pika's I/O thread may call this, or `call_later`."""
        return self._internals.open_consumer_channel(on_open)

    def call_later(self, seconds: float, function: Callable[[], None]) -> None:
        self._plain.ioloop.call_later(seconds, function)

    def _on_channel_close(self, _: object, reason: BaseException) -> None:
        if isinstance(reason, exceptions.ChannelClosedByBroker):
            self.fail(describe(reason))

    @contextlib.contextmanager
    def _translated(self, *, fatal: bool = True) -> Iterator[None]:
        """Turns pika's errors into ours. Unless `fatal` is false, an error also fails the connection."""
        try:
            yield
        except BrokerUnavailable:
            raise
        except Exception as error:  # pika's failures share no base class
            raise self._failure(error, fatal=fatal) from None

    def _failure(self, error: Exception, *, fatal: bool = True) -> BrokerUnavailable:
        if fatal or not self._connection.is_open:
            self.fail(BLOCKED if self.blocked else describe(error))
        return BrokerUnavailable(BLOCKED) if self.blocked else as_ours(error, self.address)

    def prepare(self, route: Route, timeout: float = PATIENCE, *, fatal: bool = True) -> None:
        """Declares what a route needs, unless this connection has done so."""
        if self.declarations.is_declared(route):
            return
        if self.blocked:
            raise BrokerUnavailable(BLOCKED)
        with self._translated(fatal=fatal):
            self.declarations.declare(route, timeout)

    def prepare_soon(self, route: Route, done: Callable[[Exception | None], None] = lambda _: None) -> None:
        """Like `prepare`, without waiting. `done` is called with any error, unless the broker never answers."""
        try:
            self.schedule(lambda: self.declarations.start(route, done))
        except BrokerUnavailable as error:
            done(error)

    def cast(self, route: Route, message: Message) -> None:
        """Publishes with no confirm, and without waiting."""

        def declared(error: Exception | None) -> None:
            if error:
                self.fail(str(as_ours(error, self.address)))
            else:
                self._casting.publish((route, message))

        if self.may_publish:
            self.prepare_soon(route, declared)

    def publish_soon(self, route: Route, message: Message, confirm: Confirm) -> None:
        """Like `publish`, but it neither waits nor raises. On a failure, `confirm` gets the receipt "lost"."""
        # `go_on` refers to itself, so only the garbage collector frees it. It pops the message from `unsent`, so that a
        # large message is freed sooner.
        once = threading.Lock()
        unsent = [message]

        def go_on(error: Exception | None) -> None:
            self._unanswered.discard(go_on)
            if once.acquire(blocking=False):
                outgoing = route, unsent.pop()
                try:
                    if error or not self.may_publish:
                        raise ConnectionError
                    self._confirming.publish([outgoing], [confirm])
                except ConnectionError:
                    confirm("lost")

        if self.declarations.is_declared(route):
            go_on(None)
            return
        self._unanswered.add(go_on)
        self.prepare_soon(route, go_on)
        with contextlib.suppress(BrokerUnavailable):
            self.schedule(lambda: self.call_later(PATIENCE, lambda: go_on(TimeoutError())))

    def publish(self, batch: Sequence[Outgoing], confirm: Confirm, timeout: float = PATIENCE) -> None:
        """Publishes, and calls `confirm` once for each message, in any order. If it raises, nothing was published.

        It does not wait for the confirms. It waits only to declare the routes, and `timeout` applies to that.
        """
        self.publish_each(batch, itertools.repeat(confirm), timeout)

    def publish_each(self, batch: Sequence[Outgoing], confirms: Iterable[Confirm], timeout: float = PATIENCE) -> None:
        """Like `publish`, with a `Confirm` of its own for each message."""
        prepared = None
        self._confirming.open_soon()
        for route, _ in batch:
            if route is not prepared:
                self.prepare(route, timeout, fatal=False)
                prepared = route
        self.publish_declared(batch, confirms)

    def publish_declared(
        self, batch: Sequence[Outgoing], confirms: Iterable[Confirm], defer: Defer | None = None
    ) -> None:
        """Like `publish_each`, for routes that have been declared. It never waits."""
        try:
            self._confirming.publish(batch, confirms, defer)
        except ConnectionError as error:
            raise self._failure(error) from None

    @property
    def unconfirmed(self) -> int:
        return self._confirming.unconfirmed

    @property
    def publishing_error(self) -> Exception | None:
        """Why the publishing channel was last replaced, which made its open publishes "lost"."""
        return self._confirming.last_error

    def subscribe(self, route: Route, on_change: Callable[[], None] | None = None) -> Subscription:
        """A channel on which to consume the queue that a route leads to."""
        self.has_consumers = True
        return Subscription(self, route, on_change)

    def prove_service(self, route: Route) -> None:
        """Checks that this node is not cut off from its cluster, and fails the connection if it is.

        The check subscribes for a moment to the queue of `route`, so the order of that queue's messages must not
        matter. It is skipped if any queue has answered lately. Use it where the caller may not subscribe to its own
        queue.
        """
        if any(at > time.monotonic() - QUIET / 2 for at in self.served.copy().values()):
            return
        with self.together():
            subscription: Subscription = self.subscribe(route, lambda: subscription.close())
            subscription.consume(1, lambda *_: None, BELOW_OTHERS)

    def listen(self, deliver: Callable[[Message], None], *routes: Route) -> Callable[[], None]:
        """Calls `deliver` with each message on these routes, through an exclusive queue.

        When that queue is full, it drops its oldest messages. Returns a function that stops listening.
        """
        name = f"{routes[0].exchange}.listener.{new_id()[:12]}"
        self.has_consumers = True
        answers = SimpleQueue[Any]()
        channels = list[ConsumerChannel]()

        def receive(_channel: object, _method: object, properties: Any, body: bytes) -> None:
            deliver(message_of(properties, body))

        def subscribe(channel: ConsumerChannel) -> None:
            channels.append(channel)
            channel.add_on_cancel_callback(lambda _: self.fail(f"{name} has gone") if channels else None)
            # Only the last request asks for an answer. If an earlier one is refused, the channel closes.
            channel.queue_declare(name, exclusive=True, arguments={"x-queue-type": "classic", "x-max-length": 10_000})
            for route in routes:
                channel.queue_bind(name, route.exchange, route.key)
            channel.basic_consume(name, receive, auto_ack=True, callback=answers.put)

        def closed(channel: object, reason: BaseException) -> None:
            self._on_channel_close(channel, reason)
            answers.put(reason)

        def stop() -> None:
            self.schedule(channels.pop().close_without_cancelling)
            if self.blocked or self.problem:  # no answer would come, and the queue goes with the connection
                self.abandon()
            else:
                self.delete(name)

        for route in routes:
            self.prepare(route)
        with self._translated():
            self.schedule(lambda: self.open_channel(subscribe).add_on_close_callback(closed))
            self.rpc.wait(answers, PATIENCE)
        return stop

    def count(self, queue: str, timeout: float = PATIENCE, *, fatal: bool = True) -> tuple[int, int] | None:
        """A queue's waiting messages and its consumers, or None if there is no such queue."""
        with self._translated(fatal=fatal):
            found = self._find(
                queue, lambda channel, done: channel.queue_declare(queue, passive=True, callback=done), timeout
            )
        return (found.message_count, found.consumer_count) if found else None

    def count_soon(self, queue: str, tell: Callable[[tuple[int, int]], None]) -> None:
        """Like `count`, but it neither waits nor raises. It calls `tell` once, with zeros if there is no answer."""
        once = threading.Lock()

        def done(answer: Any) -> None:
            self._unanswered.discard(done)
            if once.acquire(blocking=False):
                is_known = not isinstance(answer, Exception)
                tell((answer.method.message_count, answer.method.consumer_count) if is_known else (0, 0))

        def ask() -> None:
            self.call_later(PATIENCE, lambda: done(TimeoutError()))
            # A unique key, so that we do not share an earlier request's answer, which may predate our last publish.
            self.rpc.start(object(), lambda channel, to: channel.queue_declare(queue, passive=True, callback=to), done)

        self._unanswered.add(done)
        try:
            self.schedule(ask)
        except BrokerUnavailable as error:
            done(error)

    def has_exchange(self, name: str) -> bool:
        with self._translated(fatal=False):
            found = self._find(
                name, lambda channel, done: channel.exchange_declare(name, passive=True, callback=done), PATIENCE
            )
        return found is not None

    def _find(self, name: str, request: Request, timeout: float) -> Any:
        """Makes a passive declaration. Returns the broker's answer, or None if there is no such queue or exchange."""
        try:
            return self.rpc.call(("find", name), request, timeout).method
        except exceptions.ChannelClosedByBroker as error:
            if error.reply_code != 404:
                raise
            return None

    def delete(self, queue: str) -> None:
        with self._translated():
            self.rpc.call(("delete", queue), lambda channel, done: channel.queue_delete(queue, callback=done), PATIENCE)

    def ping(self, timeout: float) -> bool:
        """Whether the broker answers a request that involves no queue."""
        try:
            self.rpc.call("ping", lambda channel, done: channel.basic_qos(callback=done), timeout)
        except Exception:
            return False
        return True

    def close_gracefully(self) -> None:
        """Closes cleanly, once all that was published or acknowledged has gone out."""
        self._connection.abort(0)

    def close(self) -> None:
        """Closes the connection and frees its socket and descriptors, even if the broker does not answer."""
        self.fail("the connection was closed")
        self._connection.abort(0)
        self.close_socket()  # pika leaves the socket open when the broker does not answer its Close
        self._internals.io_thread.join(0.5)
        self._confirming.close()
        self._lose_unanswered()
        _close_poller(self._plain)

    def cut(self) -> None:
        """Ends the connection at once, with no AMQP Close. The broker takes back all its messages in one step."""
        if sock := self._internals.socket:
            with contextlib.suppress(OSError):  # it has ended already
                sock.shutdown(socket.SHUT_RDWR)

    def close_socket(self) -> None:
        """Closes the socket without telling the broker, as a forked child must."""
        if sock := self._internals.socket:
            sock.close()


def _close_poller(inner: Any) -> None:
    """Closes an ended connection's I/O loop, whose three descriptors pika would leave to the garbage collector."""
    with contextlib.suppress(AssertionError):  # it is still polling
        inner.ioloop.close()


def _parameters_for(address: Address, name: str, timeout: float) -> pika.ConnectionParameters:
    parameters = pika.ConnectionParameters(
        host=address.host,
        port=address.port,
        virtual_host=address.vhost,
        credentials=pika.PlainCredentials(address.user, address.password),
        heartbeat=address.heartbeat,
        socket_timeout=timeout,
        stack_timeout=timeout,
        client_properties={"connection_name": name},
        # The largest message that any broker accepts. A message over this limit makes pika end the connection, and
        # would do so again at each redelivery.
        max_inbound_message_body_size=512 * 2**20,
    )
    if (tls := address.tls) is not None:
        try:
            context = ssl.create_default_context(cafile=tls.get("cacertfile"))
            if "certfile" in tls:
                context.load_cert_chain(tls["certfile"], tls.get("keyfile"), password="")
        except OSError as error:
            files = ", ".join(value for option, value in tls.items() if option.endswith("file"))
            raise BrokerRefused(f"cannot load {files} as unencrypted PEM files: {error.strerror}") from None
        parameters.ssl_options = pika.SSLOptions(context, tls.get("server_name_indication", address.host))
    return parameters
