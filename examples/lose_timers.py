"""Throws away the waiting timers of the example app, as a broker fault might. Run it beside the live view."""

import sys

import pika
from pika.exceptions import AMQPConnectionError, ChannelClosedByBroker

from actors import BrokerUnavailable, UsageError
from actors.messages.topology import Topology
from actors.settings import Settings

ADVICE = "Start scripts/example first, in another terminal."

try:
    broker = Settings().addresses()[0]
    login = pika.PlainCredentials(broker.user, broker.password)
    with pika.Connection(pika.ConnectionParameters(broker.host, broker.port, broker.vhost, login)) as connection:
        channel = connection.channel()
        lost = sum(channel.queue_purge(queue).method.message_count for queue in Topology("example").timer_queues())
except UsageError as error:
    sys.exit(str(error))
except BrokerUnavailable:
    sys.exit(f"No broker is running. {ADVICE}")
except AMQPConnectionError as error:
    sys.exit(f"The broker cannot be reached: {error!r}. {ADVICE}")
except ChannelClosedByBroker as error:
    sys.exit(f"The broker says: {error.reply_text}. {ADVICE}")
print(f"Timers thrown away: {lost}. Each loop is reseeded a second after its run falls due.")
