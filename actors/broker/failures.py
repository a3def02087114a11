"""Puts what pika raises, and what the broker refuses, into words that name the cause and the fix."""

import re
import ssl
from collections.abc import Mapping

from actors.errors import BrokerRefused, BrokerUnavailable, QueueFull
from actors.messages.envelope import Message
from actors.messages.topology import Route
from actors.settings.addresses import Address

BLOCKED = "the broker is blocked by a memory or disk alarm"
_BY_NAME = {"AMQPHeartbeatTimeout": "the connection went silent", "StreamLostError": "the connection was lost"}
_FULL = "most likely it is full (max-length with reject-publish). Let its job catch up, or raise its limit"
_TIMED_OUT = "a run outlasted the broker's consumer_timeout, which must be longer than the job's timeout="
_INTERNAL = "INTERNAL_ERROR. If it goes on, most likely a queue is not running, and the `repair` command names it"
_MOST_NAMED = 5
_STRICT_CHECKS = range(78, 95)  # OpenSSL's codes for the checks of certificates that Python turns on from 3.13


def unanswering(queue: str) -> str:
    return (
        f"{queue} does not answer. Bring back all of the broker's nodes. If it is silent even then, the broker was"
        " killed as it made that queue, and the `repair` command mends it"
    )


def cancelled(queue: str) -> str:
    """The message for a cancelled consumer. RabbitMQ 4.3 reports a consumer timeout only in this way."""
    return f"the broker has cancelled the consumer of {queue}. Either that queue was deleted, or {_TIMED_OUT}"


def too_old(address: Address, version: str) -> BrokerRefused:
    return BrokerRefused(
        f"the broker at {address} is RabbitMQ {version}, whose quorum queues cannot hold timers. Upgrade it to 3.10 or"
        " later"
    )


def task_refused(queue: str) -> QueueFull:
    return QueueFull(f"the queue {queue} refused a message: {_FULL}")


def event_refused(event: str, depths: Mapping[str, int | None]) -> QueueFull:
    """The error for an event that the broker has nacked. A nack names no queue, so it lists the likely ones.

    `depths` has the length of each of this app's subscriber queues, or None where the broker did not say.
    """
    suspects = sorted((queue for queue in depths if depths[queue] != 0), key=lambda queue: -(depths[queue] or 0))
    named = [f"{queue} ({depths[queue]:,} waiting)" if depths[queue] else queue for queue in suspects[:_MOST_NAMED]]
    if len(suspects) > _MOST_NAMED:
        named.append(f"one of {len(suspects) - _MOST_NAMED} shorter ones")
    which = f"It may be {', '.join(named)}, or another app's" if named else "It seems to be another app's"
    return QueueFull(
        f"a subscriber's queue refused the event {event}: {_FULL}. {which}."
        " The other subscribers have the event, so it was not published again"
    )


def forbids(error: Exception, route: Route, message: Message) -> bool:
    """Whether the broker closed a channel because of this very message, as it would do again."""
    code = getattr(error, "reply_code", None)
    text = describe(error)
    if code == 403:
        return f"exchange '{route.exchange}'" in text and ("topic '" not in text or f"topic '{route.key}'" in text)
    return code == 406 and f"message size {len(message.body)} " in text


def _root(error: BaseException) -> BaseException:
    """The innermost cause. pika wraps the cause of a failed connect in layers that have no text."""
    inner = [*getattr(error, "exceptions", ()), getattr(error, "exception", None), *error.args]
    return next((_root(each) for each in inner if isinstance(each, BaseException)), error)


def describe(error: BaseException) -> str:
    error = _root(error)
    name = type(error).__name__
    if name in _BY_NAME or "Timeout" in name:
        return _BY_NAME.get(name, "no answer in time")
    if getattr(error, "reply_text", None) == "INTERNAL_ERROR":  # the broker gives no cause, and names no queue
        return _INTERNAL
    return str(getattr(error, "reply_text", None) or getattr(error, "strerror", None) or error) or name


def as_ours(error: BaseException, address: Address) -> BrokerUnavailable:
    """Turns pika's error into ours: `BrokerRefused` if someone must change a setting, else `BrokerUnavailable`."""
    root = _root(error)
    text = describe(error)
    if "ACCESS_REFUSED - Login" in text or type(root).__name__ == "AuthenticationError":
        return BrokerRefused(f"the broker at {address} refused the login of {address.user!r}. Check the URL's password")
    if "NOT_ALLOWED" in text and (limit := re.search(r"(\w+ )?connection limit \(\d+\) is reached", text)):
        return BrokerRefused(
            f"the broker at {address} takes no more connections: its {limit[0]}. Raise that limit, or have jobs share"
            " actors with group="
        )
    if "NOT_ALLOWED" in text and "is down" not in text:
        return BrokerRefused(
            f"the broker at {address} does not let {address.user!r} into the vhost {address.vhost!r}."
            " Check that it exists, and the user's permissions"
        )
    if isinstance(root, ssl.SSLCertVerificationError) and root.verify_code in _STRICT_CHECKS:
        return BrokerRefused(
            f"a certificate of the broker at {address} fails a check that Python makes from 3.13 on:"
            f" {root.verify_message}. Issue it again. A CA's needs keyUsage=critical,keyCertSign and"
            " basicConstraints=critical,CA:true, and each needs its key identifiers"
        )
    if isinstance(root, ssl.SSLCertVerificationError):
        return BrokerRefused(
            f"the certificate of the broker at {address} is not trusted: {root.verify_message}."
            " For a private CA, add ?cacertfile=PATH to the URL"
        )
    if "ALERT" in text and "CERTIFICATE" in text:
        return BrokerRefused(
            f"the broker at {address} wants a client certificate. Add certfile= and keyfile= to the URL"
        )
    if "delivery acknowledgement" in text:
        return BrokerUnavailable(f"the broker at {address} has taken its messages back: {_TIMED_OUT}")
    if getattr(root, "reply_code", None) in (403, 406):
        return BrokerRefused(f"the broker at {address} refused: {text}")
    return BrokerUnavailable(f"the broker at {address} is unavailable: {text}")
