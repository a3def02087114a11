"""Retries, drops and moves tracked runs."""

import dataclasses
from collections import Counter

import msgspec

from actors.client import runs
from actors.errors import UsageError
from actors.store import tables
from actors.store.database import Database
from actors.store.keys import KEEP_KEYS
from actors.store.status import ENDINGS
from actors.tracked import moving, pruning
from supervisor.admin.access import Access
from supervisor.admin.filters import job_of_kind, stored_job
from supervisor.admin.pages import Changed
from supervisor.admin.runs import left_behind
from supervisor.admin.runs.choice import Choice
from supervisor.admin.runs.failed_parts import FailedParts
from supervisor.admin.runs.rows import RunRows, by_job
from supervisor.text import plural

_SKIPPED = {
    "superseded": "that a later send superseded, whose arguments are out of date",
    "sent on": "that `runs move` sent on as messages, which would run twice",
}


class Moved(msgspec.Struct, frozen=True):
    job: str
    to: str
    is_to_queue: bool  # the runs have become messages, since `to` is not tracked
    runs: int
    schedules: int
    notes: list[str]  # what was left behind, and what to do about it


def _mark_letters_obsolete(db: Database, job: str, ids: list[str]) -> None:
    """Marks these dead runs, so that a dead letter of theirs that is still in the broker is discarded, not stored."""
    db.lock(tables.waits.LOCK)
    db.queue(tables.letters.MARK_OBSOLETE, job=job, ids=ids, keep=KEEP_KEYS)


def retry(access: Access, choice: Choice, *, afresh: bool) -> Changed:
    retried = Counter[str]()
    gone = Counter[str]()  # jobs that have runs, and are no longer tracked tasks
    tracked = {job.handler or job.name for job in choice.app.jobs if job.is_tracked or job.handler}
    allowed = ENDINGS if choice.request.states else ("dead", "cancelled", "expired")
    choice.filter = dataclasses.replace(choice.filter, with_replaced=False)
    skipped = {} if choice.request.ids else choice.rows.count_replaced(choice.filter)
    parts = FailedParts(choice.db)
    for page in choice.pages(allowed, "retried"):
        gone.update(run.job for run in page if run.job not in tracked)
        choice.rows.leave_out(set(gone))
        for job, ids in by_job([run for run in page if run.job in tracked]).items():
            with choice.db.transaction():
                _mark_letters_obsolete(choice.db, job, ids)
                retried[job] += len(runs.retry(choice.db, job, ids, sorted({run.state for run in page}), afresh=afresh))
            parts.add_joins_among(job, ids)
    if retried:
        access.wake(retried)
    notes = [
        f"Skipped {plural(number, 'run')} {_SKIPPED[why]}. To retry such a run, give its id."
        for why, number in sorted(skipped.items())
    ]
    notes += parts.warnings()
    notes += [
        f"Left the runs of {job!r}, which is no tracked task of this app. Bring it back, or move or drop them."
        for job in sorted(gone)
    ]
    changed = Changed(retried.total(), gone.total(), notes=notes)
    return choice.note_those_left(changed, {"succeeded": "To repeat it, add --state succeeded."})


def drop(choice: Choice) -> Changed:
    dropped = 0
    for page in choice.pages(ENDINGS, "dropped"):
        for job, ids in by_job(page).items():
            with choice.db.transaction():
                _mark_letters_obsolete(choice.db, job, ids)
                dropped += runs.drop(choice.db, job, ids)
    while dropped and pruning.prune_runs(choice.db):
        pass
    return choice.note_those_left(Changed(dropped), dict.fromkeys(("waiting", "running"), "Cancel it first."))


def move(access: Access, db: Database, old: str, new: str | None) -> Moved:
    def has_rows(job: str) -> bool:
        return RunRows(db).has_job(job) or bool(db.execute(tables.runs.HAS_SCHEDULES, job=job))

    app = access.spec()
    job = stored_job(old, app, db, has_rows)
    moved = Counter[str]()
    if any(each.name == job and each.is_tracked for each in app.jobs):
        raise UsageError(f"{job} is still a tracked task, and runs its own rows. Deploy the change first.")
    if new is None and all(each.name != job for each in app.jobs):
        raise UsageError(f"{job} is no job of this app. Say which task is to have its runs: runs move {job} TASK")
    to = job_of_kind(job if new is None else new, app, "task", "subscriber")
    if to.is_tracked:
        while step := moving.to_tracked_task(db, job, to.name, with_schedules=not to.is_debounced):
            moved += step
    else:
        while sent := moving.to_plain_task(db, job, to.name, access.app.topology.task(to.name, to.event)):
            moved["run"] += sent
    access.wake([to.name])
    schedules = moved.pop("schedule", 0)
    return Moved(job, to.name, not to.is_tracked, moved.total(), schedules, left_behind.describe(db, job, to))
