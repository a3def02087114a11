"""`history`: the attempts and slots that have ended."""

from argparse import Namespace
from typing import cast

from supervisor.admin.history import HistoryEntry, HistoryFilters
from supervisor.admin.runs.rows import short_id
from supervisor.commands import running_app
from supervisor.commands.output import arguments_beside, given, note, print_indented, print_json
from supervisor.terminal.table import print_table
from supervisor.text import in_utc, safe, timestamp, took

_LATE = 5.0  # a run that starts this many seconds after its slot is shown with the slot's time


def history(arguments: Namespace) -> int:
    """Lists the latest entries, with the newest last."""
    with running_app.admin(arguments) as admin:
        page = admin.history(count=arguments.count, **cast(HistoryFilters, given(arguments, HistoryFilters)))
    entries = page.items[::-1]
    if arguments.json:
        print_json(entries)
    elif not entries:
        print("No entries.")
    elif arguments.id:
        _print_whole(entries)
    else:
        titles = "started (UTC)", "job", "outcome", "took", "host", "id", ""
        print_table([titles, *map(_row, entries)], cut=True)
        if any(entry.traceback or entry.log for entry in entries):
            note("`history --id ID` shows a failure's traceback and its last log lines.")
    note(*page.notes)
    if page.next:
        note(f"These are the latest {len(entries):,}. Add filters, or raise --count.")
    return 0


def _row(entry: HistoryEntry) -> tuple[str, ...]:
    outcome = f"{entry.outcome} #{entry.attempt}" if entry.attempt > 1 else entry.outcome
    return (
        timestamp(entry.started),
        entry.job,
        outcome,
        took(entry.duration),
        entry.host,
        short_id(entry.id),
        _remark(entry),
    )


def _remark(entry: HistoryEntry) -> str:
    is_late = entry.slot and (entry.outcome == "missed" or (entry.started - entry.slot).total_seconds() > _LATE)
    arguments = arguments_beside(entry.arguments, entry.error)
    return " ".join(
        filter(None, [f"due {timestamp(entry.slot)}" if entry.slot and is_late else "", arguments, entry.error])
    )


def _print_whole(entries: list[HistoryEntry]) -> None:
    for index, entry in enumerate(entries):
        if index:
            print()
        after = "" if entry.duration is None else f" after {took(entry.duration)}"
        print(safe(f"{entry.job} {entry.id}, attempt {entry.attempt}: {entry.outcome}{after} on {entry.host}"))
        fields = {"started": in_utc(entry.started), "due": in_utc(entry.slot), "scope": entry.scope}
        for name, value in (fields | {"arguments": entry.arguments, "error": entry.error}).items():
            if value:
                print(safe(f"  {name:<10} {value}"))
        for line in entry.log:
            print(safe(f"  {'log':<10} {line.at:%H:%M:%S} {line.level} {line.text}"))
        print_indented(entry.traceback)
