"""Lays out the live view for a terminal of a given size."""

import logging
import textwrap
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from rich.text import Text

from actors.protocol.actor_messages import LogEntry
from actors.protocol.causes import without_libraries
from actors.protocol.fleet_messages import JobStatus
from supervisor.fleet import health
from supervisor.monitoring.logs import sentence
from supervisor.monitoring.snapshot import Snapshot
from supervisor.terminal import job_list, job_page, jobs_table
from supervisor.terminal.controls import Controls
from supervisor.terminal.job_list import Standing
from supervisor.terminal.job_questions import JobQuestions
from supervisor.terminal.table import heading
from supervisor.text import plural, safe

_KEYS = {
    "jobs": "↑↓  Enter open  / filter  p pause  r resume  t trigger  e error  Ctrl-C stop",
    "last error": "↑↓  Enter open  / filter  p pause  r resume  t trigger  e back  Ctrl-C stop",
    "job": "↑↓ scroll  Esc back  p pause  r resume  t trigger  Ctrl-C stop",
}
_LEAST_LOG_LINES = 6


def listed(snapshot: Snapshot, controls: Controls, height: int) -> list[JobStatus]:
    """The jobs that pass the filter, in the table's order."""
    return job_list.ordered([job for job in snapshot.jobs if controls.matches(job)], _room(height), time.time())


def _room(height: int) -> int:
    return max(1, height - _LEAST_LOG_LINES - 6)


def render(
    snapshot: Snapshot,
    jobs: Sequence[JobStatus],
    log_entries: Sequence[LogEntry],
    controls: Controls,
    questions: JobQuestions | None,
    size: tuple[int, int],
) -> list[Text]:
    """`jobs` are those that `listed` gave. `questions` is given while a job's page is open."""
    width, height = size
    selected = next((job for job in jobs if job.name == controls.selected), None)
    lines = [_header(snapshot)]
    if snapshot.notice:
        lines.append(Text(safe(snapshot.notice), "bold yellow"))
    lines += [Text(safe(warning), "bold red") for warning in snapshot.warnings[:2]]
    if controls.page == "jobs":
        lines += _table(snapshot, jobs, controls, width, _room(height))
    if selected:
        lines.append(_about(selected, snapshot))
    left = max(0, height - len(lines) - 1)
    if questions:
        page = job_page.lines(questions, width)
        body = page[controls.limit_scroll(len(page) - left) :][:left]
    elif selected and controls.page == "last error":
        body = [heading("last error", width), *_error(selected, snapshot.tracebacks[selected.name], width, left - 1)]
    else:
        body = [heading("events", width), *_log_entries(log_entries, width, max(0, left - 1))]
    lines += [*body, *[Text("")] * (left - len(body)), _footer(controls)]
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    return lines[:height]


def _table(snapshot: Snapshot, jobs: Sequence[JobStatus], controls: Controls, width: int, room: int) -> list[Text]:
    shown = job_list.window(jobs, controls.selected, room, time.time())
    lines = jobs_table.table(shown.jobs, width, controls.selected, snapshot.recent, snapshot.jobs)
    states = ", ".join(f"{number} {state}" for state, number in Counter(job.state for job in jobs).most_common())
    hidden = f"↑{shown.above} " * bool(shown.above) + f"↓{shown.below} " * bool(shown.below)
    if controls.filter:
        matching = f"{len(jobs)} of {plural(len(snapshot.jobs), 'job')} match /{controls.filter}"
        lines.append(Text.assemble((hidden, "dim"), (matching, "cyan"), (f"  {states}", "dim")))
    elif hidden:
        lines.append(Text(f"{hidden}of {len(jobs)} jobs: {states}", "dim"))
    return lines


def _about(job: JobStatus, snapshot: Snapshot) -> Text:
    is_unhealthy = job_list.standing(job, time.time()) == Standing.UNHEALTHY
    about = Text(safe(health.problem_of(job)), "red") if is_unhealthy else Text(jobs_table.details(job))
    return Text.assemble((safe(job.name), "bold"), " ", jobs_table.plot(snapshot.recent[job.name], 12), " ", about)


def _footer(controls: Controls) -> Text:
    if controls.is_typing:
        hint = "  a name, state or kind.  Enter keep  Esc clear"
        return Text.assemble(f"/{controls.filter}", (" ", "reverse"), (hint, "dim"))
    keys = _KEYS[controls.page]
    return Text(keys.replace("/ filter", "Esc all") if controls.filter else keys, "dim")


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
