"""Asks the supervisors, from the user's code, to run a loop once more."""

import time

from actors.broker.connection import Connection
from actors.broker.connector import TIMEOUT
from actors.broker.failures import BLOCKED
from actors.broker.notifying import publish_and_wait
from actors.errors import BrokerUnavailable, PerennialError
from actors.messages.topology import Topology
from actors.protocol import fleet_messages
from actors.protocol.fleet_messages import NO_REQUEST_ID, StatusRequest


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
