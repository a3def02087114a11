"""A process's way to its broker: one link at a time, replaced when it fails, and confirmed sends through it."""

import atexit
import itertools
import os
import queue
import random
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator

from actors.broker.connection import Connection, Outgoing
from actors.broker.publisher import SEND_TIMEOUT, Batch
from actors.broker.rpc import take
from actors.errors import BrokerRefused, BrokerUnavailable
from actors.settings import Settings

COOL_OFF = 2.0
_BATCH, _BATCH_BYTES, _BATCHES_AHEAD = 500, 4 * 2**20, 4


class Connector:
    """A handler that times out gets an exception at any point of a send, so a send takes no lock that others need."""

    def __init__(self, settings: Settings) -> None:
        self.name = f"perennial producer on {socket.gethostname()}, pid {os.getpid()}"
        self.on_change: Callable[[], None] = lambda: None
        self._settings = settings
        self._connection: Connection | None = None
        self._connecting = threading.Lock()
        self._turn = random.randrange(720_720)  # spreads processes over a cluster's nodes
        self._failure: tuple[float, BrokerUnavailable] | None = None

    def connection(self, timeout: float = SEND_TIMEOUT) -> Connection:
        """The working link, or a new one."""
        if (connection := self._connection) and not connection.problem:
            return connection
        deadline, outcome = time.monotonic() + timeout, queue.SimpleQueue[Connection | Exception]()

        def replace() -> None:
            try:
                outcome.put(self._replace_connection(deadline))
            except Exception as error:
                outcome.put(error)

        threading.Thread(target=replace, name="connect", daemon=True).start()  # where nothing interrupts it
        return take(outcome)

    def _replace_connection(self, deadline: float) -> Connection:
        if not self._connecting.acquire(timeout=max(0, deadline - time.monotonic())):
            raise BrokerUnavailable("the broker does not answer")
        try:
            if not self._connection or self._connection.problem:
                if self._connection:
                    threading.Thread(target=self._connection.close, daemon=True).start()  # a silent one takes a second
                    self._connection = None
                self._connection, self._failure = self._connect(deadline), None
            return self._connection
        finally:
            self._connecting.release()

    def _connect(self, deadline: float) -> Connection:
        addresses, errors = self._settings.addresses(), []
        for left in range(len(addresses), 0, -1):
            self._turn += 1  # so that the node that has just failed is tried last
            share = max(0.1, (deadline - time.monotonic()) / min(left, 3))
            try:
                return Connection(addresses[self._turn % len(addresses)], self.name, share, lambda: self.on_change())
            except BrokerUnavailable as error:
                errors.append(error)
            if time.monotonic() >= deadline:
                break
        kind = BrokerRefused if all(isinstance(error, BrokerRefused) for error in errors) else BrokerUnavailable
        raise kind("; ".join(sorted(map(str, errors))))

    def send(self, messages: Iterable[Outgoing]) -> None:
        """Returns once the broker has confirmed them all, and raises once it has made no progress for a while."""
        if (failure := self._failure) and time.monotonic() < failure[0]:
            raise type(failure[1])(*failure[1].args)
        ahead: list[Batch] = []
        confirmed = 0
        try:
            for batch in _batches(messages):
                ahead.append(Batch(self, batch))
                ahead[-1].publish()
                if len(ahead) > _BATCHES_AHEAD:
                    ahead[0].wait()
                    confirmed += ahead.pop(0).size
            for waiting in ahead:
                waiting.wait()
        except BrokerUnavailable as error:
            for waiting in ahead:
                confirmed += (arrived := waiting.confirmed)
                if arrived < waiting.size:
                    break
            error.confirmed = confirmed
            raise

    def cool_off(self, error: BrokerUnavailable) -> BrokerUnavailable:
        """For trouble with the whole connection: has sends raise this error at once, for a while."""
        self._failure = time.monotonic() + COOL_OFF, type(error)(*error.args)
        return error

    def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            connection.close()


def _batches(messages: Iterable[Outgoing]) -> Iterator[list[Outgoing]]:
    messages = iter(messages)
    while True:
        batch, size = [], 0
        for outgoing in itertools.islice(messages, _BATCH):
            batch.append(outgoing)
            if (size := size + len(outgoing[1].body)) > _BATCH_BYTES:
                break
        if not batch:
            return
        yield batch


_connectors: dict[str | None, Connector] = {}
_inherited: list[Connector] = []


def connector_for(settings: Settings) -> Connector:
    """This process's one line to a broker, which an actor shares with its handlers' sends."""
    broker = settings.broker
    return _connectors.get(broker) or _connectors.setdefault(broker, Connector(settings))


def _after_fork() -> None:
    for connector in _connectors.values():
        if connector._connection:
            connector._connection.disown()
        _inherited.append(connector)  # kept, so that no finalizer touches what the parent still uses
    _connectors.clear()


@atexit.register
def _close_all() -> None:
    for connector in list(_connectors.values()):
        connector.close()


os.register_at_fork(after_in_child=_after_fork)
