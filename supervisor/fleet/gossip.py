"""Keeps the records, orders and exit reports that hosts exchange, and passes each to the actors that need it."""

import logging
import math
from collections.abc import Callable

from msgspec.structs import replace

from actors.broker.failures import BLOCKED
from actors.broker.topology import Topology
from actors.durations import show
from actors.loops.record import Record, Timer, pack
from actors.process.linux import uptime
from actors.protocol.actor_messages import JobState, LogEntry
from actors.protocol.exit_reports import ExitReport, ExitReports
from actors.protocol.fleet_messages import FleetMessage, HostReport, StatusRequest
from actors.protocol.orders import Orders
from actors.protocol.states import State
from supervisor.fleet.connection import FleetConnection
from supervisor.fleet.order_queue import StoredOrders
from supervisor.fleet.peers import Peers
from supervisor.fleet.reseeding import Reseeder
from supervisor.fleet.state_file import StateFile
from supervisor.monitoring.stats import HostStats
from supervisor.processes.actor_index import ActorIndex
from supervisor.processes.actor_process import ActorProcess
from supervisor.redelivery.service import RedeliveryService


def _needs_exit_reports(actor: ActorProcess) -> bool:
    """Loops and keyed jobs need them, to take over a dead actor's lease or claim without waiting for it to end."""
    return any(job.kind == "loop" or job.keyed for job in actor.jobs)


class Gossip:
    def __init__(
        self,
        me: str,
        topology: Topology,
        state_file: StateFile,
        connection: FleetConnection,
        stats: HostStats,
        queries: RedeliveryService,
        actors: ActorIndex,
        say: Callable[[LogEntry], None],
    ) -> None:
        self.peers = Peers()
        self.requests: list[str] = []  # the ids of the status requests that our next report answers
        self._me, self._topology, self._state_file = me, topology, state_file
        self._connection, self._stats, self._queries, self._say = connection, stats, queries, say
        self._reseeder, self._exit_reports = Reseeder(), ExitReports()
        self._untold: list[ExitReport] = []
        self._actors = actors
        self._followed = self._alarm = False
        self.has_heard_orders = False  # from the broker or another host
        connection.keep_orders(state_file.orders)

    def welcome(self, actor: ActorProcess) -> None:
        """Tells a new actor all that it has missed."""
        update, known = self._actors.update_for(actor), self._state_file
        update.records = {name: known.records[name] for name in actor.job_names if name in known.records}
        update.orders = {name: known.orders[name] for name in actor.job_names if name in known.orders}
        update.exit_reports = list(self._exit_reports) if _needs_exit_reports(actor) else []
        update.followed, update.alarm = self._followed, self._alarm

    def hear(self, message: FleetMessage | StoredOrders) -> None:
        match message:
            case StoredOrders(orders):
                self._note_all_orders(orders)
            case JobState() if not self._actors.get(message.actor):
                self.note_job_state(message, own=False)
            case ExitReport():
                self.note_exit_report(message, own=False)
            case StatusRequest():
                self._note_all_orders(message.orders)
                for loop, asked in message.triggers.items():
                    self.note_orders(loop, self._state_file.orders.get(loop, Orders()).then("trigger", asked))
                if message.id != self._me and len(self.requests) < 1000:
                    self.requests.append(message.id)
            case HostReport() if message.id != self._me:
                self.peers.hear(message, uptime())
                if message.leaving:
                    self._queries.inquiries.forget(message.id)
                else:
                    self._queries.inquiries.hear_of(message.id, uptime())
                self._note_all_orders(message.orders)
                self._state_file.note_queues(message.queues + message.former)
                for loop, record in message.records.items():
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
            is_up_to_date = job_state.record.rank >= self._state_file.records.get(job_state.job, Record()).rank
            for actor in self._actors.of(job_state.job):
                if actor.id != job_state.actor:
                    self._actors.batched_update_for(actor).heard[job_state.job] = is_up_to_date

    def _note_record(self, loop: str, record: Record, source: str) -> None:
        if not record.over and (exit_report := self._exit_reports.of_actor(record.runner)):
            record = record.after(loop, exit_report)
        if self._state_file.note_record(loop, record):
            for actor in self._actors.of(loop):
                if actor.id == source:
                    continue
                is_standby = loop in actor.job_states and actor.job_states[loop].state == State.STANDBY
                update = self._actors.batched_update_for(actor) if is_standby else self._actors.update_for(actor)
                update.records[loop] = record

    def _note_all_orders(self, orders: dict[str, Orders]) -> None:
        self.has_heard_orders |= bool(orders)
        for job, each in orders.items():
            self.note_orders(job, each)

    def note_orders(self, job: str, orders: Orders) -> None:
        before = self._state_file.orders.get(job, Orders())
        if self._state_file.note_orders(job, orders):
            after = self._state_file.orders[job]
            self._connection.keep_orders(self._state_file.orders)
            for actor in self._actors.of(job):
                self._actors.update_for(actor).orders[job] = after
            if after.switch != before.switch:
                self._say(LogEntry("paused" if after.paused else "resumed", job, "by an operator"))

    def note_exit_report(self, exit_report: ExitReport, *, own: bool) -> None:
        # Actors get the exit report without its list of finished messages, since they learn of those by queries.
        whole, exit_report = exit_report, replace(exit_report, finished=[])
        if not self._exit_reports.add(exit_report):
            return
        self._queries.log.note_exit(whole)
        if own:
            self._untold = [*self._untold[-200:], whole]
        if exit_report.dead:
            self._reseeder.forget(exit_report.id)
            for loop, record in list(self._state_file.records.items()):
                self._note_record(loop, record.after(loop, exit_report), "")
        for actor in filter(_needs_exit_reports, self._actors):
            self._actors.update_for(actor).exit_reports.append(exit_report)

    def next_reseed(self) -> float:
        return math.inf if self._connection.problem else self._reseeder.next

    def reseed(self, now: float) -> None:
        if self._connection.problem:
            return
        for loop, due, overdue in self._reseeder.lost(now):
            self._connection.publish(self._topology.loop(loop), pack(Timer(due)))
            self._stats.by_job[loop].reseeds += 1
            text = f"its timer was {show(overdue)} overdue, so a new one was sent"
            self._say(LogEntry("reseeded", loop, text, logging.WARNING))

    def flush(self) -> None:
        if self._untold and not self._connection.problem:
            for exit_report in self._untold:
                self._connection.tell(exit_report)
            self._untold = []
        if self._followed != (followed := uptime() < self._connection.followed_at + 10):
            self._followed = followed
            for actor in self._actors:
                self._actors.update_for(actor).followed = followed
        # Only a connection that publishes is told of an alarm, and is then blocked. Ours finds out for the actors.
        if self._alarm != (alarm := self._connection.problem == BLOCKED):
            self._alarm = alarm
            for actor in self._actors:
                self._actors.update_for(actor).alarm = alarm
