"""Lays out `status`."""

from rich.text import Text

from actors.durations import show
from supervisor.fleet.health import Status, is_unused
from supervisor.terminal import jobs_table
from supervisor.text import plural, safe

_MOST_NAMED = 6


def render(status: Status, width: int) -> list[Text]:
    health = ("healthy", "bold green") if status.healthy else ("unhealthy", "bold red")
    lines = [Text.assemble((status.app, "bold"), " is ", health)]
    lines += [Text(f"  {safe(problem)}", "red") for problem in status.problems]
    used = [job for job in status.jobs if not is_unused(job)]
    lines += [Text(""), *jobs_table.table(used, width)]
    if unused := len(status.jobs) - len(used):
        lines.append(Text(f"and {plural(unused, 'built-in job')} for Celery with no runs, which --json lists", "dim"))
    lines.append(Text(""))
    for host in status.hosts:
        if host.silent_for is not None:
            lines.append(Text(f"{safe(host.host)}: silent for {show(host.silent_for)}", "red"))
            continue
        active = [safe(job.name) for job in host.jobs if job.active]
        more = f" and {len(active) - _MOST_NAMED} more" if len(active) > _MOST_NAMED else ""
        runs = f"; runs {', '.join(active[:_MOST_NAMED])}{more}" if active else ""
        lines.append(Text(f"{safe(host.host)}, pid {host.pid}: {plural(len(host.jobs), 'job')}{runs}"))
        if host.problem:
            lines.append(Text(f"  {safe(host.problem)}", "yellow"))
        lines += [Text(f"  {show(each.age)} ago: {safe(each.text)}", "yellow") for each in host.store_errors]
    lines += [Text(f"{safe(job.name)} has rescued {plural(job.rescued, 'row')}") for job in status.jobs if job.rescued]
    for job in status.jobs:
        if job.set_aside:
            waiting = f"{plural(job.set_aside, 'message')} set aside, to wait for a key, another run or the broker"
            lines.append(Text(f"{safe(job.name)} has {waiting}"))
        if parts := [*([f"a run at {job.progress}"] if job.progress else []), *jobs_table.what_waits(job)]:
            lines.append(Text(safe(f"{job.name} has {', '.join(parts)}")))
    if status.timers:
        lines.append(Text(f"{plural(status.timers, 'timer')} waiting, for retries, later sends or loops"))
    if status.outbox:
        lines.append(Text(f"{plural(status.outbox, 'message')} in the outbox"))
    if status.dead_letters:
        lines.append(Text(f"{plural(status.dead_letters, 'dead letter')}: see `dead list`", "yellow"))
    for leftover in status.leftovers:
        text = f"left by a former job: {safe(leftover.queue)} ({plural(leftover.messages, 'message')}); see `clear`"
        lines.append(Text(text, "yellow"))
    return lines
