"""Whoever publishes without waiting gets exactly one receipt, however the connection ends."""

import contextlib

import pytest

from actors.broker.connection import Connection
from actors.messages.envelope import Message
from actors.messages.topology import Topology
from actors.settings import addresses
from tests.lab.waiting import until


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("ending", ["closed by us", "dropped", "dropped just before"])
def test_a_publish_whose_route_is_still_being_declared_is_lost_with_its_connection(broker, relay, ending, together):
    (address,), receipts = addresses.parse(relay.url(broker.url), "the test"), []
    connection = Connection(address, "test", 10, lambda: None)
    relay.silence()
    if ending == "dropped just before":
        relay.drop()
    with connection.together() if together else contextlib.nullcontext():
        connection.publish_soon(Topology("receipts").dead, Message(b""), receipts.append)
    if ending == "dropped":
        relay.drop()
    connection.close()
    assert until(lambda: receipts, 5) == ["lost"]


def test_what_is_sent_together_on_a_connection_that_has_ended_is_lost(broker):
    (address,), receipts = addresses.parse(broker.url, "the test"), []
    connection = Connection(address, "test", 10, lambda: None)
    with connection.together():
        connection.close()
        connection.publish_soon(Topology("receipts").dead, Message(b""), receipts.append)
    assert receipts == ["lost"]
