import contextlib
import gc
import json
import os
import queue
import signal
import sys

import pika
import probe

IS_FLOOR = "quiet" in probe.OPTIONS


def connect():
    return pika.Connection(pika.URLParameters(f"{probe.URL}?heartbeat=5"))


def fork():
    gc.freeze()
    return os.fork()


for name in probe.OPTIONS.get("imports", ()):
    __import__(name)
if sys.argv[1] == "--work" and IS_FLOOR:
    if fork():  # this process stands for a supervisor, and does nothing with its connection
        connection = connect()
        signal.pause()
    if "tasks" in probe.OPTIONS:
        import shop
    if all(fork() for _ in range(probe.OPTIONS["workers"])):  # and this one for a template
        signal.pause()
connection = connect()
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
    deliveries, observed = queue.SimpleQueue(), shop.observed if "sentry" in probe.OPTIONS else contextlib.nullcontext
    while True:
        consumer = channel.basic_consume(probe.QUEUE, lambda *delivery: deliveries.put(delivery))
        with contextlib.suppress(queue.Empty):
            while True:
                delivery = deliveries.get(timeout=quiet)
                with observed():
                    deliver(*delivery)
        channel.basic_cancel(consumer)


if sys.argv[1] == "--work":
    channel.basic_qos(prefetch_count=100)
    if IS_FLOOR:
        work_as_an_actor_must(probe.OPTIONS["quiet"])
    channel.basic_consume(probe.QUEUE, deliver)
    signal.pause()
confirms = queue.SimpleQueue()
channel.confirm_delivery(confirms.put)
probe.main(send_all)
connection.close()
