"""Decides where to send a message that has landed in the catch-all queue, and which policy to blame for that."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from actors.formats import Unreadable
from actors.messages.envelope import Envelope, Message
from actors.messages.headers import is_the_brokers
from actors.messages.topology import Route, Topology
from actors.protocol.letters import letter_for
from actors.retry import Outcome

POLICY_ADVICE = "Apply the policy that shields our queues (see Policies in the manual)"
_POLICIES = {"expired": "message-ttl", "delivery_limit": "delivery-limit"}


class Decision(NamedTuple):
    route: Route | None  # None if the message is to be dropped
    message: Message
    warning: str = ""
    is_loss: bool = False  # whether the warning reports lost work


def reroute(arrived: Message, key: str, topology: Topology, jobs: Mapping[str, str], host: str, now: float) -> Decision:
    """Decides where to send a message from the catch-all queue, and what to warn about.

    `key` is the message's routing key. `jobs` maps queues to the names of the app's tasks and subscribers.
    """
    death = _latest_death(arrived)
    origin = str(death.get("queue"))
    reason = str(death.get("reason"))
    headers = {name: value for name, value in (arrived.headers or {}).items() if not is_the_brokers(name)}
    message = replace(arrived, headers=headers)
    our_routes = {route.key: route for route in (topology.dead, topology.orders)}

    # The message was dropped by a task's queue, the dead letters' queue or the orders' queue.
    if origin_route := topology.task_by_queue(origin) or our_routes.get(origin):
        if reason != "maxlen":
            warning = f"{origin} drops messages, by a policy's {_POLICIES.get(reason, reason)}, and we put them back"
            return Decision(origin_route, message.as_twin(), f"{warning}. {POLICY_ADVICE}")
        # The queue is full, so putting this message back would only push out another.
        cause = f"{origin} is full, and a policy's overflow=drop-head has it drop its oldest messages"
        if origin in our_routes:
            return Decision(None, message, f"{cause}, which are lost. {POLICY_ADVICE}", is_loss=True)
        letter = _as_letter(message, jobs.get(origin, origin), cause, host, now)
        return Decision(topology.dead, letter, f"{cause}, which become dead letters. {POLICY_ADVICE}")

    # A policy may have replaced a timer's routing key. The `x-death` header still has the original key.
    match death.get("routing-keys"):
        case [str(intended_key), *_] if intended_key != key and origin in topology.timer_queues():
            warning = "a policy's dead-letter-routing-key sends timers astray, and we send them on"
            return Decision(
                topology.task_by_queue(intended_key) or topology.due(intended_key),
                message,
                f"{warning}. {POLICY_ADVICE}",
            )

    if key.startswith(topology.loop("").key):
        return Decision(None, message)  # drop a probe or a loop's timer; a supervisor replaces the loop's timer
    # A timer came due while its job's queue was missing. Publishing to the task's route declares the queue again.
    return Decision(topology.task_by_queue(key) or topology.dead, message)


def _latest_death(message: Message) -> Mapping[str, Any]:
    """The newest entry of the `x-death` header, in which the broker says which queue dropped the message, and why."""
    deaths = (message.headers or {}).get("x-death")
    return deaths[0] if isinstance(deaths, list) and deaths and isinstance(deaths[0], dict) else {}


def _as_letter(message: Message, job: str, cause: str, host: str, now: float) -> Message:
    try:
        return letter_for(job, Envelope.unpack(message, now), Outcome("rejected", cause), host, now).pack()
    except Unreadable:
        return message
