"""Broker requests for command-line tools, mostly to test the broker. A refusal leaves the connection usable."""

from collections.abc import Callable
from typing import Any

from actors.broker.connection import Connection
from actors.broker.failures import as_ours
from actors.broker.rpc import Request
from actors.messages.topology import Binding

_PATIENCE = 10.0
_FORBIDDEN = 403
_LOCKED = 405
_INVALID = 406
_Done = Callable[[object], None]


def _ask(connection: Connection, request: Request, timeout: float = _PATIENCE) -> Any:
    try:
        return connection.rpc.call(object(), request, timeout)
    except Exception as error:
        raise as_ours(error, connection.address) from None


def _refusal(connection: Connection, request: Request, *expected: int) -> int | None:
    """The code with which the broker refuses a request, if it does. Any other failure is raised."""
    try:
        connection.rpc.call(object(), request, _PATIENCE)
    except Exception as error:
        if (code := getattr(error, "reply_code", None)) not in expected:
            raise as_ours(error, connection.address) from None
        return int(code or 0)
    return None


def probe_leader(connection: Connection, queue: str, timeout: float) -> bool:
    """Whether a quorum queue has a leader. It subscribes and cancels, which only a leader can answer.

    It is meant for an empty queue. A message that arrives in that moment is given back.
    """

    def request(channel: Any, done: _Done) -> None:
        channel.basic_qos(prefetch_count=1)
        consumer = channel.basic_consume(queue, lambda _, method, *__: channel.basic_nack(method.delivery_tag))
        channel.basic_cancel(consumer, done)

    try:
        connection.rpc.call(object(), request, timeout)
    except TimeoutError:
        if connection.problem:
            raise connection.lost() from None
        return False
    except Exception as error:
        raise as_ours(error, connection.address) from None
    return True


def delete(connection: Connection, queue: str, timeout: float) -> None:
    """Deletes a queue that may have no leader. That is slow: the broker asks each member before it uses force."""
    _ask(connection, lambda channel, done: channel.queue_delete(queue, callback=done), timeout)


def unbind(connection: Connection, binding: Binding) -> None:
    """Removes a binding. It is no error if there is no such binding."""
    queue, exchange, key = binding
    _ask(connection, lambda channel, done: channel.queue_unbind(queue, exchange, key, callback=done))


def purge(connection: Connection, queue: str) -> int:
    """Empties a queue, and returns how many messages it removed."""
    return int(_ask(connection, lambda channel, done: channel.queue_purge(queue, callback=done)).method.message_count)


def claim(connection: Connection, name: str) -> bool:
    """Takes a lock, which is an exclusive queue of this name. Returns False if another connection has it."""

    def request(channel: Any, done: _Done) -> None:
        channel.queue_declare(name, exclusive=True, arguments={"x-queue-type": "classic"}, callback=done)

    return not _refusal(connection, request, _LOCKED)


def may_configure(connection: Connection, name: str) -> bool:
    """Whether we may declare a queue of this name.

    The broker checks permissions before arguments, so an invalid declaration gives the answer and creates nothing.
    """

    def request(channel: Any, done: _Done) -> None:
        channel.queue_declare(name, durable=True, arguments={"x-message-ttl": -1}, callback=done)

    return _refusal(connection, request, _FORBIDDEN, _INVALID) != _FORBIDDEN


def may_bind(connection: Connection, queue: str, exchange: str) -> bool:
    """Whether we may bind the queue to the exchange. To test that harmlessly, it unbinds a key that is not bound."""

    def request(channel: Any, done: _Done) -> None:
        channel.queue_unbind(queue, exchange, ",trial", callback=done)

    return not _refusal(connection, request, _FORBIDDEN)
