"""Copies django-celery-beat's periodic tasks into stored schedules, and runs those."""
# mypy: disable-error-code="import-untyped"

import json
import time
from collections.abc import Iterator
from datetime import UTC, timedelta
from typing import Any

from django.apps import apps

from actors.app import App
from actors.celery import beat
from actors.errors import UsageError
from actors.jobs import Task
from actors.options import TimingOptions
from actors.run import Stop, current

JOB = "celery.periodic_tasks"


def declare_job(celery_app: Any, app: App) -> None:
    """Declares the tracked task that has the schedules. Each of its runs sends one of Celery's tasks, as beat would."""

    @app.task(name=JOB, track=True, processes=(0, 1))
    def send_periodic_task(entry: dict[str, Any], starts: float | None, ends: float | None, is_one_off: bool) -> None:
        due = current().due
        slot = due.timestamp() if due else time.time()
        if ends is not None and slot >= ends:
            raise Stop("it has expired")
        if starts is None or slot >= starts:
            beat.send_entry(celery_app, entry)
            if is_one_off:
                raise Stop("it was a one-off")


def copy_rows(celery_app: Any, app: App) -> Iterator[tuple[str, str, bool]]:
    """Makes the stored schedules match the enabled rows. Yields each name, what was done, and whether that is fine."""
    job = app.jobs[JOB]
    assert isinstance(job, Task)
    left_over = {each.name for each in job.schedules()}
    in_code = beat.entries_of(celery_app)
    for row in apps.get_model("django_celery_beat.PeriodicTask").objects.filter(enabled=True).order_by("name"):
        if row.name in in_code:
            yield row.name, "skipped, since it comes from beat_schedule, and is a loop already", True
            continue
        if row.one_off and row.total_run_count:
            yield row.name, "skipped, since it is a one-off that has run", True
            continue
        was_copied = row.name.strip() in left_over
        left_over.discard(row.name.strip())
        try:
            if row.clocked and row.clocked.clocked_time.timestamp() < time.time():
                if not was_copied:
                    raise UsageError("its time has passed. Give it a later one, or disable it")
                yield row.name, "left as it is, since its time has passed", True
                continue
            job.schedule(row.name, arguments=_arguments_of(row, celery_app), **_timing_of(row))
            yield row.name, "copied", True
        except ValueError as error:
            yield row.name, f"not copied: {error}", False
    for name in sorted(left_over):
        job.unschedule(name)
        yield name, "removed, since it has no enabled row", True


def _timing_of(row: Any) -> TimingOptions:
    if row.interval:
        return beat.timing_of(timedelta(**{row.interval.period: row.interval.every}), UTC)
    if row.crontab:
        crontab = row.crontab.schedule
        return {"cron": beat.cron_line(crontab), "tz": crontab.tz}
    if row.clocked:  # a cron line has no year, so the run itself checks `starts`
        at = row.clocked.clocked_time.astimezone(UTC)
        return {"cron": f"{at.second} {at.minute} {at.hour} {at.day} {at.month} *"}
    raise UsageError("only an interval, a crontab or a clocked time can be read. Keep `celery beat` for this row")


def _arguments_of(row: Any, celery_app: Any) -> dict[str, Any]:
    if not celery_app.tasks.get(row.task):
        raise UsageError(f"there is no task {row.task!r}. Import its module, or disable the row")
    options = {name: getattr(row, name) for name in ("queue", "exchange", "routing_key") if getattr(row, name)}
    options["headers"] = {**json.loads(row.headers or "{}"), "periodic_task_name": row.name}
    if row.expires or row.expire_seconds:
        options["expires"] = row.expires.astimezone(UTC).isoformat() if row.expires else row.expire_seconds
    entry = {"task": row.task, "args": json.loads(row.args or "[]"), "kwargs": json.loads(row.kwargs or "{}")}
    if not isinstance(entry["args"], list) or not isinstance(entry["kwargs"], dict):
        raise UsageError("its args must be a JSON list, and its kwargs a JSON object")
    starts = row.clocked.clocked_time.replace(microsecond=0) if row.clocked else row.start_time
    return {
        "entry": entry | {"options": options},
        "starts": starts and starts.timestamp(),
        "ends": row.expires and row.expires.timestamp(),
        "is_one_off": row.one_off or bool(row.clocked),
    }
