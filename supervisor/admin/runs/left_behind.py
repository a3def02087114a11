"""Describes the runs and schedules that `runs move` could not move, and what to do about each kind."""

import shlex
from collections import Counter

from actors.protocol.specs import JobSpec
from actors.store import tables
from actors.store.database import Database
from actors.store.schedule_rules import ID_PREFIX
from supervisor.admin.runs.rows import short_id
from supervisor.text import plural

_MOST_NAMED = 10


def describe(db: Database, job: str, to: JobSpec) -> list[str]:
    """A sentence or two for each kind of row that still waits or runs."""
    counts = Counter[str]()
    waiter = ""  # the id of one run that waits for a run which was not moved
    takes_schedules = to.is_tracked and not to.is_debounced
    for is_held, is_schedule, is_parked, has_twin, is_awaited, count, its_waiter in db.execute(
        tables.moves.LEFT, job=job, to=to.name
    ):
        if is_held:
            why = "held"
        elif is_schedule:
            why = "schedule" if has_twin or not takes_schedules else "new"
        elif to.is_tracked:
            why = "twin" if has_twin else "new"
        elif is_parked:
            why = "parked"
        elif is_awaited:
            why = "awaited"
            waiter = its_waiter
        else:
            why = "new"
        counts[why] += count
    cancel = f"`runs cancel --job {job} --state waiting`"
    texts = {
        "held": "under way. Run this again afterwards, for whatever then waits or is dead.",
        "new": "that came or changed meanwhile. Run this again.",
        "twin": f"with an id that {to.name} has too, so it has that work already. Cancel the copy with {cancel}.",
        "parked": f"waiting for other runs, which only a tracked task can do. Run this again once those have"
        f" succeeded, or give up with {cancel}.",
        "awaited": f"that other runs wait for, such as {short_id(waiter)}. They could not learn how a message ends."
        f" Track {to.name} until they have started, or `runs cancel` them and run this again.",
    }
    left = [f"Left {plural(counts[why], 'run')} {text}" for why, text in texts.items() if counts[why]]
    if number := counts["schedule"]:
        kind = "debounced" if to.is_debounced else "not tracked"
        cause = f"with a name that {to.name} has too" if takes_schedules else f"since {to.name} is {kind}"
        ids = db.execute(tables.moves.SCHEDULES_LEFT, job=job, most=_MOST_NAMED)
        names = "--all" if number > _MOST_NAMED else shlex.join(id.removeprefix(ID_PREFIX) for (id,) in ids)
        fix = f"`schedules remove {job} {names}`"
        left.append(f"Left {plural(number, 'schedule')} {cause}. Remove {'it' if number == 1 else 'them'} with {fix}.")
    return left
