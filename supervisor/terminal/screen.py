"""Lays out the live view for a terminal of a given size."""

import logging
import textwrap
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from rich.text import Text

from actors.protocol.actor_messages import LogEntry, State
from actors.protocol.fleet_messages import JobStatus
from supervisor.monitoring.logs import sentence
from supervisor.monitoring.snapshot import Snapshot
from supervisor.terminal import jobs_table
from supervisor.text import plural, safe, without_libraries

_KEYS = "↑↓ select  p pause  r resume  t trigger  e last error  Ctrl-C stop"
_LEAST_LOG_LINES = 6


def ordered(jobs: Sequence[JobStatus], height: int) -> list[JobStatus]:
    """Orders the jobs for the table. If they do not all fit, those with problems come first, and sleeping ones last."""
    if len(jobs) <= _room(height):
        return list(jobs)
    return sorted(jobs, key=lambda job: (not (job.problem or job.streak), job.state == State.ASLEEP))


def _room(height: int) -> int:
    return max(1, height - _LEAST_LOG_LINES - 6)


def render(
    snapshot: Snapshot, log_entries: Sequence[LogEntry], selected: JobStatus, error: bool, width: int, height: int
) -> list[Text]:
    jobs = ordered(snapshot.jobs, height)
    room = _room(height)
    # The table scrolls, to keep the selected job in its middle.
    first = min(max(0, [job.name for job in jobs].index(selected.name) - room // 2), max(0, len(jobs) - room))
    lines = [_header(snapshot)]
    if snapshot.notice:
        lines.append(Text(safe(snapshot.notice), "bold yellow"))
    lines += [Text(safe(warning), "bold red") for warning in snapshot.warnings[:2]]
    if not error:
        lines += jobs_table.table(jobs[first : first + room], width, selected.name, snapshot.recent)
        if len(jobs) > room:
            states = ", ".join(
                f"{number} {state}" for state, number in Counter(job.state for job in jobs).most_common()
            )
            lines.append(Text(f"{first + 1}-{first + room} of {len(jobs)} jobs: {states}", "dim"))
    about = Text(safe(selected.problem), "red") if selected.problem else Text(jobs_table.details(selected))
    lines.append(
        Text.assemble(
            (safe(selected.name), "bold"), " ", jobs_table.plot(snapshot.recent[selected.name], 12), " ", about
        )
    )
    lines.append(Text(f"── {'last error' if error else 'events'} ".ljust(width, "─"), "dim"))
    left = max(0, height - len(lines) - 1)
    body = (
        _error(selected, snapshot.tracebacks[selected.name], width, left)
        if error
        else _log_entries(log_entries, width, left)
    )
    lines += [
        *body,
        *[Text("")] * (left - len(body)),
        Text(_KEYS.replace("e last error", "e back") if error else _KEYS, "dim"),
    ]
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    return lines[:height]


def _header(snapshot: Snapshot) -> Text:
    broker = (
        (safe(snapshot.broker_problem), "bold red")
        if snapshot.broker_problem
        else (f"broker up ({snapshot.broker})", "green")
    )
    dead = (plural(snapshot.dead_letters, "dead letter"), "red") if snapshot.dead_letters else ""
    return Text.assemble((safe(snapshot.app), "bold"), "  ", broker, f"  {plural(snapshot.hosts, 'host')}  ", dead)


def _log_entries(log_entries: Sequence[LogEntry], width: int, room: int) -> list[Text]:
    lines: list[Text] = []
    for entry in list(log_entries)[-room:]:
        style = "red" if entry.level >= logging.ERROR else "yellow" if entry.level >= logging.WARNING else ""
        start = f"{time.strftime('%H:%M:%S', time.localtime(entry.at))} "
        job = f"{safe(entry.job)[: width // 3]} " if entry.job else ""
        indents: dict[str, Any] = {"initial_indent": start + job, "subsequent_indent": " " * len(start)}
        rows = textwrap.wrap(
            sentence(entry)[: 4 * width], max(width, 30), max_lines=3 if style else 2, placeholder=" …", **indents
        )
        for index, row in enumerate(rows):
            line = Text(row, "bold magenta" if entry.kind == "reseeded" else style)
            if not index:
                line.stylize("dim", 0, len(start))
                line.stylize("bold", len(start), len(start + job))
            lines.append(line)
    return lines[-room:] if room else []


def _error(job: JobStatus, traceback: str, width: int, room: int) -> list[Text]:
    def wrapped(text: str) -> list[str]:
        return [row for line in text.splitlines() for row in textwrap.wrap(safe(line), width)]

    head = [Text(row, "red") for row in wrapped(job.error or job.problem)][:4] or [Text("It has not failed.")]
    left = max(2, room - len(head))
    if len(rows := wrapped(traceback)) > left:
        rows = wrapped(without_libraries(traceback))
    if len(rows) > left:
        rows = ["…", *rows[1 - left :]]
    return (head + [Text(row) for row in rows])[:room]
