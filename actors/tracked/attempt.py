"""One attempt at a row. It runs as any task's does, and ends in a change to the row."""

import inspect
from collections.abc import Awaitable
from typing import Any

from msgspec.structs import replace

from actors.broker.messages import DeadLetter, Envelope
from actors.errors import BadArguments
from actors.jobs import Task
from actors.protocol.queries import Ending
from actors.retry import SUCCEEDED, NextStep, Outcome
from actors.run import Reject
from actors.tasks.attempt import Attempt
from actors.tracked import rules
from actors.tracked.rows import KEEP_OTHERS, Change, Details, Row, write

MOST_LOST = 50
CANCELLED = Outcome("cancelled")
KEYED = Outcome("keyed")  # it has not run: its key has been worked out, and it now waits in that key's lane


def envelope_of(row: Row) -> Envelope:
    envelope = row.envelope()
    if row.rule:
        record = rules.read_record(row.record)
        envelope.id, envelope.attempt = record.run_id(row.id.removeprefix(rules.ID_PREFIX)), record.attempt
        envelope.sent = int(record.extra or record.slot)
    return envelope


def ending_of(row: Row, now: float) -> Ending | None:
    if row.lost >= MOST_LOST and not row.ending:
        cause = f"hosts went without a word {row.lost} times while they held it; it may bring them down"
        return Ending(Outcome("rejected", cause), now, row.id)
    return row.known_ending()


class RowAttempt(Attempt):
    """A subclass gives it its `row`, and is told the change."""

    job: Task[Any, Any]
    row: Row
    result: str | None = None
    lane: str | None = None

    def bind(self, row: Row) -> None:
        self.row, self.run._row, self.run._from_store = row, row.id, True
        if row.rule:
            record = rules.read_record(row.record)
            self.run._due = record.extra or record.slot
        self.run._lane = row.key

    def store_time(self) -> float:
        """The store's clock, or a moment ahead of it."""
        raise NotImplementedError

    def changed(self, change: Change | None, outcome: Outcome, then: NextStep) -> None:
        """None stands for a success with nothing more to store."""
        raise NotImplementedError

    def prepare(self) -> None:
        super().prepare()
        if self.known_outcome:
            return
        if self.run._cancelled:
            self.known_outcome = CANCELLED
        elif self.job.gate and self.row.key is None:
            self.lane, self.known_outcome = self.job.lane_of(self._arguments), KEYED

    def begin(self) -> Outcome | None:
        return None if self.known_outcome in (CANCELLED, KEYED) else super().begin()

    def call(self) -> object:
        result = self.job.function(**self._arguments)
        if result is not None and inspect.isawaitable(result):
            return self._keep_later(result)
        if inspect.isgenerator(result) or inspect.isasyncgen(result):
            return result
        self._keep(result)
        return None

    async def _keep_later(self, result: Awaitable[object]) -> None:
        self._keep(await result)

    def _keep(self, result: object) -> None:
        try:
            self.result = None if self.row.rule else self.job.results.write(result)
        except BadArguments as error:
            raise Reject(str(error)) from None

    def finish(self, outcome: Outcome) -> None:
        if outcome is KEYED:
            self.changed(replace(self.row.unchanged(), key=self.lane), outcome, NextStep("postponed"))
        elif self.run._cancelled and outcome is not SUCCEEDED:
            super().finish(CANCELLED)
        else:
            super().finish(outcome)

    def end(self, outcome: Outcome, then: NextStep, next: Envelope | DeadLetter | None) -> None:
        progress = self.run._progress
        if then.kind == "postponed":
            self.changed(None, outcome, then)
        elif self.row.rule:
            change, then, is_first = rules.conclude(self.row, self.job.retry, outcome, self.store_time(), self.draw())
            change.letter = next if is_first and isinstance(next, DeadLetter) else None
            change.alone = int(isinstance(next, Envelope) and next.alone)
            self.changed(change, outcome, then)
        elif outcome is SUCCEEDED and self.result is None and progress is None:
            self.changed(None, outcome, then)
        else:
            change = replace(self.row.unchanged(), ending=None, progress=progress and write(progress))
            change.error = None if outcome.kind in ("snoozed", "interrupted") else outcome.text or None
            self._fill_in(change, then, next)
            self.changed(change, outcome, then)

    def _fill_in(self, change: Change, then: NextStep, next: Envelope | DeadLetter | None) -> None:
        if isinstance(next, Envelope):
            change.attempt, change.turn, change.alone = next.attempt, change.turn + 1, int(next.alone)
            again = self.store_time() + next.wait  # not its `due`, which may be by the clock of a host that died
            if then.kind == "interrupted":  # it keeps its place, and no longer expires
                if next.expires:
                    change.details = replace(Details.read(self.row.details), expires=next.expires).write()
            elif self.job.limit and self.job.limit.ordered and change.key is not None:
                change.again = again
            else:
                change.due = again
        elif then.kind == "dead":
            change.state, change.letter = "dead", next
            change.attempt = next.attempts if next else change.attempt
        elif then.kind in ("expired", "cancelled"):
            change.state, change.keep = then.kind, KEEP_OTHERS
        else:  # also one that raised Stop, or whose key was complete
            change.state, change.result, change.keep = "succeeded", self.result, self.job.keep_runs
