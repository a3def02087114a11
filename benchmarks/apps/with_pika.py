import json
import os
import queue
import signal
import sys

import pika
import probe

for name in probe.OPTIONS.get("imports", ()):
    __import__(name)
if sys.argv[1] == "--work":
    for _ in range(probe.OPTIONS["workers"] - 1):
        if not os.fork():
            break
connection = pika.Connection(pika.URLParameters(f"{probe.URL}?heartbeat=5"))
channel = connection.channel()
channel.queue_declare(probe.QUEUE, durable=True, arguments={"x-queue-type": probe.OPTIONS["type"]})


def deliver(channel, method, properties, body):
    probe.handle(json.loads(body)["order"])
    channel.basic_ack(method.delivery_tag)


def send_all(orders):
    for order in orders:
        channel.basic_publish("", probe.QUEUE, json.dumps({"order": order}), pika.BasicProperties(delivery_mode=2))
        confirms.get()


if sys.argv[1] == "--work":
    channel.basic_qos(prefetch_count=100)
    channel.basic_consume(probe.QUEUE, deliver)
    signal.pause()
confirms = queue.SimpleQueue()
channel.confirm_delivery(confirms.put)
probe.main(send_all)
connection.close()
