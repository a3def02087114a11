"""Connects the rules in this folder to this host's actors and to the broker. It decides nothing."""

import contextlib
import logging
import math
import mmap
from collections.abc import Callable
from functools import partial
from pathlib import Path

from actors import linux
from actors.broker.confirms import Receipt
from actors.broker.connection import Connection
from actors.formats import Unreadable
from actors.linux import uptime
from actors.messages.topology import Topology
from actors.protocol import queries, query_table
from actors.protocol.actor_messages import Heartbeat, LogEntry
from actors.protocol.fleet_messages import HostReport
from actors.protocol.queries import Done, Findings, Query, Reply
from actors.protocol.query_table import QueryTable
from supervisor.files import replace_file
from supervisor.fleet import health
from supervisor.fleet.connection import FleetConnection
from supervisor.processes.actor_index import ActorIndex
from supervisor.processes.actor_process import ActorProcess
from supervisor.redelivery.open_queries import OpenQueries
from supervisor.redelivery.pending_letters import PendingLetters, Send
from supervisor.redelivery.run_log import RunLog


class RedeliveryService:
    def __init__(
        self,
        me: str,
        topology: Topology,
        connection: FleetConnection,
        actors: ActorIndex,
        run_log_path: Path,
        soon: Callable[[Callable[[], None]], None],
        say: Callable[[LogEntry], None],
    ) -> None:
        """A stop saves the run log in `run_log_path`, for the next supervisor. `soon` has the main loop make a call."""
        self._topology = topology
        self._connection = connection
        self._actors = actors
        self._run_log_path = run_log_path
        self._soon = soon
        self._say = say
        self.query_table_descriptor = linux.shared_memory(query_table.SIZE)  # each actor maps it too
        table = QueryTable(mmap.mmap(self.query_table_descriptor, 0))
        self.run_log = RunLog(table)
        with contextlib.suppress(OSError, Unreadable):  # without the saved log, a few tasks may run again
            self.run_log.load(run_log_path.read_bytes())
        self._queries = OpenQueries(me, table, self._look_up, uptime())
        self._letters = PendingLetters(topology, table, self.run_log)
        self._last_connection: Connection | None = None
        self._full_queues: set[str] = set()  # the queues that refuse dead letters, once we have logged that

    def on_heartbeat(self, actor: ActorProcess, heartbeat: Heartbeat) -> None:
        self.run_log.note_own(heartbeat.finished, heartbeat.endings)
        for request in heartbeat.letters:
            self._letters.add(actor.id, request)
        for query in heartbeat.queries:
            self._queries.ask(actor.id, query)

    def forget_actor(self, actor: str) -> None:
        self._queries.drop(actor)

    def hear(self, content: Query | Reply | Done) -> None:
        if isinstance(content, Done):
            self.run_log.note(content)
        else:
            self._queries.hear(content, uptime())

    def hear_of_peer(self, report: HostReport) -> None:
        if report.leaving:
            self._queries.forget(report.id)
        else:
            self._queries.hear_of(report.id, uptime())

    def _look_up(self, query: Query) -> Findings:
        """What this host knows about a query's messages.

        A run shows first as running, then in the run table's finished list or in a heartbeat, then in the run log. We
        look in that same order, so that a run which ends meanwhile is not missed.
        """
        tokens = set(query.tokens)
        found = Findings()
        for actor in self._actors.of(query.job):
            found.running |= tokens.intersection(run.token for run in actor.runs.running())
            found.finished |= tokens & actor.runs.finished.tokens()
            actor.read()
        found.running |= tokens & self._letters.tokens()
        found.add(self.run_log.findings(tokens))
        return found

    @property
    def warnings(self) -> list[str]:
        """Names the runs under way that earlier stops have killed, and that may therefore never finish."""
        kills = self.run_log.kills_by_stops
        if not kills:
            return []
        return health.killed_at_stops(
            (actor.jobs[run.job].name, run.id.decode(errors="replace"), kills.get(actor.name_of(run), 0))
            for actor in self._actors
            for run in actor.runs.running()
        )

    @property
    def has_unconfirmed_letters(self) -> bool:
        return self._letters.in_flight > 0

    @property
    def wake(self) -> float:
        """The uptime by which `step` must be called again."""
        return min(self._queries.wake, self._letters.wake, self.run_log.wake)

    def step(self) -> None:
        now = uptime()
        self._follow_connection(now)
        outgoing, answers = self._queries.step(now)
        sends, results = self._letters.step(now)
        for content in [*outgoing, *self.run_log.take_unsent(now)]:
            self._broadcast(content)
        for send in sends:
            self._connection.publish(send.route, send.message, partial(self._on_receipt, send))
        for id, answer in answers:
            if actor := self._actors.get(id):
                self._actors.update_for(actor).answers.append(answer)
        for id, number, is_stored in results:
            if actor := self._actors.get(id):
                self._actors.update_for(actor).letters[number] = is_stored

    def _follow_connection(self, now: float) -> None:
        current = self._connection.current
        if current and current.blocked and self._queries.has_peers:
            current = None  # during an alarm our queries reach no other host, just as in an outage
        if current is self._last_connection:
            return
        self._last_connection = current
        if current:
            self._queries.connected(now, has_peers=bool(self._connection.has_peers), is_first=self._connection.is_first)
        else:
            self._queries.disconnected()

    def _broadcast(self, content: Query | Reply | Done) -> None:
        self._connection.cast(self._topology.queries, queries.pack(content))

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._run_log_path.parent.mkdir(mode=0o700, exist_ok=True)
            replace_file(self._run_log_path, self.run_log.dump())
        for done in self.run_log.take_unsent(math.inf):
            self._broadcast(done)

    def _on_receipt(self, send: Send, receipt: Receipt) -> None:
        """Hands a publish's receipt from the connection's thread to the main loop."""
        self._soon(partial(self._note_receipt, send, receipt))

    def _note_receipt(self, send: Send, receipt: Receipt) -> None:
        self._letters.confirmed(send, receipt, uptime())
        queue = send.route.queue
        if receipt == "confirmed":
            self._full_queues.discard(queue)
        elif receipt == "refused" and queue not in self._full_queues:
            self._full_queues.add(queue)
            text = f"{queue} refuses messages, so dead letters wait. If it is full, empty it or raise its limit"
            self._say(LogEntry("broker", text=text, level=logging.ERROR))
