"""`status` and `clear`: the whole fleet, and what earlier versions of the app have left in the broker."""

import shutil
import time
from argparse import Namespace
from collections.abc import Sequence

from rich.console import Console, Group
from rich.live import Live

from actors import App
from actors.errors import BrokerUnavailable, PerennialError
from actors.io.link import Link
from actors.rules.heartbeats import Report
from actors.rules.specs import AppSpec
from supervisor.commands.common import load, note, print_json
from supervisor.commands.fleet import Fleet
from supervisor.rules import health
from supervisor.rules.health import Leftover, Status
from supervisor.view.fleet import render
from supervisor.view.text import plural, safe


class _Survey:
    def __init__(self, app: App, spec: AppSpec) -> None:
        self._app, self._spec = app, spec
        self._fleet: Fleet | None = None

    def take(self) -> Status:
        try:
            fleet = self._fleet = self._fleet or Fleet(self._app)
            reports = fleet.ask()
            status = health.combine(self._spec.name, self._spec.jobs, reports)
            queues = {job.name: job.queue for job in self._spec.jobs if job.kind != "loop"}
            for job in status.jobs:
                if queue := queues.get(job.name):
                    job.backlog = (fleet.link.count(queue) or (0, 0))[0]
            status.dead_letters = (fleet.link.count(self._app.topology.dead.key) or (0, 0))[0]
            status.leftovers = _leftovers(fleet.link, self._spec, reports)
        except BrokerUnavailable as error:
            if self._fleet and self._fleet.link.problem:
                self._fleet = None
            return health.combine(self._spec.name, self._spec.jobs, [], str(error))
        return status


def _leftovers(link: Link, app: AppSpec, reports: Sequence[Report]) -> list[Leftover]:
    used = {job.queue for job in app.jobs}.union(*(report.queues for report in reports))
    former = sorted({queue for report in reports for queue in report.former} - used)
    return [Leftover(queue, found[0]) for queue in former if (found := link.count(queue)) and not found[1]]


def status(arguments: Namespace) -> int:
    survey, console = _Survey(*load(arguments)), Console(highlight=False)
    width = console.width if console.is_terminal else max(120, shutil.get_terminal_size().columns)
    if arguments.watch and console.is_terminal and not arguments.json:
        with Live(console=console, screen=True, auto_refresh=False) as live:
            while True:
                live.update(Group(*render(survey.take(), console.width)), refresh=True)
                time.sleep(1)
    while True:
        found = survey.take()
        if arguments.json:
            print_json(found)
        else:
            console.print(*render(found, width), sep="\n", soft_wrap=True)
        if not arguments.watch:
            return 0 if found.healthy else 1
        console.file.flush()
        time.sleep(1)


def clear(arguments: Namespace) -> int:
    app, spec = load(arguments)
    fleet = Fleet(app)
    if not (reports := fleet.ask()):
        raise PerennialError("No supervisor answered, and only they know which queues the app has had. Start one.")
    leftovers = _leftovers(fleet.link, spec, reports)
    for leftover in leftovers:
        if arguments.yes:
            fleet.link.delete(leftover.queue)
        if not arguments.json:
            loop = leftover.queue.startswith(app.topology.loop("").key)
            content = "only its loop's record and timers" if loop else plural(leftover.messages, "waiting message")
            print(safe(f"{'Deleted' if arguments.yes else 'Would delete'} {leftover.queue}, with {content}."))
    if arguments.json:
        print_json({"deleted": arguments.yes, "leftovers": leftovers})
    elif not leftovers:
        print("Nothing is left over.")
    elif not arguments.yes:
        note("Nothing was deleted. Add --yes to go ahead.")
    return 0
