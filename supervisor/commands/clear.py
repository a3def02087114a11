"""`clear`: deletes the queues that earlier versions of the app have left in the broker."""

from argparse import Namespace

from actors.errors import PerennialError
from supervisor.admin.access import Access
from supervisor.admin.broker import count_timers
from supervisor.admin.status import find_leftovers
from supervisor.commands import running_app
from supervisor.commands.output import note, print_json, print_wrapped
from supervisor.text import plural, safe


def clear(arguments: Namespace) -> int:
    with running_app.admin(arguments) as admin:
        return _clear(admin.access, arguments)


def _clear(access: Access, arguments: Namespace) -> int:
    fleet = access.fleet
    reports = fleet.ask()
    if not reports:
        raise PerennialError("No supervisor answered, and only they know which queues the app has had. Start one.")
    leftovers = find_leftovers(fleet.connection(), access.spec(), reports)
    for leftover in leftovers:
        if arguments.yes:
            fleet.connection().delete(leftover.queue)
        if not arguments.json:
            waiting = plural(leftover.messages, "waiting message")
            content = "only its loop's record and timers" if leftover.is_a_loops else waiting
            print(safe(f"{'Deleted' if arguments.yes else 'Would delete'} {leftover.queue}, with {content}."))
    timers = count_timers(fleet.connection(), access.app, reports)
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
