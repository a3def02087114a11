"""Does the I/O of a spare line's two passes over the user's table, and adds a run to the store for each row found."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from actors import scopes
from actors.client import runs
from actors.client.runs import NewRun
from actors.errors import BadArguments, UsageError
from actors.jobs import SpareLine
from actors.messages.envelope import Envelope, digest, new_id, short_id
from actors.process.work_queue import JobQueue, Work
from actors.protocol.run_table import Stage
from actors.retry import SUCCEEDED, Outcome
from actors.run import ManagedRun
from actors.spare_line import cursor
from actors.spare_line.cursor import Cursor, Row
from actors.store import tables
from actors.store.database import Database
from actors.store.sql import MOST_ROWS

_SWEEP_SHARE = 0.1  # the largest share of the time that goes to the second pass
_NOT_STORED = 0  # the revision of a cursor that the store does not have yet


class StoredCursor(NamedTuple):
    """A spare line's cursor, as the store keeps it."""

    position: str  # JSON
    trail: str
    horizon: float
    revision: int


def stored_cursor(db: Database, line: str) -> StoredCursor | None:
    rows = db.execute(tables.cursors.FIND, line=line)
    return StoredCursor(*rows[0]) if rows else None


def move_cursor(db: Database, line: str, cursor: StoredCursor) -> bool:
    """Stores the cursor and returns True, unless someone else has moved it since `cursor.revision` was read."""
    return bool(db.execute(tables.cursors.MOVE, line=line, **cursor._asdict()))


class SourceFailed(Exception):
    """The spare line's function, which reads the user's rows, has failed."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.text)
        self.traceback = outcome.traceback


class Reading(Work):
    """One call of the spare line's function, and of the key functions for each row that it returns.

    It runs on the main thread, where `on_start` made the user's connections.
    """

    on_main_thread = True
    counted = False
    stage = Stage.READING
    on_end: Callable[[], object] = staticmethod(lambda: None)

    def __init__(self, line: SpareLine[Any, Any], job_queue: JobQueue, after: object, now: float) -> None:
        self._line = line
        self.after = after
        self.now = now
        self.job_queue = job_queue
        self.timeout = line.timeout
        self.retry = line.retry
        self.run = ManagedRun(line.name, new_id(), 1)
        self.token = digest(self.run.id)
        self.rows: list[Row] = []
        self.new_runs: dict[int, NewRun | UsageError] = {}  # by `id(row)`
        self.error: UsageError | None = None
        self.outcome: Outcome | None = None  # once it has ended

    def call(self) -> object:
        async def keep(rows: Any) -> None:
            self._keep(await rows)

        rows = self._line.function(self.after, self._line.batch)
        if inspect.isawaitable(rows):
            return keep(rows)
        self._keep(rows)
        return None

    def _keep(self, rows: Any) -> None:
        rows = list(rows) if isinstance(rows, tuple) or hasattr(rows, "__next__") else rows
        try:
            self.rows = cursor.check(rows, self.after, self._line.name)
        except UsageError as error:
            self.error = error
        self.new_runs = {id(row): self._new_run(row) for row in self.rows}

    def _new_run(self, row: Row) -> NewRun | UsageError:
        """Builds the run for a row. An error is returned, not raised, since it matters only if the row is used."""
        handler = self._line.handler
        try:
            body, types = handler.signature.encode((), row.arguments)
            envelope = Envelope(body, "", max(0, int(min(row.created.timestamp(), self.now))), types=types)
            envelope.headers = _headers_of(row, handler.app.scope)
            new = runs.with_keys(handler, envelope)
        except (BadArguments, UsageError, TypeError, ValueError) as error:
            return UsageError(f"{self._line.name}: row {row.position!r:.60}: {error}")
        envelope.id = short_id(handler.name, new.once_key)
        if handler.lifetime and not handler.debounce:
            envelope.expires = envelope.sent + 1 + handler.lifetime
        return new

    def finish(self, outcome: Outcome) -> None:
        self.outcome = outcome
        self.on_end()


def _headers_of(row: Row, header: str) -> dict[str, str] | None:
    """The header that gives a row its scope.

    A row must be in the same scope as its message. Otherwise the two would have different keys, and both would run.
    """
    if not header:
        if row.scope is not None:
            raise UsageError("it has scope=, and the app has none. Give App(scope=), or remove this.")
        return None
    if row.scope is None:
        raise UsageError(
            f"the app has scope={header!r}, so give each Row its scope=, as its message has it in that header, or ''"
            " if it has none."
        )
    return {header: scopes.as_text(row.scope, "a row's scope")}


class Passes:
    """The first pass finds new rows. The second, the sweep, reads recent rows again for any that were committed late.

    The caller gets a `Reading` from `plan_reading`, has a worker run it, and then gives it to `take_in`.
    """

    def __init__(
        self, line: SpareLine[Any, Any], db: Database, now: Callable[[], float], uptime: Callable[[], float]
    ) -> None:
        self._line = line
        self._db = db
        self._now = now
        self._uptime = uptime
        self._age_of_unread = 0.0  # the age in seconds of the oldest row known to be still unread
        self._age_of_waiting = 0.0  # the age in seconds of the oldest run that is due and has not started
        self._backlog_since = math.inf
        self.read_at = 0.0  # the uptime of the last first pass that went well
        self._next_read = self._next_sweep = self._began = 0.0
        # The position that the second pass has reached, or None between passes. It is wrapped in a tuple, since a
        # position can be any value.
        self._swept: tuple[Any] | None = None
        self._is_first_pass = False
        self._may_have_old_retries = True
        self._cursor = Cursor(line.start, line.start)
        self._revision = _NOT_STORED
        # When `store disarm` was run, if the store is a copy. Rows from before then are left to the original.
        self._disarmed = 0.0

    @property
    def behind(self) -> float:
        """By how many seconds the line is behind: the age of the oldest row that has not started, less the `lag`."""
        return max(0, max(self._age_of_unread, self._age_of_waiting) - self._line.lag)

    @property
    def due(self) -> float:
        """The uptime of the next reading."""
        return min(self._next_read, self._next_sweep)

    def plan_reading(self, job_queue: JobQueue) -> Reading | None:
        """Loads the cursor, and returns the next reading if one is due.

        Raises `UsageError` if the stored cursor does not fit the line, or may have been lost.
        """
        self._began = self._uptime()
        if self._began < self.due:
            return None
        if self._may_have_old_retries:
            self._move_old_retries()
            return None
        self._load_cursor()
        # If both passes are due, they alternate, so that neither starves the other.
        self._is_first_pass = self._began >= self._next_read and (
            self._began < self._next_sweep or not self._is_first_pass
        )
        if self._is_first_pass:
            if self._wait_for_backlog():
                return None
            return Reading(self._line, job_queue, self._cursor.position, self._now())
        current = self._cursor
        swept, self._swept = self._swept, None
        if current.trail == current.position:
            self._next_sweep = self._began + self._line.every
            return None
        after = swept[0] if swept and current.trail <= swept[0] <= current.position else current.trail
        return Reading(self._line, job_queue, after, self._now())

    def put_off(self) -> None:
        """Delays both passes by the line's interval. Call this after a failure."""
        self._next_read = self._next_sweep = self._uptime() + self._line.every

    def take_in(self, reading: Reading) -> int:
        """Adds runs for the rows that were read, and moves the cursor, in one transaction.

        Returns how many runs were new. Raises `SourceFailed` or `UsageError`.
        """
        line = self._line
        before = self._cursor
        if reading.outcome and reading.outcome is not SUCCEEDED:
            raise SourceFailed(reading.outcome)
        if reading.error:
            raise reading.error
        if self._is_first_pass:
            step = cursor.first_pass(before, reading.rows, line.batch, reading.now, line.lag, line.trail)
        else:
            step = cursor.second_pass(before, reading.after, reading.rows, line.batch, reading.now, line.trail)
        with self._db.transaction():
            added = self._add(step.rows, reading)
            if step.cursor != before or self._revision == _NOT_STORED:
                position = line.write_position(step.cursor.position)
                trail = line.write_position(step.cursor.trail)
                move_cursor(self._db, line.name, StoredCursor(position, trail, step.cursor.horizon, self._revision))
        self._plan_next(step, reading)
        return added

    def _plan_next(self, step: cursor.Step, reading: Reading) -> None:
        line = self._line
        now = self._uptime()
        if not self._is_first_pass:
            self._swept = (step.rows[-1].position,) if step.more else None
            rest = (now - self._began) * (1 / _SWEEP_SHARE - 1)
            self._next_sweep = now + (min(rest, line.every) if step.more else line.every)
        elif step.more:
            self.read_at = now
            self._age_of_unread = reading.now - step.rows[0].created.timestamp()
        else:
            self.read_at = now
            self._age_of_unread = 0
            self._next_read = now + line.every

    def _load_cursor(self) -> None:
        line = self._line
        self._disarmed, has_lost_work = (self._db.execute(tables.identity.FOR_SPARE_LINES) or [(0, False)])[0]
        if has_lost_work:
            raise UsageError(
                f"{line.name} waits, since its cursor and keys were lost with the store and old rows could run again."
                " Set its place with `cursor`, and then run `store acknowledge`"
            )
        stored = stored_cursor(self._db, line.name)
        if stored:
            self._cursor = Cursor(line.read_position(stored.position), line.read_position(stored.trail), stored.horizon)
            self._revision = stored.revision
        else:
            self._cursor = Cursor(line.start, line.start)
            self._revision = _NOT_STORED

    def _wait_for_backlog(self) -> bool:
        """Puts off the first pass if a whole batch is waiting to run, and returns whether it did.

        This keeps the cursor near what has run, so that an operator can skip a backlog by moving the cursor. A tracked
        handler's rows are not held back: they can be listed and cancelled, and a backlog under one key of a limit must
        not keep the line from finding the other keys' rows.
        """
        line = self._line
        now = self._began
        if line.handler.is_tracked:
            return False
        values = {"job": line.handler.name, "keyed_by": line.handler.terms.keyed_by, "most": line.batch}
        ((count, self._age_of_waiting),) = self._db.execute(tables.runs.COUNT_DUE, **values)
        if count < line.batch:
            self._backlog_since = math.inf
            return False
        self._backlog_since = min(self._backlog_since, now)
        self._next_read = now + min(now - self._backlog_since, line.every)  # the wait doubles each time
        return True

    def _move_old_retries(self) -> None:
        """Moves one batch of retries from the line's name, where store format 2 keeps them, to the line's task.

        The migration could not do this, since only the app knows a line's handler.
        """
        db = self._db
        line = self._line.name
        handler = self._line.handler.name
        with db.transaction():
            keys = [key for (key,) in db.execute(tables.runs.OLD_RETRIES, job=line, most=MOST_ROWS)]
            batch = [{"old_id": key, "new_id": short_id(handler, key)} for key in keys]
            db.queue(tables.runs.MOVE_OLD_RETRIES, job=line, handler=handler, ids=keys, batch=batch)
            db.queue(tables.runs.DELETE, job=line, ids=keys)  # those for which the handler has a row already
        self._may_have_old_retries = len(keys) == MOST_ROWS

    def _add(self, rows: Sequence[Row], reading: Reading) -> int:
        """Adds a run for each row, unless its key is complete or among the dead letters. Returns how many were new."""
        handler = self._line.handler
        by_key = dict[str | None, NewRun]()
        for row in rows:
            if self._disarmed and row.created.timestamp() <= self._disarmed:
                continue
            if isinstance(new := reading.new_runs[id(row)], UsageError):
                raise new
            by_key.setdefault(new.once_key, new)
        if not by_key:
            return 0
        known = self._db.execute(tables.keys.FIND, job=handler.name, keys=list(by_key))
        settled = {key for key, state, failed in known if state == "done" or failed}
        unsettled = [new for key, new in by_key.items() if key not in settled]
        return len(self._db.play(runs.add(handler.name, unsettled, keyed_for=handler, kind="spare")))
