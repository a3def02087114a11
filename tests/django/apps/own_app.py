import os

from django.db import connections

from actors import App

app = App(os.environ["APP_NAME"])


def close_old_connections():
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:
            connection.close_if_unusable_or_obsolete()


@app.around
def database():
    close_old_connections()
    try:
        yield
    finally:
        close_old_connections()
