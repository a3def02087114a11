"""A supervisor's part in queries (task rule 3 in docs/explanation/protocol.md).

An actor that gets a redelivered message asks what became of the earlier delivery. Its supervisor publishes that query
in rounds, until every other supervisor has replied or is given up on, and then answers the actor.
"""

import math
from collections.abc import Callable

from msgspec import Struct, field
from msgspec.structs import replace

from actors.protocol.queries import Answer, Findings, Query, Reply
from actors.protocol.query_table import QueryTable
from supervisor.fleet.peers import SILENT

ROUND = 0.5  # seconds between two publishes of a query that other supervisors have not all answered
# How long to wait for our own query to come back before we publish it again. The wait doubles each time, since the
# query may be in a backlog that more copies would only lengthen.
_FIRST_WAIT = 2.0
_LONGEST_WAIT = 8.0
PATIENCE = 5.0  # how long we wait for a supervisor that does not reply
# How long after our own reconnection we wait for a supervisor that has not been heard since. It has probably lost the
# broker too, and a broker that is starting can let a whole attempt to connect time out. This covers two attempts.
_WAIT_FOR_RECONNECTION = 8.5
_WAIT_IF_FIRST = 1.0  # how long an app's very first supervisor waits to hear of others that start with it
_HOST_LOST_FOR = 60.0  # for this long after we give up on a supervisor, answers say that a host was lost


class _Pending(Struct):
    actor: str
    query: Query
    replies: dict[str, Findings] = field(default_factory=dict)
    last_round: float = 0
    next_round: float = 0
    wait: float = _FIRST_WAIT
    echoes: int = 0  # how often our own query has come back, and so has reached every reachable supervisor


class OpenQueries:
    def __init__(self, me: str, table: QueryTable, look_up: Callable[[Query], Findings], now: float) -> None:
        """`look_up` gives what this host knows about a query's messages."""
        self._me = me
        self._table = table
        self._look_up = look_up
        self._open: dict[int, _Pending] = {}
        self._to_reply: list[Query] = []
        self._peers: dict[str, float] = {}  # by supervisor's id: when it was last heard
        self.has_peers = False  # whether we have ever known of another supervisor
        self._connected_at = math.inf
        self._all_known_at = 0.0  # by this uptime, every live supervisor has had time to make itself known
        self._host_lost_at = now  # we may have just started because this host went down

    def connected(self, now: float, *, has_peers: bool, is_first: bool) -> None:
        """Notes a new connection, and starts the wait in which other supervisors can make themselves known.

        `has_peers` says whether anyone was listening when we first connected. Even if nobody was, an unknown supervisor
        may be cut off just now, so we wait for `PATIENCE`. The wait is shorter only if no supervisor of the app has
        ever connected before (`is_first`).
        """
        self.has_peers |= has_peers
        wait = _WAIT_IF_FIRST if is_first and not self.has_peers else PATIENCE
        self._connected_at = now
        self._all_known_at = now + wait
        for pending in self._open.values():
            pending.next_round = 0
            pending.wait = _FIRST_WAIT

    def disconnected(self) -> None:
        self._connected_at = math.inf

    def hear_of(self, peer: str, now: float) -> None:
        self._peers[peer] = now
        self.has_peers = True

    def forget(self, peer: str) -> None:
        """Stops waiting for a supervisor that has said that it is leaving."""
        self._peers.pop(peer, None)

    def ask(self, actor: str, query: Query) -> None:
        self._note(query)
        self._open[query.id] = _Pending(actor, replace(query, by=self._me))

    def hear(self, content: Query | Reply, now: float) -> None:
        if content.by != self._me:
            self.hear_of(content.by, now)
        if isinstance(content, Reply):
            if pending := self._open.get(content.query):
                pending.replies[content.by] = content.findings
        elif content.by != self._me:
            if self._me not in content.replied:
                self._note(content)
                self._to_reply.append(content)
        elif pending := self._open.get(content.id):
            pending.echoes += 1
            pending.next_round = pending.last_round + ROUND
            pending.wait = _FIRST_WAIT

    def _note(self, query: Query) -> None:
        """Writes the query in the query table. This must come before `look_up` (task rule 5).

        An actor enters a run in its run table before it reads the query table. We write the query table before we read
        the run table. So at least one of us sees the other.
        """
        for token in query.tokens:
            self._table.note(token, query.id)

    def step(self, now: float) -> tuple[list[Query | Reply], list[tuple[str, Answer]]]:
        """Returns the queries and replies to publish, and the finished answers, each with its actor's id."""
        to_reply, self._to_reply = self._to_reply, []
        outgoing: list[Query | Reply] = [Reply(query.id, self._me, self._look_up(query)) for query in to_reply]
        answers = []
        for pending in list(self._open.values()):
            if is_new_round := now >= pending.next_round:
                pending.last_round = now
                pending.next_round = now + pending.wait
                pending.wait = min(_LONGEST_WAIT, 2 * pending.wait)
                outgoing.append(replace(pending.query, replied=list(pending.replies)))
            self._give_up_on_silent_peers(pending, now)
            is_complete = self._is_complete(pending, now)
            if is_complete or (is_new_round and pending.query.skips_finished):
                answer = self._answer(pending, now)
                # If all the messages have finished, no further reply can change what becomes of them.
                if is_complete or answer.findings.finished.issuperset(pending.query.tokens):
                    answers.append((self._open.pop(pending.query.id).actor, answer))
        return outgoing, answers

    def _knows_all_peers(self, now: float) -> bool:
        return now >= max(self._connected_at, self._all_known_at)

    def _give_up_on_silent_peers(self, pending: _Pending, now: float) -> None:
        """Stops waiting for supervisors that have not replied for too long.

        The wait is measured by how often our own query has come back, so a slow broker does not make them look dead.
        """
        if not self._knows_all_peers(now):
            return
        for peer, heard in list(self._peers.items()):
            if heard < self._connected_at and now < self._connected_at + _WAIT_FOR_RECONNECTION:
                continue
            long_gone = pending.echoes and now > max(heard, self._connected_at) + SILENT
            if peer not in pending.replies and (long_gone or pending.echoes * ROUND > PATIENCE):
                del self._peers[peer]  # so that later queries do not wait for it, until it is heard again
                self._host_lost_at = now

    def _is_complete(self, pending: _Pending, now: float) -> bool:
        return self._knows_all_peers(now) and self._peers.keys() <= pending.replies.keys()

    def _answer(self, pending: _Pending, now: float) -> Answer:
        findings = self._look_up(pending.query)
        for reply in pending.replies.values():
            findings.add(reply)
        return Answer(pending.query.id, pending.query.job, findings, now < self._host_lost_at + _HOST_LOST_FOR)

    @property
    def wake(self) -> float:
        """The uptime by which `step` wants to be called again."""
        return 0 if self._to_reply else min((each.next_round for each in self._open.values()), default=math.inf)

    def drop(self, actor: str) -> None:
        """Forgets the queries of an actor that has ended."""
        self._open = {id: pending for id, pending in self._open.items() if pending.actor != actor}
