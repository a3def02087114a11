import json
import queue
import sys
import threading

import pika
import probe

connection = pika.Connection(pika.URLParameters(probe.URL))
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
    threading.Event().wait()
confirms = queue.SimpleQueue()
channel.confirm_delivery(confirms.put)
probe.main(send_all)
connection.close()
