"""Single messages to an app's supervisors. Unlike a task's send, they are never retried, and may be lost."""

import queue
import time
from collections.abc import Iterable

from actors.broker.confirms import Receipt
from actors.broker.connection import PATIENCE, Connection
from actors.broker.connector import TIMEOUT
from actors.broker.failures import BLOCKED
from actors.errors import BrokerUnavailable, PerennialError
from actors.messages.envelope import Message
from actors.messages.topology import Route, Topology
from actors.protocol import fleet_messages
from actors.protocol.fleet_messages import NO_REQUEST_ID, StatusRequest, Wake, pack

_CHECK_EVERY = 0.02


def publish_and_wait(
    connection: Connection, route: Route, message: Message, timeout: float, *, declare_timeout: float = PATIENCE
) -> Receipt | None:
    """Returns the broker's receipt. Returns None if none comes in time, or once an alarm blocks the connection."""
    receipts = queue.SimpleQueue[Receipt]()
    connection.publish([(route, message)], receipts.put, declare_timeout)
    deadline = time.monotonic() + timeout
    while True:
        try:
            return receipts.get(timeout=_CHECK_EVERY)
        except queue.Empty:
            if connection.blocked or connection.problem or time.monotonic() > deadline:
                return None


def send_wake_up(connection: Connection, topology: Topology, jobs: Iterable[str], *, timeout: float = 0) -> None:
    """Tells every supervisor that the store has new work for these jobs. If that is lost, their poll finds the work.

    With a `timeout`, this waits up to that long for the broker's confirm. A process that is about to exit needs that.
    """
    message = pack(Wake(sorted(jobs)))
    if timeout:
        publish_and_wait(connection, topology.heartbeats, message, timeout)
    else:
        connection.cast(topology.heartbeats, message)


def trigger(connection: Connection, topology: Topology, loop: str) -> None:
    if not connection.may_publish:
        raise BrokerUnavailable(BLOCKED)
    request = fleet_messages.pack(StatusRequest(NO_REQUEST_ID, triggers={loop: time.time()}))
    route = topology.heartbeats._replace(mandatory=True)
    receipt = publish_and_wait(connection, route, request, TIMEOUT, declare_timeout=TIMEOUT)
    if receipt == "returned":
        raise PerennialError(f"No supervisor of {topology.app} is running, so {loop} was not triggered. Start one.")
    # "refused" is no error: it means only that one supervisor's node has gone, and the others have heard.
    if receipt in ("lost", None):
        raise BrokerUnavailable(f"the broker at {connection.address} did not confirm the trigger, which may yet arrive")
