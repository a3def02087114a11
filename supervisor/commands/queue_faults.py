"""Finds the app's queues that are outdated or broken, and tells which broken ones may recover by themselves.

If the broker is killed while it creates a quorum queue, the queue can be left without a leader for good. We call that
half made. Over AMQP, such a queue looks empty and does not answer. But so does a queue whose nodes are down, or that is
still reading its log after a restart. Deleting either of those would lose messages, so both are ruled out first.

If the broker is killed while it recreates a queue that was just deleted, it can never start that queue again. A queue
whose process has crashed looks the same, but has its messages on disk. Only a restart of its node tells the two apart.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, TypeVar

from msgspec import Struct

from actors.broker import trials
from actors.broker.connection import Connection
from actors.definitions import AppDefinition
from actors.errors import BrokerRefused, BrokerUnavailable
from actors.messages.topology import TIMER_QUEUES, Exchange, Queue, Route
from actors.protocol.specs import AppSpec
from actors.settings.addresses import Address
from supervisor.admin.broker import connect_to, scratch_queue

T = TypeVar("T")
_Failure = Literal["silence", "error"]
_SILENCE = 3.0  # seconds to wait for a queue's answer. A leader election takes under one
_BUSY = 0.2  # the broker waits 0.25 s for a queue's count, and then says that it is empty
_AT_ONCE = 128
OUTDATED = (
    "Release 0.2.0 made them. A policy's limits can drop their messages for good, and on RabbitMQ 4.3 a node's death"
    " pauses their jobs for a minute."
)
OUTDATED_AND_IN_USE = f"{OUTDATED} Stop the supervisors first."
HALF_UPGRADED = "An upgrade by `repair` is unfinished, so their messages may be waiting in a holding queue."


class Fault(Struct):
    queue: str
    kind: Literal[
        "half made",
        "not running",
        "other arguments",
        "in use",
        "waiting",
        "outdated",
        "outdated and in use",
        "half upgraded",
    ]
    cause: str
    messages: int = 0

    @property
    def can_be_upgraded(self) -> bool:
        """Whether the fault can be mended by an upgrade, which keeps the queue's messages."""
        return self.kind in ("outdated", "half upgraded")

    def can_be_replaced(self, *, restarted: bool) -> bool:
        """Whether the fault calls for deleting the queue and declaring it again, which loses its messages."""
        return self.kind in ("half made", "other arguments") or (restarted and self.kind == "not running")


def routes_of(app: AppDefinition, spec: AppSpec) -> dict[str, Route]:
    """For each of the app's queues, the route that makes it with all its bindings."""
    topology = app.topology
    timers = [topology.timer(name, topology.probes("")) for name in TIMER_QUEUES]
    jobs = [
        topology.loop(job.name) if job.kind == "loop" else topology.task(job.name, job.event)
        for job in spec.jobs
        if job.queue
    ]
    routes = (topology.unrouted, topology.dead, topology.orders, *timers, *jobs)
    return {route.queue: _without_other_queues(route) for route in routes}


def _without_other_queues(route: Route) -> Route:
    """Removes other queues and their bindings from what the route declares.

    For example, a timer's route also declares the catch-all queue, which may itself be broken.
    """
    return route._replace(
        needs=tuple(need for need in route.needs if isinstance(need, Exchange) or need[0] == route.queue)
    )


def in_parallel(connection: Connection, work: Callable[[str], T], queues: Sequence[str]) -> dict[str, T]:
    """Calls `work` for each queue, on threads.

    Each call takes a channel, so `channel_max` limits how many run at once.
    """
    with ThreadPoolExecutor(max(1, min(_AT_ONCE, connection.most_channels // 2))) as pool:
        return dict(zip(queues, pool.map(work, queues), strict=True))


def find_faults(app: AppDefinition, routes: dict[str, Route]) -> list[Fault]:
    """Returns the faults of these queues. A queue that does not exist yet has none.

    It changes none of them, and holds one connection at a time.
    """
    addresses = app.settings.addresses()
    faults = list[Fault]()
    empty = list[str]()
    upgrades: dict[str, Fault] = {}
    with connect_to(*addresses) as connection:
        first = connection.address
        for queue, route in routes.items():
            if held := connection.count(app.topology.holding(queue).queue):
                upgrades[queue] = Fault(queue, "half upgraded", HALF_UPGRADED, held[0])
            if (found := connection.count(queue)) is None:
                continue
            if fault := _check_arguments(connection, route, *found):
                faults.append(fault)
            elif found == (0, 0):  # a queue with messages or consumers has had a leader
                empty.append(queue)
            if queue in connection.declarations.outdated:
                upgrades.setdefault(queue, _outdated(queue, *found))
    if silent := list(_unanswering(first, empty)):
        faults += _explain(app, first, silent)
    # Replacing an outdated queue also brings it up to date, but does not empty its holding queue.
    broken = {fault.queue for fault in faults}
    faults += [fault for fault in upgrades.values() if fault.kind == "half upgraded" or fault.queue not in broken]
    return sorted(faults, key=lambda fault: fault.queue)


def _outdated(queue: str, messages: int, consumers: int) -> Fault:
    if consumers:
        return Fault(queue, "outdated and in use", OUTDATED_AND_IN_USE, messages)
    return Fault(queue, "outdated", OUTDATED, messages)


def _check_arguments(connection: Connection, route: Route, messages: int, consumers: int) -> Fault | None:
    itself = tuple(need for need in route.needs if isinstance(need, Queue))
    try:
        connection.prepare(route._replace(needs=itself), fatal=False)
    except BrokerRefused as error:
        _, differs, how = str(error).partition("inequivalent arg ")
        if not differs:
            raise
        cause = f"The argument {how.partition(' for queue')[0]} is not what we need"
        if consumers:
            return Fault(route.queue, "in use", f"{cause}, but another program is reading. Stop it first.", messages)
        return Fault(route.queue, "other arguments", f"{cause}.", messages)
    return None


def _unanswering(address: Address, queues: Sequence[str], patience: float = _SILENCE) -> dict[str, _Failure]:
    """Finds the queues that do not answer through this node, and how each fails.

    It opens its own connection, since such queues block the channels on which they are asked.
    """
    if not queues:
        return {}
    with connect_to(address) as connection:
        try:
            answers = in_parallel(connection, lambda queue: trials.probe_leader(connection, queue, patience), queues)
            return {queue: "silence" for queue in queues if not answers[queue]}
        except BrokerRefused:
            raise
        except BrokerUnavailable:
            if len(queues) == 1:
                return {queues[0]: "error"}
    # The broker closes the whole connection if one queue's process is not running, as while the queue is being created.
    # Find that queue by bisection.
    half = len(queues) // 2
    return _unanswering(address, queues[:half], patience) | _unanswering(address, queues[half:], patience)


def _explain(app: AppDefinition, first: Address, silent: list[str]) -> Iterator[Fault]:
    try:
        for address in app.settings.addresses():
            if address != first:
                silent = list(_unanswering(address, silent))
        with connect_to(first) as connection:
            with scratch_queue(connection, app) as scratch:
                if not trials.probe_leader(connection, scratch.queue, _SILENCE):
                    raise BrokerUnavailable("a new queue is silent too")
            busy = [queue for queue in silent if _is_busy(connection, queue)]
    except BrokerUnavailable as error:
        cause = f"No answer, perhaps for want of a node, since {error}. Bring all nodes back, and try again."
        yield from (Fault(queue, "waiting", cause) for queue in silent)
        return
    # Ask once more. The temporary queue has elected a leader by now, so a queue that was merely slow has had time too.
    for queue, failure in _unanswering(first, silent, _SILENCE / 2).items():
        if failure == "error":
            yield Fault(queue, "not running", "Its process is gone, though the broker's nodes are up.")
        elif queue in busy:
            yield Fault(queue, "waiting", "Too busy to answer, as just after a restart. Try again later.")
        else:
            yield Fault(queue, "half made", "No leader, though the broker's nodes are up.")


def _is_busy(connection: Connection, queue: str) -> bool:
    """Whether the queue is silent because it is busy, and not because it has no leader.

    A leaderless queue is idle, so it reports its length about as fast as the broker answers a ping.
    """
    for _ in range(3):
        began = time.monotonic()
        connection.ping(_SILENCE)
        asked = time.monotonic()
        if connection.count(queue) != (0, 0):
            return True
        if (taken := time.monotonic() - asked) < _BUSY or taken - (asked - began) < _BUSY / 2:
            return False
    return True
