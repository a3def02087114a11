"""Stores the outcomes of an actor's runs in their rows, and updates the related keys, dead letters and checks."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from actors.protocol.actor_messages import UPKEEP
from actors.protocol.specs import Terms
from actors.store import letters, once, schedule_rules, tables
from actors.store.database import Answer, Database
from actors.store.errors import Refused, store_all_that_fit
from actors.store.key_claims import Failure, note_failures
from actors.store.rows import Meanwhile, Write, reconciled
from actors.store.sql import in_batches


class Stored(NamedTuple):
    """What the caller of `store` must still deal with."""

    put_off: list[Write]  # writes to retry later, since another transaction has locked their rows
    to_wake: set[str]  # the jobs that have been given work
    refusals: dict[str, str]  # by the row's id: why the store refused its write. See `_as_dead`


def store(db: Database, terms: Terms, owner: str, writes: Sequence[Write]) -> Stored:
    """Stores the writes in batches.

    It is safe to call again after an error, since it skips rows that the actor `owner` no longer holds.
    """
    stored = Stored([], set(), {})

    def store_some(some: Sequence[Write]) -> None:
        _Transaction(db, terms, owner, stored).store(some)

    def fail(write: Write, error: Refused) -> None:
        cause = stored.refusals[write.row.id] = f"the ending of {write.row.id} cannot be stored, since {error}"
        store_some([_as_dead(terms.job, write, cause)])

    for batch in in_batches(writes, _size):
        store_all_that_fit(batch, store_some, fail)
    return stored


def _size(write: Write) -> int:
    result = len(write.change.result or "") if write.change else 0
    return result + (letters.size_of(write.letter, write.letter_goes_with_row) if write.letter else 0)


def _as_dead(job: str, write: Write, cause: str) -> Write:
    """Replaces a write that the store has refused with a dead letter that holds no text from the run.

    A schedule gets no dead letter. Its row is put back, to be tried again a minute later.
    """
    row = write.row
    cause = letters.escape(cause)
    if row.is_schedule:
        return Write(row, replace(row.unchanged(), due=row.due + 60, place=row.due + 60, ending=None))
    letter = letters.letter_of_run(job, row.id, cause, row.attempt, row.sent, time.time())
    return Write(row, replace(row.unchanged(), state="dead", error=cause), letter, letter_goes_with_row=True)


class _Transaction:
    """Stores one batch of writes, and adds to `stored` what the caller must know."""

    def __init__(self, db: Database, terms: Terms, owner: str, stored: Stored) -> None:
        self._db = db
        self._terms = terms
        self._stored = stored
        self._values = {"job": terms.job, "owner": owner}

    def store(self, writes: Sequence[Write]) -> None:
        """Stores the writes in one transaction.

        Successes with no result or progress take one round trip. Any other write adds a round trip, to lock its row.
        """
        db = self._db
        awaited = list[Answer]()  # query results that say, for each row, whether another run waits for it
        with db.transaction():
            changes, put_off, removed = self._lock([write for write in writes if write.change])
            changes = self._drop_second_letters(changes)
            if successes := [write for write in writes if not write.change]:
                ids = [write.row.id for write in successes]
                awaited.append(db.queue(tables.runs.SUCCEED, ids=ids, keep=self._terms.keep_runs, **self._values))
            if changes:
                batch = [write.change for write in changes]
                ids = [write.row.id for write in changes]
                awaited.append(db.queue(tables.runs.CHANGE, batch=batch, ids=ids, **self._values))
            if removed:
                for statement in tables.runs.DELETE, tables.steps.DELETE:
                    db.queue(statement, ids=[write.row.id for write in removed], **self._values)
                slots = [schedule_rules.open_slot(write.row.id, write.row.record) for write in removed]
                once.settle(db, self._terms.job, [slot for slot in slots if slot])
            given_back = [write for write in changes if write.change and write.change.state != "running"]
            self._let_go_of_keys([*successes, *given_back])
            woken = self._add_checks([*successes, *given_back, *removed], given_back)
            has_letters = self._add_letters([*changes, *removed])
        self._stored.put_off.extend(put_off)
        self._stored.to_wake.update(job for (job,) in (woken.rows if woken else ()))
        if has_letters or any((1,) in answer.rows for answer in awaited):
            self._stored.to_wake.add(UPKEEP)

    def _lock(self, writes: list[Write]) -> tuple[list[Write], list[Write], list[Write]]:
        """Locks the rows. Returns the writes to store, those to put off, and those of schedules that were removed.

        A write is left out if its row is no longer ours, or has been claimed again since.
        """
        changes, put_off, removed = list[Write](), list[Write](), list[Write]()
        if not writes:
            return changes, put_off, removed
        ids = [write.row.id for write in writes]
        locking = self._db.queue(tables.runs.LOCK_HELD, ids=ids, **self._values)
        held = {(id, claims) for id, claims, _ in self._db.execute(tables.runs.STILL_HELD, ids=ids, **self._values)}
        locked = {(id, claims): Meanwhile(*rest) for id, claims, *rest in locking.rows}
        for write in writes:
            claim = write.row.id, write.row.claims
            if claim in locked and locked[claim].kind == "removed" and write.change and write.change.state != "running":
                removed.append(write)
            elif claim in locked:
                changes.append(reconciled(write, locked[claim]))
            elif claim in held:
                put_off.append(write)
        return changes, put_off, removed

    def _drop_second_letters(self, writes: list[Write]) -> list[Write]:
        """Records the failure of each once key, and returns the writes without the letters that would be duplicates.

        The same work can arrive twice: as a message, and as a row that a spare line has found in the user's table. If
        both fail, only the first gets a dead letter.
        """
        failures = [
            Failure(write.row.once_key, write.letter.died.timestamp(), write.letter_since)
            for write in writes
            if write.letter and write.row.once_key is not None
        ]
        if not failures:
            return writes
        first = note_failures(self._db, self._terms.job, failures)

        def is_second(write: Write) -> bool:
            return bool(write.letter) and write.row.once_key is not None and write.row.once_key not in first

        return [replace(write, letter=None) if is_second(write) else write for write in writes]

    def _let_go_of_keys(self, writes: list[Write]) -> None:
        """Marks the `once_per=` keys of successful runs as done, and frees the keys of the other runs.

        A row that was claimed only to act on a known `ending` has not taken its key, which another run may hold.
        """
        keyed = [write for write in writes if write.row.once_key is not None and write.row.state == "running"]
        if done := [write.row.once_key for write in keyed if write.has_succeeded]:
            self._db.queue(tables.keys.COMPLETE, keys=done, **self._values)
        if free := [write.row.once_key for write in keyed if not (write.has_succeeded or write.row.ending)]:
            self._db.queue(tables.keys.FREE, keys=free, **self._values)

    def _add_checks(self, no_longer_held: list[Write], given_back: list[Write]) -> Answer | None:
        """Adds checks (reminders to look at a limit key) for rows that wait again, and for the runs they blocked.

        A run whose handler was never called also gives its reserved start back to the rate limit. Returns the query
        result that names the blocked runs' jobs, or None if no running row had a limit key.
        """
        db, job = self._db, self._terms.job
        if unused := [write.unused for write in given_back if write.unused]:
            batch = [each._asdict() for each in unused]
            keys = [each.limit_key for each in unused]
            db.queue(tables.rates.GIVE_BACK, batch=batch, keys=keys, limit_name=self._terms.limit_name)
        waiting = [write.change for write in given_back if write.change and write.change.state == "waiting"]
        soonest = {(each.keyed_by, each.limit_key): each.due for each in sorted(waiting, key=lambda each: -each.due)}
        if checks := [
            {"job": job, "keyed_by": keyed_by, "limit_key": key, "ready": due}
            for (keyed_by, key), due in soonest.items()
            if keyed_by
        ]:
            db.queue(tables.checks.ADD, batch=checks)
        rows = [write.row for write in no_longer_held]
        if freed := {row.limit_key for row in rows if row.keyed_by and row.state == "running"}:
            batch = [{"limit_key": key} for key in sorted(freed)]
            return db.queue(tables.checks.ADD_FOR_WAITING, batch=batch, job=job)
        return None

    def _add_letters(self, writes: list[Write]) -> bool:
        """Stores the writes' dead letters, and returns whether there were any."""
        new = [(write.letter, write.letter_goes_with_row) for write in writes if write.letter]
        letters.add(self._db, new)
        return bool(new)
