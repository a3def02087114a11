"""The waker's connection. It never publishes, so the broker goes on reading from it during an alarm."""

import threading
from collections.abc import Callable

from actors.broker.connection import Connection
from actors.broker.connector import Connector


class WakerConnection:
    def __init__(self, connector: Connector, on_change: Callable[[], None]) -> None:
        self.trouble = ""  # why the last attempt to connect failed
        self._connector = connector
        self._on_change = on_change
        self._changed = threading.Event()
        self._closing = False
        connector.on_change = self._changed.set
        threading.Thread(
            target=connector.keep_connected, args=(self._use, self._note_trouble), name="waker", daemon=True
        ).start()

    @property
    def current(self) -> Connection | None:
        connection = self._connector.latest
        return connection if connection and not connection.problem else None

    def _use(self, connection: Connection) -> None:
        self.trouble = ""
        self._on_change()
        while not connection.problem:
            self._changed.wait(10)
            self._changed.clear()
        if not self._closing:
            raise connection.lost()

    def _note_trouble(self, error: Exception) -> None:
        self.trouble = str(error)
        self._on_change()

    def close(self) -> None:
        self._closing = True
        if connection := self.current:
            connection.close_gracefully()
