"""Detects harmful policies by their effects on a temporary queue, since AMQP cannot read a queue's policy."""

import contextlib
import queue
import time
from collections.abc import Iterator

from actors import App
from actors.broker.connection import Connection
from actors.errors import QueueFull
from actors.messages.envelope import MARKER, Message
from actors.messages.topology import Route
from supervisor.admin.broker import queue_length
from supervisor.commands.doctor.findings import Finding

_SECONDS = 2
_MESSAGES = 2000
_RETURNS = 30
_FIX = 'Shield the app\'s queues: see "Policies" in docs/reference/broker.md.'


def check(app: App, connection: Connection, scratch: Route) -> Iterator[Finding]:
    def problem(text: str) -> Finding:
        return Finding("policies", "problem", f"{text} {_FIX}")

    try:
        app.destination.send([(scratch, Message(b"", MARKER))])
    except QueueFull:
        yield problem("A new queue refuses its first message.")
        return
    time.sleep(_SECONDS)
    if not _waiting(connection, scratch, 1):
        yield problem(f"A message vanished within {_SECONDS} s, as under message-ttl or expires.")
        return
    found = []
    if (returns := _returns_survived(connection, scratch)) < _RETURNS:
        found.append(f"A delivery-limit of {returns} drops a message that is given back more often, as at restarts.")
    before = _waiting(connection, scratch, 0)
    try:
        app.destination.send([(scratch, Message(bytes(100), MARKER))] * _MESSAGES)
    except QueueFull:
        found.append(f"A queue refused some of {_MESSAGES:,} small messages, as under max-length. Sends would fail.")
    else:
        if (kept := _waiting(connection, scratch, before + _MESSAGES)) < before + _MESSAGES:
            found.append(
                f"A queue kept {kept:,} of {_MESSAGES:,} confirmed messages, as under max-length with drop-head."
            )
    yield from map(problem, found)
    if not found:
        text = (
            f"A scratch queue held a message for {_SECONDS} s, took it back {_RETURNS} times, and kept {_MESSAGES:,}."
        )
        yield Finding("policies", "ok", text)
    yield Finding(
        "policies",
        "unseen",
        "Higher limits, `expires`, and policies for single queues. Compare `rabbitmqctl list_policies` and"
        ' `list_operator_policies` with "Policies" in docs/reference/broker.md.',
    )


def _waiting(connection: Connection, route: Route, expected: int) -> int:
    """Counts the queue's messages. It retries if there are fewer than `expected`, since a busy queue can report 0."""
    most = 0
    for _ in range(5):
        most = max(most, queue_length(connection, route.queue))
        if most >= expected:
            break
        time.sleep(0.1)
    return most


def _returns_survived(connection: Connection, route: Route) -> int:
    """Requeues the queue's one message up to `_RETURNS` times, and returns how often it was delivered again."""
    tags = queue.SimpleQueue[int]()
    with contextlib.closing(connection.subscribe(route)) as subscription:
        consumer = subscription.consume(1, lambda _, tag, *__: tags.put(tag))
        tag = _next(tags)
        survived = 0
        while tag and survived < _RETURNS:
            subscription.reject(tag)
            survived += bool(tag := _next(tags))
        subscription.cancel(consumer)
        subscription.ack(through=tag)
        subscription.sync()
    return survived


def _next(tags: queue.SimpleQueue[int]) -> int:
    try:
        return tags.get(timeout=3)
    except queue.Empty:
        return 0
