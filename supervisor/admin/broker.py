"""How `Admin` and the commands reach the broker."""

import contextlib
import os
import socket
from collections.abc import Iterator, Sequence

from actors.broker.connection import Connection
from actors.broker.connector import TIMEOUT
from actors.broker.failures import BLOCKED
from actors.broker.notifying import publish_and_wait
from actors.broker.publisher import publisher_for
from actors.definitions import AppDefinition
from actors.errors import BrokerUnavailable
from actors.messages.envelope import MARKER, Message, new_id
from actors.messages.topology import Binding, Exchange, Queue, Route
from actors.protocol.fleet_messages import HostReport
from actors.settings.addresses import Address


class Alarm(BrokerUnavailable):
    """The broker had a memory or disk alarm before the command touched anything."""


def connect(app: AppDefinition) -> Connection:
    return publisher_for(app.settings).connector.connection()


def connection_name() -> str:
    return f"perennial command on {socket.gethostname()}, pid {os.getpid()}"


@contextlib.contextmanager
def connect_to(*addresses: Address) -> Iterator[Connection]:
    """Opens a connection to the first of these nodes that answers. Unlike that of `connect`, it is not shared."""
    errors: list[BrokerUnavailable] = []
    for address in addresses:
        try:
            connection = Connection(address, connection_name(), TIMEOUT, lambda: None)
        except BrokerUnavailable as error:
            errors.append(error)
            continue
        with contextlib.closing(connection):
            yield connection
        return
    raise type(errors[0])("; ".join(map(str, errors)))


@contextlib.contextmanager
def scratch_queue(connection: Connection, app: AppDefinition) -> Iterator[Route]:
    """Declares a temporary queue that is named like a task's, so that the same policies apply to it.

    Its name has a comma, which no real job's name has.
    """
    task = app.topology.task(f",trial-{new_id()[:12]}")
    arguments = (
        ("x-queue-type", "quorum"),
        ("x-delivery-limit", 1_000_000_000),
        ("x-overflow", "reject-publish"),
        ("x-dead-letter-exchange", task.queue),  # no exchange has this name, so dropped messages are discarded
        ("x-expires", 120_000),  # in case we are killed
    )
    needs = (*nowhere(app).needs, Queue(task.queue, arguments), Binding(task.queue, task.exchange, task.key))
    route = task._replace(needs=needs)
    connection.prepare(route, fatal=False)
    try:
        yield route
    finally:
        with contextlib.suppress(BrokerUnavailable):
            connection.delete(route.queue)


def nowhere(app: AppDefinition) -> Route:
    """A route whose messages the broker confirms and throws away."""
    dead = app.topology.dead
    exchange = tuple(need for need in dead.needs if isinstance(need, Exchange) and need.name == dead.exchange)
    return Route(dead.exchange, "", exchange, mandatory=False)


def refuse_during_alarm(connection: Connection, app: AppDefinition) -> None:
    """Raises `Alarm` if the broker has a memory or disk alarm.

    The broker announces an alarm only to a connection that publishes, so this publishes two unroutable messages. The
    first may be confirmed even during an alarm. The second is confirmed only if the broker still reads from us.
    """
    for _ in range(2):
        if publish_and_wait(connection, nowhere(app), Message(b"", MARKER), TIMEOUT) is not None:
            continue
        if connection.blocked:
            raise Alarm(f"{BLOCKED}. Nothing was touched. Try again once it has passed")
        if not connection.problem:
            connection.fail("no answer in time")
        raise connection.lost()


def queue_length(connection: Connection, queue: str) -> int:
    """How many messages wait in the queue. It is 0 if there is no such queue."""
    counted = connection.count(queue)
    return counted[0] if counted else 0


def count_timers(connection: Connection, app: AppDefinition, reports: Sequence[HostReport]) -> int:
    """Counts the messages in the timer queues, leaving out the probes with which supervisors test those queues.

    AMQP cannot look inside a queue, so each supervisor reports how many probes it has there. A stopped supervisor's
    probes count as timers until they expire, within a minute.
    """
    waiting = sum(queue_length(connection, queue) for queue in app.topology.timer_queues())
    return max(0, waiting - sum(report.probes for report in reports))
