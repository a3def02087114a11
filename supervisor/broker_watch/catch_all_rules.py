"""Where a message goes that has landed in the catch-all, and what that says about the broker's policies."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from actors.broker.headers import is_the_brokers
from actors.broker.letters import letter_for
from actors.broker.messages import Envelope, Message
from actors.broker.topology import Route, Topology
from actors.formats import Unreadable
from actors.retry import Outcome

SHIELD = "Apply the policy that shields our queues (see Policies in the manual)"
_POLICIES = {"expired": "message-ttl", "delivery_limit": "delivery-limit"}


class Rescue(NamedTuple):
    route: Route | None  # None if it is dropped
    message: Message
    news: str = ""
    is_loss: bool = False


def rescue(stray: Message, key: str, topology: Topology, jobs: Mapping[str, str], host: str, now: float) -> Rescue:
    """`key` is its routing key. `jobs` has the names of the app's tasks and subscribers, by queue."""
    death = _latest_death(stray)
    origin, reason = str(death.get("queue")), str(death.get("reason"))
    headers = {name: value for name, value in (stray.headers or {}).items() if not is_the_brokers(name)}
    message = replace(stray, headers=headers)
    own = {route.key: route for route in (topology.dead, topology.orders)}

    if home := topology.task_by_queue(origin) or own.get(origin):
        if reason != "maxlen":
            news = f"{origin} drops messages, by a policy's {_POLICIES.get(reason, reason)}, and we put them back"
            return Rescue(home, message.as_twin(), f"{news}. {SHIELD}")
        # Putting it back would only push out the next.
        cause = f"{origin} is full, and a policy's overflow=drop-head has it drop its oldest messages"
        if origin in own:
            return Rescue(None, message, f"{cause}, which are lost. {SHIELD}", is_loss=True)
        letter = _as_letter(message, jobs.get(origin, origin), cause, host, now)
        return Rescue(topology.dead, letter, f"{cause}, which become dead letters. {SHIELD}")

    match death.get("routing-keys"):
        case [str(own_key), *_] if own_key != key and origin in topology.timer_queues():
            news = "a policy's dead-letter-routing-key sends timers astray, and we send them on"
            return Rescue(topology.task_by_queue(own_key) or topology.due(own_key), message, f"{news}. {SHIELD}")

    if key.startswith(topology.loop("").key):
        return Rescue(None, message)  # it is a probe, or its loop arms another timer or is reseeded
    # A timer came due while its job's queue was missing. Its route declares the queue again.
    return Rescue(topology.task_by_queue(key) or topology.dead, message)


def _latest_death(message: Message) -> Mapping[str, Any]:
    """The broker's note of which queue gave the message up last, and why."""
    deaths = (message.headers or {}).get("x-death")
    return deaths[0] if isinstance(deaths, list) and deaths and isinstance(deaths[0], dict) else {}


def _as_letter(message: Message, job: str, cause: str, host: str, now: float) -> Message:
    try:
        return letter_for(job, Envelope.unpack(message, now), Outcome("rejected", cause), host, now).pack()
    except Unreadable:
        return message
