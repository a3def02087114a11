"""Empties a queue by consuming it, for when we must know which messages have gone. The broker's purge does not say."""

import contextlib
import queue
from collections.abc import Iterator

from actors.broker.connection import Connection
from actors.messages.topology import Route

_BATCH = 500
_SILENCE = 2.0  # seconds with no delivery, after which we assume that the queue's other consumers got the rest


def drain(connection: Connection, route: Route, count: int) -> Iterator[list[str | None]]:
    """Consumes and acks `count` messages, and perhaps a few more. Yields each batch's ids once it is acked."""
    arrivals = queue.SimpleQueue[tuple[int, str | None]]()

    def drop_arrivals(first: list[tuple[int, str | None]]) -> list[str | None]:
        batch = first + [arrivals.get() for _ in range(arrivals.qsize())]
        if batch:
            subscription.ack(through=batch[-1][0])
            subscription.sync()
        return [id for _, id in batch]

    with contextlib.closing(connection.subscribe(route)) as subscription:
        consumer = subscription.consume(_BATCH, lambda message, tag, *_: arrivals.put((tag, message.id)))
        subscription.sync()
        with contextlib.suppress(queue.Empty):
            while count > 0:
                ids = drop_arrivals([arrivals.get(timeout=_SILENCE)])
                count -= len(ids)
                yield ids
        subscription.cancel(consumer)
        subscription.sync()
        yield drop_arrivals([])
