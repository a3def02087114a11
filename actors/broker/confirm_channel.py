"""Publishing with confirms, on a channel that is opened at its first use, and replaced if it closes or stalls."""

import contextlib
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from actors.broker.channels import Outgoing, publish
from actors.broker.confirms import Confirm, Confirms, Receipt
from actors.broker.declarations import Declarations
from actors.broker.failures import unanswering
from actors.broker.rpc import Schedule

Defer = Callable[[Callable[[], None]], object]


class ConfirmChannel:
    """A channel in confirm mode.

    Any thread may use `publish`, `open_soon` and `unconfirmed`. The rest runs on pika's I/O thread.

    The broker confirms publishes by number, and only the I/O thread counts them. A caller hands a batch over in one
    step, so a timeout's exception in the caller cannot put our count and the broker's out of step.
    """

    def __init__(self, connection: Any, schedule: Schedule, declarations: Declarations) -> None:
        self.last_error: Exception | None = None  # why the last channel was given up
        self._connection = connection
        self._schedule = schedule
        self._declarations = declarations
        self._inbox: dict[object, tuple[Sequence[Outgoing], Iterable[Confirm]]] = {}
        self._is_flush_due = False
        self._closed = False
        self._channel: Any = None
        self._opened_at = 0.0
        self._ready = False
        self._has_refused = False
        self._confirms = Confirms()
        self._unwritten: list[Outgoing] = []  # numbered, and waiting for the channel to open

    def publish(self, batch: Sequence[Outgoing], confirms: Iterable[Confirm], defer: Defer | None = None) -> None:
        """Hands a batch to the I/O thread. Each message's `Confirm` is called once, unless this raises.

        If it raises, nothing was published. An event loop gives its `call_soon` as `defer`, so that the I/O thread is
        woken once for all that the loop's coroutines send in one turn.
        """
        key = object()
        self._inbox[key] = batch, confirms
        if defer:
            defer(self._ask_for_flush)
        else:
            self._ask_for_flush()
        if self._closed and self._inbox.pop(key, None) is not None:
            raise ConnectionError("the connection was closed")

    def _ask_for_flush(self) -> None:
        if self._is_flush_due or not self._inbox:
            return
        try:
            self._is_flush_due = True
            self._schedule(self._flush)
        except BaseException as error:
            self._is_flush_due = False
            if not isinstance(error, Exception):  # otherwise the connection has ended, and `close` reports that
                raise

    @property
    def unconfirmed(self) -> int:
        return len(self._inbox) + len(self._confirms)  # a batch counts as one until the I/O thread has taken it

    def open_soon(self) -> None:
        """Starts to open the channel, so that this overlaps with the declarations that a first publish waits for."""
        if self._channel is None:
            with contextlib.suppress(Exception):  # the connection has ended, which the publish finds out
                self._schedule(lambda: self._open() if self._channel is None and self._connection.is_open else None)

    def _open(self) -> None:
        def opened(channel: Any) -> None:
            channel.add_on_return_callback(partial(self._on_return, confirms))
            channel.confirm_delivery(partial(self._on_confirm, confirms), lambda _: self._on_ready(channel))

        confirms = self._confirms  # a late answer on an old channel must not count for the next one's numbers
        self._channel = self._connection.channel(on_open_callback=opened)
        self._opened_at = time.monotonic()
        self._channel.add_on_close_callback(self._on_close)

    def _flush(self) -> None:
        self._is_flush_due = False
        if self._closed or not self._connection.is_open:
            return
        for key, (batch, confirms) in self._inbox.copy().items():
            for (route, message), confirm in zip(batch, confirms, strict=False):
                self._confirms.published(route, message.id, confirm)
            self._unwritten += batch
            self._inbox.pop(key, None)
        try:
            if self._ready:
                unwritten = self._unwritten
                self._unwritten = []
                publish(self._channel, unwritten)
            elif self._unwritten and self._channel is None:
                self._open()
        except Exception as error:  # a message that was counted but not sent would misalign all later confirms
            self._give_up(error)

    def _on_ready(self, channel: Any) -> None:
        if channel is self._channel:
            self._ready = True
            self._flush()

    def _on_confirm(self, confirms: Confirms, frame: Any) -> None:
        """Passes on an ack or a nack. A channel that has refused a message is closed once nothing waits on it.

        If a queue's leader is down at a channel's first publish to it, RabbitMQ 3.10 goes on asking that node. So that
        channel refuses all the queue's messages, even after another node has taken over.
        """
        method = frame.method
        receipt: Receipt = "confirmed" if method.NAME == "Basic.Ack" else "refused"
        answered = confirms.answered(method.delivery_tag, method.multiple, receipt)
        if confirms is self._confirms:
            self._has_refused |= receipt == "refused"
            if self._has_refused and not confirms:
                self._drop_channel()
        _tell(answered)

    def _on_return(self, confirms: Confirms, _: object, method: Any, properties: Any, __: bytes) -> None:
        self._declarations.returned(method.exchange)
        confirms.returned(method.exchange, method.routing_key, properties.message_id)

    def _on_close(self, channel: Any, reason: Exception) -> None:
        # When the whole connection ends, `Connection` first notes why, and then calls `close`.
        if channel is self._channel and self._connection.is_open:
            if getattr(reason, "reply_code", None) == 404:  # an exchange has been deleted
                self._declarations.forget()
            self._give_up(reason)

    def give_up_if_stalled(self, patience: float, *, excused: bool) -> None:
        """Gives up the channel if one publish has been unconfirmed for over `patience` seconds.

        `excused` says that the broker has blocked the connection, which restarts that time.
        """
        self._flush()  # in case a timeout interrupted `publish` before it scheduled the flush
        if route := self._confirms.watch_oldest(time.monotonic(), patience, excused=excused):
            self._give_up(ConnectionError(unanswering(route.queue)))

    def replace_if_older(self, age: float, problem: str) -> None:
        """Gives up the channel if it has unconfirmed publishes and is older than `age` seconds.

        When several sends time out together, the age keeps the later ones from giving up the new channel too.
        """
        if self._confirms and time.monotonic() > self._opened_at + age:
            self._give_up(ConnectionError(problem))

    def _give_up(self, error: Exception) -> None:
        self.last_error = error
        self._drop_channel()

    def _drop_channel(self) -> None:
        """Closes the channel, and reports its unconfirmed publishes as lost. The next publish opens a new one."""
        channel = self._channel
        confirms = self._confirms
        self._channel = None
        self._ready = False
        self._confirms = Confirms()
        self._unwritten = []
        self._has_refused = False
        with contextlib.suppress(Exception):  # there is none, or it is closed already
            channel.close()
        _tell(confirms.abandon())

    def close(self) -> None:
        """Reports all open publishes as lost, once the connection has ended.

        If the I/O thread ended without calling this, another thread does.
        """
        self._closed = True
        self._unwritten = []
        _tell(self._confirms.abandon())
        for key in self._inbox.copy():
            batch, confirms = self._inbox.pop(key, ((), ()))
            _tell((confirm, "lost") for _, confirm in zip(batch, confirms, strict=False))


def _tell(answered: Iterable[tuple[Confirm, Receipt]]) -> None:
    for confirm, receipt in answered:
        confirm(receipt)
