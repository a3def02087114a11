"""`schedules list`, `show`, `pause`, `resume`, `trigger` and `remove`."""

import shlex
import time
from argparse import Namespace

import msgspec

from actors.durations import show
from actors.errors import UsageError
from supervisor.admin.admin import Admin
from supervisor.admin.pages import PAGE
from supervisor.admin.schedules import Schedule
from supervisor.commands import running_app
from supervisor.commands.output import answer, note, print_json
from supervisor.terminal.table import print_table
from supervisor.text import in_utc, past, plural


def list_schedules(arguments: Namespace) -> int:
    count = PAGE if arguments.count is None else arguments.count
    with running_app.admin(arguments) as admin:
        page = admin.schedules.find(
            job=arguments.job, scope=arguments.scope, state=arguments.state, name=arguments.name, count=count
        )
    if arguments.json:
        print_json(page.items)
    elif not page.items:
        print("No schedules.")
    else:
        rows = [("task", "scope", "name", "runs", "next", "last")]
        rows += [
            (each.job, each.scope, each.name, each.rule, _next(each), each.error or each.outcome) for each in page.items
        ]
        has_scopes = any(each.scope for each in page.items)
        print_table(rows if has_scopes else [(row[0], *row[2:]) for row in rows], cut=True)
    if page.next:
        note(f"There are more than {count:,}. Choose with --state or --job, or raise --count.")
    return 0


def _next(schedule: Schedule) -> str:
    if schedule.next_run is None:
        return schedule.state
    wait = round(schedule.next_run.timestamp() - time.time())
    when = f"in {show(wait)}" if wait > 0 else f"{show(-wait)} late" if wait < -1 else "now"
    return f"retry {when}" if schedule.state == "retrying" else when


def show_schedule(arguments: Namespace) -> int:
    with running_app.admin(arguments) as admin:
        schedule = admin.schedules.get(arguments.job, arguments.name, scope=arguments.scope)
    if arguments.json:
        print_json(schedule)
        return 0
    fields = msgspec.structs.asdict(schedule)
    for name in ("next_run", "last_slot"):
        fields[name] = in_utc(fields[name])
    fields["arguments"] = bytes(schedule.arguments).decode()
    print_table((name.replace("_", " "), value) for name, value in fields.items() if value)
    return 0


def _refuse_name_as_task(admin: Admin, arguments: Namespace) -> None:
    try:
        admin.job(arguments.job)
    except UsageError:
        raise UsageError(
            f"{arguments.job!r:.60} is no task of {admin.name}. Give the task, and then its schedules' names or --all:"
            f" `schedules {arguments.command} TASK {shlex.quote(arguments.job):.60}`."
        ) from None


def change(arguments: Namespace) -> int:
    with running_app.admin(arguments) as admin:
        if not (arguments.names or arguments.all):
            _refuse_name_as_task(admin, arguments)
        act = getattr(admin.schedules, arguments.command)
        changed = act(arguments.job, arguments.names, all=arguments.all, scope=arguments.scope)
    verb = past(arguments.command)
    text = f"{verb.capitalize()} {plural(changed.done, 'schedule')} of {changed.job}."
    answer(arguments, {verb: changed.done}, text)
    return 0
