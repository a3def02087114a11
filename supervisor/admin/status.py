"""Gathers the status of every job on every host."""

from collections.abc import Sequence

from actors.broker.connection import Connection
from actors.errors import BrokerUnavailable, PerennialError
from actors.messages.topology import Topology
from actors.protocol.fleet_messages import HostReport
from actors.protocol.specs import AppSpec
from actors.tracked import counting
from supervisor.admin.access import Access
from supervisor.admin.broker import count_timers, queue_length
from supervisor.admin.errors import UnknownApp
from supervisor.fleet import health
from supervisor.fleet.health import Leftover, Status


def gather(access: Access) -> Status:
    try:
        reports = access.fleet.ask()
        app = _spec(access)
        status = health.combine(app.name, app.jobs, reports)
        _count(access, app, reports, status)
    except BrokerUnavailable as error:
        return health.combine(access.app.name, _spec(access).jobs, [], str(error))
    return status


def _spec(access: Access) -> AppSpec:
    try:
        return access.spec()
    except UnknownApp:
        return AppSpec(name=access.app.name, broker=None, store=None, jobs=[])


def _count(access: Access, app: AppSpec, reports: Sequence[HostReport], status: Status) -> None:
    """Adds what waits in the broker's queues to the status."""
    connection = access.fleet.connection()
    queues = {job.name: job.queue for job in app.jobs if job.kind != "loop"}
    for job in status.jobs:
        if queue := queues.get(job.name):
            in_the_store = job.waiting.due + job.waiting.limited if job.waiting else 0
            job.backlog = queue_length(connection, queue) + in_the_store
    in_queue = queue_length(connection, access.app.topology.dead.key)
    in_store = health.letters_in_stores(reports) if reports else _count_stored_letters(access, status)
    status.dead_letters = None if in_store is None else in_queue + in_store
    status.timers = count_timers(connection, access.app, reports)
    health.add_leftovers(status, find_leftovers(connection, app, reports))


def _count_stored_letters(access: Access, status: Status) -> int | None:
    """Counts the dead letters in the store, for when no supervisor is running to report their number."""
    try:
        with access.store_if_any() as db:
            return sum(counting.letters_by_page(db)) if db else 0
    except PerennialError as error:
        status.problems.append(str(error))
        return None


def find_leftovers(connection: Connection, app: AppSpec, reports: Sequence[HostReport]) -> list[Leftover]:
    """The queues that the app once had, that no running version uses, and that have no consumer."""
    used = {job.queue for job in app.jobs}.union(*(report.queues for report in reports))
    former = sorted({queue for report in reports for queue in report.former} - used)
    leftovers = []
    for queue in former:
        if counted := connection.count(queue):
            messages, consumers = counted
            if not consumers:
                leftovers.append(
                    Leftover(queue, messages, is_a_loops=queue.startswith(Topology(app.name).loop("").key))
                )
    return leftovers
