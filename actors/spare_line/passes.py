"""A spare line's turn: its due retries, then its two passes over the user's rows."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from msgspec.structs import replace

from actors.arguments import Payload
from actors.broker.messages import DeadLetter, Envelope, digest, new_id, short_id
from actors.errors import BadArguments, UsageError
from actors.jobs import SpareLine
from actors.process.work_queue import JobQueue, Work
from actors.protocol.exit_reports import ExitReports
from actors.protocol.run_table import Stage
from actors.retry import SUCCEEDED, NextStep, Outcome
from actors.run import Run
from actors.spare_line import cursor
from actors.spare_line.cursor import Cursor, Row
from actors.store.claims import Claims
from actors.store.store import StoredCursor
from actors.tasks.attempt import Attempt

_SWEEP_SHARE = 0.1  # the largest share of the time that goes to the second pass


class Runner(Protocol):
    """Where a spare line's work is run: an actor's work queue, or a test."""

    host: str
    job_queue: JobQueue

    def now(self) -> float: ...
    def uptime(self) -> float: ...
    def perform(self, work: Sequence[Work]) -> bool:
        """Says whether all of it was run to its end."""

    def done(self, work: Work) -> None: ...
    def report(self, run: Run, outcome: Outcome, then: NextStep, duration: float | None) -> None: ...


class SourceFailed(Exception):
    """The spare line's function, which reads the user's rows, has failed."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.text)
        self.traceback = outcome.traceback


class _Reading(Work):
    """Calls the spare line's function, and the key function for each row.

    It runs on the main thread, where `on_start` made its connections.
    """

    on_main_thread, counted, stage = True, False, Stage.READING

    def __init__(self, line: SpareLine[Any, Any], runner: Runner, after: object) -> None:
        self._line, self._runner, self._after = line, runner, after
        self.job_queue, self.timeout, self.retry = runner.job_queue, line.timeout, line.retry
        self.run = Run(line.name, new_id(), 1)
        self.token = digest(self.run.id)
        self.rows: list[Row] = []
        self.messages: dict[int, tuple[str, Payload] | UsageError] = {}  # each row's key and body, by its identity
        self.error: UsageError | None = None
        self.outcome = SUCCEEDED

    def call(self) -> object:
        async def keep(rows: Any) -> None:
            self._keep(await rows)

        rows = self._line.function(self._after, self._line.batch)
        if inspect.isawaitable(rows):
            return keep(rows)
        self._keep(rows)
        return None

    def _keep(self, rows: Any) -> None:
        rows = list(rows) if isinstance(rows, tuple) or hasattr(rows, "__next__") else rows
        try:
            self.rows = cursor.check(rows, self._after, self._line.name)
        except UsageError as error:
            self.error = error
        self.messages = {id(row): self._message(row) for row in self.rows}

    def _message(self, row: Row) -> tuple[str, Payload] | UsageError:
        """Returns a row's key and body. An error is returned too, to be raised only when that row's turn comes."""
        handler = self._line.handler
        try:
            payload = handler.signature.encode((), row.arguments)
            return handler.key_of(handler.signature.decode(*payload)) or "", payload
        except (BadArguments, TypeError, ValueError) as error:
            return UsageError(f"{self._line.name}: row {row.position!r:.60}: {error}")

    def finish(self, outcome: Outcome) -> None:
        self.outcome = outcome
        self._runner.done(self)


class _RowAttempt(Attempt):
    """A row's run. Its retries wait in the store."""

    skips_failed_keys = True

    def __init__(self, passes: "Passes", key: str, envelope: Envelope, stored: bool) -> None:
        handler, ending = passes.line.handler, None
        envelope.id = short_id(handler.name, key)
        if exit_report := passes.exit_reports.of_run(token := envelope.token_for(handler.name)):
            ending = (ending := exit_report.ending(token)) and replace(ending, key=key)
            envelope.alone |= exit_report.blames[token] != "returned"
        super().__init__(handler, passes.runner.job_queue, passes.claims, envelope, token, ending)
        self._passes, self._key, self._stored = passes, key, stored
        self.host, self.run._from_store = passes.runner.host, True

    def now(self) -> float:
        return self._passes.runner.now()

    def failed_since(self) -> float:
        return 0

    def end(self, outcome: Outcome, then: NextStep, next: Envelope | DeadLetter | None) -> None:
        claims, name = self._passes.claims, self._passes.line.name
        self._passes.runner.report(self.run, outcome, then, self.duration)
        if isinstance(next, Envelope):
            claims.keep_trying(lambda: claims.store.put_retry(name, self._key, next))
        else:
            if next:  # a stored row that today's code cannot decode has claimed no key
                claims.keep_trying(lambda: claims.store.give_up(self.job.name, self._key, next, math.inf))
            if self._stored:
                claims.keep_trying(lambda: claims.store.forget_retry(name, self._key))
        self._passes.runner.done(self)


class Passes:
    """The first pass runs new rows. The second reads recent ones again, to find any that were committed late."""

    def __init__(self, line: SpareLine[Any, Any], claims: Claims, exit_reports: ExitReports, runner: Runner) -> None:
        self.line, self.claims, self.exit_reports, self.runner = line, claims, exit_reports, runner
        self.behind = 0.0
        self.read_at = 0.0  # the uptime of the last first pass that went well
        self._store = claims.store
        self._next_read = self._next_sweep = 0.0
        self._swept: tuple[Any] | None = None  # how far the second pass has come

    def turn(self) -> float:
        """Gives the seconds until there is more to do."""
        runner, line = self.runner, self.line
        retry_in = self._retry()
        for when, one_pass in ((self._next_read, self._first_pass), (self._next_sweep, self._second_pass)):
            if runner.uptime() >= when:
                retry_in = 0
                try:
                    self._with_cursor(one_pass)
                except (SourceFailed, UsageError):
                    self._next_read = self._next_sweep = runner.uptime() + line.every
                    raise
        return max(0, min(retry_in, self._next_read - runner.uptime(), self._next_sweep - runner.uptime()))

    def _retry(self) -> float:
        now, waiting = self.runner.now(), self._store.next_retries(self.line.name, self.line.batch)
        if due := [_RowAttempt(self, key, envelope, True) for key, envelope in waiting.items() if envelope.due <= now]:
            self.runner.perform(due)
        return min((envelope.due - now for envelope in waiting.values()), default=math.inf)

    def _with_cursor(self, one_pass: Callable[[Cursor], Cursor]) -> None:
        line, write = self.line, self.line.write_position
        if stored := self._store.cursor(line.name):
            before = Cursor(line.read_position(stored.position), line.read_position(stored.trail), stored.horizon)
        else:
            before = Cursor(line.start, line.start)
        if (after := one_pass(before)) != before or not stored:
            moved = StoredCursor(
                write(after.position), write(after.trail), after.horizon, stored.revision if stored else 0
            )
            self._store.move_cursor(line.name, moved)

    def _first_pass(self, current: Cursor) -> Cursor:
        line, now = self.line, self.runner.now()
        if not (reading := self._read(current.position)):
            return current
        step = cursor.first_pass(current, reading.rows, line.batch, now, line.lag, line.trail)
        self.behind = max(0, now - step.rows[0].created.timestamp() - line.lag) if step.rows else 0
        if not self._handle(step.rows, reading):
            return current
        self.read_at = self.runner.uptime()
        if not step.more:
            self.behind, self._next_read = 0, self.runner.uptime() + line.every
        return step.cursor

    def _second_pass(self, current: Cursor) -> Cursor:
        line, now, began = self.line, self.runner.now(), self.runner.uptime()
        swept, self._swept = self._swept, None
        after = swept[0] if swept and current.trail <= swept[0] <= current.position else current.trail
        if current.trail != current.position and (reading := self._read(after)):
            step = cursor.second_pass(current, after, reading.rows, line.batch, now, line.trail)
            if self._handle(step.rows, reading):
                current, self._swept = step.cursor, (step.rows[-1].position,) if step.more else None
        rest = (self.runner.uptime() - began) * (1 / _SWEEP_SHARE - 1)
        self._next_sweep = self.runner.uptime() + (min(rest, line.every) if self._swept else line.every)
        return current

    def _read(self, after: object) -> _Reading | None:
        reading = _Reading(self.line, self.runner, after)
        if not self.runner.perform([reading]):
            return None
        if reading.outcome is not SUCCEEDED:
            raise SourceFailed(reading.outcome)
        if reading.error:
            raise reading.error
        return reading

    def _handle(self, rows: Sequence[Row], reading: _Reading) -> bool:
        """Says whether every row is now done, or recorded as failed or as waiting for a retry."""
        handler, envelopes = self.line.handler, dict[str, Envelope]()
        for row in rows:
            if isinstance(message := reading.messages[id(row)], UsageError):
                raise message
            key, (body, types) = message
            envelopes.setdefault(
                key, Envelope(body, "", max(0, int(min(row.created.timestamp(), self.runner.now()))), types=types)
            )
        if not envelopes:
            return True
        known = self._store.look(handler.name, list(envelopes))
        settled = {key for key, claim in known.items() if claim.state == "done" or claim.failed}
        if unsettled := [key for key in envelopes if key not in settled]:
            settled |= self._store.retrying(self.line.name, unsettled)
        return self.runner.perform(
            [_RowAttempt(self, key, envelopes[key], False) for key in unsettled if key not in settled]
        )
