"""`runs list`, `show`, `cancel`, `retry`, `signal`, `drop` and `move`."""

import time
from argparse import Namespace
from typing import cast

import msgspec

from actors.durations import show
from supervisor.admin import filters
from supervisor.admin.pages import Changed
from supervisor.admin.runs.choice import RunFilters
from supervisor.admin.runs.rows import short_id
from supervisor.admin.runs.runs import Run
from supervisor.admin.runs.steps import Step, describe_awaited, describe_signal
from supervisor.commands import running_app
from supervisor.commands.output import answer, arguments_beside, given, note, print_json
from supervisor.terminal.table import print_table
from supervisor.text import in_utc, plural

_SHOWN_APART = ("arguments", "signals", "headers", "after", "steps", "waits_for")
_MOST_STEPS_SHOWN = 50


def _filters(arguments: Namespace) -> RunFilters:
    return cast(RunFilters, given(arguments, RunFilters))


def list_runs(arguments: Namespace) -> int:
    with running_app.admin(arguments) as admin:
        page = admin.runs.find(where=arguments.where, **_filters(arguments))
    now = time.time()
    if arguments.json:
        print_json(page.items)
    elif not page.items:
        print("No runs.")
    else:
        rows = [
            (short_id(run.id), run.job, run.state, show(max(0, round(now - run.sent.timestamp()))), _remark(run, now))
            for run in page.items
        ]
        print_table([("id", "job", "state", "age", ""), *rows], cut=True)
    if page.next:
        note(f"There are more than {len(page.items):,}. Choose with --state or --job, or raise --count.")
    return 0


def _remark(run: Run, now: float) -> str:
    parts = [f"attempt {run.attempt}"] if run.attempt > 1 and not run.ended else []
    if run.signals:
        parts.append(describe_awaited(run.signals))
    elif run.state == "waiting" and not run.due:
        parts.append("after other runs")
    elif run.state == "waiting" and run.due and run.due.timestamp() > now:
        parts.append(f"due in {show(run.due.timestamp() - now)}")
    elif run.state == "running" and run.progress:
        parts.append(str(run.progress))
    news = ", ".join(filter(None, [*parts, run.error]))
    return " ".join(filter(None, [arguments_beside(run.arguments, news), news]))


def show_run(arguments: Namespace) -> int:
    with running_app.admin(arguments) as admin:
        run = admin.runs.get(arguments.id, job=arguments.job)
    if arguments.json:
        print_json(run)
        return 0
    fields = msgspec.structs.asdict(run)
    for name in ("sent", "due", "started", "ended"):
        fields[name] = in_utc(fields[name])
    fields["result"] = run.result and bytes(run.result).decode()
    rows = [(name, value) for name, value in fields.items() if value and name not in _SHOWN_APART]
    rows += [(f"header {name}", text) for name, text in run.headers.items()]
    rows += [("after", f"{short_id(each.id)} of {each.job}: {each.state}") for each in run.after]
    if (earlier := len(run.steps) - _MOST_STEPS_SHOWN) > 0:
        rows.append(("steps", f"{earlier:,} earlier ones are in --json"))
    rows += [(step.kind, _describe(step)) for step in run.steps[-_MOST_STEPS_SHOWN:]]
    rows += [("why it waits", wait.text) for wait in run.waits_for]
    print_table(rows)
    return 0


def _describe(step: Step) -> str:
    value = "" if (step.kind, step.value) == ("step", "null") else step.value
    until = f" until {in_utc(step.until)}" if step.until else ""
    return f"{step.name}: {f'open{until}' if step.state == 'open' else value or step.state}"


def signal(arguments: Namespace) -> int:
    value = filters.signal_value(arguments.value)
    with running_app.admin(arguments) as admin:
        is_new = admin.runs.signal(arguments.id, arguments.name, value, job=arguments.job)
        run = admin.runs.get(arguments.id, job=arguments.job)
    answer(arguments, {"signalled": is_new}, describe_signal(arguments.name, is_new=is_new))
    waits = {step.name: step.state for step in run.steps if step.kind == "wait"}
    if run.state == "dead":
        note(f"The run is dead. It goes on after `runs retry {short_id(run.id)}`.")
    elif is_new and arguments.name not in waits and (names := [name for name in waits if waits[name] == "open"]):
        note(f"It is kept for later, since the run now waits for {' and '.join(map(repr, names))}.")
    return 0 if is_new else 1


def _change(arguments: Namespace, **options: bool) -> Changed:
    with running_app.admin(arguments) as admin:
        change = getattr(admin.runs, arguments.command)
        return cast(Changed, change(arguments.ids, all=arguments.all, **options, **_filters(arguments)))


def _finish(arguments: Namespace, changed: Changed, as_json: dict[str, int], text: str) -> int:
    answer(arguments, as_json, text)
    note(*changed.notes)
    return 1 if changed.left else 0


def cancel(arguments: Namespace) -> int:
    changed = _change(arguments)
    asked = f", and asked {plural(changed.stopping, 'run')} under way to stop" if changed.stopping else ""
    text = f"Cancelled {plural(changed.done, 'waiting run')}{asked}."
    return _finish(arguments, changed, {"cancelled": changed.done, "stopping": changed.stopping}, text)


def retry(arguments: Namespace) -> int:
    changed = _change(arguments, afresh=arguments.afresh)
    return _finish(arguments, changed, {"retried": changed.done}, f"Retried {plural(changed.done, 'run')}.")


def drop(arguments: Namespace) -> int:
    changed = _change(arguments)
    return _finish(arguments, changed, {"dropped": changed.done}, f"Dropped {plural(changed.done, 'run')}.")


def move(arguments: Namespace) -> int:
    with running_app.admin(arguments) as admin:
        moved = admin.runs.move(arguments.job, arguments.to)
    what = plural(moved.runs, "run") + (f" and {plural(moved.schedules, 'schedule')}" if moved.schedules else "")
    where = f"the queue of {moved.to}" if moved.is_to_queue else moved.to
    answer(arguments, {"runs": moved.runs, "schedules": moved.schedules}, f"Moved {what} of {moved.job} to {where}.")
    note(*moved.notes)
    return 1 if moved.notes else 0
