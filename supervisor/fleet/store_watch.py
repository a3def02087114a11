"""The supervisor's thread for the store. It finds work that is due, relays the outbox and frees dead actors' rows."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from actors.broker.topology import Topology
from actors.errors import StoreUnavailable
from actors.process.linux import uptime
from actors.protocol.actor_messages import UPKEEP, LogEntry
from actors.protocol.fleet_messages import Census
from actors.protocol.queries import Findings
from actors.protocol.specs import JobSpec
from actors.store.store import Store
from actors.tracked import census, holders, joins
from actors.tracked.holders import Recall, Terms
from actors.tracked.upkeep import Upkeep
from supervisor.fleet.connection import FleetConnection
from supervisor.fleet.health import store_warnings
from supervisor.fleet.relay import Relay

POLL = 0.5
_PRUNE_EVERY = 10.0
_COUNT_EVERY, _COUNTING_SHARE = 1.0, 0.02  # with many rows, it counts less often


class StoreWatch:
    def __init__(
        self,
        location: str,
        topology: Topology,
        jobs: Sequence[JobSpec],
        connection: FleetConnection,
        recall: Recall,
        on_due: Callable[[list[str]], None],
        say: Callable[[LogEntry], None],
    ) -> None:
        """`on_due` is told of jobs that have work. It, `recall` and `say` are called on this thread."""
        self.jobs = jobs  # all of the app's, whichever this host runs
        self.problem = ""
        self.census = Census()
        self._app, self._recall, self._on_due, self._say = topology.app, recall, on_due, say
        self._store = Store(location, topology.app)
        self._upkeep = Upkeep(self._store.db, topology.app)
        self._nudge = threading.Event()
        self._relay = Relay(self._store.db, topology, connection, self._nudge.set, say)
        self._dead = deque[tuple[str, Recall, bool]]()
        self._next_check = self._next_count = self._next_pruning = 0.0
        threading.Thread(target=self._run, name="store watch", daemon=True).start()

    def look_now(self) -> None:
        self._nudge.set()

    def release(self, actor: str, known: Findings | None) -> None:
        """Frees a dead actor's rows. `known` is what we know of its runs, if it was ours."""
        self._dead.append((actor, self._recall, True) if known is None else (actor, lambda _: known, False))
        self._nudge.set()

    @property
    def unreleased(self) -> list[str]:
        """The dead actors whose rows the store has not let us free yet."""
        return [actor for actor, _, _ in self._dead.copy()]

    @property
    def is_settled(self) -> bool:
        """Whether nothing would be left half done if the supervisor stopped now."""
        return bool(self.problem) or not (self._dead or self._relay.in_flight)

    @property
    def warnings(self) -> list[str]:
        return [self.problem] if self.problem else store_warnings(self.census, self.jobs)

    def _run(self) -> None:
        while True:
            self._nudge.clear()
            more = False
            try:
                more = self._tend()
                self._set_problem("")
            except StoreUnavailable as error:
                self._set_problem(str(error))
            if not more:
                self._nudge.wait(POLL)

    def _set_problem(self, problem: str) -> None:
        if problem and not self.problem:
            self._say(LogEntry("store", text=f"{problem}; sends in a transaction wait", level=logging.ERROR))
        elif self.problem and not problem:
            self._say(LogEntry("store", text="sends in a transaction are relayed again"))
        self.problem = problem

    def _tend(self) -> bool:
        """Says whether there is more to do at once."""
        db, jobs, now = self._store.db, self.jobs, uptime()
        terms = {job.name: Terms(job.keep_runs, job.sharers) for job in jobs if job.is_tracked}
        while self._dead:
            actor, recall, vanished = self._dead[0]
            holders.release(db, self._app, actor, terms, recall, vanished=vanished)
            self._dead.popleft()
        news = self._upkeep.look(list(terms), POLL)
        self._tell(news.due)
        if news.has_joins:
            self._tell(joins.resolve(db, self._app))
        if news.has_holders and now >= self._next_check:
            self._tell(self._upkeep.release_lapsed(terms, self._recall, uptime))
            self._next_check = now + 1
        more = self._relay.step(jobs, has_mail=news.has_mail) or (news.has_joins and not self._nudge.wait(0.005))
        if now >= self._next_count:
            began, self.census = uptime(), census.take(db, self._app, list(terms))
            self._next_count = uptime() + max(_COUNT_EVERY, (uptime() - began) / _COUNTING_SHARE)
        if now >= self._next_pruning and not self._upkeep.prune():
            self._next_pruning = now + _PRUNE_EVERY
        return more or now >= self._next_pruning

    def _tell(self, jobs: Iterable[str]) -> None:
        if due := [job for job in jobs if job != UPKEEP]:
            self._on_due(due)
