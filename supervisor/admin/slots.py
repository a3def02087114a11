"""Works out a loop's coming slots, without the app's code."""

import contextlib
import time
from datetime import datetime

from actors.formats import Unreadable
from actors.scheduling.schedules import Between
from actors.store.schedule_rules import read_rule
from actors.store.sql import as_datetime
from supervisor.admin.access import Access
from supervisor.admin.filters import job_of_kind
from supervisor.fleet import health

_FRESH = 3.0  # seconds
_MOST = 5


def coming(access: Access, name: str) -> list[datetime]:
    spec = job_of_kind(name, access.spec(), "loop")
    reports, _, asked_at = access.fleet.recent(within=_FRESH)
    job = health.of_job(spec, reports)
    if job.next_run is None:
        return []
    slots = [time.time() - (time.monotonic() - asked_at) + job.next_run]
    with contextlib.suppress(Unreadable):
        schedule = read_rule(spec.rule)
        if schedule.follows_calendar:  # the next run may be a retry, or be delayed by jitter
            slots = [schedule.slots.after(time.time(), time.time())]
        while len(slots) < _MOST and not isinstance(schedule.slots, Between):
            slots.append(schedule.slots.after(slots[-1], slots[-1]))
    return [as_datetime(round(slot)) for slot in slots]
