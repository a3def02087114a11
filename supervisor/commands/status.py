"""`status`: every job on every host."""

import contextlib
import shutil
import time
from argparse import Namespace

from rich.console import Console, Group
from rich.live import Live

from actors import App
from actors.errors import BrokerUnavailable, PerennialError
from actors.protocol.specs import AppSpec
from actors.tracked import counting
from supervisor.commands import running_app
from supervisor.commands.broker import count_timers, queue_length
from supervisor.commands.clear import find_leftovers
from supervisor.commands.fleet import Fleet
from supervisor.commands.output import print_json
from supervisor.commands.store_access import find_store
from supervisor.fleet import health
from supervisor.fleet.health import Status
from supervisor.terminal.status import render


class _StatusSource:
    """Gathers the status. It keeps its connection from one call to the next, for --watch."""

    def __init__(self, app: App, spec: AppSpec) -> None:
        self._app = app
        self._spec = spec
        self._fleet: Fleet | None = None

    def gather(self) -> Status:
        try:
            fleet = self._fleet = self._fleet or Fleet(self._app)
            reports = fleet.ask()
            status = health.combine(self._spec.name, self._spec.jobs, reports)
            queues = {job.name: job.queue for job in self._spec.jobs if job.kind != "loop"}
            for job in status.jobs:
                if queue := queues.get(job.name):
                    in_the_store = job.waiting.due + job.waiting.limited if job.waiting else 0
                    job.backlog = queue_length(fleet.connection, queue) + in_the_store
            in_queue = queue_length(fleet.connection, self._app.topology.dead.key)
            in_store = health.letters_in_stores(reports) if reports else self._count_stored_letters(status)
            status.dead_letters = None if in_store is None else in_queue + in_store
            status.timers = count_timers(fleet.connection, self._app, reports)
            health.add_leftovers(status, find_leftovers(fleet.connection, self._spec, reports))
        except BrokerUnavailable as error:
            if self._fleet and self._fleet.connection.problem:
                self._fleet = None
            return health.combine(self._spec.name, self._spec.jobs, [], str(error))
        return status

    def _count_stored_letters(self, status: Status) -> int | None:
        """Counts the dead letters in the store, for when no supervisor is running to report their number."""
        try:
            if not (db := find_store(self._app)):
                return 0
            with contextlib.closing(db):
                return sum(counting.letters_by_page(db))
        except PerennialError as error:
            status.problems.append(str(error))
            return None


def status(arguments: Namespace) -> int:
    source = _StatusSource(*running_app.find(arguments))
    console = Console(highlight=False)
    width = console.width if console.is_terminal else max(120, shutil.get_terminal_size().columns)
    if arguments.watch and console.is_terminal and not arguments.json:
        with Live(console=console, screen=True, auto_refresh=False) as live:
            while True:
                live.update(Group(*render(source.gather(), console.width)), refresh=True)
                time.sleep(1)
    while True:
        found = source.gather()
        if arguments.json:
            print_json(found)
        else:
            console.print(*render(found, width), sep="\n", soft_wrap=True)
        if not arguments.watch:
            return 0 if found.healthy else 1
        console.file.flush()
        time.sleep(1)
