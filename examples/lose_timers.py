"""Throws away the waiting timers of the example app, as a broker fault might. Run it beside the live view."""

import sys

import pika
from pika.exceptions import ChannelClosedByBroker

from actors.io.settings import Settings
from actors.rules.topology import Topology

try:
    broker = Settings().addresses()[0]
    login = pika.PlainCredentials(broker.user, broker.password)
    connection = pika.Connection(pika.ConnectionParameters(broker.host, broker.port, broker.vhost, login))
except Exception:
    sys.exit("The example's broker does not answer. Start scripts/example first, in another terminal.")

lost = 0
with connection:
    for queue in Topology("example").rungs():
        try:
            lost += connection.channel().queue_purge(queue).method.message_count
        except ChannelClosedByBroker:
            continue  # no wait has needed this rung yet
print(f"Lost {lost} timers. Each loop is reseeded a second after its run falls due.")
