"""Keeps what hosts tell each other, and passes each piece to the actors that need it.

That is loops' records, operators' orders, and the exit reports of dead actors. Every host keeps its own copy, and
merges in whatever it hears, so there is no leader.
"""

import logging
import math
from collections.abc import Callable

from msgspec.structs import replace

from actors.broker.failures import BLOCKED
from actors.durations import show
from actors.linux import uptime
from actors.messages.topology import Topology
from actors.protocol.actor_messages import JobState, LogEntry, State
from actors.protocol.exit_reports import ExitReport, ExitReports
from actors.protocol.fleet_messages import NO_REQUEST_ID, FleetMessage, HostReport, StatusRequest
from actors.protocol.loop_record import Record, Timer, pack
from actors.protocol.orders import Order, Orders
from supervisor.fleet.connection import FleetConnection
from supervisor.fleet.order_queue import StoredOrders
from supervisor.fleet.peers import Peers
from supervisor.fleet.reseeding import Reseeder
from supervisor.fleet.state_file import StateFile
from supervisor.monitoring.stats import HostStats
from supervisor.processes.actor_index import ActorIndex
from supervisor.processes.actor_process import ActorProcess

_MOST_REQUESTS = 1000
_MOST_UNSENT_EXITS = 200  # the most exit reports that we keep to send after an outage


def _needs_exit_reports(actor: ActorProcess) -> bool:
    """Whether the actor must be told of other actors' deaths.

    Loops and jobs that use the store must, so that they can take over a dead actor's work before its lease runs out.
    """
    return any(job.kind == "loop" or job.keyed for job in actor.jobs)


class Gossip:
    def __init__(
        self,
        me: str,
        topology: Topology,
        state_file: StateFile,
        connection: FleetConnection,
        stats: HostStats,
        actors: ActorIndex,
        on_exit_report: Callable[[ExitReport], None],
        say: Callable[[LogEntry], None],
    ) -> None:
        """`me` is this supervisor's id. `on_exit_report` is called once for each exit report, from any host."""
        self.peers = Peers()
        self.has_heard_orders = False  # whether any operators' orders have come from the broker or another host
        self._me = me
        self._topology = topology
        self._state_file = state_file
        self._connection = connection
        self._stats = stats
        self._actors = actors
        self._on_exit_report = on_exit_report
        self._say = say
        self._reseeder = Reseeder()
        self._exit_reports = ExitReports()
        self._unsent_exit_reports: list[ExitReport] = []
        self._requests: list[str] = []  # the ids of the status requests that our next report answers
        # The values of these two flags that were last sent to the actors.
        self._is_feed_followed = False
        self._has_alarm = False
        connection.keep_orders(state_file.orders)

    def request_report(self) -> None:
        """Has the main loop send this host's full report at once."""
        self._requests.append(NO_REQUEST_ID)

    @property
    def is_report_requested(self) -> bool:
        return bool(self._requests)

    def take_requests(self) -> list[str]:
        requests, self._requests = self._requests, []
        return requests

    def welcome(self, actor: ActorProcess) -> None:
        """Gives a new actor its jobs' records and orders, the known exit reports, and the broker's state."""
        update = self._actors.update_for(actor)
        known = self._state_file
        update.records = {name: known.records[name] for name in actor.job_names if name in known.records}
        update.orders = {name: known.orders[name] for name in actor.job_names if name in known.orders}
        update.exit_reports = list(self._exit_reports) if _needs_exit_reports(actor) else []
        update.followed = self._is_feed_followed
        update.alarm = self._has_alarm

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
                    self.note_orders(loop, self._state_file.orders.get(loop, Orders()).with_trigger_from(asked))
                if message.id != self._me and len(self._requests) < _MOST_REQUESTS:
                    self._requests.append(message.id)
            case HostReport() if message.id != self._me:
                self.peers.hear(message, uptime())
                self._note_all_orders(message.orders)
                self._state_file.note_queues(message.queues + message.former)
                for loop, record in message.records.items():
                    self._note_record(loop, record)

    def note_job_state(self, job_state: JobState, *, own: bool) -> None:
        """Takes the state that a loop's actor has reported, and passes it on to the loop's other actors.

        Other kinds of job are ignored. `own` is true if the reporting actor is on this host.
        """
        if job_state.record is None:
            return
        self._note_record(job_state.job, job_state.record, source=job_state.actor)
        if self._exit_reports.of_actor(job_state.actor):
            return  # the actor is known to have ended, so the rest of its state is out of date
        self._reseeder.hear(job_state, uptime(), own=own)
        if job_state.active:
            self._stats.by_job[job_state.job].active = job_state, uptime()
            is_up_to_date = job_state.record.rank >= self._state_file.records.get(job_state.job, Record()).rank
            for actor in self._actors.of(job_state.job):
                if actor.id != job_state.actor:
                    self._actors.batched_update_for(actor).heard[job_state.job] = is_up_to_date

    def _note_record(self, loop: str, record: Record, source: str | None = None) -> None:
        """If the loop's record is newer than ours, stores it and passes it to the loop's actors, except `source`."""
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

    def give_order(self, job: str, what: Order, wall: float) -> None:
        """Applies an order from this host's live view, such as a pause, and sends it to the other hosts."""
        orders = self._state_file.orders.get(job, Orders()).then(what, wall)
        self.note_orders(job, orders)
        self._connection.tell(StatusRequest(NO_REQUEST_ID, {job: orders}))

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
        whole = exit_report
        exit_report = replace(whole, finished=[])
        if not self._exit_reports.add(exit_report):
            return
        self._on_exit_report(whole)
        if own:
            self._unsent_exit_reports = [*self._unsent_exit_reports[-_MOST_UNSENT_EXITS:], whole]
        if exit_report.dead:
            self._reseeder.forget(exit_report.id)
            for loop, record in list(self._state_file.records.items()):
                self._note_record(loop, record.after(loop, exit_report))
        for actor in filter(_needs_exit_reports, self._actors):
            self._actors.update_for(actor).exit_reports.append(exit_report)

    def next_reseed(self) -> float:
        return math.inf if self._connection.problem else self._reseeder.next

    def reseed(self, now: float) -> None:
        """Publishes a new timer for each loop whose timer is overdue."""
        if self._connection.problem:
            return
        for loop, due, overdue in self._reseeder.take_lost(now):
            self._connection.publish(self._topology.loop(loop), pack(Timer(due)))
            self._stats.by_job[loop].reseeds += 1
            text = f"its timer was {show(overdue)} overdue, so a new one was sent"
            self._say(LogEntry("reseeded", loop, text, logging.WARNING))

    def flush(self) -> None:
        """Sends our exit reports to the other hosts, and tells our actors what has changed about the broker."""
        if not self._connection.problem:
            for exit_report in self._unsent_exit_reports:
                self._connection.tell(exit_report)
            self._unsent_exit_reports.clear()
        is_feed_followed = self._connection.is_feed_followed
        if is_feed_followed != self._is_feed_followed:
            self._is_feed_followed = is_feed_followed
            for actor in self._actors:
                self._actors.update_for(actor).followed = is_feed_followed
        # Tell the actors of an alarm, so that they can avoid publishing and being blocked. The broker announces an
        # alarm only to a connection that publishes. Ours publishes all the time, so it finds out first.
        has_alarm = self._connection.problem == BLOCKED
        if has_alarm != self._has_alarm:
            self._has_alarm = has_alarm
            for actor in self._actors:
                self._actors.update_for(actor).alarm = has_alarm
