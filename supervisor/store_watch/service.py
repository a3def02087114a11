"""The main loop's interface to the store's thread. It passes wake-ups to actors, and adds row counts to the status."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from actors.messages.topology import Topology
from actors.protocol.actor_messages import UPKEEP, LogEntry
from actors.protocol.exit_reports import ExitReport
from actors.protocol.fleet_messages import JobStatus, LetterStore, StoreCounts, Waiting
from actors.protocol.specs import AppSpec, JobSpec
from actors.store.database import label
from supervisor.config import location_of
from supervisor.fleet.connection import FleetConnection
from supervisor.fleet.peers import REPORT_EVERY, Peers
from supervisor.history.writer import HistoryWriter
from supervisor.processes.actor_index import ActorIndex
from supervisor.processes.actor_process import ActorProcess
from supervisor.redelivery.run_log import RunLog

if TYPE_CHECKING:
    from concurrent.futures import Future

    from supervisor.store_watch.watch import StoreWatch


class StoredWork:
    """Starts the store's thread, and passes calls to it. For an app with no store, it does and imports nothing."""

    def __init__(
        self,
        connection: FleetConnection,
        actors: ActorIndex,
        run_log: RunLog,
        post: Callable[[LogEntry | Callable[[], None]], None],
        wake_sleeping_job: Callable[[str], None],
        history: HistoryWriter,
    ) -> None:
        """`post` hands a log entry or a function to the main loop."""
        self._connection = connection
        self._actors = actors
        self._run_log = run_log
        self._post = post
        self._history = history
        self._wake_sleeping_job = wake_sleeping_job
        self._app: AppSpec | None = None
        self._tracked: set[str] = set()
        self._watch: StoreWatch | None = None
        self._store_at_last_tick: LetterStore | None = None
        self._connected_at = math.inf
        self._asked: tuple[AppSpec, Future[str]] | None = None

    def follow(self, app: AppSpec, running_here: list[JobSpec]) -> None:
        """Notes the app as it is now loaded, and starts the store's thread if the app has a store.

        The thread is started even if no job needs the store, since any sender may use the outbox.
        """
        if self._watch and app is not self._app:
            self._watch.follow(app.jobs, running_here)
        elif not self._watch and (location := location_of(app)):
            from supervisor.store_watch.watch import StoreWatch  # heavy: the whole engine, and a driver

            def on_due(jobs: list[str]) -> None:
                self._post(partial(self._note_due, jobs))

            self._watch = StoreWatch(
                location,
                Topology(app.name),
                self._connection,
                self._run_log.findings,
                on_due,
                self._post,
                self._history,
            )
            self._watch.follow(app.jobs, running_here)
            self._watch.start()
            self._store_at_last_tick = LetterStore(label(location))
        if app is not self._app:
            self._app = app
            self._tracked = {job.name for job in app.jobs if job.is_tracked}

    @property
    def has_store(self) -> bool:
        return self._watch is not None

    @property
    def letter_store(self) -> LetterStore | None:
        """Describes the store in which this host keeps dead letters, for its report.

        The id is read now and not at the last tick, since `store adopt` must see a host that has just begun to use it.
        """
        if not (self._watch and (known := self._store_at_last_tick)):
            return None
        id = self._watch.letter_store_id
        return LetterStore(known.label, id or known.id, known.host_with_another, is_away=not id)

    def follow_peers(self, peers: Peers, now: float) -> bool:
        """Lets dead letters be moved into the store, once we know that no other host uses a different one.

        Returns whether `letter_store` has changed, which the other hosts must then be told.
        """
        if not (self._watch and (before := self._store_at_last_tick)):
            return False
        if self._connection.current:
            self._connected_at = min(self._connected_at, now)
        id = self._watch.letter_store_id or before.id
        host = peers.with_another_letter_store(id)
        has_heard = self._connection.has_peers is False or bool(peers) or now > self._connected_at + REPORT_EVERY
        self._watch.may_move_letters = bool(id and has_heard and not host)
        if host and not before.host_with_another:
            text = f"{host} uses another store, so dead letters stay in the broker. Give every host the same store"
            self._post(LogEntry("store", text=text, level=logging.WARNING))
        self._store_at_last_tick = LetterStore(before.label, id, host)
        return self._store_at_last_tick != before

    def objection_to(self, app: AppSpec) -> str | None:
        """Why the store's content forbids a reload to this version of the app.

        It is empty if nothing forbids it, and None until the store's thread has answered. The first call for an `app`
        asks that thread.
        """
        known = {job.name for job in self._app.jobs if job.is_debounced} if self._app else set()
        # Check only jobs that this reload makes debounced. A fault that the running code has too must not block a
        # reload.
        new = [job for job in app.jobs if job.is_debounced and job.name not in known]
        if not (self._watch and new):
            return ""
        if not self._asked or self._asked[0] is not app:
            self._asked = app, self._watch.ask_objection(new)
        _, answer = self._asked
        return answer.result() if answer.done() else None

    def dead_letters(self, in_queue: int | None) -> int | None:
        return self._watch.counts.letters + (in_queue or 0) if self._watch else in_queue

    def _note_due(self, jobs: list[str]) -> None:
        for job in jobs:
            if not self._tell_actors(job) and job in self._tracked:
                self._wake_sleeping_job(job)

    def wake(self, jobs: list[str]) -> None:
        """Passes a wake-up to the jobs' actors.

        For a job that sleeps, we first look in the store, since a host where it is awake may have taken the work.
        """
        for job in jobs:
            if not self._tell_actors(job) and self._watch:
                self._watch.look_now()

    def wake_everywhere(self, jobs: list[str]) -> None:
        """Tells this host's actors and all other hosts that these jobs have new work in the store."""
        self.wake(jobs)
        if named := [job for job in jobs if job != UPKEEP]:
            self._connection.send_wake_up(named)

    def _tell_actors(self, job: str) -> bool:
        """Tells the job's actors that it has work. Returns whether any of them can run that work.

        An actor that runs only a tracked task's spare line cannot. It finds rows, but the task's own actors run them.
        """
        actors = [actor for actor in self._actors.of(job) if not actor.retiring]
        for actor in actors:
            self._actors.update_for(actor).due.append(job)
        return any(job not in self._tracked or each.name == job for actor in actors for each in actor.jobs)

    def release(self, actor: ActorProcess, exit_report: ExitReport) -> None:
        """Frees the rows and keys of one of our actors, which has died."""
        if self._watch and any(job.keyed for job in actor.jobs):
            known = self._run_log.all_after(exit_report)
            results = actor.results.read() if actor.results else {}
            self._watch.release(actor.id, lambda _: known, results, vanished=False)

    def release_orphan(self, actor: str) -> None:
        """Frees the rows and keys of an actor whose supervisor was killed."""
        if self._watch:
            self._watch.release(actor, self._run_log.findings, {}, vanished=True)

    def settle(self, runs: dict[str, list[str]]) -> None:
        if self._watch:
            self._watch.settle(runs)

    @property
    def unreleased(self) -> list[str]:
        return self._watch.unreleased if self._watch else []

    def leave(self) -> None:
        if self._watch:
            self._watch.leave()

    @property
    def is_away(self) -> bool:
        """Whether the app has a store that does not answer."""
        return self._watch is not None and not self._watch.letter_store_id

    @property
    def is_settled(self) -> bool:
        return not self._watch or self._watch.is_settled

    @property
    def counts(self) -> StoreCounts | None:
        return self._watch.counts if self._watch else None

    @property
    def warnings(self) -> list[str]:
        return self._watch.warnings if self._watch else []

    def backlogs(self, jobs: Iterable[JobSpec], in_queues: Mapping[str, int]) -> Mapping[str, int]:
        """Adds each tracked task's due rows to the length of its queue.

        Rows that wait for a limit are left out, since more actors would not start them sooner.
        """
        if not (rows := self._watch.counts.jobs if self._watch else None):
            return in_queues
        due = {job.queue: rows[job.name].due for job in jobs if job.queue and job.name in rows}
        return {**in_queues, **{queue: in_queues.get(queue, 0) + count for queue, count in due.items()}}

    def complete_status(self, job: JobSpec, status: JobStatus) -> None:
        if job.is_tracked and self._watch:
            waiting = self._watch.counts.jobs.get(job.name, Waiting())
            status.waiting = waiting
            status.limit = job.limit
            status.backlog = (status.backlog or 0) + waiting.limited
