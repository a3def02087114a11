"""`check` and `next`, which need no broker."""

import itertools
import re
import time
from argparse import Namespace
from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo

from actors import Loop
from actors.durations import show
from actors.errors import UsageError
from actors.protocol.specs import JobSpec
from actors.retry import MOST_ATTEMPTS
from actors.scheduling.schedules import Cron, Schedule
from supervisor.admin.filters import job_of_kind
from supervisor.commands.output import note, print_json
from supervisor.commands.running_app import load
from supervisor.config import check_settings
from supervisor.processes.loading import show_warnings
from supervisor.terminal.table import print_table

_MOST_SLOTS = 10_000
_END_OF_TIME = 1e11  # in the year 5138


def check(arguments: Namespace) -> int:
    code, app = load(arguments)
    show_warnings(code)
    check_settings(app, app.jobs)
    if arguments.json:
        print_json({"app": app.name, "jobs": app.jobs})
        return 0
    rows = [
        (
            job.name,
            job.kind,
            job.schedule,
            _attempts(job),
            show(job.timeout) if job.timeout else "none",
            job.pool if job.pool != job.name else job.least if job.least == job.most else f"{job.least}-{job.most}",
        )
        for job in app.jobs
    ]
    print_table([("job", "kind", "runs", "attempts", "timeout", "actors"), *rows])
    if code.scope:
        print(f"Keys and schedules are kept apart by the header {code.scope!r}.")
    for decorator, function, names in [*code.start_hooks.restricted(), *code.stop_hooks.restricted()]:
        print(f"The {decorator} hook {function} runs only in the actors of {', '.join(names)}.")
    return 0


def _attempts(job: JobSpec) -> str:
    if job.give_up_after is None:
        return str(job.attempts)
    period = f"for {show(job.give_up_after)}"
    return period if job.attempts == MOST_ATTEMPTS else f"{job.attempts}, {period} at most"


def next_slots(arguments: Namespace) -> int:
    app, spec = load(arguments)
    loop = app.jobs[job_of_kind(arguments.job, spec, "loop").name]
    assert isinstance(loop, Loop)
    if not 1 <= arguments.count <= _MOST_SLOTS:
        raise UsageError(f"--count must be from 1 to {_MOST_SLOTS:,}.")
    schedule = loop.rules.schedule
    zone = schedule.slots.tz if isinstance(schedule.slots, Cron) else UTC
    after = time.time() if arguments.after is None else _time(arguments.after, zone)
    if not schedule.follows_calendar:
        note(f"{loop.name} counts from its last run, so these assume one at the given time. See `status`.")
    slots = list(itertools.islice(_slots(schedule, after), arguments.count))
    if arguments.json:
        print_json([datetime.fromtimestamp(slot, zone).isoformat() for slot in slots])
        return 0
    for slot in slots:
        local = datetime.fromtimestamp(slot, zone)
        jitter = schedule.start(slot) - slot
        in_utc = f"  = {local.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC" if zone is not UTC else ""
        print(f"{local:%a %Y-%m-%d %H:%M:%S} {zone}{in_utc}{f'  starts {show(jitter)} later' if jitter else ''}")
    return 0


def _slots(schedule: Schedule, after: float) -> Iterator[float]:
    while (after := schedule.slots.after(after, after)) < _END_OF_TIME:
        yield after


def _time(text: str, zone: tzinfo) -> float:
    try:
        padded = re.sub(r"(?<=[T ])(?=[0-9]:)", "0", text.strip().upper())
        moment = datetime.fromisoformat(padded.replace(" UTC", "Z").replace(" +", "+"))
        if 1970 < moment.year < 5000:
            return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp()
    except ValueError:
        pass
    raise UsageError(
        f"--after {text!r:.60} is not a time from 1971 to 4999, written as 2026-03-29T02:30 or 2026-03-29T01:30Z."
    )
