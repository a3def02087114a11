"""Lays out the page that Enter opens in the live view: a job's runs under way, its failures and its history."""

import textwrap
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import TypeVar

from rich.text import Text

from actors.durations import show
from actors.protocol.causes import frames_in
from actors.protocol.runs_under_way import RunUnderWay
from supervisor.admin.history import HistoryEntry
from supervisor.admin.letters.letters import Group
from supervisor.admin.pages import Page
from supervisor.admin.running import Running
from supervisor.terminal.job_questions import JobQuestions, Question
from supervisor.terminal.table import heading, row
from supervisor.text import plural, safe, took

T = TypeVar("T")

_MOST_FRAMES = 6
_MOST_GROUPS = 5
_WIDE = 120  # from this width on, the history has room for ids and hosts
_OUTCOME_STYLES = {"succeeded": "green", "dead": "red", "killed": "red", "died": "red"}


def lines(questions: JobQuestions, width: int) -> list[Text]:
    return [
        *_section("running, on all hosts", questions.running, _running, width),
        *_section("dead letters, by cause", questions.groups, _groups, width),
        *_section("history, newest first", questions.history, _history, width),
    ]


def _section(
    title: str, question: Question[T], lay_out: Callable[[T, int], Iterable[Text]], width: int
) -> Iterator[Text]:
    yield heading(title, width)
    if (answer := question.answer) is not None:
        yield from lay_out(answer, width)
    elif question.error:
        yield from _wrapped([question.error], width, "red")
    else:
        yield Text("asking…", "dim")


def _wrapped(texts: Iterable[str], width: int, style: str, indent: str = "") -> Iterator[Text]:
    for text in texts:
        yield from (Text(indent + line, style) for line in textwrap.wrap(safe(text), max(20, width - len(indent))))


def _running(found: Running, width: int) -> Iterator[Text]:
    yield from _wrapped(found.problems, width, "yellow")
    shown_stack = ""
    for run in found.runs:
        yield _run(run)
        yield from _wrapped([run.note], width, "yellow", "  ")
        if run.arguments not in ("", "{}"):
            yield Text(f"  {safe(run.arguments)}")
        if run.stack and run.stack == shown_stack:
            yield Text("  at the same place", "dim")
        else:
            yield from _stack(run.stack)
        shown_stack = run.stack
    if found.total > len(found.runs):
        yield Text(f"and {found.total - len(found.runs):,} newer: `running --stack` lists them", "dim")
    elif not found.runs:
        yield Text("Nothing is running.", "dim")


def _run(run: RunUnderWay) -> Text:
    timeout = f" of {show(run.timeout)}" if run.timeout else ""
    return Text.assemble(
        (show(run.age), "bold"),
        f"{timeout}  attempt {run.attempt}  {safe(run.host)}, pid {run.pid}  ",
        (safe(run.id), "dim"),
    )


def _stack(stack: str) -> Iterator[Text]:
    """One line for each of the user's innermost frames, and one for the library's call in which the run waits."""
    frames = frames_in(stack)
    frames = [frame for frame in frames[:-1] if not frame.is_library] + frames[-1:]
    if len(frames) > _MOST_FRAMES:
        yield Text(f"  … {plural(len(frames) - _MOST_FRAMES, 'outer frame')}", "dim")
    for frame in frames[-_MOST_FRAMES:]:
        place = safe(f"  {frame.place} in {frame.function}")
        yield Text.assemble((place, "dim" if frame.is_library else "cyan"), f"  {safe(frame.source)}")


def _groups(page: Page[Group], width: int) -> Iterator[Text]:
    for group in page.items[:_MOST_GROUPS]:
        where = f"  {safe(group.place)}" if group.place else ""
        count = f"{group.count:>7,} "
        about = f"  last at {_local_time(group.last)}  --group {group.id}"
        yield Text.assemble((count, "bold red"), (safe(group.exception), "bold"), (where, "cyan"), (about, "dim"))
        yield Text(" " * len(count) + safe(group.error))
    if len(page.items) > _MOST_GROUPS:
        yield Text("and smaller groups: `dead groups` lists them", "dim")
    elif not page.items:
        yield Text("There are none.", "dim")
    yield from _wrapped(page.notes, width, "yellow")


def _history(page: Page[HistoryEntry], width: int) -> Iterator[Text]:
    yield from _wrapped(page.notes, width, "yellow")
    time_width = max((len(_local_time(entry.started)) for entry in page.items), default=0)
    host_width = min(20, max((len(entry.host) for entry in page.items), default=0))
    for entry in page.items:
        style = _OUTCOME_STYLES.get(entry.outcome, "yellow")
        outcome = entry.outcome + (f" #{entry.attempt}" if entry.attempt > 1 else "")
        cells = [Text(_local_time(entry.started), "dim"), Text(safe(outcome), style), Text(took(entry.duration))]
        widths = [time_width, -13, 6]
        if width >= _WIDE:
            cells += [Text(safe(entry.host), "dim"), Text(safe(entry.id), "dim")]
            widths += [-host_width, -32]
        arguments = "" if entry.arguments in ("", "{}") else f" {safe(entry.arguments)}"
        if entry.error:  # leave room for it
            arguments = arguments if len(arguments) <= width // 4 else f"{arguments[: width // 4 - 1]}…"
        yield Text.assemble(row(cells, widths), arguments, (f" {safe(entry.error)}", style))
    if not page.items:
        yield Text("No run has been recorded.", "dim")


def _local_time(moment: datetime) -> str:
    """The time in this host's zone, like that of the log's lines, with the date unless that is today."""
    local = moment.astimezone()
    return f"{local:%H:%M:%S}" if local.date() == datetime.now().astimezone().date() else f"{local:%b %d %H:%M:%S}"
