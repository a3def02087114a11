"""Reads the dead letters' queue. A letter leaves it only when it is acknowledged, so an interruption loses none."""

import queue
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Self

import tenacity

from actors import App
from actors.broker.failures import BLOCKED
from actors.broker.messages import MARKER, DeadLetter, Message, new_id, short_id
from actors.errors import BrokerRefused, BrokerUnavailable
from actors.formats import Unreadable
from supervisor.commands.common import connect, note

MOST_UNACKED = 65_000  # AMQP counts prefetch in 16 bits


class DeadQueue:
    """The queue serves one reader at a time. A marker, published behind the letters, says when all have been seen."""

    def __init__(self, app: App) -> None:
        connect(app)  # a broker that is down is reported at once, and not waited for
        self._app, self._route = app, app.topology.dead
        self._unacked = 0
        self.complete = self._removed = self._our_turn = False

    # While another process is still making the queue, RabbitMQ lets us declare it, and hangs up when we consume.
    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(BrokerUnavailable) & tenacity.retry_if_not_exception_type(BrokerRefused),
        stop=tenacity.stop_after_delay(10),
        wait=tenacity.wait_fixed(0.25),
        reraise=True,
    )
    def __enter__(self) -> Self:
        self._connection = connect(self._app)
        arrivals = self._arrivals = queue.SimpleQueue[tuple[Message, int]]()
        self._subscription = self._connection.subscribe(self._route)
        self._subscription.consume(MOST_UNACKED + 500, lambda message, tag, *_: arrivals.put((message, tag)))
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if self._removed and self._unacked < MOST_UNACKED:
                # The broker holds acknowledgements back while its queue is busy, and forgets them if we go.
                # A marker's round trip shows that the queue has caught up.
                self._subscription.sync()
                for _ in self._until_marker():
                    pass
            self._check()
            self._subscription.sync()
        finally:
            self._subscription.hang_up()

    def remove(self, tag: int) -> None:
        self._check()
        self._subscription.ack(tag)
        self._unacked, self._removed = self._unacked - 1, True

    def _check(self) -> None:
        if self._connection.blocked or self._connection.problem:
            raise BrokerUnavailable(f"{self._connection.problem or BLOCKED}. No letter was lost")

    def __iter__(self) -> Iterator[tuple[DeadLetter, int]]:
        for message, tag in self._until_marker():
            yield _letter(message), tag
        self.complete = self._unacked < MOST_UNACKED
        if not self.complete:
            note(f"Only the oldest {MOST_UNACKED:,} were looked at. Replay or drop some to reach the rest.")

    def _until_marker(self) -> Iterator[tuple[Message, int]]:
        marker, seen, shown = self._mark(), 0, time.monotonic()
        while self._unacked < MOST_UNACKED:
            if time.monotonic() > shown + 2:
                shown = time.monotonic()
                note(f"{seen:,} read so far…" if seen else "waiting for another `dead` command to finish…")
            try:
                message, tag = self._arrivals.get(timeout=0.5)
            except queue.Empty:
                self._check()
                marker = marker if self._our_turn else self._mark()
                continue
            if not self._our_turn and message.id != marker:
                marker = self._mark()  # the previous reader may have taken our last marker
            self._our_turn = True
            if message.type != MARKER:
                self._unacked, seen = self._unacked + 1, seen + 1
                yield message, tag
                continue
            self._subscription.ack(tag)
            if message.id == marker:
                return

    def _mark(self) -> str:
        self._check()
        self._subscription.cast(self._route, Message(b"", MARKER, marker := new_id()))
        return marker


def _letter(message: Message) -> DeadLetter:
    try:
        return DeadLetter.unpack(message)
    except Unreadable as error:
        never = datetime.fromtimestamp(0, UTC)
        id, text = short_id(message.id, message.body), f"not a dead letter of this release: {error}"
        return DeadLetter(
            id=id,
            job="",
            kind="task",
            message_id=id,
            error=text,
            attempts=0,
            sent=never,
            died=never,
            host="",
            body=message.body,
        )
