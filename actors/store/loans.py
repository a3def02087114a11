"""An actor's side of sharing its host's connections to PostgreSQL. `supervisor/processes/lender.py` is the other.

Before it connects, an actor borrows the right to. It sends one end of a new pair of sockets to the supervisor, and
waits there for `GRANT`. The loan lasts until either side closes that socket, so it ends if the actor dies.
"""

import contextlib
import os
import select
import socket
import threading
import time
from collections.abc import Callable

from actors.durations import LONGEST_BLOCK
from actors.linux import uptime

GRANT, RECALL = b"g", b"r"
ALIVE = b"a"  # the answer to each recall. The first one also carries the connection's socket
_LONGEST_WAIT = 30.0
_TO_CLOSE = 0.5  # how long we wait for the server to close its end

_lender: socket.socket | None = None  # only in an actor, and in the children that it forks


def borrow_from(descriptor: int) -> None:
    global _lender
    _lender = socket.socket(fileno=descriptor)
    _lender.setblocking(False)


class Loan:
    def __init__(self, line: socket.socket) -> None:
        self._line = line
        self._connection: int | None = None  # our own descriptor of its socket
        self.is_recalled = False  # others wait, so end it as soon as the connection is not in use

    def cover(self, connection: int, on_recall: Callable[[], None]) -> None:
        """With the connection's socket, the supervisor can close it if we freeze. A thread calls `on_recall`."""
        self._connection = os.dup(connection)
        with contextlib.suppress(OSError):  # if the loan has been revoked already, the thread finds that
            socket.send_fds(self._line, [ALIVE], [connection])
        threading.Thread(
            target=self._listen, args=(self._line.dup(), on_recall), name="store loan", daemon=True
        ).start()

    def _listen(self, line: socket.socket, on_recall: Callable[[], None]) -> None:
        with line, contextlib.suppress(OSError):
            while line.recv(64):
                self.is_recalled = True
                line.send(ALIVE)
                on_recall()
        self.is_recalled = True
        on_recall()

    def end(self) -> None:
        """Call it after closing the connection. The server counts that until it has closed its own end too."""
        try:
            if self._connection is not None:
                _events(self._connection, _TO_CLOSE)
        finally:
            if self._connection is not None:
                os.close(self._connection)
            with self._line, contextlib.suppress(OSError):
                self._line.shutdown(socket.SHUT_RDWR)  # since a forked child may have the socket open too


def borrow(deadline: float) -> Loan | None:
    """Waits its turn until that monotonic time at most. Gives None outside an actor, where there is no limit."""
    if _lender is None:
        return None
    began = time.monotonic()
    deadline = min(deadline, began + _LONGEST_WAIT)
    while time.monotonic() < deadline:
        line, theirs = socket.socketpair()
        line.setblocking(True)  # whatever default timeout the app has set
        loan = Loan(line)
        try:
            with theirs, contextlib.suppress(BlockingIOError):
                socket.send_fds(_lender, [repr(uptime()).encode()], [theirs.fileno()])
            if _is_granted(line, deadline):
                return loan
        except BaseException:
            loan.end()
            raise
        loan.end()
        time.sleep(0.05)
    raise TimeoutError(
        f"none of this host's connections came free in {time.monotonic() - began:.0f} s. Check the server, or raise"
        " --store-connections"
    )


def _is_granted(line: socket.socket, deadline: float) -> bool:
    """The line is hung up if the supervisor's queue was full, or if we were frozen when our turn came."""
    while (left := deadline - time.monotonic()) > 0:
        if events := _events(line.fileno(), min(left, LONGEST_BLOCK)):
            return not events & select.POLLHUP and line.recv(1) == GRANT
    return False


def _events(descriptor: int, seconds: float) -> int:
    """Waits until there is something to read."""
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return sum(events for _, events in poll.poll(seconds * 1000))
