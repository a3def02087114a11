"""What a worker does with a claimed row: run its handler, or only compute its keys. Either gives a `Write`."""

import inspect
import threading
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from msgspec.structs import replace

from actors.errors import BadArguments
from actors.formats import Unreadable
from actors.jobs import SpareLine, Task
from actors.messages.envelope import DeadLetter, Envelope, digest
from actors.process.work_queue import JobQueue, Work
from actors.protocol.queries import Ending
from actors.protocol.run_table import Stage
from actors.retry import SUCCEEDED, NextStep, Outcome
from actors.run import ManagedRun, Reject
from actors.store import schedule_rules
from actors.store.key_claims import POSTPONED
from actors.store.rows import KEEP_OTHERS, NEVER, NO_KEY, Change, Row, Write
from actors.store.sql import as_json
from actors.tasks.attempt import TaskAttempt
from actors.tracked.claimer import Claim, Recount, place_of
from actors.tracked.passes import Pass, Request

MOST_LOST = 50  # a run becomes a dead letter once this many hosts have vanished while they held it
CANCELLED = Outcome("cancelled")
_NOT_RUN = NextStep("postponed")
_BEGINNING_A_PASS = threading.Lock()


def envelope_of(row: Row, lifetime: float | None) -> Envelope:
    """Builds the envelope for a claimed row, or for a schedule's current slot. Raises `Unreadable`."""
    envelope = row.envelope()
    envelope.expires = row.expires or 0
    if row.is_schedule:
        record = schedule_rules.read_record(row.record)
        envelope.id, envelope.attempt = record.run_id(row.id.removeprefix(schedule_rules.ID_PREFIX)), record.attempt
        envelope.first_failure = record.first_failure
        envelope.sent = int(record.extra or record.slot)
        envelope.expires = (schedule_rules.deadline(row, record, lifetime) or NEVER) if lifetime else 0
    return envelope


def ending_of(row: Row, now: float) -> Ending | None:
    """How the run has ended, if that is known without calling its handler. Raises `Unreadable`."""
    if row.lost >= MOST_LOST and not row.ending:
        cause = f"hosts went without a word {row.lost} times while they held it; it may bring them down"
        return Ending(Outcome("rejected", cause), now, row.id)
    return row.known_ending()


def _once_key(task: Task[Any, Any], row: Row, arguments: Mapping[str, Any]) -> str | None:
    """Computes the row's `once_per=` key. A schedule has none, since it must run at every scheduled time."""
    return None if row.is_schedule else task.key_of(arguments, row.envelope().headers)


def _limit_key(task: Task[Any, Any], row: Row, arguments: Mapping[str, Any]) -> str:
    """Computes the row's limit key. Under a debounce, a schedule gets a unique key, so that no send supersedes it."""
    return row.id if row.is_schedule and task.debounce else task.limit_key_of(arguments, row.envelope().headers)


class Recounting(Work):
    """Computes the keys of a run that this actor has not claimed. While they are unknown, the run blocks every key."""

    counted = False
    stage = Stage.READING
    known_outcome = POSTPONED

    def __init__(self, recount: Recount, job_queue: JobQueue, then: Callable[[Recount], object]) -> None:
        task, row = recount.task, recount.row
        self._recount = recount
        self._then = then
        self.job_queue = job_queue
        self.timeout = task.timeout
        self.retry = task.retry
        self.run = ManagedRun(task.name, row.id, row.attempt)
        self.token = digest(row.token, "recount")

    def prepare(self) -> None:
        task, row, *_ = self._recount
        if row.keyed_by != NO_KEY:  # `NO_KEY` says that making its keys has killed an actor before
            arguments = task.signature.decode(row.body, row.envelope().types)
            once_key = None if row.state == "running" else _once_key(task, row, arguments)
            self._recount = Recount(task, row, _limit_key(task, row, arguments), once_key)

    def finish(self, outcome: Outcome) -> None:
        self._then(self._recount)


class RowAttempt(TaskAttempt):
    """One attempt at a claimed row. A subclass supplies the store's clock as `now`, and gets the result in `changed`.

    A row that is claimed only to compute its keys has the state "waiting". It goes through the same steps, but its
    handler is not called.
    """

    job: Task[Any, Any]
    result: str | None = None
    _keys: tuple[str, str | None] | None = None  # its limit key and its once key, if they have just been made
    _was_called = False
    long_work: Pass | None = None  # made when the handler first uses a step, a cursor or a wait

    def __init__(self, job: Task[Any, Any], job_queue: JobQueue, claim: Claim) -> None:
        row = self.row = claim.row
        self._booking = claim.booking
        try:
            if row.state == "running":
                envelope, ending = envelope_of(row, job.lifetime), ending_of(row, claim.start)
            else:
                envelope, ending = row.envelope(), None
        except Unreadable as error:
            envelope = Envelope(row.body, row.id, int(row.sent), row.attempt)
            ending = Ending(Outcome("rejected", f"its row cannot be read: {error}"), claim.start, row.id)
        super().__init__(job, job_queue, None, envelope, row.token, ending)
        run = self.run
        run.key = row.once_key
        if row.is_schedule:
            record = schedule_rules.read_record(row.record)
            run.set_stored_slot(record.extra or record.slot, row.limit_key)
            is_repeat = bool(record.again or row.ending or row.alone or row.lost)
        else:
            run.set_row(row.id, row.limit_key)
            is_repeat = row.turn > 0
        if is_repeat:
            run.note_earlier_attempt()

    def changed(self, write: Write, outcome: Outcome, then: NextStep) -> None:
        """Called once, when the attempt is over, with what must be written to the store."""
        raise NotImplementedError

    def submit(self, request: Request) -> None:
        """Has `recording.serve` called with the request, before this attempt's `Write` is stored."""
        raise NotImplementedError

    def after_progress(self) -> None:
        """Called after each new step, and each move of a cursor."""
        self.run.checkpoint()

    def _begin_long_work(self) -> Pass:
        if self.long_work is None:
            with _BEGINNING_A_PASS:
                if self.long_work is None:
                    self.long_work = Pass(self.job, self.row, self.run, self.now, self.submit, self.after_progress)
        return self.long_work

    @property
    def is_too_late(self) -> bool:
        """Whether the run is so late for the start time that its rate limit gave it that it must be claimed again."""
        return False

    def prepare(self) -> None:
        """Decodes the arguments, and sets `known_outcome` if the handler is not to be called."""
        if self.row.state != "running":
            self.known_outcome = POSTPONED
            if self.row.keyed_by != NO_KEY:  # `NO_KEY` says that making its keys has killed an actor before
                self._make_keys(self._decoded() if self.job.terms.keyed_by else {})
            return
        super().prepare()
        if self.known_outcome:
            return
        if self.run.cancelled:
            self.known_outcome = CANCELLED
        elif self.row.limit_key == NO_KEY:
            # Computing this run's keys has failed before, so try again. If it raises, the attempt fails. If it works,
            # the row goes back to the store with its keys, to be claimed under its limit.
            self._make_keys(self._arguments)
            self.known_outcome = POSTPONED
        elif self.is_too_late:
            self.known_outcome = POSTPONED

    def _make_keys(self, arguments: Mapping[str, Any]) -> None:
        self._keys = _limit_key(self.job, self.row, arguments), _once_key(self.job, self.row, arguments)

    def call(self) -> object:
        self._was_called = True
        if self.job.is_tracked:
            self.run.allow_long_work(self._begin_long_work)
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
        """Encodes the handler's result for the row. A result that cannot be encoded rejects the run."""
        if self.long_work and self.long_work.leaving:  # the handler has swallowed it, and has not done all its work
            raise self.long_work.leaving
        if self.job.is_tracked and not self.row.is_schedule:
            try:
                self.result = self.job.results.write(result)
            except BadArguments as error:
                raise Reject(str(error)) from None

    def finish(self, outcome: Outcome) -> None:
        self.run.allow_long_work(None)
        if self.long_work or self.row.progressed == self.row.turn:
            outcome = self._end_long_work(outcome)
        if self.row.state != "running" or self._keys:
            self.changed(Write(self.row, self._with_keys(), unused=self._booking), outcome, _NOT_RUN)
        elif outcome is POSTPONED:
            self.changed(self.giving_back(), outcome, _NOT_RUN)
        else:
            super().finish(CANCELLED if self.run.cancelled and outcome is not SUCCEEDED else outcome)

    def _end_long_work(self, outcome: Outcome) -> Outcome:
        """Stores the cursors, and resets the attempts after new progress. Returns the outcome, with its wait."""
        has_progressed = self.row.progressed == self.row.turn
        if work := self.long_work:
            work.close()
            has_progressed |= work.journal.has_progressed()
            self.submit(Request(work))
            if outcome.kind == "suspended":
                outcome = replace(outcome, wait=max(0, work.journal.wake_at - self.now()))
        if has_progressed:
            self.envelope = replace(self.envelope, attempt=1)
            if self.row.is_schedule:
                self.row = replace(self.row, record=schedule_rules.as_first_attempt(self.row.record))
        return outcome

    def giving_back(self) -> Write:
        return Write.giving_back(self.row, self._booking)

    def _with_keys(self) -> Change:
        """The change that gives the row back with its new keys, or with `NO_KEY` if making them has failed."""
        job, row = self.job, self.row
        limit_key, once_key = self._keys or (NO_KEY if job.terms.keyed_by else "", None)
        place = place_of(row, job)
        return replace(
            row.unchanged(), keyed_by=job.terms.keyed_by, limit_key=limit_key, once_key=once_key, place=place
        )

    def end(self, outcome: Outcome, then: NextStep, next: Envelope | DeadLetter | None) -> None:
        """Turns the outcome into a `Write`. `next` is the next attempt's envelope or the dead letter, if any."""
        row, progress = self.row, self.run.latest_progress
        write = Write(row, None, unused=None if self._was_called else self._booking)
        if row.is_schedule:
            # Decide as of the time of the failure, as was done for `next`. By now `give_up_after` may have passed, and
            # the two decisions would differ.
            at = self.ending.at if self.ending and self.retry.give_up_after else self.now()
            write.change, then, is_first = schedule_rules.conclude(row, self.job.retry, outcome, at, self.draw())
            write.change.alone = int(isinstance(next, Envelope) and next.alone)
            write.letter = next if is_first and isinstance(next, DeadLetter) else None
        elif not (outcome is SUCCEEDED and self.result is None and progress is None):
            write.change = change = replace(row.unchanged(), ending=None, progress=progress and as_json(progress))
            change.error = None if outcome.kind in ("snoozed", "suspended", "interrupted") else outcome.text or None
            if isinstance(next, Envelope):
                self._plan_again(change, then, next)
                if then.kind == "suspended" and self.long_work:
                    write.awaits_signal = self.long_work.journal.awaits_signal
            else:
                self._end_run(write, change, then, next)
        self.changed(write, outcome, then)

    def _plan_again(self, change: Change, then: NextStep, next: Envelope) -> None:
        """Fills in the change for a run that waits again: after a failure, a snooze, a wait or an interruption."""
        change.attempt = next.attempt
        change.turn += 1
        change.alone = int(next.alone)
        change.lost = 0
        change.first_failure = next.first_failure or None
        if then.kind == "interrupted":  # the run keeps its place and its due time
            change.expires = NEVER
            return
        change.due = self.now() + next.wait  # not `next.due`, which may come from a dead host's clock
        if then.kind == "suspended" and self.long_work:
            change.due = self.long_work.journal.wake_at
            change.expires = NEVER
        if not (self.job.is_ordered or self.job.debounce):
            change.place = change.due

    def _end_run(self, write: Write, change: Change, then: NextStep, letter: DeadLetter | None) -> None:
        """Fills in the change for a run that is over.

        If the task is not tracked, its row came from a spare line. Such a row is not kept once it is dead, so its dead
        letter gets a body of its own.
        """
        if then.kind == "dead":
            change.state = "dead"
            change.keep = None if self.job.is_tracked else 0
            change.attempt = letter.attempts if letter else change.attempt
            write.letter = letter
            write.letter_goes_with_row = self.job.is_tracked
            if any(isinstance(job, SpareLine) and job.handler is self.job for job in self.job.app.jobs.values()):
                write.letter_since = 0 if self.row.kind == "spare" else self.failed_since()
        elif then.kind in ("expired", "cancelled"):
            change.state = then.kind
            change.keep = KEEP_OTHERS
        else:  # a success, or a run that raised `Stop`
            change.state = "succeeded"
            change.result = self.result
            change.error = ""
            change.keep = self.job.terms.keep_runs
