"""An app's store in a sandbox. It is in memory, and holds a write on the user's connection until that is committed."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from actors.app import App
from actors.broker.messages import new_id
from actors.protocol.actor_messages import UPKEEP
from actors.protocol.exit_reports import ExitReports
from actors.store.claims import Claims
from actors.store.database import IN_MEMORY, Database
from actors.store.sql import Script, Statement, translate
from actors.store.store import Store
from actors.testing.commits import Commits, Verdict, markers_seen_by
from actors.testing.tracked import HOST, TrackedActor
from actors.tracked import inbox, joins, outbox
from actors.tracked.rows import COLUMNS, Row
from actors.tracked.transactions import Transaction
from actors.tracked.upkeep import Upkeep

if TYPE_CHECKING:
    from actors.testing.world import World

T = TypeVar("T")
_ONLY_ADDS = ("insert into perennial_runs", "insert into perennial_outbox")


class _Held(NamedTuple):
    statements: list[Statement]
    wake: list[str]
    verdict: Verdict


class SandboxStore:
    def __init__(self, world: "World", app: App) -> None:
        self._world, self._app = world, app
        self.claims = Claims(Store(IN_MEMORY, app.name, world.now), HOST, ExitReports(), self, world.now, world.now)
        self.db, self._commits = self.claims.store.db, Commits()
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
            while Upkeep(self.db, self._app.name).prune():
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

    def _join(self) -> None:
        self.wake(sorted(joins.resolve(self.db, self._app.name)))
        if Upkeep(self.db, self._app.name).look([], 0).has_joins:
            self._world.at(0, self._join)

    def relay(self) -> None:
        """Sends for later leave the outbox at once too, so that a test sees them as sent."""
        app = self._app
        self.db.execute("update perennial_outbox set due = 0")
        while entries := outbox.take(self.db, app.name, 1000):
            outbox.remove(self.db, entries)
            for entry in entries:
                self._world.send(entry.messages(app.topology, {}, app.dead_hooks, self._world.time))

    def settle(self, job: str, mark: str, keep: float) -> None:
        self._world.at(0, lambda: inbox.settle(self.db, self._app.name, job, [mark], keep))

    def within(self, transaction: Transaction, script: Script[T], wake: Iterable[str] = ()) -> Script[T]:
        """Rehearses the script for its result, and keeps its statements until the transaction has committed."""
        try:
            first = next(script)
        except StopIteration as end:
            result: T = end.value
            return result
        earlier = list[Statement]()
        if not first[0].startswith(_ONLY_ADDS):  # its result may depend on what this transaction has written
            self._catch_up()
            seen = yield from markers_seen_by(transaction)
            earlier = [each for marker, held in self._held.items() if marker in seen for each in held.statements]
        result, statements = self._rehearse(earlier, first, script)
        marker = new_id()
        verdict = (yield from self._commits.watch(transaction, marker)) if transaction.is_open else lambda: True
        self._held[marker] = _Held(statements, list(wake), verdict)
        return result

    def _rehearse(self, earlier: list[Statement], first: Statement, rest: Script[T]) -> tuple[T, list[Statement]]:
        statements, (text, values) = list[Statement](), first
        with self.db.transaction(keep=False):
            self._execute(earlier)
            while True:
                text = translate(text, postgres=False, clock=self._world.now)  # so that it keeps the send's time
                statements.append((text, values))
                try:
                    text, values = rest.send(self.db.execute(text, *values))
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

    def _execute(self, statements: list[Statement]) -> None:
        for text, values in statements:
            self.db.execute(text, *values)

    @contextmanager
    def _noting_sends(self) -> Iterator[None]:
        """A tracked task's send is a new row."""
        with self.db.transaction():
            ((last,),) = self.db.execute("select coalesce(max(seq), 0) from perennial_runs")
            yield
            added = self.db.execute(
                f"select job, again, {COLUMNS} from perennial_runs where seq > ? and rule is null order by seq", last
            )
        for job, again, *columns in added:
            envelope = (row := Row(*columns)).envelope()
            envelope.due = due if (due := row.due or again) > row.sent else 0
            self._world.note_sent(self._app.jobs[job], envelope)
