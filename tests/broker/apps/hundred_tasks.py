import os

from actors import App, BrokerUnavailable, QueueFull
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


tasks = [app.task(lambda: mark("ran"), name=f"job{number}", group="all") for number in range(100)]


def send(task):
    while True:
        try:
            return task.send()
        except QueueFull:
            raise
        except BrokerUnavailable as error:  # the broker has taken longer than a send may
            mark("late", error=str(error))
