"""`clear`: deletes the queues that earlier versions of the app have left in the broker."""

from argparse import Namespace
from collections.abc import Sequence

from actors.broker.connection import Connection
from actors.errors import PerennialError
from actors.messages.topology import Topology
from actors.protocol.fleet_messages import HostReport
from actors.protocol.specs import AppSpec
from supervisor.commands import running_app
from supervisor.commands.broker import count_timers
from supervisor.commands.fleet import Fleet
from supervisor.commands.output import note, print_json, print_wrapped
from supervisor.fleet.health import Leftover
from supervisor.text import plural, safe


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


def clear(arguments: Namespace) -> int:
    app, spec = running_app.find(arguments)
    fleet = Fleet(app)
    reports = fleet.ask()
    if not reports:
        raise PerennialError("No supervisor answered, and only they know which queues the app has had. Start one.")
    leftovers = find_leftovers(fleet.connection, spec, reports)
    for leftover in leftovers:
        if arguments.yes:
            fleet.connection.delete(leftover.queue)
        if not arguments.json:
            waiting = plural(leftover.messages, "waiting message")
            content = "only its loop's record and timers" if leftover.is_a_loops else waiting
            print(safe(f"{'Deleted' if arguments.yes else 'Would delete'} {leftover.queue}, with {content}."))
    timers = count_timers(fleet.connection, app, reports)
    if timers and not arguments.json and not all(leftover.is_a_loops for leftover in leftovers):
        print_wrapped(
            f"The app has {plural(timers, 'timer')} waiting, which may hold retries or later sends for these jobs. One"
            " that comes due makes its queue again, and `status` then shows it.",
            indent=0,
        )
    if arguments.json:
        print_json({"deleted": arguments.yes, "leftovers": leftovers, "timers": timers})
    elif not leftovers:
        print("Nothing is left over.")
    elif not arguments.yes:
        note("Nothing was deleted. Add --yes to go ahead.")
    return 0
