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
from actors.protocol.actor_messages import STARTING, Briefing, Event, Pulse
from actors.protocol.exit_reports import Verdict, Verdicts
from actors.protocol.fleet_messages import Ask, Heartbeat, Report
from actors.protocol.orders import Orders
from actors.protocol.specs import JobSpec
from supervisor.fleet.connection import Wire
from supervisor.fleet.peers import Peers
from supervisor.fleet.query_service import QueryService
from supervisor.fleet.reseeding import Reseeder
from supervisor.fleet.state_file import Ledger
from supervisor.processes.actor_process import ActorProcess
from supervisor.stats import Board

_WAIT_FOR_PEERS = 1.0


def _names_heard_by(actor: ActorProcess) -> set[str]:
    """A spare line obeys its handler's orders too."""
    return {name for job in actor.jobs for name in (job.name, job.handler) if name}


def _needs_verdicts(actor: ActorProcess) -> bool:
    """To take a lease or a claim over from a dead holder."""
    return any(job.kind == "loop" or job.keyed for job in actor.jobs)


class Hub:
    def __init__(
        self,
        me: str,
        topology: Topology,
        ledger: Ledger,
        wire: Wire,
        board: Board,
        queries: QueryService,
        say: Callable[[Event], None],
    ) -> None:
        self.peers = Peers()
        self.asks: list[str] = []  # that the next report answers
        self.store: tuple[float, str] | None = None
        self._me, self._topology, self._ledger = me, topology, ledger
        self._wire, self._board, self._queries, self._say = wire, board, queries, say
        self._reseeder, self._verdicts = Reseeder(), Verdicts()
        self._untold: list[Verdict] = []
        self._actors: dict[str, ActorProcess] = {}
        self._by_job = defaultdict[str, list[ActorProcess]](list)
        self._briefings = defaultdict[str, Briefing](Briefing)
        self._connected_at: float | None = None
        self._store_at = 0.0
        self._followed = False

    def enlist(self, actor: ActorProcess) -> None:
        self._actors[actor.id] = actor
        names, ledger = _names_heard_by(actor), self._ledger
        for name in names:
            self._by_job[name].append(actor)
        self._briefings[actor.id] = Briefing(
            records={name: ledger.records[name] for name in names if name in ledger.records},
            orders={name: ledger.orders[name] for name in names if name in ledger.orders},
            verdicts=list(self._verdicts) if _needs_verdicts(actor) else [],
            followed=self._followed,
        )

    def discharge(self, actor: ActorProcess) -> None:
        del self._actors[actor.id]
        self._briefings.pop(actor.id, None)
        self._queries.inquiries.drop(actor.id)
        for name in _names_heard_by(actor):
            self._by_job[name].remove(actor)

    def hear(self, heartbeat: Heartbeat) -> None:
        match heartbeat:
            case Pulse() if heartbeat.actor not in self._actors:
                self.note_pulse(heartbeat, own=False)
            case Verdict():
                self.note_verdict(heartbeat, own=False)
            case Ask():
                self._note_all_orders(heartbeat.orders)
                if heartbeat.id != self._me and len(self.asks) < 1000:
                    self.asks.append(heartbeat.id)
            case Report() if heartbeat.id != self._me:
                self.peers.hear(heartbeat, uptime())
                if heartbeat.leaving:
                    self._queries.inquiries.forget(heartbeat.id)
                else:
                    self._queries.inquiries.hear_of(heartbeat.id, uptime())
                self._note_all_orders(heartbeat.orders)
                self._ledger.note_queues(heartbeat.queues + heartbeat.former)
                for loop, record in heartbeat.records.items():
                    self._note_record(loop, record, "")

    def note_pulse(self, pulse: Pulse, *, own: bool) -> None:
        if pulse.record is None:
            return
        self._note_record(pulse.job, pulse.record, pulse.actor)
        if self._verdicts.of_actor(pulse.actor):
            return
        self._reseeder.hear(pulse, uptime(), own=own)
        if pulse.active:
            self._board.entries[pulse.job].active = pulse, uptime()
            for actor in self._by_job.get(pulse.job, ()):
                if actor.id != pulse.actor:
                    self._briefings[actor.id].heard.append(pulse.job)

    def _note_record(self, loop: str, record: Record, source: str) -> None:
        if not record.over and (verdict := self._verdicts.of_actor(record.runner)):
            record = record.after(loop, verdict)
        if self._ledger.note_record(loop, record):
            for actor in self._by_job.get(loop, ()):
                if actor.id != source:
                    self._briefings[actor.id].records[loop] = record

    def _note_all_orders(self, orders: dict[str, Orders]) -> None:
        for job, each in orders.items():
            self.note_orders(job, each)

    def note_orders(self, job: str, orders: Orders) -> None:
        before = self._ledger.orders.get(job, Orders())
        if self._ledger.note_orders(job, orders):
            after = self._ledger.orders[job]
            for actor in self._by_job.get(job, ()):
                self._briefings[actor.id].orders[job] = after
            if after.switch != before.switch:
                self._say(Event("paused" if after.paused else "resumed", job, "by an operator"))

    def note_verdict(self, verdict: Verdict, *, own: bool) -> None:
        whole, verdict = verdict, replace(verdict, finished=[])  # actors ask about messages, and need no list of them
        if not self._verdicts.add(verdict):
            return
        self._queries.log.note_exit(whole)
        if own:
            self._untold = [*self._untold[-200:], whole]
        if verdict.dead:
            self._reseeder.forget(verdict.id)
            for loop, record in list(self._ledger.records.items()):
                self._note_record(loop, record.after(loop, verdict), "")
        for actor in filter(_needs_verdicts, self._actors.values()):
            self._briefings[actor.id].verdicts.append(verdict)

    def note_store(self, identity: str) -> None:
        if identity and (not self.store or self.store[1] != identity):
            self.store, self._store_at = (time.time(), identity), uptime()
            self.asks.append("")

    def next_reseed(self) -> float:
        return math.inf if self._wire.problem else self._reseeder.next

    def reseed(self, now: float) -> None:
        if self._wire.problem:
            return
        for loop, due, overdue in self._reseeder.lost(now):
            self._wire.publish(self._topology.loop(loop), records.pack(Timer(due)))
            self._board.entries[loop].reseeds += 1
            self._say(
                Event(
                    "reseeded", loop, f"its timer was {show(overdue)} overdue, so a new one was sent", logging.WARNING
                )
            )

    def hold(self, actor: ActorProcess, reasons: dict[str, str]) -> None:
        if reasons != actor.held:
            actor.held = self._briefings[actor.id].held = reasons

    def reasons_to_hold(self, jobs: Iterable[JobSpec], now: float) -> dict[str, str]:
        """No job starts before the other hosts have had their say: it may be paused, or they may use another store."""
        wire = self._wire
        if self._connected_at is None and wire.link:
            self._connected_at = now
        unheard = self._connected_at is None or (
            wire.company and not self.peers and now < self._connected_at + _WAIT_FOR_PEERS
        )
        keyed = ""
        if not self.store or (self.peers and now < self._store_at + _WAIT_FOR_PEERS / 2):
            keyed = STARTING
        elif host := self.peers.with_another_store(self.store, now):
            keyed = f"{host} uses another store for this app, so keys could run twice. Give every host the same store"
        reasons = {}
        for job in jobs:
            if unheard and not (job.kind == "spare line" and wire.trouble and not wire.link):
                reasons[job.name] = STARTING
            elif job.keyed and keyed:
                reasons[job.name] = keyed
        return reasons

    def flush(self) -> None:
        if self._untold and not self._wire.problem:
            for verdict in self._untold:
                self._wire.tell(verdict)
            self._untold = []
        if self._followed != (followed := uptime() < self._wire.followed_at + 10):
            self._followed = followed
            for actor in self._actors:
                self._briefings[actor].followed = followed
        while self._briefings:
            id, briefing = self._briefings.popitem()
            self._actors[id].brief(briefing)
