"""Claims one job's rows for one actor. It loads a batch, has `admission.py` decide, and stores what was decided."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import asdict

from actors.jobs import Task
from actors.protocol.actor_messages import UPKEEP
from actors.store import schedule_rules, tables
from actors.store.database import Answer
from actors.store.errors import Conflict
from actors.store.lease import Lease
from actors.store.rows import KEEP_OTHERS, NO_KEY, Booking, Row, Write, deadline
from actors.store.sql import MOST_BYTES, MOST_ROWS, Rows
from actors.tracked import admission, endings, terms
from actors.tracked.admission import Batch, Candidate, Decisions, Dropped, OnceKey, OtherJob, Queue, Rules

MOST_TO_KEY = 200  # the most rows that one claim takes only to compute their keys, and not to run them
_FEWEST_KEYS, _MOST_KEYS = 20, 1000  # bounds on how many keys one claim looks at
_FEWEST_OF_A_KEY = 8  # under a debounce, the lower bound on how many runs of each key are loaded


class Missed(NamedTuple):
    """Slots of one schedule that will not run. `first` is when the earliest was due."""

    schedule: str
    slots: int
    first: float


class Claim(NamedTuple):
    """A claimed row, with the time at which it may start, and the start that it has reserved under a rate limit."""

    row: Row
    start: float
    booking: Booking | None = None


class Recount(NamedTuple):
    """A run whose keys this actor must compute, although it has not claimed the run.

    There are two cases. Another actor may have started the run before a deploy changed the limit or its keys. Or the
    run may belong to another job under our limit, and block our ordered runs because it has no keys yet.
    """

    task: Task[Any, Any]
    row: Row
    limit_key: str = NO_KEY  # the key under the job's current options, once a worker has computed it
    once_key: str | None = None


class Claimed(Struct):
    """The result of one claim. Its times are by the store's clock."""

    now: float
    next_due: float = math.inf  # when to claim again, unless a send or an ending comes first
    runs: list[Claim] = []
    to_key: list[Row] = []  # rows claimed only so that a worker computes their keys
    to_recount: list[Recount] = []
    dropped: list[Dropped] = []
    dropped_bodies: dict[str, tuple[bytes, str | None]] = {}  # by id, with the row's details, if history needs them
    missed: list[Missed] = []
    put_off: list[Write] = []  # schedules to give back later, since a user's transaction has locked them
    to_wake: set[str] = set()
    errors: list[str] = []  # one for each schedule whose slot the store has refused
    refusal: str = ""  # why this version of the app may not claim the job's rows, or "" if it may


class Claimer:
    """Claims one job's rows, on the caller's thread. A claim that raises `StoreUnavailable` may still take rows."""

    def __init__(self, task: Task[Any, Any], lease: Lease, *, has_races: bool = True) -> None:
        self._task = task
        self._lease = lease
        self._db = lease.db
        self._rules = Rules(task.limit, task.debounce, task.lifetime, has_races)
        # By job: the ids of running runs whose limit key is unknown, and which therefore count against every key.
        self._without_keys: dict[str, list[str]] = {}
        # The other jobs under our limit, if the last claim found a run that has waited too long for its keys. Its own
        # job is probably busy or paused, so this actor computes the keys.
        self._slow_to_key: list[str] = []

    def claim(self, room: int, *, to_key: int = MOST_TO_KEY) -> Claimed:
        """Claims up to `room` runs, and up to `to_key` rows whose keys must be made, in one transaction."""
        db, ours = self._db, self._task.terms
        self._without_keys = {}
        self._slow_to_key = []
        values = asdict(ours) | self._lease.values | {"bytes": MOST_BYTES}
        with db.transaction():
            # A job with keys takes the lock exclusively, so that only one claim at a time counts against its limit.
            # Other jobs take it shared, only so that their terms cannot change during the claim.
            db.lock(ours.limit_name, shared=not ours.keyed_by)
            in_force = db.queue(tables.terms.OF_JOBS, jobs=[ours.job])
            unkeyed = db.queue(tables.runs.HOLD_TO_KEY, most=to_key, **values)
            if ours.keyed_by:
                decisions, taken = self._claim_by_keys(room, values)
            else:
                decisions = Decisions()
                taken = db.queue(tables.runs.START_DUE, most=room, **values)
            to_list = [run.id for run, why, _ in decisions.dropped if why != "superseded" and self._task.has_history]
            bodies = db.queue(tables.runs.SMALL_BODIES, ids=to_list, **values) if to_list else None
            next_row = db.queue(tables.runs.NEXT, **values)
            next_check = db.queue(tables.checks.FIRST, **values)
        ((now, has_unkeyed, first_place),) = next_row.rows
        claimed = Claimed(now, dropped=decisions.dropped, to_wake=decisions.to_wake)
        claimed.dropped_bodies = {id: (bytes(body), details) for id, body, details in (bodies.rows if bodies else ())}
        if not in_force.rows:  # no supervisor has stored this job's terms yet
            terms.set_if_missing(db, ours)
            return self.claim(room, to_key=to_key)
        if refusal := terms.refusal(db, ours, in_force.rows[0]):
            claimed.refusal = refusal
            claimed.next_due = now + 1
            return claimed
        claimed.to_key = _in_order(unkeyed.rows)
        claimed.to_recount = self._to_recount() if to_key else []
        claimed.runs = self._claims(_in_order(taken.rows if taken else []), decisions, now)
        if ours.keyed_by:
            claimed.next_due = min((ready for (ready,) in next_check.rows), default=math.inf)
        elif first_place is not None:
            is_locked = first_place <= now and not claimed.runs and not claimed.to_key
            claimed.next_due = now + admission.SOON if is_locked else first_place
        if has_unkeyed and to_key and not claimed.to_key:  # someone has locked the rows that need keys
            claimed.next_due = min(claimed.next_due, now + admission.SOON)
        if any(claim.row.is_schedule for claim in claimed.runs):
            self._begin_slots(claimed)
        return claimed

    def _claims(self, rows: list[Row], decisions: Decisions, now: float) -> list[Claim]:
        """Gives each claimed row its expiry and its time to start."""
        if not self._task.terms.keyed_by:
            for row in rows:
                if (lifetime := row.lifetime or self._task.lifetime) and not row.is_schedule:
                    row.expires = deadline(row.expires, lifetime, row.due)
            return [Claim(row, now) for row in rows]
        starts = {start.id: start for start in decisions.starts}
        for row in rows:
            row.expires = starts[row.id].expires
        return [Claim(row, starts[row.id].at, starts[row.id].booking) for row in rows]

    def _claim_by_keys(self, room: int, values: dict[str, Any]) -> tuple[Decisions, Answer | None]:
        """Claims for a job that has keys. Returns the decisions, and the answer that will have the claimed rows.

        This takes three round trips, or four with schedules or once keys, however many keys there are.
        """
        db = self._db
        sharers = db.queue(tables.terms.SHARERS, **values)
        # Each send adds a check, which is a reminder to look at its key. Delete the checks before loading the runs. In
        # the other order, we could delete the check of a run that we had not loaded.
        keys = min(max(room, _FEWEST_KEYS), _MOST_KEYS)
        checks = db.queue(tables.checks.TAKE, keys=keys, most=2 * MOST_ROWS, **values).rows
        queues: dict[str, Queue] = {}
        for key, ready, _ in sorted(checks, key=lambda check: check[1:]):
            queues.setdefault(key, Queue(key, ready))
        if not queues:
            return Decisions(), None
        # The jobs that an earlier release put under this limit, and that this release has removed from it or gives
        # other keys.
        removed = [
            job for job, keyed_by, is_older in sharers.rows if is_older and not self._makes_keys_as(job, keyed_by)
        ]
        batch = self._load(queues, room, values | {"removed": removed}, has_sharers=bool(sharers.rows))
        if batch.first_without_key < batch.now - admission.KEYS_OVERDUE:  # the job of that run is busy or paused
            self._slow_to_key = [job for job, _, _ in sharers.rows]
        decisions = admission.decide(self._rules, batch, room, MOST_BYTES)
        return decisions, self._store(decisions, batch.now, values)

    def _load(self, queues: dict[str, Queue], room: int, values: dict[str, Any], *, has_sharers: bool) -> Batch:
        """Reads all that `admission.py` needs to know about these keys."""
        db, runs, task = self._db, tables.runs, self._task
        values = values | {"keys": list(queues), "batch": [{"limit_key": key} for key in queues]}
        most = max(_FEWEST_OF_A_KEY, MOST_ROWS // len(queues)) if task.debounce else max(room, 50) // len(queues) + 1
        # Other transactions commit between our statements. A run can go from running to waiting, and from having no key
        # to having one, so we read in that order. Otherwise a run could be missing from every answer.
        running = db.queue(runs.RUNNING_OF_KEYS, **values)
        under_other_terms = db.queue(runs.RUNNING_UNDER_OTHER_TERMS, **values)
        unkeyed = db.queue(runs.FIRST_WITHOUT_KEYS, **values) if task.keeps_order else None
        first = db.queue(runs.FIRST_OF_KEYS, most=most + 1, **values)  # the extra run shows whether more are waiting
        now = db.queue("select $now")
        last = db.queue(runs.LAST_OF_KEYS, **values) if task.debounce else None
        rates = db.queue(tables.rates.FIND, **values) if task.limit else None
        others = db.queue(runs.FIRST_OF_OTHER_JOBS, **values) if has_sharers else None

        batch = Batch(now.rows[0][0], list(queues.values()))
        for columns in sorted(first.rows):
            queue = queues[columns[0]]
            if len(queue.first) < most:
                queue.first.append(Candidate(*columns))
            else:
                queue.is_whole = False
        for columns in last.rows if last else ():
            queues[columns[0]].last = Candidate(*columns)
        for key, *rate in rates.rows if rates else ():
            queue = queues[key]
            queue.last_start, queue.booked, queue.held_until = rate
        for key, *other in others.rows if others else ():
            queues[key].other_jobs.append(OtherJob(*other))
        for key, count in running.rows:
            queues[key].running = count
        self._count_runs_under_other_terms(batch, queues, under_other_terms.rows)
        places = [place for row in (unkeyed.rows if unkeyed else ()) for place in row if place is not None]
        batch.first_without_key = min(places, default=math.inf)
        self._load_once_keys_and_slots(batch)
        batch.locked |= {run.id for queue in batch.queues for run in queue.first if run.is_held}
        return batch

    def _count_runs_under_other_terms(self, batch: Batch, queues: dict[str, Queue], runs: Rows) -> None:
        """Corrects each key's count of running runs, for runs that started before a deploy changed the limit or keys.

        Such a run counts against its new key, or against every key if its new key has not been computed yet.
        """
        batch.has_runs_under_other_terms = bool(runs)
        for job, id, old_key, new_key in runs:
            if old_key in queues:
                queues[old_key].running -= 1
            if new_key in queues:
                queues[new_key].running += 1
            if new_key is None:
                batch.running_without_keys += 1
                self._without_keys.setdefault(job, []).append(id)

    def _to_recount(self) -> list[Recount]:
        """Loads some of the runs whose missing keys blocked the last claim, so that a worker can compute those keys.

        Runs of a task that this release does not have under our limit are skipped.
        """
        for job, ids in self._without_keys.items():
            values = {"job": job, "ids": ids[:MOST_TO_KEY], "bytes": MOST_BYTES}
            if (task := self._under_our_limit(job)) and (rows := self._db.execute(tables.runs.TO_RECOUNT, **values)):
                return [Recount(task, row) for row in _in_order(rows)]
        for task in filter(None, map(self._under_our_limit, self._slow_to_key)):
            values = asdict(task.terms) | {"most": MOST_TO_KEY, "bytes": MOST_BYTES}
            rows = self._db.execute(tables.runs.WITHOUT_KEYS, **values)
            if rows:
                return [Recount(task, row) for row in _in_order(rows)]
        return []

    def _under_our_limit(self, job: str) -> Task[Any, Any] | None:
        """That job's task, if this release has the task and puts it under the same limit as ours."""
        task = self._task.app.jobs.get(job)
        return task if isinstance(task, Task) and task.terms.limit_name == self._task.terms.limit_name else None

    def _makes_keys_as(self, job: str, keyed_by: str) -> bool:
        """Whether this release has the job under our limit, and computes its keys in the way that `keyed_by` names."""
        task = self._under_our_limit(job)
        return task is not None and task.terms.keyed_by == keyed_by

    def store_recounts(self, recounts: Sequence[Recount]) -> None:
        """Stores the keys that workers have made for runs that we do not hold. A row that has changed is skipped."""
        db = self._db
        with db.transaction():
            for task, row, key, once_key in recounts:
                keys = {"job": task.name, "keyed_by": task.terms.keyed_by, "limit_key": key}
                values = keys | {"id": row.id, "claims": row.claims}
                if row.state == "running":
                    db.queue(tables.runs.RECOUNT, **values)
                    continue
                as_read = {"turn": row.turn, "revision": row.switch + row.triggers}
                db.queue(tables.runs.SET_KEYS, once_key=once_key, place=place_of(row, task), **values, **as_read)
                db.queue(tables.checks.ADD, batch=[keys])

    def _load_once_keys_and_slots(self, batch: Batch) -> None:
        """Locks the due schedules and the due runs that have once keys, and adds their state to the batch.

        The lock keeps those rows from changing between the decision and the claim.
        """
        due = [run for queue in batch.queues for run in queue.first if run.place <= batch.now]
        runs = [run for run in due if run.kind == "schedule" or run.once_key is not None]
        if not runs:
            return
        job = self._task.name
        keys = [run.once_key for run in runs if run.once_key is not None]
        locked = self._db.queue(tables.runs.LOCK_FREE, job=job, ids=[run.id for run in runs])
        found = self._db.queue(tables.keys.FIND, job=job, keys=keys)
        batch.once_keys = {key: OnceKey(state, failed) for key, state, failed in found.rows}
        # A row whose key has changed since we read it is left alone, like one that someone else has locked.
        task = self._task
        as_read = {(run.id, task.terms.keyed_by, run.limit_key) for run in runs}
        ours = [row for row in _in_order(locked.rows) if (row.id, row.keyed_by, row.limit_key) in as_read]
        batch.locked = {run.id for run in runs} - {row.id for row in ours}
        batch.slot_deadlines = {
            row.id: schedule_rules.may_start_until(row, task.retry, task.lifetime, batch.now)
            for row in ours
            if row.is_schedule
        }

    def _store(self, decisions: Decisions, now: float, values: dict[str, Any]) -> Answer | None:
        """Queues the statements for the decisions. Returns the answer that will have the started rows, if any."""
        db, task = self._db, self._task
        if decisions.once_keys:
            wanted = [{"key": key} for key in sorted(decisions.once_keys)]
            if len(db.queue(tables.keys.CLAIM, batch=wanted, **values).rows) < len(wanted):
                raise Conflict(f"another actor has just taken a key of {task.name}")
        if decisions.dropped:
            ended = [self._ending_of(each) for each in decisions.dropped]
            db.queue(tables.runs.END_UNRUN, batch=ended, ids=[each.run.id for each in decisions.dropped], **values)
            if any(each.run.is_awaited for each in decisions.dropped):
                decisions.to_wake.add(UPKEEP)
        if decisions.postponed:
            db.queue(tables.runs.POSTPONE, ids=decisions.postponed, place=now + admission.KEY_IS_BUSY, **values)
        if decisions.last_starts and task.limit:
            latest = [{"limit_key": key, "last": last} for key, last in sorted(decisions.last_starts.items())]
            db.queue(tables.rates.SET_LAST, batch=latest, interval=task.limit.interval, **values)
        of_job = {"job": task.name, "keyed_by": task.terms.keyed_by}
        checks = [of_job | {"limit_key": key, "ready": ready} for key, ready in decisions.checks.items()]
        checks += [
            {"job": other.job, "keyed_by": other.keyed_by, "limit_key": key} for key, other in decisions.for_other_jobs
        ]
        if checks:
            db.queue(tables.checks.ADD, batch=checks)
        ids = [start.id for start in decisions.starts]
        if task.debounce and (expiring := [start for start in decisions.starts if start.expires]):
            expiries = [{"run": start.id, "last_start": start.expires} for start in expiring]
            db.queue(tables.runs.SET_EXPIRIES, batch=expiries, ids=ids, **values)
        return db.queue(tables.runs.START, ids=ids, **values) if ids else None

    def _ending_of(self, dropped: Dropped) -> dict[str, object]:
        """The values with which `END_UNRUN` ends a dropped run."""
        keep_runs = self._task.terms.keep_runs
        state, cause, seconds = {
            "expired": ("expired", dropped.text, KEEP_OTHERS),
            "duplicate": ("succeeded", None, keep_runs),
            "superseded": ("cancelled", dropped.text, keep_runs),
        }[dropped.why]
        return {"run": dropped.run.id, "ending": state, "cause": cause, "seconds": seconds}

    def _begin_slots(self, claimed: Claimed) -> None:
        """Records which slot (scheduled time) each claimed schedule will run, so that it runs again if interrupted.

        A schedule that has no slot due, or whose slot cannot be stored, is taken out of `claimed.runs`.
        """
        writes: dict[str, Write] = {}
        for row, _, booking in claimed.runs:
            if row.is_schedule:
                change, missed = schedule_rules.begin(row, self._task.retry, max(claimed.now, row.due))
                writes[row.id] = Write(row, change, unused=None if change.state == "running" else booking)
                if missed:
                    claimed.missed.append(Missed(row.id.removeprefix(schedule_rules.ID_PREFIX), missed, row.due))
        stored = endings.store(self._db, self._task.terms, self._lease.owner, list(writes.values()))
        claimed.to_wake |= stored.to_wake
        claimed.put_off = [Write.giving_back(write.row) for write in stored.put_off]
        begun = {
            id: write.change.record for id, write in writes.items() if write.change and write.change.state == "running"
        }
        claimed.errors = list(stored.refusals.values())
        for id in [*stored.refusals, *(write.row.id for write in stored.put_off)]:
            begun.pop(id, None)
        claimed.runs = [claim for claim in claimed.runs if claim.row.id in begun or claim.row.id not in writes]
        for row, _, _ in claimed.runs:
            row.record = begun.get(row.id, row.record)
        if len(begun) < len(writes):
            claimed.next_due = claimed.now  # a slot that was put back may be due soon


def place_of(row: Row, task: Task[Any, Any]) -> float:
    """The time by which the row is sorted among the runs of its key, once its keys have been made."""
    if task.debounce and not row.is_schedule:
        return row.sent
    if task.is_ordered and row.turn:  # in an ordered task, a retry stays ahead of the runs sent after it
        return min(row.place, row.due)
    return row.due


def _in_order(rows: Rows) -> list[Row]:
    """Makes a `Row` of each, sorted by `place` and `seq`, which are the first columns."""
    return [Row(*columns) for columns in sorted(rows)]
