"""Throws away the waiting timers of the example app, as a broker fault might. Run it beside the live view."""

import sys

import pika

from actors.broker.topology import Topology
from actors.settings import Settings

try:
    broker = Settings().addresses()[0]
    login = pika.PlainCredentials(broker.user, broker.password)
    with pika.Connection(pika.ConnectionParameters(broker.host, broker.port, broker.vhost, login)) as connection:
        for queue in Topology("example").timer_queues():
            connection.channel().queue_purge(queue)
except Exception:
    sys.exit("The example is not running yet. Start scripts/example first, in another terminal.")
print("Every timer is lost. Each loop is reseeded a second after its run falls due.")
