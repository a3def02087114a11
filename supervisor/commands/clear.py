"""`clear`: the queues that earlier versions of the app have left in the broker."""

from argparse import Namespace
from collections.abc import Sequence

from actors.broker.connection import Connection
from actors.broker.topology import Topology
from actors.errors import PerennialError
from actors.protocol.fleet_messages import HostReport
from actors.protocol.specs import AppSpec
from supervisor.commands import running_app
from supervisor.commands.common import note, print_json, print_wrapped
from supervisor.commands.fleet import Fleet
from supervisor.commands.timers import count_timers
from supervisor.fleet.health import Leftover
from supervisor.text import plural, safe


def find_leftovers(connection: Connection, app: AppSpec, reports: Sequence[HostReport]) -> list[Leftover]:
    used = {job.queue for job in app.jobs}.union(*(report.queues for report in reports))
    former = sorted({queue for report in reports for queue in report.former} - used)
    return [
        Leftover(queue, found[0], is_a_loops=queue.startswith(Topology(app.name).loop("").key))
        for queue in former
        if (found := connection.count(queue)) and not found[1]
    ]


def clear(arguments: Namespace) -> int:
    app, spec = running_app.find(arguments)
    fleet = Fleet(app)
    if not (reports := fleet.ask()):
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
