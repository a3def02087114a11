"""The table of jobs, for the live view and for `status`. It shows more columns as the terminal gets wider."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.text import Text

from actors.durations import show
from actors.protocol.actor_messages import State
from actors.protocol.fleet_messages import JobStatus
from supervisor.terminal import names
from supervisor.terminal.job_list import Standing, standing
from supervisor.terminal.table import row
from supervisor.text import count, safe, size, took

Recent = Sequence[tuple[str, float]]

_STATE_STYLES = {
    **dict.fromkeys((State.RUNNING,), "bold green"),
    **dict.fromkeys((State.WAITING, State.IDLE, State.WAKING), "green"),
    State.ASLEEP: "dim",
    **dict.fromkeys((State.STANDBY, State.PAUSED, State.PAUSING, State.STOPPED), "cyan"),
    **dict.fromkeys((State.CRASHING, State.FAILING, State.NO_ACTOR), "bold red"),
}
_RESULTS = {
    "succeeded": ("ok", "green"),
    "retried": ("fail", "yellow"),
    "dead": ("dead", "red"),
    "snoozed": ("zzz", "cyan"),
    "suspended": ("wait", "cyan"),
    "stopped": ("stop", "cyan"),
    "expired": ("late", "yellow"),
    "cancelled": ("off", "cyan"),
    "skipped": ("skip", "cyan"),
    "interrupted": ("cut", "yellow"),
}
_NAME_STYLES = {Standing.UNHEALTHY: "red", Standing.TROUBLED: "yellow"}
_BARS = "▁▂▃▄▅▆▇█"


def plot(recent: Recent, width: int) -> Text:
    """Draws a bar for each recent run, whose height shows its duration. A failure is an x, to show without colour."""
    runs = list(recent)[-width:]
    text = Text()
    longest = max((duration for _, duration in runs), default=0) or 1
    for outcome, duration in runs:
        bar = "x" if outcome in ("retried", "dead") else _BARS[round(duration / longest * (len(_BARS) - 1))]
        text.append(bar, _RESULTS.get(outcome, ("", ""))[1])
    return text


def _state(job: JobStatus) -> Text:
    style = _STATE_STYLES.get(job.state, "yellow")
    if job.state == State.RUNNING and job.run_age and job.run_age >= 1:
        return Text(f"run {show(int(job.run_age))}", style)
    return Text(safe(job.state), style)


def _next(job: JobStatus) -> Text:
    if job.behind:
        return Text(f"-{show(job.behind)}", "yellow")
    if job.waiting and job.waiting.limited and not job.waiting.due:
        return Text(f"{count(job.waiting.limited)} lim", "cyan")
    if job.backlog is not None:
        return Text(f"{count(job.backlog)} msg", "" if job.backlog else "dim")
    if job.next_run is None:
        return Text("")
    if job.next_run < -0.5:
        return Text(f"-{show(math.ceil(-job.next_run))}", "bold red")
    return Text(show(math.ceil(job.next_run)) if job.next_run > 0 else "now")


def _last(job: JobStatus) -> Text:
    if job.progress:
        return Text(safe(job.progress), "green")
    word, style = _RESULTS.get(job.last, ("", ""))
    return Text.assemble((f"{word:<4}", style), f"{took(job.duration):>6}")


def _number(field: str, style: str = "") -> Callable[[JobStatus], Text]:
    return lambda job: Text(count(getattr(job, field)), style if getattr(job, field) else "dim")


class Column(NamedTuple):
    title: str
    width: int  # negative to align left
    cell: Callable[[JobStatus], Text]
    from_width: int = 0  # it is shown on terminals that are at least this wide


_COLUMNS = [
    Column("state", -10, _state),
    Column("next", 8, _next),
    Column("last", -10, _last),
    Column("runs", 4, _number("runs")),
    Column("rate", 6, lambda job: Text(f"{job.rate:.1f}/s" if job.rate < 10 else f"{count(job.rate)}/s"), 100),
    Column("fail", 4, _number("failures", "yellow")),
    Column("retry", 5, _number("retries", "yellow"), 120),
    Column("dead", 4, _number("dead", "red"), 100),
    Column("dup", 4, _number("duplicates"), 120),
    Column("restarts", 8, _number("restarts", "red")),
    Column("reseeds", 7, _number("reseeds", "bold magenta")),
    Column("cpu", 4, lambda job: Text(f"{job.cpu:.0f}%", "" if job.cpu >= 0.5 else "dim")),
    Column("mem", 4, lambda job: Text(size(job.memory) if job.memory else "")),
]


# The columns that make room for long names, each until the names have this many cells.
_GIVING_WAY = (("cpu", 60), ("mem", 30), ("reseeds", 30))


def _room_for_names(width: int, columns: list[Column]) -> int:
    return width - sum(abs(column.width) + 1 for column in columns)


def table(
    jobs: Sequence[JobStatus],
    width: int,
    selected: str = "",
    recent: Mapping[str, Recent] | None = None,
    among: Sequence[JobStatus] = (),
) -> list[Text]:
    """`among` is all of the app's jobs, if `jobs` is only some. Then names read the same wherever the table scrolls."""
    all_names = tuple(safe(job.name) for job in among or jobs)
    columns = [column for column in _COLUMNS if width >= column.from_width]
    if recent is not None and width >= 110:
        columns.append(Column("recent", -10, lambda job: plot(recent[job.name], 10)))
    longest = max(map(cell_len, all_names), default=0)
    for title, name_width in _GIVING_WAY:
        if _room_for_names(width, columns) < min(longest, name_width):
            columns = [column for column in columns if column.title != title]
    name_width = max(8, min(_room_for_names(width, columns), longest + 1))
    widths = [-name_width, *(column.width for column in columns)]
    short_names = names.shortened(all_names, name_width)
    lines = [row((Text(title, "bold") for title in ("job", *(column.title for column in columns))), widths)]
    now = time.time()
    for job in jobs:
        style = _NAME_STYLES.get(standing(job, now), "") + " reverse" * (job.name == selected)
        name = Text(short_names[safe(job.name)], style.strip())
        lines.append(row([name, *(column.cell(job) for column in columns)], widths))
    return lines


def what_waits(job: JobStatus) -> list[str]:
    """Describes a tracked task's waiting rows, except those that are due and need only a free actor."""
    if not (waiting := job.waiting):
        return []
    held_by = f"the limit {job.limit}" if job.limit else "a pause in the sends"
    counts = {f"waiting for {held_by}": waiting.limited, "for later": waiting.later, "scheduled": waiting.schedules}
    counts["whose last slot failed"] = waiting.failing
    return [f"{number:,} {words}" for words, number in counts.items() if number]


def details(job: JobStatus) -> str:
    """One line with the job's figures that the table has no room for."""
    figures = {"retries": job.retries, "dead": job.dead, "duplicates": job.duplicates, "rescued": job.rescued}
    under_way = f"{job.running:,} running, the oldest for {show(job.run_age or 0)}" if job.running > 1 else ""
    parts = [under_way, job.progress, *what_waits(job), job.schedule, f"{job.rate:g}/s" if job.kind != "loop" else ""]
    parts += [
        f"{number:,} {word}"
        for word, number in (
            figures | {"slots dropped": job.dropped_slots, "expired": job.expired, "set aside": job.set_aside}
        ).items()
        if number
    ]
    return safe(", ".join(filter(None, parts)))
