"""Watches the queues of sleeping jobs, and says which of them need an actor (task rule 11).

The waker consumes each queue with a lower priority than any actor. It keeps the first message unacknowledged until this
host's actor has subscribed, and then gives it back. A queue whose order matters is polled for its length instead, since
a message that is given back can land behind later ones.
"""

import math
from collections import Counter
from collections.abc import Callable, Container, Mapping
from functools import partial
from typing import NamedTuple, Protocol

from actors.broker.sole_consumer import COUNT_EVERY, is_unattended
from actors.formats import Unreadable
from actors.messages.envelope import Envelope, Message
from actors.messages.topology import BELOW_OTHERS, QUIET, Route, Topology

# How long we hold a message while its job waits for an actor on this host. Then we requeue it for other hosts. We do
# not consume from that queue until the job sleeps again, so each host adds only one to the delivery count.
PATIENCE = 2.0
_ROUNDS = 8  # each round renews 1 in this many subscriptions, to check that the broker's node still serves them
_COUNTED_AT_ONCE = 50


class Subscription(Protocol):
    problem: str | None

    @property
    def is_served(self) -> bool: ...
    def consume(self, prefetch: int, deliver: Callable[[Message, int, bool, str], None], priority: int) -> str: ...
    def count(self, tell: Callable[[int, int], None]) -> None: ...
    def close(self) -> None: ...


class Connection(Protocol):
    @property
    def most_channels(self) -> int: ...
    def subscribe(self, route: Route, on_change: Callable[[], None]) -> Subscription: ...
    def prove_service(self, route: Route) -> None: ...


class _Kept(NamedTuple):
    subscription: Subscription
    until: float


class Waker:
    def __init__(self, topology: Topology, soon: Callable[[Callable[[], None]], None]) -> None:
        """`soon` has the main loop call a given function, and then `watch`. It is called from other threads."""
        # The jobs whose order matters, so that their queues are polled and not consumed.
        self.in_order: Container[str] = ()
        self.served: set[str] = set()  # the jobs whose queues have answered, and not failed since
        self.unrun: dict[str, int] = {}  # by job: the token of a message whose only delivery so far was to us
        self._topology = topology
        self._soon = soon
        self._connection: Connection | None = None
        self._watches: dict[str, Subscription] = {}  # by job: the subscription to its queue, oldest first
        self._kept: dict[str, _Kept] = {}
        self._changed: set[str] = set()  # the jobs whose subscriptions have answered or failed since the last call
        self._arrived: list[tuple[str, Subscription, Message, bool]] = []
        self._failures = Counter[str]()
        # The subscriptions that only poll a queue's length, in the order of their next poll.
        self._counted: dict[str, Subscription] = {}
        self._unattended: set[str] = set()  # the jobs whose polled queues have messages and no consumer
        self._next_round = self._next_count = math.inf

    @property
    def wake(self) -> float:
        """The uptime by which `watch` must be called again."""
        return min(self._next_round, self._next_count if self._counted else math.inf)

    @property
    def is_idle(self) -> bool:
        return not self._kept

    def watch(self, now: float, connection: Connection | None, asleep: Mapping[str, Route]) -> list[str]:
        """Watches the queues of the `asleep` jobs, and no others. Returns the jobs that need an actor."""
        if connection is not self._connection:
            self._start_afresh(connection, now)
        to_wake = [*self._keep_arrivals(now), *self._note_changes(), *(self._unattended & asleep.keys())]
        self._unattended.clear()
        if not connection:
            return to_wake
        if now >= self._next_round:
            self._renew(connection, now)
        for job in list(self._watches):
            if job not in asleep or (job in self.in_order) != (job in self._counted):  # a reload can change `in_order`
                self._watches.pop(job).close()
        self._counted = {job: each for job, each in self._counted.items() if job in self._watches}
        if now >= self._next_count:
            self._next_count = now + COUNT_EVERY
            for job in [job for job, each in self._counted.items() if each.is_served][:_COUNTED_AT_ONCE]:
                self._count(job, self._counted.pop(job))
        if new := sorted(asleep.keys() - self._watches.keys() - self._kept.keys() - set(to_wake)):
            to_wake += self._subscribe_all(connection, {job: asleep[job] for job in new})
        return to_wake

    def _start_afresh(self, connection: Connection | None, now: float) -> None:
        """Switches to a new connection, or to none, and forgets the subscriptions, which ended with the old one."""
        self._connection = connection
        self._watches = {}
        self._kept = {}
        self._counted = {}
        self.served = set()
        self._next_round = now + QUIET if connection else math.inf
        self._next_count = now + COUNT_EVERY

    def _subscribe_all(self, connection: Connection, routes: dict[str, Route]) -> list[str]:
        """Subscribes to as many of these queues as there are free channels for.

        If no channel is free or about to be, it returns the jobs, so that they are woken and their actors check for
        work.
        """
        # Keep some channels free. Those that `_renew` has closed may still be closing, and each new subscription needs
        # a second channel while its queue is declared.
        usable = connection.most_channels - connection.most_channels // _ROUNDS - 4
        declaring = sum(not subscription.is_served for subscription in self._watches.values())
        free = usable - len(self._watches) - len(self._kept) - declaring
        for job in list(routes)[: max(0, free // 2)]:
            self._subscribe(connection, job, routes[job])
        return list(routes) if free < 2 and not declaring else []

    def give_back(self, now: float, due: Container[str], starting: Container[str]) -> None:
        """Requeues the messages that we hold for the `due` jobs.

        It also requeues any message that we have held for `PATIENCE`, unless its job is in `starting`.
        """
        for job, kept in list(self._kept.items()):
            if job in due or (now >= kept.until and job not in starting):
                self._kept.pop(job).subscription.close()

    @property
    def kept(self) -> list[str]:
        return list(self._kept)

    def _subscribe(self, connection: Connection, job: str, route: Route) -> None:
        def deliver(message: Message, _tag: int, redelivered: bool, _key: str) -> None:
            self._soon(partial(self._arrived.append, (job, subscription, message, redelivered)))

        subscription = connection.subscribe(route, lambda: self._soon(partial(self._changed.add, job)))
        self._watches[job] = subscription
        if job in self.in_order:
            self._count(job, subscription)
        else:
            subscription.consume(1, deliver, BELOW_OTHERS)

    def _count(self, job: str, subscription: Subscription) -> None:
        def counted(messages: int, consumers: int) -> None:
            if is_unattended(messages, consumers):
                self._soon(partial(self._unattended.add, job))

        self._counted[job] = subscription
        subscription.count(counted)

    def _keep_arrivals(self, now: float) -> list[str]:
        to_wake = []
        for job, subscription, message, redelivered in self._arrived:
            if self._watches.get(job) is not subscription:
                continue  # we have closed that subscription since, which requeued the message
            self._kept[job] = _Kept(self._watches.pop(job), now + PATIENCE)
            self.served.add(job)
            to_wake.append(job)
            if not redelivered and (token := _token_of(message, job)):
                self.unrun[job] = token
        self._arrived.clear()
        return to_wake

    def _note_changes(self) -> list[str]:
        """Notes which subscriptions have answered or failed, and returns the jobs to wake.

        A job is woken if its subscription fails twice in a row. Its actor then reports the error, and keeps trying.
        """
        to_wake = []
        for job in self._changed & self._watches.keys():
            if self._watches[job].problem:
                del self._watches[job]
                self.served.discard(job)
                self._failures[job] += 1
                if self._failures[job] > 1:
                    to_wake.append(job)
            elif self._watches[job].is_served:
                self.served.add(job)
                del self._failures[job]
        self._changed.clear()
        return to_wake

    def _renew(self, connection: Connection, now: float) -> None:
        """Closes the oldest subscriptions, so that `watch` makes them again and so tests the broker's node.

        A node that is cut off from its cluster looks like an empty queue, but answers no new subscription. If none is
        answered, the connection is ended. We renew at least two, so that one broken queue cannot end it.
        """
        self._next_round = now + QUIET
        served = [job for job, each in self._watches.items() if each.is_served and job not in self._counted]
        if self._counted and not served:  # a node that is cut off still answers counts, so they prove nothing
            connection.prove_service(self._topology.unrouted)
        for job in served[: max(2, math.ceil(len(served) / _ROUNDS))]:
            self._watches.pop(job).close()


def _token_of(message: Message, job: str) -> int | None:
    try:
        return Envelope.unpack(message, 0).token_for(job)
    except Unreadable:
        return None
