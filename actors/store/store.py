"""The store, with its keys and the spare lines' cursors and retries. `actors/tracked/` has the rest of its SQL."""

import os
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from actors.broker.messages import DeadLetter, Envelope
from actors.store.database import Database, marks
from actors.store.keys import Claim
from actors.store.migrations import check_rights, migrate
from actors.tracked import outbox

_NEW_KEY = "insert into perennial_keys (app, job, key, state, owner, beat, failed, changed)"
_KEY = "app = ? and job = ? and key = ?"


class StoredCursor(NamedTuple):
    """A spare line's cursor, as the store keeps it."""

    position: str  # JSON
    trail: str
    horizon: float
    revision: int


def _new_stamp() -> int:
    return int.from_bytes(os.urandom(7))


def _pack_row(envelope: Envelope) -> bytes:
    """Version 1 of a retry's body is the arguments alone. Version 2 has a line with their types in front."""
    return b"2 %s\n%s" % (envelope.types.encode(), envelope.body) if envelope.types else envelope.body


def _unpack_row(envelope: Envelope) -> Envelope:
    if envelope.body.startswith(b"2 "):
        types, _, envelope.body = envelope.body[2:].partition(b"\n")
        envelope.types = types.decode()
    return envelope


class Store:
    def __init__(self, location: str, app: str, clock: Callable[[], float] = time.time) -> None:
        self._app = app
        self.db: Database = Database(location, lambda: migrate(self.db), clock)

    def identity(self) -> str:
        """The same for every host that reaches this store, by whatever name."""
        return "".join(id for (id,) in self.db.execute("select id from perennial_store"))

    def try_writing(self) -> None:
        """Checks that the store takes writes. No job has an empty name, so the row that it writes is nobody's."""
        self.db.execute(
            f"{_NEW_KEY} values (?, '', '', 'free', '', ?, 0, 0)"
            " on conflict (key, job, app) do update set beat = excluded.beat",
            *(self._app, _new_stamp()),
        )
        check_rights(self.db)

    def release(self) -> None:
        """Gives a server its connection back, until the next statement. An open file is in nobody's way."""
        if self.db.is_postgres:
            self.db.close()

    def close(self) -> None:
        self.db.close()

    # Keys

    def claim(self, job: str, key: str, owner: str, now: float, *, lapsed: Claim | None = None) -> Claim | None:
        """Takes a key that is free, or still under the `lapsed` claim. Gives the row if it was taken."""
        rows = self.db.execute(
            f"{_NEW_KEY} values (?, ?, ?, 'running', ?, ?, 0, ?) on conflict (key, job, app) do update"
            " set state = 'running', owner = excluded.owner, beat = excluded.beat, changed = excluded.changed"
            " where perennial_keys.state = 'free' or perennial_keys.state = 'running' and perennial_keys.beat = ?"
            " returning state, owner, beat, failed",
            *(self._app, job, key, owner, _new_stamp(), now, lapsed.stamp if lapsed else -1),
        )
        return Claim(*rows[0]) if rows else None

    def look(self, job: str, keys: Sequence[str]) -> dict[str, Claim]:
        rows = self.db.execute(
            "select key, state, owner, beat, failed from perennial_keys"
            f" where app = ? and job = ? and key in ({marks(keys)})",
            *(self._app, job, *keys),
        )
        return {key: Claim(*claim) for key, *claim in rows}

    def renew(self, job: str, keys: Sequence[str], owner: str) -> set[str]:
        """Gives those that the owner still holds."""
        rows = self.db.execute(
            "update perennial_keys set beat = ? where app = ? and job = ? and owner = ? and state = 'running'"
            f" and key in ({marks(keys)}) returning key",
            *(_new_stamp(), self._app, job, owner, *keys),
        )
        return {key for (key,) in rows}

    def complete(self, job: str, key: str, now: float) -> None:
        self.db.execute(f"update perennial_keys set state = 'done', changed = ? where {_KEY}", now, self._app, job, key)

    def free(self, job: str, key: str, owner: str) -> None:
        self.db.execute(
            f"update perennial_keys set state = 'free' where {_KEY} and owner = ? and state = 'running'",
            *(self._app, job, key, owner),
        )

    def give_up(self, job: str, key: str, letter: DeadLetter, sent: float) -> bool:
        """Records a key as failed, with its letter. Work sent before the key last failed leaves no second one."""
        now = letter.died.timestamp()
        with self.db.transaction():
            first = self.db.execute(
                f"{_NEW_KEY} values (?, ?, ?, 'free', '', 0, ?, ?) on conflict (key, job, app) do update"
                " set failed = excluded.failed, changed = excluded.changed"
                " where perennial_keys.failed <= ? returning key",
                *(self._app, job, key, now, now, sent),
            )
            if first:
                self.db.play(outbox.add_letters(self._app, [letter]))
        return bool(first)

    def prune(self, job: str, before: float, most: int) -> int:
        rows = self.db.execute(
            "delete from perennial_keys where app = ? and job = ? and changed < ? and key in (select key from"
            " perennial_keys where app = ? and job = ? and changed < ? and state <> 'running' limit ?) returning key",
            *(self._app, job, before, self._app, job, before, most),
        )
        return len(rows)

    # Spare lines

    def cursor(self, line: str) -> StoredCursor | None:
        rows = self.db.execute(
            "select position, trail, horizon, revision from perennial_cursors where app = ? and line = ?",
            self._app,
            line,
        )
        return StoredCursor(*rows[0]) if rows else None

    def move_cursor(self, line: str, cursor: StoredCursor) -> bool:
        """Stores it, unless someone else has moved the cursor since `cursor.revision` was read."""
        rows = self.db.execute(
            "insert into perennial_cursors (app, line, position, trail, horizon, revision)"
            " values (?, ?, ?, ?, ?, 1) on conflict (app, line) do update set"
            " position = excluded.position, trail = excluded.trail, horizon = excluded.horizon,"
            " revision = perennial_cursors.revision + 1 where perennial_cursors.revision = ? returning line",
            *(self._app, line, *cursor),
        )
        return bool(rows)

    def put_retry(self, line: str, key: str, envelope: Envelope) -> None:
        """It waits among the runs, with the line as its job and the row's key as its id."""
        self.db.execute(
            "insert into perennial_runs (app, job, id, state, body, attempt, alone, sent, due)"
            " values (?, ?, ?, 'waiting', ?, ?, ?, ?, ?) on conflict (id, job, app) do update"
            " set attempt = excluded.attempt, alone = excluded.alone, due = excluded.due",
            *(
                self._app,
                line,
                key,
                _pack_row(envelope),
                envelope.attempt,
                int(envelope.alone),
                envelope.sent,
                envelope.due,
            ),
        )

    def forget_retry(self, line: str, key: str) -> None:
        self.db.execute("delete from perennial_runs where app = ? and job = ? and id = ?", self._app, line, key)

    def retrying(self, line: str, keys: Sequence[str]) -> set[str]:
        rows = self.db.execute(
            f"select id from perennial_runs where app = ? and job = ? and id in ({marks(keys)})",
            *(self._app, line, *keys),
        )
        return {key for (key,) in rows}

    def next_retries(self, line: str, most: int) -> dict[str, Envelope]:
        """By key, the soonest first. Their ids are for the caller to fill in."""
        rows = self.db.execute(
            "select id, body, attempt, alone, sent, due from perennial_runs where app = ? and job = ?"
            " and state = 'waiting' and key is null order by due limit ?",
            *(self._app, line, most),
        )
        return {
            key: _unpack_row(Envelope(bytes(body), "", int(sent), attempt, due, alone=bool(alone)))
            for key, body, attempt, alone, sent, due in rows
        }
