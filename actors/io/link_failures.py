"""Puts what pika raises into words that name the cause and the fix."""

import ssl

from actors.errors import BrokerRefused, BrokerUnavailable
from actors.rules.addresses import Address

BLOCKED = "the broker is blocked by a memory or disk alarm"
_BY_NAME = {"AMQPHeartbeatTimeout": "the connection went silent", "StreamLostError": "the connection was lost"}


def unanswering(queue: str) -> str:
    return (
        f"{queue} does not answer. Bring back all of the broker's nodes. If it is silent even then, the broker was"
        " killed as it made that queue: delete it, and it is made again"
    )


def _root(error: BaseException) -> BaseException:
    """pika wraps the cause of a failed connect in layers that have no text."""
    inner = [*getattr(error, "exceptions", ()), getattr(error, "exception", None), *error.args]
    return next((_root(each) for each in inner if isinstance(each, BaseException)), error)


def describe(error: BaseException) -> str:
    name = type(error := _root(error)).__name__
    if name in _BY_NAME or "Timeout" in name:
        return _BY_NAME.get(name, "no answer in time")
    return str(getattr(error, "reply_text", None) or getattr(error, "strerror", None) or error) or name


def as_ours(error: BaseException, address: Address) -> BrokerUnavailable:
    root, text = _root(error), describe(error)
    if "ACCESS_REFUSED - Login" in text or type(root).__name__ == "AuthenticationError":
        return BrokerRefused(f"the broker at {address} refused the login of {address.user!r}. Check the URL's password")
    if "NOT_ALLOWED" in text and "is down" not in text:
        return BrokerRefused(
            f"the broker at {address} does not let {address.user!r} into the vhost {address.vhost!r}."
            " Check that it exists, and the user's permissions"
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
    if getattr(root, "reply_code", None) in (403, 406):
        return BrokerRefused(f"the broker at {address} refused: {text}")
    return BrokerUnavailable(f"the broker at {address} is unavailable: {text}")
