"""Finds the next runs of a job that has a limit or a debounce. Each of its keys is a lane.

A row in `perennial_lanes` says from when a key is worth a look. Senders only add such rows, so a user's transaction
blocks nobody. A look removes the key's rows, starts what may start, and adds one for the next look. A key that must
wait for a run to end has none, and so costs nothing, until that ending adds one. All but senders hold a lock.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from actors.broker.messages import digest
from actors.store.database import Database
from actors.store.sql import Script, inserts, least, listed
from actors.tracked import limits
from actors.tracked.limits import Debounce, Limit, Pace
from actors.tracked.rows import COLUMNS, HAS_LEASE, TAKE, Row

_MOST_LOOKS = 50  # in one transaction
_YIELD = 0.1  # how long a free place is left to another job whose run has waited longer
_WAITING = "app = ? and job = ? and key = ? and state = 'waiting' and key is not null"


def lock_of(app: str, sharers: Sequence[str]) -> int:
    return digest(app, min(sharers))


def announce(app: str, job: str, keys: Collection[str]) -> Script[None]:
    values = [(app, job, key) for key in sorted(keys)]
    for statement in inserts("insert into perennial_lanes (app, job, key, ready)", "(?, ?, ?, NOW)", values):
        _ = yield statement


def reopen(db: Database, app: str, jobs: Sequence[str], keys: Collection[str]) -> list[str]:
    """Has each job look at those of the keys for which it has runs. Gives the jobs that have any."""
    # Not `exists`, which PostgreSQL may turn into a join that reads all of a job's rows. The 0 keeps it from going
    # through all lanes in the order of their times.
    first_run = least("due", f"perennial_runs where {_WAITING.replace('key = ?', 'key = wanted')}")
    open_lane = (
        "(select 1 from perennial_lanes where key = wanted and job = ? and app = ? and ready + 0 <= NOW limit 1)"
    )
    opened = []
    for job in jobs if keys else ():
        if db.execute(
            "insert into perennial_lanes (app, job, key, ready) select ?, ?, wanted, NOW"
            f" from {db.table_of({'wanted': 'text'})} as keys where {first_run} is not null and {open_lane} is null"
            " returning 1",
            *(app, job, listed({"wanted": key} for key in sorted(keys)), app, job, job, app),
        ):
            opened.append(job)
    return opened


def note_terms(db: Database, app: str, job: str, terms: str) -> None:
    """If a job's limit has changed, any of its keys may be free to start."""
    if db.execute("select 1 from perennial_terms where app = ? and job = ? and terms = ?", app, job, terms):
        return
    with db.transaction():
        db.execute(
            "insert into perennial_terms (app, job, terms) values (?, ?, ?)"
            " on conflict (app, job) do update set terms = excluded.terms",
            *(app, job, terms),
        )
        db.execute(
            "insert into perennial_lanes (app, job, key, ready) select app, job, key, NOW from perennial_runs"
            " where app = ? and job = ? and state = 'waiting' and key is not null group by app, job, key",
            *(app, job),
        )


def hold_back(db: Database, app: str, limit: str, key: str, seconds: float) -> None:
    db.execute(
        "insert into perennial_paces (app, name, key, last, held, keep) values (?, ?, ?, 0, NOW + ?, NOW + ?)"
        " on conflict (key, name, app) do update set"
        " held = case when excluded.held > perennial_paces.held then excluded.held else perennial_paces.held end,"
        " keep = case when excluded.keep > perennial_paces.keep then excluded.keep else perennial_paces.keep end",
        *(app, limit, key, seconds, seconds),
    )


class _Head(NamedTuple):
    due: float
    seq: int
    again: float
    id: str


class Lanes:
    def __init__(
        self, db: Database, app: str, job: str, gate: Limit | Debounce | None, sharers: Sequence[str], keep: float
    ) -> None:
        """With no `gate` it drains the lanes that an earlier release left. `keep` is for runs that others supersede."""
        self._db, self._app, self._job, self._gate, self._keep = db, app, job, gate, keep
        self._others = [other for other in sharers if other != job]
        self.to_wake: set[str] = set()  # other jobs whose turn it is

    def claim(self, owner: str, room: int) -> list[tuple[Row, float]]:
        """Gives rows, each with the time at which it may start. The caller holds the limit's lock."""
        found = self._db.execute(
            f"select key, ready, NOW from perennial_lanes where app = ? and job = ? and ready <= NOW and {HAS_LEASE}"
            " order by ready limit ?",
            *(self._app, self._job, self._app, owner, _MOST_LOOKS),
        )
        ready, claimed = {key: ready for key, ready, _ in reversed(found)}, list[tuple[Row, float]]()
        share = max(1, room // max(1, len(ready)))
        for key in sorted(ready, key=ready.__getitem__):
            if len(claimed) < room:
                claimed += self._look(key, ready[key], owner, min(share, room - len(claimed)))
        return claimed

    def _look(self, key: str, ready: float, owner: str, room: int) -> list[tuple[Row, float]]:
        # First, so that each send whose row we remove is among the runs that we then see.
        self._db.execute("delete from perennial_lanes where key = ? and job = ? and app = ?", key, self._job, self._app)
        if not (heads := self._heads(self._job, key, room + 1)):
            return []
        running, pace, now = self._facts(key)
        if isinstance(gate := self._gate, Debounce):
            starts, again = ({}, None) if running else self._debounce(gate, key, heads[0], now)
        elif gate is None:
            starts, again = {head.id: now for head in heads[:room] if head.due <= now}, now
        elif (again := self._wait_for_turn(gate, key, heads[0], ready, now)) != now:
            starts = {}
        else:
            due = [head for head in heads[:room] if head.due <= now]
            admission = limits.admit(gate, pace, running, len(due), now)
            starts, again = dict(zip((head.id for head in due), admission.starts, strict=False)), admission.again
            if starts and gate.interval:
                self._store_pace(gate, key, admission.pace.last)
        if again is not None and (rest := [head for head in heads if head.id not in starts]):
            self._add(self._job, key, max(again, rest[0].due))
        if len(rows := self._take(list(starts), owner)) < len(starts):  # as when a user's transaction holds one
            self._add(self._job, key, now + _YIELD)
        return [(row, starts[row.id]) for row in rows]

    def _heads(self, job: str, key: str, most: int) -> list[_Head]:
        rows = self._db.execute(
            f"select due, seq, again, id from perennial_runs where {_WAITING} and due is not null"
            " order by due, seq limit ?",
            *(self._app, job, key, most),
        )
        return [_Head(*row) for row in rows]

    def _facts(self, key: str) -> tuple[int, Pace, float]:
        name = self._gate.name if isinstance(self._gate, Limit) else ""
        ((running, last, held, now),) = self._db.execute(
            "select (select count(*) from perennial_runs where app = ? and job IN_LIST and key = ?"
            " and state = 'running'), max(last), max(held), NOW from perennial_paces"
            " where key = ? and name = ? and app = ?",
            *(self._app, listed([self._job, *self._others]), key, key, name, self._app),
        )
        return running, Pace(last or 0, held or 0), now

    def _wait_for_turn(self, limit: Limit, key: str, head: _Head, ready: float, now: float) -> float | None:
        """When our first run's turn comes, as far as the order among runs goes. None means after another job's run."""
        if head.due > now:
            return head.due
        older = [job for job in self._others if any(other < head for other in self._heads(job, key, 1))]
        if limit.ordered:
            if older:
                self.to_wake.update(reopen(self._db, self._app, older, [key]))
                return None
            return now + _YIELD if self._has_older_without_key(head) else max(now, head.again)
        # Or the job whose run has just ended would always take the place again. A slow one loses its turn.
        if older and self._db.execute(
            "select 1 from perennial_lanes where key = ? and job IN_LIST and app = ? and ready between ? and ? limit 1",
            *(key, listed(older), self._app, now - _YIELD, now),
        ):
            self.to_wake.update(older)
            return now + _YIELD / 10
        return now

    def _has_older_without_key(self, head: _Head) -> bool:
        """Such a run, as from another producer, may turn out to be of this key."""
        older = "select 1 from perennial_runs where app = ? and job IN_LIST and key is null and due <= ? and state ="
        values = self._app, listed([self._job, *self._others]), head.due
        return bool(self._db.execute(f"{older} 'waiting' union all {older} 'running' limit 1", *values, *values))

    def _debounce(self, gate: Debounce, key: str, head: _Head, now: float) -> tuple[dict[str, float], float | None]:
        ((id, due, turn, seq),) = self._db.execute(
            f"select id, due, turn, seq from perennial_runs where {_WAITING} and due is not null"
            " order by seq + 0 desc limit 1",  # with the 0, SQLite does not walk the whole table backwards
            *(self._app, self._job, key),
        )
        if (start := due if turn else gate.start(head.due, due)) > now:
            return {}, start
        self._db.execute(
            "update perennial_runs set state = 'cancelled', ended = NOW, keep = NOW + ?, error = ?"
            f" where {_WAITING} and due is not null and seq < ?",
            *(self._keep, f"superseded by {id}", self._app, self._job, key, seq),
        )
        return {id: now}, None

    def _store_pace(self, limit: Limit, key: str, last: float) -> None:
        self._db.execute(
            "insert into perennial_paces (app, name, key, last, held, keep) values (?, ?, ?, ?, 0, ?)"
            " on conflict (key, name, app) do update set last = excluded.last,"
            " keep = case when excluded.keep > perennial_paces.keep then excluded.keep else perennial_paces.keep end",
            *(self._app, limit.name, key, last, last + limit.interval),
        )

    def _add(self, job: str, key: str, ready: float) -> None:
        self._db.execute(
            "insert into perennial_lanes (app, job, key, ready) values (?, ?, ?, ?)", self._app, job, key, ready
        )

    def _take(self, ids: list[str], owner: str) -> list[Row]:
        if not ids:
            return []
        rows = self._db.execute(
            f"{TAKE} where ROWID IN_ROWS(select ROWID from perennial_runs where id IN_LIST and job = ? and app = ?"
            f" and owner is null and ended is null SKIP_LOCKED)) returning {COLUMNS}",
            *(owner, listed(ids), self._job, self._app),
        )
        return [Row(*row) for row in sorted(rows)]
