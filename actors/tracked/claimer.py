"""One job's claims on its rows in the store, for one actor: taking a batch, and writing back what became of them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import asdict

from actors.jobs import Task
from actors.protocol.actor_messages import UPKEEP
from actors.store.database import Database
from actors.store.sql import least, listed
from actors.tracked import lanes, outbox, rules
from actors.tracked.lanes import Lanes
from actors.tracked.limits import Limit
from actors.tracked.rows import COLUMNS, HAS_LEASE, KEEP_OTHERS, TAKE, Change, Row, write

_OURS = "id IN_LIST and job = ? and app = ? and owner = ?"
_PLAIN = "app = ? and job = ? and state = 'waiting' and key is null"
FIRST_DUE = least("due", f"perennial_runs where {_PLAIN}")
FIRST_READY = least("ready", "perennial_lanes where app = ? and job = ?")
_CHANGE = {
    "id": "text", "state": "text", "due": "float8", "again": "float8", "key": "text", "attempt": "integer",
    "turn": "integer", "alone": "integer", "ending": "text", "record": "text", "revision": "bigint", "result": "text",
    "error": "text", "progress": "text", "keep": "float8", "claims": "bigint", "details": "text",
}  # fmt: skip
_IS_CANCELLED = "(runs.cancelled = 1 and change.state <> 'succeeded' and change.state <> 'running')"
_IS_STALE = "(change.state = 'waiting' and runs.switch + runs.triggers <> change.revision)"
_WRITE = f"""update perennial_runs as runs set
    state = case when {_IS_CANCELLED} then 'cancelled' else change.state end,
    owner = case when change.state = 'running' then runs.owner end,
    ended = case when {_IS_CANCELLED} or change.state not in ('waiting', 'running') then NOW end,
    keep = NOW + case when {_IS_CANCELLED} then {KEEP_OTHERS} else change.keep end,
    due = case when {_IS_STALE} then NOW else change.due end,
    key = case when {_IS_STALE} then null else change.key end,
    again = change.again, attempt = change.attempt, turn = change.turn, alone = change.alone, ending = change.ending,
    lost = case when change.turn = runs.turn then runs.lost else 0 end,
    details = coalesce(change.details, runs.details),
    record = change.record, result = change.result, progress = coalesce(change.progress, runs.progress),
    error = case when change.state = 'succeeded' then null else coalesce(change.error, runs.error) end
    from CHANGES as change where runs.id = change.id and runs.claims = change.claims
    and runs.job = ? and runs.app = ? and runs.owner = ?"""


class Claimed(NamedTuple):
    rows: list[tuple[Row, float]]  # each with the time at which it may start
    now: float  # by the store's clock, as are the others
    next_due: float  # when to look again, unless something is sent
    dropped_slots: int


class Claimer:
    """It has no thread and no clock. Every method may raise `StoreUnavailable`, and may then be called again."""

    def __init__(self, db: Database, task: Task[Any, Any], owner: str) -> None:
        self.to_wake: set[str] = set()  # jobs that our writes have given work
        self.put_off: dict[str, Change] = {}  # of schedules that a user's transaction holds; `review` tries again
        self._db, self._task, self._app, self._job, self._owner = db, task, task.app.name, task.name, owner
        self._sharers = task.sharers or [task.name]  # a job whose limit has been removed may still have lanes
        self._lanes = Lanes(db, self._app, self._job, task.gate, self._sharers, task.keep_runs)
        self._lock, self._has_noted_terms = lanes.lock_of(self._app, self._sharers), False

    def claim(self, room: int, free_workers: int) -> Claimed:
        """A run under a limit takes up its place once it is claimed, so such runs are not claimed ahead."""
        if not self._has_noted_terms:
            gate = self._task.gate
            terms = f"{gate.name if isinstance(gate, Limit) else ''} {gate.terms}" if gate else ""
            lanes.note_terms(self._db, self._app, self._job, terms)
            self._has_noted_terms = True
        plain, lane, now = self._next()
        rows = [(row, now) for row in self._claim_plain(room)] if plain <= now else []
        most = min(room - len(rows), free_workers) if self._task.gate else room - len(rows)
        if lane <= now and most > 0:
            with self._db.transaction(lock=self._lock):
                rows += self._lanes.claim(self._owner, most)
            self.to_wake |= self._lanes.to_wake
            self._lanes.to_wake.clear()
        if len(rows) < room and min(plain, lane) <= now:
            plain, lane, now = self._next()
        dropped = 0
        if any(row.rule is not None for row, _ in rows):
            rows, dropped = self._begin_slots(rows, now)
            plain = now  # a slot that was put back may be due soon
        return Claimed(rows, now, min(plain, lane if most > 0 else math.inf), dropped)

    def _next(self) -> tuple[float, float, float]:
        ((plain, lane, now),) = self._db.execute(f"select {FIRST_DUE}, {FIRST_READY}, NOW", *(self._app, self._job) * 2)
        return math.inf if plain is None else plain, math.inf if lane is None else lane, now

    def _claim_plain(self, room: int) -> list[Row]:
        rows = self._db.execute(
            f"{TAKE} where ROWID IN_ROWS("
            f"select ROWID from perennial_runs where {_PLAIN} and due <= NOW order by due, seq limit ? SKIP_LOCKED))"
            f" and {HAS_LEASE} returning {COLUMNS}",
            *(self._owner, self._app, self._job, room, self._app, self._owner),
        )
        return [Row(*row) for row in sorted(rows)]

    def _begin_slots(self, rows: list[tuple[Row, float]], now: float) -> tuple[list[tuple[Row, float]], int]:
        """Stores each schedule's slot before it runs, so that it runs again if it is interrupted."""
        changes, removed, dropped = dict[str, Change](), dict[str, Row](), 0
        for row, _ in rows:
            if row.rule == rules.REMOVED:
                removed[row.id] = row
            elif row.rule:
                changes[row.id], missed = rules.begin(row, self._task.retry, max(now, row.due))
                dropped += missed
        if removed:
            self._db.execute(
                "delete from perennial_runs where ROWID IN_ROWS("
                f"select ROWID from perennial_runs where {_OURS} and rule = '' SKIP_LOCKED))",
                *self._ours(removed),
            )
        keys = {row.key for row, _ in rows if row.key is not None}
        self.write([], [*changes.values(), *(row.unchanged() for row in removed.values())], keys)
        put_back = removed.keys() | {id for id, change in changes.items() if change.state != "running"}
        for row, _ in rows:
            if row.id in self.put_off:
                self.put_off[row.id] = row.unchanged()
                put_back.add(row.id)
            elif row.id in changes:
                row.record = changes[row.id].record
        return [(row, start) for row, start in rows if row.id not in put_back], dropped

    def write(self, succeeded: Sequence[str], changes: Sequence[Change], keys: set[str]) -> None:
        """`succeeded` have nothing more to store. `keys` are those that any of these rows had, or now have.

        A row that we no longer hold is left alone.
        """
        schedules = [change.id for change in changes if change.id.startswith(rules.ID_PREFIX)]
        if not (keys or schedules or any(change.letter for change in changes)):
            self._write(succeeded, changes)
            return
        with self._db.transaction(lock=self._lock if keys else None):
            busy = self._held_by_others(schedules)
            self._write(succeeded, [change for change in changes if change.id not in busy])
            self.to_wake.update(lanes.reopen(self._db, self._app, self._sharers, keys))
        for id in schedules:
            self.put_off.pop(id, None)
        self.put_off.update((change.id, change) for change in changes if change.id in busy)

    def _held_by_others(self, ids: Sequence[str]) -> set[str]:
        """Locks the rest. To wait for a user's transaction would hold up all our runs, and could deadlock with it."""
        ours = f"select id from perennial_runs where {_OURS}"
        free = self._db.execute(f"{ours} SKIP_LOCKED", *self._ours(ids)) if ids else []
        rest = set(ids).difference(id for (id,) in free)
        return {id for (id,) in self._db.execute(ours, *self._ours(sorted(rest)))} if rest else set()

    def _write(self, succeeded: Sequence[str], changes: Sequence[Change]) -> None:
        db = self._db
        if succeeded and (1,) in db.execute(
            "update perennial_runs set state = 'succeeded', owner = null, error = null, ending = null, ended = NOW,"
            f" keep = NOW + ? where {_OURS} returning awaited",
            *(self._task.keep_runs, *self._ours(succeeded)),
        ):
            self.to_wake.add(UPKEEP)
        if write_changes(db, self._app, self._job, self._owner, changes):
            self.to_wake.add(UPKEEP)

    def review(self, in_hand: Mapping[str, object]) -> list[str]:
        """Gives the ids of our runs that have been cancelled. Puts back any that a lost answer left us unaware of."""
        if changes := list(self.put_off.values()):
            self.write([], changes, {change.key for change in changes if change.key is not None})
            self.to_wake.add(self._job)
        ours = "app = ? and job = ? and state = 'running' and owner = ?"
        values = self._app, self._job, self._owner
        held = self._db.execute(f"select id, cancelled from perennial_runs where {ours}", *values)
        if strays := [id for id, _ in held if id not in in_hand and id not in self.put_off]:
            rows = self._db.execute(f"select {COLUMNS} from perennial_runs where {_OURS}", *self._ours(strays))
            found = [Row(*row) for row in rows]
            self.write([], [row.unchanged() for row in found], {row.key for row in found if row.key is not None})
        return [id for id, cancelled in held if cancelled and id in in_hand]

    def show_progress(self, progress: Mapping[str, str]) -> None:
        table = self._db.table_of({"id": "text", "progress": "text"})
        self._db.execute(
            f"update perennial_runs as runs set progress = news.progress from {table} as news"
            " where runs.id = news.id and runs.job = ? and runs.app = ? and runs.owner = ?",
            write([{"id": id, "progress": text} for id, text in progress.items()]),
            *(self._job, self._app, self._owner),
        )

    def _ours(self, ids: Mapping[str, object] | Sequence[str]) -> tuple[str, ...]:
        return listed(ids), self._job, self._app, self._owner


def write_changes(db: Database, app: str, job: str, owner: str, changes: Sequence[Change]) -> bool:
    """Says whether that has left a dead letter in the outbox, or ended a run that another waits for."""
    if not changes:
        return False
    # SQLite's `returning` knows the table by its own name only, and PostgreSQL's by its alias only.
    returning = "runs.id, runs.state, runs.awaited" if db.is_postgres else "id, state, awaited"
    written = db.execute(
        f"{_WRITE.replace('CHANGES', db.table_of(_CHANGE))} returning {returning}",
        *(write([asdict(change) | {"letter": None} for change in changes]), job, app, owner),
    )
    kept = {id for id, state, _ in written if state != "cancelled"}
    if letters := [change.letter for change in changes if change.letter and change.id in kept]:
        db.play(outbox.add_letters(app, letters))
    return bool(letters) or any(awaited for _, _, awaited in written)
