"""`running`: the runs under way on every host."""

from argparse import Namespace

from actors.durations import show
from actors.protocol.runs_under_way import RunUnderWay
from supervisor.admin.runs.rows import short_id
from supervisor.commands import running_app
from supervisor.commands.output import note, print_indented, print_json
from supervisor.terminal.table import print_table
from supervisor.text import safe


def running(arguments: Namespace) -> int:
    """Exits with 1 if the list may lack some runs."""
    with running_app.admin(arguments) as admin:
        found = admin.running(arguments.job, id=arguments.id, stack=arguments.stack, count=arguments.count)
    if arguments.json:
        print_json(found.runs)
    elif not found.runs:
        print("Nothing is running.")
    elif arguments.stack:
        _print_with_stacks(found.runs)
    else:
        rows = [
            (short_id(run.id), run.job, run.attempt, show(run.age), run.host, run.pid, _remark(run))
            for run in found.runs
        ]
        print_table([("id", "job", "attempt", "age", "host", "pid", "arguments"), *rows], cut=True)
    note(*found.problems)
    if found.total > len(found.runs):
        note(f"These are the oldest {len(found.runs):,} of {found.total:,}. Choose with --job, or raise --count.")
    return 1 if found.problems else 0


def _remark(run: RunUnderWay) -> str:
    return f"{run.arguments} ({run.note})".lstrip() if run.note else run.arguments


def _print_with_stacks(runs: list[RunUnderWay]) -> None:
    """Prints each stack once, under all the runs that are at that place."""
    by_stack: dict[str, list[RunUnderWay]] = {}
    for run in runs:
        by_stack.setdefault(run.stack, []).append(run)
    for index, (stack, its_runs) in enumerate(by_stack.items()):
        if index:
            print()
        for run in its_runs:
            timeout = f" of {show(run.timeout)}" if run.timeout else ""
            where = f"on {run.host}, pid {run.pid}"
            print(safe(f"{run.job} {run.id}, attempt {run.attempt}, for {show(run.age)}{timeout} {where}"))
            print_indented(_remark(run))
        print_indented(stack, "")
