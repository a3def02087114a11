"""An actor's side of sharing its host's connections to PostgreSQL. `supervisor/processes/lender.py` is the other.

An actor needs its supervisor's permission, a "loan", to connect. It sends one end of a new socket pair to the
supervisor, and waits on the other end for `GRANT`. The loan lasts until either side closes that socket, so it ends if
the actor dies. When other actors are waiting, the supervisor sends `RECALL`.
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
ALIVE = b"a"  # the actor's reply to each `RECALL`. It is also sent once at the start, with the connection's socket
_LONGEST_WAIT = 30.0
_TO_CLOSE = 0.5  # how long we wait for the server to close its end

_lender: socket.socket | None = None  # set only in an actor, and so in the children that it forks


def borrow_from(descriptor: int) -> None:
    """Sets the socket on which this process asks its supervisor for loans."""
    global _lender
    _lender = socket.socket(fileno=descriptor)
    _lender.setblocking(False)


class Loan:
    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._connection: int | None = None  # our own duplicate of the connection's descriptor
        self.is_recalled = False  # others are waiting, so end the loan as soon as the connection is not in use

    def cover(self, connection: int, on_recall: Callable[[], None]) -> None:
        """Sends the connection's socket to the supervisor, which can then close it if we freeze.

        This also starts a thread, which calls `on_recall` when the loan is recalled or revoked.
        """
        self._connection = os.dup(connection)
        with contextlib.suppress(OSError):  # if the loan has been revoked already, the thread finds that
            socket.send_fds(self._channel, [ALIVE], [connection])
        threading.Thread(
            target=self._listen, args=(self._channel.dup(), on_recall), name="store loan", daemon=True
        ).start()

    def _listen(self, channel: socket.socket, on_recall: Callable[[], None]) -> None:
        with channel, contextlib.suppress(OSError):
            while channel.recv(64):
                self.is_recalled = True
                channel.send(ALIVE)
                on_recall()
        self.is_recalled = True
        on_recall()

    def end(self) -> None:
        """Ends the loan. Call this after closing the connection.

        It first waits briefly for PostgreSQL to close its end, since the connection counts against the server's limit
        until then.
        """
        try:
            if self._connection is not None:
                _wait_for_input(self._connection, _TO_CLOSE)
        finally:
            if self._connection is not None:
                os.close(self._connection)
            with self._channel, contextlib.suppress(OSError):
                self._channel.shutdown(socket.SHUT_RDWR)  # since a forked child may have the socket open too


def borrow(deadline: float) -> Loan | None:
    """Waits for a loan, until that monotonic time at most. Returns None outside an actor, where no loan is needed."""
    if _lender is None:
        return None
    began = time.monotonic()
    deadline = min(deadline, began + _LONGEST_WAIT)
    while time.monotonic() < deadline:
        channel, theirs = socket.socketpair()
        channel.setblocking(True)  # whatever default timeout the app has set
        loan = Loan(channel)
        try:
            with theirs, contextlib.suppress(BlockingIOError):
                socket.send_fds(_lender, [repr(uptime()).encode()], [theirs.fileno()])
            if _wait_for_grant(channel, deadline):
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


def _wait_for_grant(channel: socket.socket, deadline: float) -> bool:
    """Returns whether the loan was granted.

    The channel is closed instead if the supervisor's queue was full, or if we were frozen when the grant came.
    """
    while (left := deadline - time.monotonic()) > 0:
        if events := _wait_for_input(channel.fileno(), min(left, LONGEST_BLOCK)):
            return not events & select.POLLHUP and channel.recv(1) == GRANT
    return False


def _wait_for_input(descriptor: int, seconds: float) -> int:
    """Waits until there is something to read, and returns the poll events, or 0 after `seconds`."""
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return sum(events for _, events in poll.poll(seconds * 1000))
