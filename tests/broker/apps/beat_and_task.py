import os
import time

from actors import App, RetryPolicy
from tests.lab.probe import is_open, mark, work

WITH_CHAIN = False

app = App(os.environ["APP_NAME"])


@app.loop(every="500ms", lease="8s")
def beat():
    work(0.05)


@app.task
def job():
    work()


if WITH_CHAIN:

    @app.task(retry=RetryPolicy(attempts=1))
    def relay():
        mark("sent", job="job", id=job.send())

    def start_at(node):
        from actors.broker.publisher import publisher_for

        publisher_for(app.settings).connector._node_index = node - 1

    def produce(node):
        start_at(node)
        while not is_open("enough"):
            mark("sent", job="job", id=job.send(), node=node)
            relay.send()
            time.sleep(0.2)
