"""The supervisor's thread for the store.

It has a list of duties, and goes through them again and again. A duty does one small step each time, so that none holds
up the others, and returns whether it has more to do at once. To add one, write such a method and list it in `_duties`.
"""

import logging
import math
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future

from actors.errors import StoreUnavailable
from actors.linux import uptime
from actors.messages.topology import Topology
from actors.protocol.actor_messages import UPKEEP, LogEntry
from actors.protocol.fleet_messages import StoreCounts
from actors.protocol.specs import JobSpec
from actors.store import letters, losses, once
from actors.store.errors import Conflict
from actors.store.sql import MOST_ROWS
from actors.store.store import GuardedStore
from actors.tracked import counting, joins, pruning, terms, upkeep
from actors.tracked.release import Death, Recall, forget_idle, release
from supervisor.fleet.connection import FleetConnection
from supervisor.fleet.health import store_warnings
from supervisor.history.writer import HistoryWriter
from supervisor.store_watch.errors import Failures
from supervisor.store_watch.letter_mover import LetterMover
from supervisor.store_watch.old_snapshots import OldSnapshots
from supervisor.store_watch.relay import Relay

POLL = 0.5
_PRUNE_EVERY = 10.0
_SNAPSHOTS_EVERY = 10.0
_LAPSES_EVERY = 1.0
_VERIFY_EVERY = 2.0
_LETTERS_AT_ONCE = 16  # the prefetch. It is small, since a letter may have 8 MiB and a prefetch cannot limit bytes
_COUNT_EVERY = 1.0
_COUNTING_SHARE = 0.02  # counting takes at most this share of the time, so with many rows it is done less often
_BETWEEN_STEPS = 0.002  # a short pause, so that a duty does not busy-loop while its rows are locked
_MOST_UNSETTLED = 100_000  # how many calls of `settle` are buffered while the store is unreachable
_SETTLED_AT_ONCE = 20


class StoreWatch:
    def __init__(
        self,
        location: str,
        topology: Topology,
        connection: FleetConnection,
        recall: Recall,
        on_due: Callable[[list[str]], None],
        say: Callable[[LogEntry], None],
        history: HistoryWriter,
    ) -> None:
        """`on_due` is called with the jobs that have work. `recall` looks up what this host remembers of given runs.

        Both, and `say`, are called on the store's thread.
        """
        self.counts = StoreCounts()
        self.letter_store_id = ""
        self.may_move_letters = False  # set by the main loop, once it knows that no host uses another store
        self._topology = topology
        self._connection = connection
        self._on_due = on_due
        self._say = say
        self._history = history
        self._db = GuardedStore(location, topology.app)
        self._nudge = threading.Event()

        # The main loop passes work to the store's thread through these fields.
        self._jobs: Sequence[JobSpec] = ()  # all of the app's jobs, even those that this host does not run
        # The latest loaded jobs, and when they were loaded. Kept until their limits and debounces are in the store.
        self._releases = deque[tuple[Sequence[JobSpec], float]](maxlen=1)
        self._overtaken_at = -math.inf  # when the last write of terms ended during which another release was loaded
        self._questions = deque[tuple[Sequence[JobSpec], Future[str]]]()
        self._dead = deque[Death]()
        self._has_new_death = False
        self._unsettled = deque[dict[str, list[str]]](maxlen=_MOST_UNSETTLED)

        self._relay = Relay(self._db, topology, connection, self._nudge.set, say, uptime)
        self._mover = LetterMover(self._db, topology, _LETTERS_AT_ONCE, self._nudge.set)
        self._lapses = upkeep.Lapses(self._db, recall, uptime)
        self._snapshots = OldSnapshots(self._db)
        self._failures = Failures()
        self._news = upkeep.News([])
        self._snapshot_warning = ""
        self._loss = ""  # the warning that a store was lost, until an operator acknowledges it

        # Counting and pruning each take many steps. These generators hold the count and the pruning that are under way.
        self._counting: Generator[None, None, StoreCounts] | None = None
        self._counting_took = 0.0
        self._pruning: Iterator[None] | None = None

        # When each periodic duty is due.
        self._next_lapses = 0.0
        self._next_verifying = 0.0
        self._next_count = 0.0
        self._earliest_count = 0.0  # new dead letters bring the next count forward, but not before this uptime
        self._next_pruning = 0.0
        self._next_snapshots = 0.0

    def start(self) -> None:
        threading.Thread(target=self._run, name="store watch", daemon=True).start()

    # From the main loop

    def follow(self, jobs: Sequence[JobSpec], running_here: Sequence[JobSpec]) -> None:
        """Takes the jobs of newly loaded code.

        The limits and debounces of `running_here` are then written to the store.
        """
        self._jobs = jobs
        self._releases.append((running_here, uptime()))
        self._nudge.set()

    def ask_objection(self, jobs: Sequence[JobSpec]) -> Future[str]:
        """Asks whether code with these jobs may be loaded.

        The future's result is the reason why not, or empty if it may.
        """
        answer = Future[str]()
        self._questions.append((jobs, answer))
        self._nudge.set()
        return answer

    def leave(self) -> None:
        """Stops taking rows from the outbox, since the supervisor is about to stop."""
        if not self._relay.is_leaving:
            self._relay.is_leaving = True
            self._nudge.set()

    def look_now(self) -> None:
        self._nudge.set()

    def release(self, actor: str, recall: Recall, results: dict[int, str], *, vanished: bool) -> None:
        """Frees the rows and keys of a dead actor."""
        self._dead.append(Death(actor, recall, results, vanished))
        self._has_new_death = True
        self._nudge.set()

    def settle(self, runs: dict[str, list[str]]) -> None:
        """Takes the ids of runs that have ended for good, by job, so that their `once` records can expire."""
        self._unsettled.append(runs)

    @property
    def unreleased(self) -> list[str]:
        """Our dead actors whose rows the store has not let us free yet."""
        return [death.owner for death in self._dead.copy() if death.lapsed_at is None]

    @property
    def is_settled(self) -> bool:
        """Whether nothing would be left half done if the supervisor stopped now."""
        return bool(self._failures.problems) or not (self._dead or self._unsettled or self._relay.in_flight)

    @property
    def warnings(self) -> list[str]:
        others = self._failures.problems or [*store_warnings(self.counts, self._jobs), self._snapshot_warning]
        return [warning for warning in (self._loss, *others) if warning]

    # On its own thread

    def _run(self) -> None:
        while True:
            self._nudge.clear()
            has_more = self._step_all_duties()
            history_in = self._history.wake - uptime() if self._db.is_connected else POLL
            self._nudge.wait(_BETWEEN_STEPS if has_more else max(_BETWEEN_STEPS, min(POLL, history_in)))

    def _duties(self) -> Sequence[Callable[[], bool]]:
        return (
            self._answer_objections,
            self._set_terms,
            self._find_lapses,
            self._free_rows,
            self._find_work,
            self._verify,
            self._relay_messages,
            self._announce_letters,
            self._recheck_limits,
            self._resolve_joins,
            self._move_letters,
            self._settle,
            self._count,
            self._prune,
            self._look_for_old_snapshots,
            self._write_history,
        )

    def _duties_in_turn(self) -> Iterator[Callable[[], bool]]:
        """A new death goes before the next duty. Until its runs' endings are stored, our own death would lose them."""
        for duty in self._duties():
            if self._has_new_death and duty != self._free_rows:
                yield self._free_rows
            yield duty

    def _step_all_duties(self) -> bool:
        """Runs one step of each duty, and returns whether there is more to do at once.

        If a duty fails, the others still run, unless the poll finds that the connection to the store is lost.
        """
        more = False
        for duty in self._duties_in_turn():
            try:
                more |= duty()
            except StoreUnavailable as error:
                self._note_failure(duty.__name__, error)
                if duty == self._find_work and not self._db.is_connected:
                    self._mover.stop()
                    self.letter_store_id = ""  # a different store may answer when we reconnect
                    break
            else:
                if self._failures.succeeded(duty.__name__):
                    self._say(LogEntry("store", text="sends in a transaction are relayed again"))
        return more

    def _note_failure(self, duty: str, error: StoreUnavailable) -> None:
        if not self._failures.failed(duty, str(error), uptime(), is_conflict=isinstance(error, Conflict)):
            return
        if str(error) in self._failures.problems:
            self._say(LogEntry("store", text=f"{error}; sends in a transaction wait", level=logging.ERROR))
        else:
            self._say(LogEntry("store", text=f"{error}; it is tried again", level=logging.WARNING))

    def _answer_objections(self) -> bool:
        while self._questions:
            jobs, answer = self._questions.popleft()
            objection = ""
            try:
                objection = terms.objection(self._db, jobs)
            finally:  # an unreachable store must not hold up a reload
                answer.set_result(objection)
        return False

    def _set_terms(self) -> bool:
        """The store dates a release too late, by as long as the write takes to reach it.

        So a release that is loaded during that write counts as loaded after it. Otherwise the older one could win.
        """
        if self._releases:
            jobs, loaded = newest = self._releases[0]
            ours = {job.terms.job: job.terms for job in jobs if job.terms}
            try:
                terms.set_for_release(self._db, list(ours.values()), uptime() - max(loaded, self._overtaken_at))
            finally:
                if self._releases[0] is not newest:
                    self._overtaken_at = uptime()
            if self._releases[0] is newest:  # the main loop may have loaded another meanwhile
                self._releases.pop()
        return False

    def _find_lapses(self) -> bool:
        """Counts an actor of any host as dead once its lease has lapsed."""
        if uptime() >= self._next_lapses:
            self._next_lapses = uptime() + _LAPSES_EVERY
            known = {death.owner for death in self._dead.copy()}
            self._dead += [death for death in self._lapses.find() if death.owner not in known]
        return False

    def _free_rows(self) -> bool:
        """Frees the rows of dead actors: first our own, and then those whose leases have lapsed."""
        self._has_new_death = False
        more = False
        deaths = sorted(self._dead.copy(), key=lambda death: death.lapsed_at is not None)[:MOST_ROWS]
        # An outage can leave hundreds of dead actors, most of which hold no rows. Those are dealt with in one batch.
        idle = forget_idle(self._db, deaths) if len(deaths) > 1 else set()
        for death in deaths:
            if death.owner in idle:
                self._dead.remove(death)
                continue
            released = release(self._db, death)
            self._wake(released.jobs)
            for error in released.errors:
                self._say(LogEntry("store", text=f"{error}; it is a dead letter", level=logging.ERROR))
            if released.is_done:
                self._dead.remove(death)
            more |= released.has_more
        return more

    def _find_work(self) -> bool:
        """Polls the store, and wakes the jobs that have due work.

        Later duties act on the rest of the result, `_news`.
        """
        jobs = {job.handler or job.name for job in self._jobs if job.is_tracked or job.handler}
        self._news = upkeep.look(self._db, sorted(jobs), POLL)
        self._wake(self._news.due)
        return False

    def _verify(self) -> bool:
        """Checks that the store has not been replaced by another, and warns if an earlier store was lost."""
        if uptime() >= self._next_verifying or not self.letter_store_id:
            self.letter_store_id = self._db.verify()
            loss = losses.warning(self._db)
            if loss and loss != self._loss:
                self._say(LogEntry("store", text=loss, level=logging.ERROR))
            self._loss = loss
            self._next_verifying = uptime() + _VERIFY_EVERY
        return False

    def _relay_messages(self) -> bool:
        return self._relay.step(self._jobs, has_messages=self._news.has_messages)

    def _announce_letters(self) -> bool:
        if self._news.has_letters:
            letters.announce(self._db, self._topology, [job.name for job in self._jobs if job.kind == "dead hook"])
            self._next_count = self._earliest_count
        return self._news.has_letters

    def _recheck_limits(self) -> bool:
        return self._news.has_rechecks and terms.bring_checks_forward(self._db)

    def _resolve_joins(self) -> bool:
        if not self._news.has_joins:
            return False
        joined = joins.resolve(self._db)
        self._wake(joined.jobs)
        for entry in joined.log_entries():
            self._say(entry)
        return not joined.is_left_to_another

    def _move_letters(self) -> bool:
        if self._mover.step(self._connection.current if self.may_move_letters else None):
            self._next_count = self._earliest_count
        return self._mover.has_letters

    def _wake(self, jobs: Iterable[str]) -> None:
        if due := sorted(job for job in jobs if job != UPKEEP):
            self._on_due(due)

    def _settle(self) -> bool:
        batch = list(self._unsettled.copy())[:_SETTLED_AT_ONCE]
        by_job = defaultdict[str, list[str]](list)
        for runs in batch:
            for job, ids in runs.items():
                by_job[job] += ids
        keep = {job.name: job.keep_keys for job in self._jobs} if by_job else {}
        for job, ids in by_job.items():
            once.settle(self._db, job, ids, keep.get(job))
        for _ in batch:
            self._unsettled.popleft()
        return bool(self._unsettled)

    def _count(self) -> bool:
        began = uptime()
        if began < self._next_count:
            return False
        steps = self._counting or counting.steps(self._db)
        self._counting = None  # if this step raises, the count starts again
        try:
            next(steps)
        except StopIteration as end:
            self.counts = end.value
            took = self._counting_took + uptime() - began
            self._counting_took = 0
            self._earliest_count = uptime() + took / _COUNTING_SHARE
            self._next_count = max(uptime() + _COUNT_EVERY, self._earliest_count)
            return False
        self._counting = steps
        self._counting_took += uptime() - began
        return True

    def _prune(self) -> bool:
        if uptime() < self._next_pruning:
            return False
        steps = self._pruning or pruning.steps(self._db, self._jobs)
        self._pruning = None  # if this step raises, the pruning starts again
        try:
            next(steps)
        except StopIteration:
            self._next_pruning = uptime() + _PRUNE_EVERY
            return False
        self._pruning = steps
        return True

    def _write_history(self) -> bool:
        self._history.step(self._db)
        return False

    def _look_for_old_snapshots(self) -> bool:
        if uptime() >= self._next_snapshots:
            warning = self._snapshots.check(uptime())
            if warning and not self._snapshot_warning:
                self._say(LogEntry("store", text=warning, level=logging.WARNING))
            self._snapshot_warning = warning
            self._next_snapshots = uptime() + _SNAPSHOTS_EVERY
        return False
