"""Typed messages between two of our processes: lines of JSON over a socket, never pickles."""

import select
import socket
from collections.abc import Iterable
from typing import Any, Generic, TypeVar

import msgspec

T = TypeVar("T")


def wait_for(readable: Iterable[int], writable: Iterable[int], timeout: float | None) -> set[int]:
    """Waits for descriptors, and returns those that are ready. Unlike `select.select`, it takes numbers above 1,023."""
    poll = select.poll()
    events = dict.fromkeys(readable, select.POLLIN)
    for descriptor in writable:
        events[descriptor] = events.get(descriptor, 0) | select.POLLOUT
    for descriptor, wanted in events.items():
        poll.register(descriptor, wanted)
    return {descriptor for descriptor, _ in poll.poll(None if timeout is None else max(0, timeout) * 1000)}


class Pipe(Generic[T]):
    """One end of a pipe. It never blocks, so a frozen process cannot hold up the other."""

    def __init__(self, connection: socket.socket, incoming: Any) -> None:
        connection.setblocking(False)
        self.socket = connection
        self.closed = False
        self._decoder: msgspec.json.Decoder[T] = msgspec.json.Decoder(incoming)
        self._read = bytearray()
        self.unsent = bytearray()

    def fileno(self) -> int:
        return self.socket.fileno()

    def send(self, message: object) -> None:
        self.unsent += msgspec.json.encode(message) + b"\n"
        self.flush()

    def flush(self) -> None:
        try:
            while self.unsent:
                del self.unsent[: self.socket.send(self.unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self.unsent.clear()

    def receive(self) -> list[T]:
        """Returns the whole messages that have arrived, and sets `closed` if the other end has gone."""
        has_line = False  # search only new bytes for a newline, since one line can be a very large dead letter
        try:
            while len(self._read) < 2**20 or not has_line:
                if not (data := self.socket.recv(65536)):
                    raise ConnectionResetError
                self._read += data
                has_line = has_line or b"\n" in data
        except BlockingIOError:
            pass
        except OSError:
            self.closed = True
        if not has_line:
            return []
        *lines, self._read = self._read.split(b"\n")
        return [self._decoder.decode(line) for line in lines]


class Wakeup:
    """A socket pair by which another thread, or a signal, can wake a thread that waits in `poll`."""

    def __init__(self) -> None:
        self._reader, self.writer = socket.socketpair()
        self._reader.setblocking(False)
        self.writer.setblocking(False)

    def fileno(self) -> int:
        return self._reader.fileno()

    def close(self) -> None:
        self._reader.close()
        self.writer.close()

    def wake(self) -> None:
        try:  # noqa: SIM105
            self.writer.send(b"\0")
        except BlockingIOError:
            pass  # the socket is full, so the reader will wake anyway

    def take_signals(self) -> list[int]:
        """Clears the wake-up, and returns the signals that `signal.set_wakeup_fd` has written."""
        try:
            return [number for number in self._reader.recv(4096) if number]
        except BlockingIOError:
            return []
