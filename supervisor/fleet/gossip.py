"""What the supervisor makes of heartbeats, from its own actors and from the broker, and what it passes on."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from actors.broker.topology import Topology
from actors.durations import show
from actors.loops import record as records
from actors.loops.record import Record, Timer
from actors.process.linux import uptime
from actors.protocol.actor_messages import STARTING, ActorUpdate, JobState, LogEntry
from actors.protocol.exit_reports import ExitReport, ExitReports
from actors.protocol.fleet_messages import FleetMessage, HostReport, StatusRequest
from actors.protocol.orders import Orders
from actors.protocol.specs import JobSpec
from supervisor.fleet.connection import FleetConnection
from supervisor.fleet.peers import Peers
from supervisor.fleet.query_service import QueryService
from supervisor.fleet.reseeding import Reseeder
from supervisor.fleet.state_file import StateFile
from supervisor.processes.actor_process import ActorProcess
from supervisor.stats import HostStats

_WAIT_FOR_PEERS = 1.0


def _names_heard_by(actor: ActorProcess) -> set[str]:
    """A spare line obeys its handler's orders too."""
    return {name for job in actor.jobs for name in (job.name, job.handler) if name}


def _needs_exit_reports(actor: ActorProcess) -> bool:
    """To take a lease or a claim over from a dead holder."""
    return any(job.kind == "loop" or job.keyed for job in actor.jobs)


class Gossip:
    def __init__(
        self,
        me: str,
        topology: Topology,
        state_file: StateFile,
        fleet: FleetConnection,
        stats: HostStats,
        queries: QueryService,
        say: Callable[[LogEntry], None],
    ) -> None:
        self.peers = Peers()
        self.asks: list[str] = []  # that the next report answers
        self.store: tuple[float, str] | None = None
        self._me, self._topology, self._state_file = me, topology, state_file
        self._fleet, self._stats, self._queries, self._say = fleet, stats, queries, say
        self._reseeder, self._exit_reports = Reseeder(), ExitReports()
        self._untold: list[ExitReport] = []
        self._actors: dict[str, ActorProcess] = {}
        self._by_job = defaultdict[str, list[ActorProcess]](list)
        self._updates = defaultdict[str, ActorUpdate](ActorUpdate)
        self._connected_at: float | None = None
        self._store_at = 0.0
        self._followed = False

    def add_actor(self, actor: ActorProcess) -> None:
        self._actors[actor.id] = actor
        names, state_file = _names_heard_by(actor), self._state_file
        for name in names:
            self._by_job[name].append(actor)
        self._updates[actor.id] = ActorUpdate(
            records={name: state_file.records[name] for name in names if name in state_file.records},
            orders={name: state_file.orders[name] for name in names if name in state_file.orders},
            exit_reports=list(self._exit_reports) if _needs_exit_reports(actor) else [],
            followed=self._followed,
        )

    def remove_actor(self, actor: ActorProcess) -> None:
        del self._actors[actor.id]
        self._updates.pop(actor.id, None)
        self._queries.inquiries.drop(actor.id)
        for name in _names_heard_by(actor):
            self._by_job[name].remove(actor)

    def hear(self, heartbeat: FleetMessage) -> None:
        match heartbeat:
            case JobState() if heartbeat.actor not in self._actors:
                self.note_job_state(heartbeat, own=False)
            case ExitReport():
                self.note_exit_report(heartbeat, own=False)
            case StatusRequest():
                self._note_all_orders(heartbeat.orders)
                if heartbeat.id != self._me and len(self.asks) < 1000:
                    self.asks.append(heartbeat.id)
            case HostReport() if heartbeat.id != self._me:
                self.peers.hear(heartbeat, uptime())
                if heartbeat.leaving:
                    self._queries.inquiries.forget(heartbeat.id)
                else:
                    self._queries.inquiries.hear_of(heartbeat.id, uptime())
                self._note_all_orders(heartbeat.orders)
                self._state_file.note_queues(heartbeat.queues + heartbeat.former)
                for loop, record in heartbeat.records.items():
                    self._note_record(loop, record, "")

    def note_job_state(self, job_state: JobState, *, own: bool) -> None:
        if job_state.record is None:
            return
        self._note_record(job_state.job, job_state.record, job_state.actor)
        if self._exit_reports.of_actor(job_state.actor):
            return
        self._reseeder.hear(job_state, uptime(), own=own)
        if job_state.active:
            self._stats.by_job[job_state.job].active = job_state, uptime()
            for actor in self._by_job.get(job_state.job, ()):
                if actor.id != job_state.actor:
                    self._updates[actor.id].heard.append(job_state.job)

    def _note_record(self, loop: str, record: Record, source: str) -> None:
        if not record.over and (exit_report := self._exit_reports.of_actor(record.runner)):
            record = record.after(loop, exit_report)
        if self._state_file.note_record(loop, record):
            for actor in self._by_job.get(loop, ()):
                if actor.id != source:
                    self._updates[actor.id].records[loop] = record

    def _note_all_orders(self, orders: dict[str, Orders]) -> None:
        for job, each in orders.items():
            self.note_orders(job, each)

    def note_orders(self, job: str, orders: Orders) -> None:
        before = self._state_file.orders.get(job, Orders())
        if self._state_file.note_orders(job, orders):
            after = self._state_file.orders[job]
            for actor in self._by_job.get(job, ()):
                self._updates[actor.id].orders[job] = after
            if after.switch != before.switch:
                self._say(LogEntry("paused" if after.paused else "resumed", job, "by an operator"))

    def note_exit_report(self, exit_report: ExitReport, *, own: bool) -> None:
        whole, exit_report = (
            exit_report,
            replace(exit_report, finished=[]),
        )  # actors ask about messages, and need no list of them
        if not self._exit_reports.add(exit_report):
            return
        self._queries.log.note_exit(whole)
        if own:
            self._untold = [*self._untold[-200:], whole]
        if exit_report.dead:
            self._reseeder.forget(exit_report.id)
            for loop, record in list(self._state_file.records.items()):
                self._note_record(loop, record.after(loop, exit_report), "")
        for actor in filter(_needs_exit_reports, self._actors.values()):
            self._updates[actor.id].exit_reports.append(exit_report)

    def note_store(self, identity: str) -> None:
        if identity and (not self.store or self.store[1] != identity):
            self.store, self._store_at = (time.time(), identity), uptime()
            self.asks.append("")

    def next_reseed(self) -> float:
        return math.inf if self._fleet.problem else self._reseeder.next

    def reseed(self, now: float) -> None:
        if self._fleet.problem:
            return
        for loop, due, overdue in self._reseeder.lost(now):
            self._fleet.publish(self._topology.loop(loop), records.pack(Timer(due)))
            self._stats.by_job[loop].reseeds += 1
            self._say(
                LogEntry(
                    "reseeded", loop, f"its timer was {show(overdue)} overdue, so a new one was sent", logging.WARNING
                )
            )

    def hold(self, actor: ActorProcess, reasons: dict[str, str]) -> None:
        if reasons != actor.held:
            actor.held = self._updates[actor.id].held = reasons

    def reasons_to_hold(self, jobs: Iterable[JobSpec], now: float) -> dict[str, str]:
        """No job starts before the other hosts have had their say: it may be paused, or they may use another store."""
        fleet = self._fleet
        if self._connected_at is None and fleet.connection:
            self._connected_at = now
        unheard = self._connected_at is None or (
            fleet.has_peers and not self.peers and now < self._connected_at + _WAIT_FOR_PEERS
        )
        keyed = ""
        if not self.store or (self.peers and now < self._store_at + _WAIT_FOR_PEERS / 2):
            keyed = STARTING
        elif host := self.peers.with_another_store(self.store, now):
            keyed = f"{host} uses another store for this app, so keys could run twice. Give every host the same store"
        reasons = {}
        for job in jobs:
            if unheard and not (job.kind == "spare line" and fleet.trouble and not fleet.connection):
                reasons[job.name] = STARTING
            elif job.keyed and keyed:
                reasons[job.name] = keyed
        return reasons

    def flush(self) -> None:
        if self._untold and not self._fleet.problem:
            for exit_report in self._untold:
                self._fleet.tell(exit_report)
            self._untold = []
        if self._followed != (followed := uptime() < self._fleet.followed_at + 10):
            self._followed = followed
            for actor in self._actors:
                self._updates[actor].followed = followed
        while self._updates:
            id, update = self._updates.popitem()
            self._actors[id].send_update(update)
