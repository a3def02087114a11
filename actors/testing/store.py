"""An app's store in a sandbox. It is in memory, and holds a write on the user's connection until that is committed."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from actors.app import App
from actors.connections.transaction import Transaction
from actors.jobs import SpareLine, Task
from actors.messages.envelope import Envelope, new_id
from actors.protocol.actor_messages import UPKEEP
from actors.store import letters, outbox, tables
from actors.store.database import IN_MEMORY, Database
from actors.store.key_claims import KeyClaims
from actors.store.lease import Lease
from actors.store.rows import Row
from actors.store.sql import PlainScript, Script, Statement, Values
from actors.store.store import Store
from actors.testing.commits import Commits, Verdict, markers_seen_by
from actors.testing.tracked import HOST, TrackedActor
from actors.tracked import joins, message_rows, pruning, terms, upkeep

if TYPE_CHECKING:
    from actors.testing.world import World

T = TypeVar("T")
_Written = tuple[Statement, Values]
_ONLY_ADDS = (tables.runs.ADD, tables.outbox.ADD)


class _Held(NamedTuple):
    statements: list[_Written]
    wake: list[str]
    verdict: Verdict


class SandboxStore:
    def __init__(self, world: "World", app: App) -> None:
        self._world, self._app = world, app
        self.db, self._commits = Store(IN_MEMORY, app.name, world.now), Commits()
        self.lease = Lease(self.db, HOST, self, world.now)
        self.lease.keep()
        self.keys: KeyClaims = KeyClaims(self.lease, nudge=lambda: self.keys.tend(), on_letter=lambda: None)
        self._held: dict[str, _Held] = {}  # by marker, in the order of the writes
        self._actors: dict[str, TrackedActor] = {}
        self._pruned_at = world.time

    def set(self, lease: object, ends: float | None) -> None:
        """Stands in for the lease timer. A sandbox never kills a run."""

    def close(self) -> None:
        self._held.clear()
        self._commits.close()
        self.db.close()

    def prepare(self) -> None:
        """There is no connection to wait for."""

    def use(self, function: Callable[[Database], T]) -> T:
        self._catch_up()
        with self._noting_sends():
            result = function(self.db)
        for actor in list(self._actors.values()):
            actor.note_cancels()
        return result

    def _catch_up(self) -> None:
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
                self._world.at(0, self._join, last=True)  # so that one look serves many endings
            else:
                if job not in self._actors:
                    self._actors[job] = TrackedActor(self._world, self, self._app.jobs[job])
                self._actors[job].look_at(self._world.time)

    def take_in(self, task: Task[..., object], envelope: Envelope) -> None:
        """For a message that comes through a tracked task's queue."""
        message_rows.store(self.db, task, [envelope.pack()], HOST, self._world.time)
        self.wake([task.name])

    def _join(self) -> None:
        self.wake(sorted(joins.resolve(self.db).jobs))
        self.relay()
        if upkeep.look(self.db, [], 0).has_joins:
            self._world.at(0, self._join)

    def relay(self) -> None:
        """Sends for later leave the outbox at once too, so that a test sees them as sent."""
        app = self._app
        while new := letters.announce(self.db, app.topology, app.dead_hooks):
            self._world.dead += new
        self.db.execute(tables.outbox.MAKE_ALL_DUE)
        while entries := outbox.take(self.db, 1000):
            outbox.remove(self.db, entries)
            self._world.send(entry.message(app.topology, {}, self._world.time) for entry in entries)

    def within(self, transaction: Transaction, script: Script[T], wake: Iterable[str] = ()) -> PlainScript[T]:
        """Rehearses the script for its result, and keeps its statements until the transaction has committed."""
        try:
            first = next(script)
        except StopIteration as end:
            result: T = end.value
            return result
        earlier = list[_Written]()
        if first[0] not in _ONLY_ADDS:  # its result may depend on what this transaction has written
            self._catch_up()
            seen = yield from markers_seen_by(transaction)
            earlier = [each for marker, held in self._held.items() if marker in seen for each in held.statements]
        result, statements = self._rehearse(earlier, first, script)
        marker = new_id()
        verdict = (yield from self._commits.watch(transaction, marker)) if transaction.is_open else lambda: True
        self._held[marker] = _Held(statements, list(wake), verdict)
        return result

    def _rehearse(self, earlier: list[_Written], first: _Written, rest: Script[T]) -> tuple[T, list[_Written]]:
        statements, (statement, values) = list[_Written](), first
        with self.db.transaction(keep=False):
            self._execute(earlier)
            while True:
                statements.append((statement, {**values, "now": self._world.time}))  # so that it keeps the send's time
                try:
                    statement, values = rest.send(self.db.execute(statement, **values))
                except StopIteration as end:
                    return end.value, statements

    def take_commits(self) -> None:
        for marker, held in list(self._held.items()):
            if (is_committed := held.verdict()) is None or self._held.pop(marker, None) is None:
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
        """A tracked task's send is a new row."""
        with self.db.transaction():
            ((last,),) = self.db.execute(tables.runs.LAST_SEQ)
            yield
            added = self.db.execute(tables.runs.ADDED_SINCE, seq=last)
        for job, *columns in added:
            envelope = (row := Row(*columns)).envelope()
            envelope.due = row.due if row.due > row.sent else 0
            self._world.note_sent(self._app.jobs[job], envelope)
