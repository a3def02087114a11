"""`schedules list`, `show`, `pause`, `resume`, `trigger` and `remove`. They need the store, and no broker."""

import dataclasses
import itertools
import shlex
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import msgspec

from actors import scopes
from actors.client import schedules
from actors.client.schedules import Stored
from actors.client.writing import schedule_name
from actors.durations import show
from actors.errors import PerennialError, UsageError
from actors.store import tables
from actors.store.status import ScheduleStatus
from supervisor.commands import running_app
from supervisor.commands.output import answer, note, print_json
from supervisor.commands.store_access import open_store, stored_job, wake
from supervisor.commands.values import count_of
from supervisor.config import find_job
from supervisor.terminal.table import print_table
from supervisor.text import plural

_LISTED = 50
_AT_ONCE = 200
_DONE = {"pause": "paused", "resume": "resumed", "trigger": "triggered", "remove": "removed"}


class _Schedules:
    def __init__(self, arguments: Namespace) -> None:
        self.app, self.spec = running_app.find(arguments)
        self.db = open_store(self.app)
        self.job = "" if arguments.job is None else stored_job(arguments.job, self.spec, self.db, self._has_job)
        self._header = next((job.scope for job in self.spec.jobs if job.scope), "")
        self._scope = None if arguments.scope is None else scopes.as_text(arguments.scope, "a scope")

    def _has_job(self, job: str) -> bool:
        return bool(self.db.execute(tables.runs.HAS_SCHEDULES, job=job))

    def _jobs(self) -> Iterator[str]:
        job = ""
        while found := self.db.execute(tables.listings.NEXT_JOB_WITH_SCHEDULES, after=job):
            yield (job := found[0][0])

    def each(self) -> Iterator[Stored]:
        for job in [self.job] if self.job else self._jobs():
            for page in schedules.pages(lambda function: function(self.db), job, self._header, self._scope):
                yield from page

    def one(self, given: str) -> Stored:
        """Finds a schedule by its name. The letter case may differ, if only one schedule then matches."""
        name = schedule_name(given)
        if self._scope is not None or not self._header:
            exact = name if self._scope is None else scopes.qualified(name, self._scope)
            if schedule := schedules.find(self.db, self.job, self._header, exact):
                return schedule
        found = schedules.named(self.db, self.job, self._header, name)
        found = [each for each in found if self._scope in (None, each.status.scope)]
        found = [each for each in found if each.status.name == name] or found
        owners = sorted({each.status.scope for each in found})
        if len(owners) > 1:
            raise UsageError(
                f"{self.job} has a schedule {name!r:.60} in {len(owners):,} scopes, such as {owners[0]!r:.60} and"
                f" {owners[-1]!r:.60}. Choose one with --scope."
            )
        if len(found) != 1:
            where = "" if self._scope is None else f" in the scope {self._scope!r:.60}"
            raise PerennialError(
                f"{self.job} has no schedule {given!r:.60}{where}. `schedules list` gives their names."
            )
        return found[0]


def _fields(schedule: Stored) -> dict[str, Any]:
    return dataclasses.asdict(schedule.status) | {"arguments": msgspec.Raw(bytes(schedule.payload.body))}


def list_schedules(arguments: Namespace) -> int:
    most = count_of(arguments.count) or _LISTED
    state = arguments.state
    stored = _Schedules(arguments)
    chosen = (
        each
        for each in stored.each()
        if state in (None, each.status.state) or (state == "failing" and each.status.streak)
    )
    found = list(itertools.islice(chosen, most + 1))
    if arguments.json:
        print_json([_fields(each) for each in found[:most]])
    elif not found:
        print("No schedules.")
    else:
        ((now,),) = stored.db.execute("select $now")
        shown = [each.status for each in found[:most]]
        rows = [("task", "scope", "name", "runs", "next", "last")]
        rows += [
            (each.job, each.scope, each.name, each.rule, _next(each, now), each.error or each.outcome) for each in shown
        ]
        has_scopes = any(each.scope for each in shown)
        print_table(rows if has_scopes else [(row[0], *row[2:]) for row in rows], cut=True)
    if len(found) > most:
        note(f"There are more than {most:,}. Choose with --state or --job, or raise --count.")
    return 0


def _next(status: ScheduleStatus, now: float) -> str:
    if status.next_run is None:
        return status.state
    wait = round(status.next_run.timestamp() - now)
    when = f"in {show(wait)}" if wait > 0 else f"{show(-wait)} late" if wait < -1 else "now"
    return f"retry {when}" if status.state == "retrying" else when


def show_schedule(arguments: Namespace) -> int:
    fields = _fields(_Schedules(arguments).one(arguments.name))
    if arguments.json:
        print_json(fields)
        return 0
    for name in ("next_run", "last_slot"):
        fields[name] = fields[name] and f"{fields[name]:%Y-%m-%d %H:%M:%S} UTC"
    fields["arguments"] = bytes(fields["arguments"]).decode()
    print_table((name.replace("_", " "), value) for name, value in fields.items() if value)
    return 0


def _refuse_name_as_task(arguments: Namespace) -> None:
    _, spec = running_app.find(arguments)
    try:
        find_job(arguments.job, spec)
    except UsageError:
        raise UsageError(
            f"{arguments.job!r:.60} is no task of {spec.name}. Give the task, and then its schedules' names or --all:"
            f" `schedules {arguments.command} TASK {shlex.quote(arguments.job):.60}`."
        ) from None


def change(arguments: Namespace) -> int:
    what = arguments.command
    number = 0
    if not (arguments.names or arguments.all):
        _refuse_name_as_task(arguments)
    if bool(arguments.names) == arguments.all:
        raise UsageError(f"Say which of the task's schedules to {what}: their names, or --all.")
    stored = _Schedules(arguments)
    db = stored.db
    job = stored.job
    if what in ("resume", "trigger") and not any(each.name == job and each.is_tracked for each in stored.spec.jobs):
        raise PerennialError(f"{job} is no tracked task of this app, so nothing would run. Bring it back first.")
    # Look up all names first, so that an unknown one changes nothing.
    named = dict.fromkeys(stored.one(name).stored_name for name in arguments.names)
    names = iter(named) if named else (each.stored_name for each in stored.each())
    while batch := list(itertools.islice(names, _AT_ONCE)):
        with db.transaction():
            for name in batch:
                is_removal = what == "remove"
                number += db.play(schedules.remove(job, name)) if is_removal else schedules.order(db, job, name, what)
    wake(stored.app, [job])
    answer(arguments, {_DONE[what]: number}, f"{_DONE[what].capitalize()} {plural(number, 'schedule')} of {job}.")
    return 0
