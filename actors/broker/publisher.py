"""Confirmed sends, through the one connection that a process has to each broker."""

import atexit
import itertools
import os
import threading
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from actors.broker.batch import SEND_TIMEOUT, Batch
from actors.broker.connection import Connection, Outgoing
from actors.broker.connector import Connector
from actors.errors import BrokerUnavailable
from actors.settings import Settings

COOL_OFF = 2.0
_FALLBACK_LIFETIME = 30.0
_BATCH = 500
_BATCH_BYTES = 4 * 2**20
_BATCHES_AHEAD = 4


class _Failure(NamedTuple):
    """A recent failure of the connection, which sends raise at once until the time `until`."""

    error: BrokerUnavailable
    until: float
    connection: Connection | None  # if the connector has a different one, the broker is back


class Publisher:
    def __init__(self, connector: Connector) -> None:
        self.connector = connector
        self._failure: _Failure | None = None
        self._fallback: Connector | None = None

    def connection(self, timeout: float) -> Connection:
        return (self._fallback or self.connector).connection(timeout)

    def leave_node(self, connection: Connection, problem: str) -> None:
        """Has sends go to another of a cluster's nodes, since this one may be cut off from the rest.

        Failing an actor's connection would cost its runs their messages, so its sends use a second connection.
        By the time that is closed, the actor's consumers have found out for themselves whether they must move.
        """
        if not connection.has_consumers:
            connection.fail(problem)
            return
        connection.replace_publishing_channel(problem, if_older_than=0)
        if not self._fallback:
            self._fallback = self.connector.to_next_node()
            closing = threading.Timer(_FALLBACK_LIFETIME, self._close_fallback)
            closing.daemon = True
            closing.start()

    def _close_fallback(self) -> None:
        fallback = self._fallback
        self._fallback = None
        if fallback:
            time.sleep(SEND_TIMEOUT)  # for the sends that are under way on it
            fallback.close()

    def send(self, messages: Iterable[Outgoing]) -> None:
        """Returns once the broker has confirmed them all, and raises once it has made no progress for a while."""
        if (
            (failure := self._failure)
            and time.monotonic() < failure.until
            and self.connector.latest in (None, failure.connection)
        ):
            raise type(failure.error)(*failure.error.args)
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
        self._failure = _Failure(type(error)(*error.args), time.monotonic() + COOL_OFF, self.connector.latest)
        return error


def _batches(messages: Iterable[Outgoing]) -> Iterator[list[Outgoing]]:
    messages = iter(messages)
    while True:
        batch = []
        size = 0
        for outgoing in itertools.islice(messages, _BATCH):
            batch.append(outgoing)
            if (size := size + len(outgoing[1].body)) > _BATCH_BYTES:
                break
        if not batch:
            return
        yield batch


# By pid as well as broker, since a server such as uWSGI forks without calling Python's hooks.
_publishers: dict[tuple[int, str | None], Publisher] = {}
_inherited: list[Publisher] = []


def publisher_for(settings: Settings) -> Publisher:
    """The process's one publisher for this broker. An actor's consumers share its connection with handlers' sends."""
    if publisher := _publishers.get(key := (os.getpid(), settings.broker)):
        return publisher
    _disown_inherited()
    return _publishers.setdefault(key, Publisher(Connector(settings)))


def _disown_inherited() -> None:
    for pid, broker in list(_publishers):
        if pid != os.getpid() and (publisher := _publishers.pop((pid, broker), None)):
            if connection := publisher.connector.latest:
                connection.disown()
            _inherited.append(publisher)  # kept, so that no finalizer touches what the parent still uses


@atexit.register
def _close_all() -> None:
    _disown_inherited()
    for publisher in list(_publishers.values()):
        publisher.connector.close()


os.register_at_fork(after_in_child=_disown_inherited)
