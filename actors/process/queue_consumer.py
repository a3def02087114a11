"""A consumer that takes its work from a queue in the broker, and stays subscribed to it."""

import logging
import math

from actors.broker.connection import Connection
from actors.broker.subscription import Subscription
from actors.linux import uptime
from actors.messages.topology import Route
from actors.process.consumer import Actor, Consumer
from actors.protocol.actor_messages import LogEntry

_LONGEST_WAIT = 8.0  # between tries at a queue that keeps failing


class QueueConsumer(Consumer):
    """Subscribes again when its queue fails, without disturbing the other jobs on the connection."""

    def __init__(self, actor: Actor, job: str, limit: int, route: Route) -> None:
        super().__init__(actor, job, limit)
        self.connection: Connection | None = None
        self.subscription: Subscription | None = None
        self.is_served = False  # the queue has answered, and has not failed since
        self._route = route
        self._trouble = ""
        self._failures = 0
        self._next_try = 0.0

    @property
    def trouble(self) -> str:
        """Why the broker refuses the connection or the queue has failed. Empty if the broker is merely down."""
        return self.actor.dispatcher.refusal or self._trouble

    def on_subscribed(self, subscription: Subscription) -> None:
        raise NotImplementedError

    def on_unsubscribed(self) -> None:
        raise NotImplementedError

    def attach(self, connection: Connection) -> None:
        self.connection = connection
        self._next_try = 0

    def detach(self) -> None:
        self.connection = None
        self._lose_subscription()

    def stay_subscribed(self, *, wanted: bool = True) -> float:
        """Subscribes if there is no subscription and a try is due. Returns the uptime at which to call it again.

        Call it before each step too.
        """
        if self.subscription and self.subscription.problem:
            self._lose_subscription()
        if self.subscription or not (self.connection and wanted):
            return math.inf
        if uptime() < self._next_try:
            return self._next_try
        self.subscribe()
        return math.inf

    def subscribe(self) -> None:
        """Replaces the current subscription. Closing that one returns all its unacked messages to the queue."""
        self.unsubscribe()
        if self.connection:
            self.subscription = self.connection.subscribe(self._route, lambda: self.actor.dispatcher.post(self))
            self.on_subscribed(self.subscription)

    def unsubscribe(self) -> None:
        if subscription := self.subscription:
            self.subscription = None
            subscription.close()

    def note_service(self) -> None:
        """Sets `is_served` once the broker has answered all the subscription's requests. Call it after each step."""
        if not self.is_served and self.subscription and self.subscription.is_served:
            self.is_served = True
            self._trouble = ""
            self._failures = 0

    def _lose_subscription(self) -> None:
        problem = self.subscription and self.subscription.problem
        self.subscription = None
        self.is_served = False
        self.on_unsubscribed()
        if not problem:
            return
        if problem != self._trouble:
            self.actor.supervisor.say(LogEntry("resubscribing", self.name, problem, logging.WARNING))
        self._next_try = uptime() + min(_LONGEST_WAIT, self._failures)
        self._trouble = problem
        self._failures += 1
