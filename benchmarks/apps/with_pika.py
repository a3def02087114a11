import contextlib
import gc
import json
import os
import queue
import signal
import sys

import pika
import probe

for name in probe.OPTIONS.get("imports", ()):
    __import__(name)
if "tasks" in probe.OPTIONS:
    import shop  # noqa: F401
if sys.argv[1] == "--work":
    gc.freeze()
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


def work_as_an_actor_must(quiet):
    """Runs handlers on the main thread, and subscribes anew whenever the queue has been quiet."""
    deliveries = queue.SimpleQueue()
    while True:
        consumer = channel.basic_consume(probe.QUEUE, lambda *delivery: deliveries.put(delivery))
        with contextlib.suppress(queue.Empty):
            while True:
                deliver(*deliveries.get(timeout=quiet))
        channel.basic_cancel(consumer)


if sys.argv[1] == "--work":
    channel.basic_qos(prefetch_count=100)
    if "quiet" in probe.OPTIONS:
        work_as_an_actor_must(probe.OPTIONS["quiet"])
    channel.basic_consume(probe.QUEUE, deliver)
    signal.pause()
confirms = queue.SimpleQueue()
channel.confirm_delivery(confirms.put)
probe.main(send_all)
connection.close()
