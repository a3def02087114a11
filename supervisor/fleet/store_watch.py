"""The supervisor's thread for the store. Its duties take turns in small steps, so that none holds up the rest."""

import logging
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence

from actors.broker.topology import Topology
from actors.errors import StoreUnavailable
from actors.process.linux import uptime
from actors.protocol.actor_messages import UPKEEP, LogEntry
from actors.protocol.fleet_messages import Census
from actors.protocol.specs import JobSpec
from actors.store import letters, once
from actors.store.errors import Conflict
from actors.store.store import Store
from actors.tracked import counting, joins, pruning, terms, upkeep
from actors.tracked.release import Death, Recall, release
from supervisor.fleet.connection import FleetConnection
from supervisor.fleet.health import store_warnings
from supervisor.fleet.relay import Relay

POLL = 0.5
_PRUNE_EVERY = 10.0
_COUNT_EVERY, _COUNTING_SHARE = 1.0, 0.02  # with many rows, it counts less often
_BETWEEN_STEPS = 0.002  # in case a step could do nothing, since someone had locked its rows
_MOST_UNSETTLED = 100_000  # heartbeats' worth of runs whose records of `once` wait for the store


class StoreWatch:
    def __init__(
        self,
        location: str,
        topology: Topology,
        connection: FleetConnection,
        recall: Recall,
        on_due: Callable[[list[str]], None],
        say: Callable[[LogEntry], None],
    ) -> None:
        """`on_due` is told of jobs that have work. It, `recall` and `say` are called on this thread."""
        self.problem = ""
        self.census = Census()
        self._topology, self._on_due, self._say = topology, on_due, say
        self._db = Store(location, topology.app)
        self._jobs: Sequence[JobSpec] = ()  # all of the app's, whichever this host runs
        self._releases = deque[tuple[Sequence[JobSpec], float]](maxlen=1)  # one whose terms are to be set
        self._nudge = threading.Event()
        self._relay = Relay(self._db, topology, connection, self._nudge.set, say)
        self._lapses, self._dead = upkeep.Lapses(self._db, recall, uptime), deque[Death]()
        self._unsettled = deque[dict[str, list[str]]](maxlen=_MOST_UNSETTLED)
        self._counting: Generator[None, None, Census] | None = None
        self._pruning: Iterator[None] | None = None
        self._next_lapses = self._next_count = self._next_pruning = self._counting_took = 0.0
        self._conflict = ""

    def start(self) -> None:
        threading.Thread(target=self._run, name="store watch", daemon=True).start()

    # From the main loop

    def follow(self, jobs: Sequence[JobSpec], running_here: Sequence[JobSpec]) -> None:
        """A release has just been loaded. It sets the terms of the jobs that this host runs."""
        self._jobs = jobs
        self._releases.append((running_here, uptime()))
        self._nudge.set()

    def look_now(self) -> None:
        self._nudge.set()

    def release(self, actor: str, recall: Recall, results: dict[int, str], *, vanished: bool) -> None:
        self._dead.append(Death(actor, recall, results, vanished))
        self._nudge.set()

    def settle(self, runs: dict[str, list[str]]) -> None:
        """By job: runs whose records of `once` no retry or replay will need."""
        self._unsettled.append(runs)

    @property
    def unreleased(self) -> list[str]:
        """Our dead actors whose rows the store has not let us free yet."""
        return [death.owner for death in self._dead.copy() if death.lapsed_at is None]

    @property
    def is_settled(self) -> bool:
        """Whether nothing would be left half done if the supervisor stopped now."""
        return bool(self.problem) or not (self._dead or self._unsettled or self._relay.in_flight)

    @property
    def warnings(self) -> list[str]:
        return [self.problem] if self.problem else store_warnings(self.census, self._jobs)

    # On its own thread

    def _run(self) -> None:
        while True:
            self._nudge.clear()
            self._nudge.wait(_BETWEEN_STEPS if self._take_turns() else POLL)

    def _take_turns(self) -> bool:
        """Says whether there is more to do at once. A duty that fails stops the others only if the store is away."""
        problem, more = "", False
        for duty in self._set_terms, self._free_rows, self._find_work, self._settle, self._count, self._prune:
            try:
                more |= duty()
            except Conflict as error:
                self._note_conflict(str(error))
            except StoreUnavailable as error:
                problem = problem or str(error)
                if duty == self._find_work and not self._db.is_connected:
                    break
        self._set_problem(problem)
        return more

    def _note_conflict(self, text: str) -> None:
        if text != self._conflict:
            self._conflict = text
            self._say(LogEntry("store", text=f"{text}; it is tried again", level=logging.WARNING))

    def _set_problem(self, problem: str) -> None:
        if problem and not self.problem:
            self._say(LogEntry("store", text=f"{problem}; sends in a transaction wait", level=logging.ERROR))
        elif self.problem and not problem:
            self._say(LogEntry("store", text="sends in a transaction are relayed again"))
        self.problem = problem

    def _set_terms(self) -> bool:
        if self._releases:
            jobs, loaded = newest = self._releases[0]
            ours = {job.terms.job: job.terms for job in jobs if job.terms}
            terms.set_for_release(self._db, list(ours.values()), uptime() - loaded)
            if self._releases[0] is newest:
                self._releases.pop()
        return False

    def _free_rows(self) -> bool:
        if uptime() >= self._next_lapses:
            self._next_lapses, known = uptime() + 1, {death.owner for death in self._dead.copy()}
            self._dead += [death for death in self._lapses.find() if death.owner not in known]
        more = False
        for death in self._dead.copy():
            released = release(self._db, death)
            self._tell(released.jobs)
            if released.is_done:
                self._dead.remove(death)
            more |= released.has_more
        return more

    def _find_work(self) -> bool:
        db, jobs = self._db, self._jobs
        news = upkeep.look(db, sorted({job.handler or job.name for job in jobs if job.is_tracked or job.handler}), POLL)
        self._tell(news.due)
        more = self._relay.step(jobs, has_messages=news.has_messages)
        if news.has_letters:
            letters.announce(db, self._topology, [job.name for job in jobs if job.kind == "dead hook"])
        if news.has_rechecks:
            terms.bring_checks_forward(db)
        if news.has_joins:
            joined = joins.resolve(db)
            self._tell(joined.jobs)
            for letter in joined.dead:
                self._say(LogEntry("dead", letter.job, letter.error, logging.ERROR, letter.message_id, 1))
        return more or news.has_letters or news.has_rechecks or news.has_joins

    def _tell(self, jobs: Iterable[str]) -> None:
        if due := sorted(job for job in jobs if job != UPKEEP):
            self._on_due(due)

    def _settle(self) -> bool:
        batch, by_job = list(self._unsettled.copy())[:20], defaultdict[str, list[str]](list)
        for runs in batch:
            for job, ids in runs.items():
                by_job[job] += ids
        for job, ids in by_job.items():
            once.settle(self._db, job, ids)
        for _ in batch:
            self._unsettled.popleft()
        return bool(self._unsettled)

    def _count(self) -> bool:
        if (began := uptime()) < self._next_count:
            return False
        steps, self._counting = self._counting or counting.steps(self._db), None
        try:
            next(steps)
        except StopIteration as end:
            took, self._counting_took = self._counting_took + uptime() - began, 0
            self.census, self._next_count = end.value, uptime() + max(_COUNT_EVERY, took / _COUNTING_SHARE)
            return False
        self._counting, self._counting_took = steps, self._counting_took + uptime() - began
        return True

    def _prune(self) -> bool:
        if uptime() < self._next_pruning:
            return False
        steps, self._pruning = self._pruning or pruning.steps(self._db, self._jobs), None
        for _ in steps:
            self._pruning = steps
            return True
        self._next_pruning = uptime() + _PRUNE_EVERY
        return False
