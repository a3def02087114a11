"""Asks the supervisors, from the user's code, to run a loop once more."""

import queue
import time

from actors.broker.confirms import Receipt
from actors.broker.connection import Connection
from actors.broker.connector import TIMEOUT
from actors.broker.failures import BLOCKED
from actors.broker.rpc import take
from actors.broker.topology import Topology
from actors.errors import BrokerUnavailable, PerennialError
from actors.protocol import fleet_messages
from actors.protocol.fleet_messages import StatusRequest


def trigger(connection: Connection, topology: Topology, loop: str) -> None:
    if not connection.may_publish:
        raise BrokerUnavailable(BLOCKED)
    receipts, deadline = queue.SimpleQueue[Receipt | Exception](), time.monotonic() + TIMEOUT
    request = fleet_messages.pack(StatusRequest("", triggers={loop: time.time()}))
    connection.publish([(topology.heartbeats._replace(mandatory=True), request)], receipts.put, TIMEOUT)
    try:
        receipt = take(receipts, lambda: time.monotonic() < deadline)
    except TimeoutError:
        receipt = "lost"
    if receipt == "returned":
        raise PerennialError(f"No supervisor of {topology.app} is running, so {loop} was not triggered. Start one.")
    if receipt == "lost":  # a nack means only that one supervisor's node has gone, and the others have heard
        raise BrokerUnavailable(f"the broker at {connection.address} did not confirm the trigger, which may yet arrive")
