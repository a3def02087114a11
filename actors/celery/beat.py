"""Reads Celery's schedules as ours, and sends a task for a slot as beat would."""

import copy
from collections.abc import Mapping
from datetime import UTC, timedelta, tzinfo
from typing import Any

from celery import schedules
from celery.beat import BeatLazyFunc

from actors.errors import UsageError
from actors.options import TimingOptions

_CLEANUP = "celery.backend_cleanup"


def entries_of(celery_app: Any) -> dict[str, Any]:
    """The app's `beat_schedule`, with the entry that beat adds for a result backend whose results do not expire."""
    entries = dict(celery_app.conf.beat_schedule or {})
    if celery_app.conf.result_backend and celery_app.conf.result_expires and not celery_app.backend.supports_autoexpire:
        cleanup = {"task": _CLEANUP, "schedule": schedules.crontab("0", "4"), "options": {"expires": 12 * 3600}}
        entries.setdefault(_CLEANUP, cleanup)
    return entries


def timing_of(schedule: Any, zone: tzinfo) -> TimingOptions:
    """Our options for one of Celery's schedules. Raises `UsageError` if none give the same slots."""
    if type(schedule) is schedules.schedule and not schedule.relative:
        schedule = schedule.run_every
    if isinstance(schedule, timedelta):
        schedule = schedule.total_seconds()
    if type(schedule) in (int, float):
        return {"every": schedule, "immediately": False}
    if type(schedule) is schedules.crontab and not schedule.nowfun:
        return {"cron": cron_line(schedule), "tz": UTC if str(zone) == "UTC" else zone}
    raise UsageError(
        f"its schedule {schedule!r:.80} cannot be read. Give seconds, a timedelta or a crontab, with no relative= or"
        " nowfun="
    )


def cron_line(crontab: Any) -> str:
    """The cron line with the crontab's slots. Celery has parsed its fields into sets of numbers."""
    minute = _field(crontab.minute, range(60))
    hour = _field(crontab.hour, range(24))
    day = _field(crontab.day_of_month, range(1, 32))
    month = _field(crontab.month_of_year, range(1, 13))
    weekday = _field(crontab.day_of_week, range(7))
    # Celery runs on the days that fit both day fields. So does cron, if one of them begins with `*`.
    both = "" if day.startswith("*") or weekday.startswith("*") else "+"
    return f"{minute} {hour} {day} {month} {both}{weekday}"


def _field(values: set[int], possible: range) -> str:
    """Writes a set of numbers as a short field, such as `*/15` or `1-5,9`."""
    ordered = sorted(values)
    for step in range(1, len(possible) // 2 + 1):
        if ordered == list(possible[::step]) and (step == 1 or len(ordered) > 3):
            return "*" if step == 1 else f"*/{step}"
    firsts = [each for each in ordered if each - 1 not in values]
    lasts = [each for each in ordered if each + 1 not in values]
    return ",".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(firsts, lasts, strict=True))


def send_entry(celery_app: Any, entry: Mapping[str, Any]) -> None:
    args = [_evaluated(each) for each in entry.get("args") or ()]
    kwargs = {name: _evaluated(each) for name, each in (entry.get("kwargs") or {}).items()}
    options = dict(entry.get("options") or {})
    options["headers"] = {**copy.deepcopy(options.get("headers") or {}), "celery_beat_task": True}
    if task := celery_app.tasks.get(entry["task"]):
        task.apply_async(args, kwargs, **options)
    else:
        celery_app.send_task(entry["task"], args, kwargs, **options)


def _evaluated(value: object) -> object:
    return value() if isinstance(value, BeatLazyFunc) else value
