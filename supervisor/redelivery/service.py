"""Connects the rules for queries and dead letters to this host's actors and to the broker. It decides nothing."""

import contextlib
import logging
import math
import mmap
from collections.abc import Callable
from functools import partial
from pathlib import Path

from actors.broker.confirms import Receipt
from actors.broker.topology import Topology
from actors.formats import Unreadable
from actors.process import linux
from actors.process.linux import uptime
from actors.protocol import queries, query_table
from actors.protocol.actor_messages import Heartbeat, LogEntry
from actors.protocol.queries import Done, Findings, Query, Reply
from actors.protocol.query_table import QueryTable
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
        saved: Path,
        soon: Callable[[Callable[[], None]], None],
        say: Callable[[LogEntry], None],
    ) -> None:
        """`saved` takes the run log from one supervisor to the next. `soon` has the main loop call a function."""
        self._topology, self._connection, self._actors = topology, connection, actors
        self._soon, self._say = soon, say
        self.memory = linux.shared_memory(query_table.SIZE)  # the query table's descriptor, which each actor maps
        table = QueryTable(mmap.mmap(self.memory, 0))
        self.log = RunLog(table)
        self._saved = saved
        with contextlib.suppress(OSError, Unreadable):  # without it, a few tasks may run again
            self.log.load(saved.read_bytes())
        self.inquiries = OpenQueries(me, table, self._look, uptime())
        self.postings = PendingLetters(topology, table, self.log)
        self._last_connection: object = None
        self._refusing: set[str] = set()

    def on_heartbeat(self, actor: ActorProcess, heartbeat: Heartbeat) -> None:
        self.log.note_own(heartbeat.finished, heartbeat.endings)
        for posting in heartbeat.letters:
            self.postings.add(actor.id, posting)
        for query in heartbeat.queries:
            self.inquiries.ask(actor.id, query)

    def hear(self, content: Query | Reply | Done) -> None:
        if isinstance(content, Done):
            self.log.note(content)
        else:
            self.inquiries.hear(content, uptime())

    def _look(self, query: Query) -> Findings:
        """What this host knows about a query's messages.

        A run shows first as running, then in the run table's finished list or in a heartbeat, then in the run log. We
        look in that same order, so that a run which ends meanwhile is not missed.
        """
        tokens, found = set(query.tokens), Findings()
        for actor in self._actors.of(query.job):
            found.running |= tokens.intersection(run.token for run in actor.runs.running())
            found.finished |= tokens & actor.runs.finished.tokens()
            actor.read()
        found.running |= tokens & self.postings.tokens()
        found.add(self.log.findings(tokens))
        return found

    def runs_that_stops_kill(self) -> list[str]:
        """Warnings about the runs under way that earlier stops have killed."""
        stops = self.log.stops
        runs = ((actor, run) for actor in (self._actors if stops else ()) for run in actor.runs.running())
        return health.killed_at_stops(
            (actor.jobs[run.job].name, run.id.decode(errors="replace"), stops.get(actor.name_of(run), 0))
            for actor, run in runs
        )

    @property
    def wake(self) -> float:
        return min(self.inquiries.wake, self.postings.wake, self.log.wake)

    def step(self) -> None:
        now, connection = uptime(), self._connection
        current = connection.current
        if current and current.blocked and self.inquiries.has_peers:
            current = None  # the others cannot be heard either
        if current is not self._last_connection:
            self._last_connection = current
            if current:
                self.inquiries.connected(now, has_peers=bool(connection.has_peers), is_first=connection.is_first)
            else:
                self.inquiries.disconnected()
        outgoing, answers = self.inquiries.step(now)
        sends, to_tell = self.postings.step(now)
        for content in [*outgoing, *self.log.take_untold(now)]:
            connection.cast(self._topology.queries, queries.pack(content))
        for send in sends:
            connection.publish(send.route, send.message, partial(self._on_receipt, send))
        for id, answer in answers:
            if actor := self._actors.get(id):
                self._actors.update_for(actor).answers.append(answer)
        for id, number, is_stored in to_tell:
            if actor := self._actors.get(id):
                self._actors.update_for(actor).letters[number] = is_stored

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._saved.parent.mkdir(mode=0o700, exist_ok=True)
            self._saved.write_bytes(self.log.dump())
        for done in self.log.take_untold(math.inf) if self.log.wake < math.inf else ():
            self._connection.cast(self._topology.queries, queries.pack(done))

    def _on_receipt(self, send: Send, receipt: Receipt) -> None:
        self._soon(partial(self._confirmed, send, receipt))

    def _confirmed(self, send: Send, receipt: Receipt) -> None:
        self.postings.confirmed(send, receipt, uptime())
        queue = send.route.queue
        if receipt == "confirmed":
            self._refusing.discard(queue)
        elif receipt == "refused" and queue not in self._refusing:
            self._refusing.add(queue)
            text = f"{queue} refuses messages, so dead letters wait. If it is full, empty it or raise its limit"
            self._say(LogEntry("broker", text=text, level=logging.ERROR))
