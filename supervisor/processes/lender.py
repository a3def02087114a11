"""The supervisor's thread that limits how many of its actors are connected to PostgreSQL at once.

An actor asks this thread for permission (a "loan"), and then makes its own connection, so no SQL passes through here.
`lending.py` has the rules, and `actors/store/loans.py` describes the messages.
"""

import contextlib
import logging
import math
import select
import socket
import threading
from collections.abc import Callable

from actors.durations import show
from actors.linux import uptime
from actors.protocol.actor_messages import LogEntry
from actors.protocol.specs import AppSpec
from actors.store.database import is_postgres
from actors.store.loans import GRANT, RECALL
from supervisor.config import location_of
from supervisor.processes.lending import FROZEN, Lending

_TICK = 0.02  # seconds between steps, while actors wait
_READ_AHEAD = 20  # the most waiting requests that we read. Each costs a descriptor, so the rest stay in the socket
_WORTH_A_WARNING = 1.0
_BETWEEN_WARNINGS = 600.0


class Lender:
    def __init__(self, most: int, say: Callable[[LogEntry], None]) -> None:
        """`most` is the host's limit on connections, which includes the supervisor's own."""
        self._most = most
        self._say = say
        self._lending = Lending[int](most - 1)  # each borrower is known by the descriptor of its socket
        self._requests, self._for_actors = socket.socketpair(type=socket.SOCK_DGRAM)
        self._is_running = False
        self._sockets: dict[int, socket.socket] = {}
        self._connections: dict[int, socket.socket] = {}
        self._warned = -math.inf

    def start_for(self, app: AppSpec) -> int | None:
        """Starts the thread if the app's store is PostgreSQL. Returns the socket on which actors ask, or else None."""
        if not self._is_running and is_postgres(location_of(app) or ""):
            self._is_running = True
            threading.Thread(target=self._run, name="lender", daemon=True).start()
        return self._for_actors.fileno() if self._is_running else None

    def _run(self) -> None:
        while True:
            poll = select.poll()
            for borrower in self._sockets:
                poll.register(borrower, select.POLLIN)
            if len(self._lending.waiting) < _READ_AHEAD:
                poll.register(self._requests, select.POLLIN)
            for ready, _ in poll.poll(_TICK * 1000 if self._lending.waiting else None):
                if ready == self._requests.fileno():
                    self._take_request()
                else:
                    self._read(ready)
            self._step()

    def _take_request(self) -> None:
        """Reads an actor's request. If we are out of descriptors, the kernel drops it, and the actor asks again."""
        asked, borrowers, *_ = socket.recv_fds(self._requests, 64, 1)
        for borrower in borrowers:
            self._sockets[borrower] = _adopt(borrower)
            self._lending.asked(borrower, float(asked))

    def _read(self, borrower: int) -> None:
        try:
            answer, connections, *_ = socket.recv_fds(self._sockets[borrower], 64, 1)
        except OSError:
            answer = b""
            connections = []
        for connection in connections:
            self._connections[borrower] = _adopt(connection)
        if answer:
            self._lending.answered(borrower)
        else:
            self._lending.ended(borrower)
            self._close(borrower)

    def _step(self) -> None:
        actions = self._lending.step(uptime())
        for borrower in actions.revoke:
            self._close(borrower)
            self._warn(f"an actor has not answered for {show(FROZEN)}, so its connection is closed for another's sake")
        for borrower, waited in actions.grant.items():
            self._tell(borrower, GRANT)
            if waited >= _WORTH_A_WARNING and uptime() >= self._warned + _BETWEEN_WARNINGS:
                self._warned = uptime()
                self._warn(
                    f"actors take turns at this host's {self._most} connections, and one has waited {show(waited)}."
                    " For more speed, raise --store-connections, or let jobs share actors with group="
                )
        for borrower in actions.recall:
            self._tell(borrower, RECALL)

    def _tell(self, borrower: int, message: bytes) -> None:
        with contextlib.suppress(OSError):  # the actor has closed its socket, which the next poll will notice
            self._sockets[borrower].send(message)

    def _close(self, borrower: int) -> None:
        """Ends an actor's permission to connect, and cuts its connection to PostgreSQL.

        `shutdown` cuts the connection even if a frozen actor, or a dead actor's child, still has the socket open.
        """
        if connection := self._connections.pop(borrower, None):
            with connection, contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._sockets.pop(borrower).close()

    def _warn(self, text: str) -> None:
        self._say(LogEntry("store", text=text, level=logging.WARNING))


def _adopt(descriptor: int) -> socket.socket:
    adopted = socket.socket(fileno=descriptor)
    adopted.set_inheritable(False)
    return adopted
