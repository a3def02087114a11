"""A process's one connection to its broker: making it, failing over among nodes, and replacing it when it fails."""

import contextlib
import logging
import numbers
import os
import queue
import socket
import threading
import time
from collections.abc import Callable

import tenacity

from actors.broker.connection import Connection
from actors.broker.rpc import take
from actors.errors import BrokerRefused, BrokerUnavailable, UsageError
from actors.settings import Settings

TIMEOUT = 4.0
_RETRIED = (BrokerUnavailable, UsageError)
_AFTER_A_REFUSAL = 2.0  # seconds between tries, while someone has to correct a setting
_LASTED = 2.0  # seconds. If a connection fails sooner than this, we pause before the next try


def warm_up(settings: Settings) -> None:
    """Fills the caches that a first connection would, so that forked processes share them."""
    socket.getaddrinfo("127.0.0.1", 1, flags=socket.AI_NUMERICHOST)  # a numeric address needs no DNS
    isinstance(0.0, numbers.Real)  # pika checks its timeouts in this way
    for name in [name for name in logging.root.manager.loggerDict if name.startswith("pika.")]:
        for level in logging.DEBUG, logging.INFO:
            logging.getLogger(name).isEnabledFor(level)
    with contextlib.suppress(BrokerUnavailable, UsageError):
        settings.addresses()


class Connector:
    """Hands out the current connection, and replaces it when it has failed.

    A handler that times out can get an exception at any point of a send, so callers take no lock that others need.
    """

    def __init__(self, settings: Settings) -> None:
        self.name = f"perennial producer on {socket.gethostname()}, pid {os.getpid()}"
        self.on_change: Callable[[], None] = lambda: None
        self.latest: Connection | None = None
        # Whether sends wait for an alarm to end. In an actor they do, since failing would cost the task an attempt.
        self.waits_out_alarms = False
        self._settings = settings
        self._alarm = False
        self._connecting = threading.Lock()
        self._node_index = int.from_bytes(os.urandom(4))  # spreads processes over a cluster's nodes

    @property
    def alarm(self) -> bool:
        """Whether we know of a memory or disk alarm. A publish during one blocks the connection, and so our acks."""
        return self._alarm

    @alarm.setter
    def alarm(self, on: bool) -> None:
        self._alarm = on
        if connection := self.latest:
            connection.alarm = on

    @property
    def nodes(self) -> int:
        return len(self._settings.addresses())

    def to_next_node(self) -> "Connector":
        """A second connector, which starts with the next node of the cluster, and tries the current node last."""
        other = Connector(self._settings)
        other.name = self.name
        other._node_index = self._node_index
        return other

    def connection(self, timeout: float = TIMEOUT) -> Connection:
        """The working connection, or a new one."""
        if (connection := self.latest) and not connection.problem:
            return connection
        deadline = time.monotonic() + timeout
        outcome = queue.SimpleQueue[Connection | Exception]()

        def replace() -> None:
            try:
                outcome.put(self._replace(deadline))
            except Exception as error:
                outcome.put(error)

        # On its own thread, so that a handler's timeout cannot interrupt it.
        threading.Thread(target=replace, name="connect", daemon=True).start()
        return take(outcome)

    def keep_connected(
        self, use: Callable[[Connection], None], on_trouble: Callable[[Exception], None] = lambda _: None
    ) -> None:
        """Calls `use` with a connection until it returns, reconnecting whenever it raises `BrokerUnavailable`."""
        connected_at = float("inf")

        def attempt() -> None:
            nonlocal connected_at
            connected_at = float("inf")
            connection = self._replace(time.monotonic() + TIMEOUT)
            connected_at = time.monotonic()
            try:
                use(connection)
            except BrokerUnavailable as error:
                connection.fail(str(error))
                raise

        def pause_after(error: object) -> float:
            assert isinstance(error, Exception)
            on_trouble(error)
            if isinstance(error, BrokerRefused | UsageError):
                return _AFTER_A_REFUSAL
            return 0 if time.monotonic() > connected_at + _LASTED else 0.25

        try:
            # Try once without tenacity. Using it would write to, and so copy, memory pages that forked actors share.
            attempt()
            return
        except _RETRIED as error:
            time.sleep(pause_after(error))
        tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_RETRIED),
            wait=lambda state: pause_after(state.outcome and state.outcome.exception()),
        )(attempt)

    def _replace(self, deadline: float) -> Connection:
        if not self._connecting.acquire(timeout=max(0, deadline - time.monotonic())):
            raise BrokerUnavailable("the broker does not answer")
        try:
            if not self.latest or self.latest.problem:
                if self.latest:
                    # Closing a connection that has gone silent takes a second.
                    threading.Thread(target=self.latest.close, daemon=True).start()
                    self.latest = None
                self.latest = self._connect(deadline)
                self.latest.alarm = self._alarm
                self.latest.has_other_nodes = self.nodes > 1
            return self.latest
        finally:
            self._connecting.release()

    def _connect(self, deadline: float) -> Connection:
        """Tries the cluster's nodes one after another, each for a share of the time that is left."""
        addresses = self._settings.addresses()
        errors = []
        for left in range(len(addresses), 0, -1):
            self._node_index += 1  # so that the node that has just failed is tried last
            share = max(0.1, (deadline - time.monotonic()) / min(left, 3))
            try:
                return Connection(
                    addresses[self._node_index % len(addresses)], self.name, share, lambda: self.on_change()
                )
            except BrokerUnavailable as error:
                errors.append(error)
            if time.monotonic() >= deadline:
                break
        kind = BrokerRefused if all(isinstance(error, BrokerRefused) for error in errors) else BrokerUnavailable
        raise kind("; ".join(sorted(map(str, errors))))

    def close(self) -> None:
        if connection := self.latest:
            self.latest = None
            connection.close()
