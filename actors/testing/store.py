"""An app's store in a sandbox, and the stand-ins for the actors that run its tracked tasks.

The store is a SQLite database in memory. A write on the user's connection is held back until the user's transaction
commits, and is then applied to that in-memory database.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

from actors.app import App
from actors.connections.transaction import Transaction
from actors.definitions import AppDefinition, Job
from actors.jobs import SpareLine, Task
from actors.messages.envelope import DeadLetter, Envelope, Message, new_id
from actors.messages.topology import Route
from actors.process.work_queue import JobQueue, Work
from actors.protocol.actor_messages import UPKEEP
from actors.retry import NextStep, Outcome
from actors.run import ManagedRun
from actors.store import letters, outbox, tables
from actors.store.database import IN_MEMORY, Database
from actors.store.key_claims import KeyClaims
from actors.store.lease import Lease
from actors.store.rows import NEVER, Row, Write
from actors.store.sql import PlainScript, Script, Statement, Values, as_json
from actors.store.store import Store
from actors.testing.commits import CommitCheck, Commits, markers_seen_by
from actors.tracked import endings, joins, message_rows, pruning, recording, terms, upkeep
from actors.tracked.attempt import RowAttempt
from actors.tracked.claimer import Claim, Claimer
from actors.tracked.passes import Request

T = TypeVar("T")
_Written = tuple[Statement, Values]
_ONLY_ADDS = (tables.runs.ADD, tables.outbox.ADD)
HOST = "sandbox"
JOB_QUEUE = JobQueue("", 0, 1)


class Surroundings(Protocol):
    """What a store needs of the sandbox's `World`: its clock, its broker and its record of what has happened."""

    time: float
    dead: list[DeadLetter]
    to_interrupt_after_steps: set[Job[Any, Any]]

    def now(self) -> float: ...
    def at(self, when: float, step: Callable[[], None], *, last: bool = False) -> None: ...
    def send(self, messages: Iterable[tuple[Route, Message]]) -> None: ...
    def note_sent(self, job: Job[Any, Any], envelope: Envelope) -> None: ...
    def execute(self, app: AppDefinition, work: Work) -> None: ...
    def report(self, app: AppDefinition, run: ManagedRun, outcome: Outcome, then: NextStep) -> None: ...


class _Held(NamedTuple):
    """A write that waits for the user's transaction to commit."""

    statements: list[_Written]
    wake: list[str]
    check_commit: CommitCheck


class SandboxStore:
    """The sandbox's `StoreAccess` for one app. It also does the store work of a supervisor."""

    def __init__(self, world: Surroundings, app: App) -> None:
        self._world = world
        self._app = app
        self.db = Store(IN_MEMORY, app.name, world.now)
        self._commits = Commits()
        self.lease = Lease(self.db, HOST, self, world.now)
        self.lease.keep()
        self.keys: KeyClaims = KeyClaims(self.lease, nudge=lambda: self.keys.tend(), on_letter=lambda: None)
        self._held: dict[str, _Held] = {}  # by marker, in the order of the writes
        self._actors: dict[str, TrackedActor] = {}
        self._pruned_at = world.time

    def set(self, lease: object, ends: float | None) -> None:
        """Stands in for the lease timer, and does nothing, since a sandbox never kills a run."""

    def close(self) -> None:
        self._held.clear()
        self._commits.close()
        self.db.close()

    def prepare(self) -> None:
        """Does nothing, since there is no connection to wait for."""

    def use(self, function: Callable[[Database], T]) -> T:
        self._catch_up()
        with self._noting_sends():
            result = function(self.db)
        for actor in list(self._actors.values()):
            actor.note_cancels()
        return result

    def _catch_up(self) -> None:
        """Does what background threads would have done by now: applies commits, stores progress, and prunes."""
        self.take_commits()
        for actor in list(self._actors.values()):
            actor.show_progress()
        if self._world.time >= self._pruned_at + 1:
            self._pruned_at = self._world.time
            self._prune()

    def _prune(self) -> None:
        jobs = self._app.jobs.values()
        terms.set_for_release(self.db, [job.terms for job in jobs if isinstance(job, Task) and job.once_per], 0)
        for _ in pruning.steps(self.db, [job.spec() for job in jobs if isinstance(job, SpareLine)]):
            pass

    def wake(self, jobs: Iterable[str]) -> None:
        for job in jobs:
            if job == UPKEEP:
                self.relay()
                # Schedule it last, so that one call of `_join` covers all runs that end at this time.
                self._world.at(0, self._join, last=True)
            else:
                if job not in self._actors:
                    self._actors[job] = TrackedActor(self._world, self, self._app.jobs[job])
                self._actors[job].claim_at(self._world.time)

    def take_in(self, task: Task[..., object], envelope: Envelope) -> None:
        """Turns a message from a tracked task's queue into a row."""
        message_rows.store(self.db, task, [envelope.pack()], HOST, self._world.time)
        self.wake([task.name])

    def _join(self) -> None:
        """Releases or fails the runs that were waiting for runs which have now ended."""
        self.wake(sorted(joins.resolve(self.db).jobs))
        self.relay()
        if upkeep.look(self.db, [], 0).has_joins:
            self._world.at(0, self._join)

    def relay(self) -> None:
        """Sends all the messages in the outbox, and passes new dead letters to the sandbox and to `on_dead` jobs.

        Delayed messages are sent too, so that a test sees them in `Sandbox.sent`.
        """
        app = self._app
        while new := letters.announce(self.db, app.topology, app.dead_hooks):
            self._world.dead += new
        self.db.execute(tables.outbox.MAKE_ALL_DUE)
        while entries := outbox.take(self.db, 1000):
            outbox.remove(self.db, entries)
            self._world.send(entry.message(app.topology, {}, self._world.time) for entry in entries)

    def within(self, transaction: Transaction, script: Script[T], wake: Iterable[str] = ()) -> PlainScript[T]:
        """Returns the script's result now, from a dry run. Its statements are really applied when the user commits."""
        try:
            first = next(script)
        except StopIteration as end:
            result: T = end.value
            return result
        earlier = list[_Written]()
        if first[0] not in _ONLY_ADDS:  # the result may depend on this transaction's earlier writes
            self._catch_up()
            seen = yield from markers_seen_by(transaction)
            earlier = [each for marker, held in self._held.items() if marker in seen for each in held.statements]
        result, statements = self._dry_run(earlier, first, script)
        marker = new_id()
        check_commit = (yield from self._commits.watch(transaction, marker)) if transaction.is_open else lambda: True
        self._held[marker] = _Held(statements, list(wake), check_commit)
        return result

    def _dry_run(self, earlier: list[_Written], first: _Written, rest: Script[T]) -> tuple[T, list[_Written]]:
        """Runs a script after the `earlier` statements, and rolls all back. Returns its result and its statements."""
        statements = list[_Written]()
        (statement, values) = first
        with self.db.transaction(keep=False):
            self._execute(earlier)
            while True:
                # Save the current time with the statement, so that it uses the time of the send when applied later.
                statements.append((statement, {**values, "now": self._world.time}))
                try:
                    statement, values = rest.send(self.db.execute(statement, **values))
                except StopIteration as end:
                    return end.value, statements

    def take_commits(self) -> None:
        """Applies the held writes whose transactions have committed, and discards those that were rolled back."""
        for marker, held in list(self._held.items()):
            is_committed = held.check_commit()
            if is_committed is None:
                continue
            if self._held.pop(marker, None) is None:  # another call has taken it meanwhile
                continue
            if is_committed:
                with self._noting_sends():
                    self._execute(held.statements)
                self.wake(held.wake)

    def _execute(self, statements: list[_Written]) -> None:
        for statement, values in statements:
            self.db.execute(statement, **values)

    @contextmanager
    def _noting_sends(self) -> Iterator[None]:
        """Adds an entry to `Sandbox.sent` for each row that the block inserts into the runs table."""
        with self.db.transaction():
            ((last,),) = self.db.execute(tables.runs.LAST_SEQ)
            yield
            added = self.db.execute(tables.runs.ADDED_SINCE, seq=last)
        for job, *columns in added:
            row = Row(*columns)
            envelope = row.envelope()
            envelope.due = row.due if row.due > row.sent else 0
            self._world.note_sent(self._app.jobs[job], envelope)


class TrackedActor:
    """Runs a tracked task's rows. It claims one at a time, when the sandbox's clock reaches it."""

    def __init__(self, world: Surroundings, store: SandboxStore, task: object) -> None:
        assert isinstance(task, Task)
        self.world = world
        self.store = store
        self.task = task
        self._claimer = Claimer(task, store.lease, has_races=False)
        self._claimed: dict[str, _SandboxRowAttempt] = {}
        self._claim_times: set[float] = set()  # the times at which a claim is already scheduled

    def claim_at(self, when: float) -> None:
        """Schedules a claim for this time, unless there is one already."""
        if when < NEVER and when not in self._claim_times:
            self._claim_times.add(when)
            self.world.at(when, partial(self._claim, when))

    def _claim(self, when: float) -> None:
        self._claim_times.discard(when)
        world = self.world
        claimed = self._claimer.claim(1)
        self.store.wake(sorted(claimed.to_wake))
        for run, why, text in claimed.dropped:
            if why != "superseded":
                world.report(
                    self.task.app, ManagedRun(self.task.name, run.id, run.attempt), Outcome(why, text), NextStep(why)
                )
        claims = [*(Claim(row, claimed.now) for row in claimed.to_key), *claimed.runs]
        # SQLite may round a time to the neighbouring float, so a run can look not quite due. If nothing was claimed,
        # schedule the next claim at least one float later, or the clock might never move.
        least = world.time if claims or claimed.next_due <= claimed.now else math.nextafter(world.time, math.inf)
        self.claim_at(least if claims else max(claimed.next_due, least))
        for claim in claims:
            attempt = self._claimed[claim.row.id] = _SandboxRowAttempt(self, claim)
            if claim.start > claimed.now:
                world.at(claim.start, partial(world.execute, self.task.app, attempt))
            else:
                world.execute(self.task.app, attempt)

    def write(self, write: Write) -> None:
        """Stores a run's ending, and schedules the next claim."""
        stored = endings.store(self.store.db, self.task.terms, HOST, [write])
        del self._claimed[write.row.id]
        self.store.wake(sorted(stored.to_wake))
        self.claim_at(self.world.time)

    def show_progress(self) -> None:
        attempts = self._claimed.items()
        if batch := [
            {"id": id, "progress": as_json(each.run.latest_progress)}
            for id, each in attempts
            if each.run.latest_progress
        ]:
            values = {"job": self.task.name, "owner": HOST, "ids": list(self._claimed)}
            self.store.db.execute(tables.runs.SHOW_PROGRESS, batch=batch, **values)

    def note_cancels(self) -> None:
        if self._claimed:
            values = {"job": self.task.name, "owner": HOST, "ids": list(self._claimed)}
            for id, _, is_cancelled in self.store.db.execute(tables.runs.STILL_HELD, **values):
                if is_cancelled:
                    self._claimed[id].run.cancel()


class _SandboxRowAttempt(RowAttempt):
    host = HOST

    def __init__(self, actor: TrackedActor, claim: Claim) -> None:
        super().__init__(actor.task, JOB_QUEUE, claim)
        self._actor = actor

    def now(self) -> float:
        return self._actor.world.time

    def draw(self) -> float:
        return 0

    def submit(self, request: Request) -> None:
        recording.serve(self._actor.store.lease, self.job.name, [request])

    def after_progress(self) -> None:
        if self.job in self._actor.world.to_interrupt_after_steps:
            self.run.ask_to_give_way()
        super().after_progress()

    def changed(self, write: Write, outcome: Outcome, then: NextStep) -> None:
        if then.kind != "postponed":
            self._actor.world.report(self.job.app, self.run, outcome, then)
        self._actor.write(write)
