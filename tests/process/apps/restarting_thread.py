import os
import select
import socket
import threading

from actors import App
from tests.lab.probe import gate, mark

PORT = 0

app = App(os.environ["APP_NAME"])


IMPORTED_BY, connections = os.getpid(), []


def export():
    gate("export")
    if os.getpid() == IMPORTED_BY:
        connections.append(socket.create_connection(("127.0.0.1", PORT)))
        mark("connected")


def start():
    threading.Thread(target=export, daemon=True).start()


start()
os.register_at_fork(after_in_child=start)


@app.on_start
def look():
    mark("started", importer=IMPORTED_BY, closed=len(select.select(connections, [], [], 0)[0]))


@app.task
def job(): ...
