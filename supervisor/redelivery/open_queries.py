"""A supervisor's part in queries: it publishes its actors' queries, gathers the replies, and replies to other hosts."""

import math
from collections.abc import Callable

from msgspec import Struct, field
from msgspec.structs import replace

from actors.protocol.queries import Answer, Findings, Query, Reply
from actors.protocol.query_table import QueryTable
from supervisor.fleet.peers import SILENT

ROUND = 0.5  # a query is published again this often
# A round that has not come back is lost, or is in a backlog that more rounds would only lengthen. So the waits double.
_FIRST_WAIT, _LONGEST_WAIT = 2.0, 8.0
PATIENCE = 5.0  # how long we wait for a supervisor that does not reply
_WAIT_IF_FIRST = 1.0  # for other supervisors that start at the same time as an app's first
_HOST_LOST_FOR = 60.0


class _Open(Struct):
    actor: str
    query: Query
    replies: dict[str, Findings] = field(default_factory=dict)
    last_round: float = 0
    next_round: float = 0
    wait: float = _FIRST_WAIT
    echoes: int = 0  # rounds that have come back to us, and so have reached every supervisor that can be reached


class OpenQueries:
    def __init__(self, me: str, table: QueryTable, look: Callable[[Query], Findings], now: float) -> None:
        """`look` gives what this host knows about a query's messages."""
        self._me, self._table, self._look = me, table, look
        self._open: dict[int, _Open] = {}
        self._to_reply: list[Query] = []
        self._peers: dict[str, float] = {}  # when each was last heard
        self.has_peers = False  # or ever had
        self._connected_at, self._all_known_at = math.inf, 0.0
        self._host_lost_at = now  # this very host may just have gone down

    def connected(self, now: float, *, has_peers: bool, is_first: bool) -> None:
        """`has_peers` says whether anyone was listening when we first connected.

        That nobody listens proves little, since a supervisor that we have never heard of may be cut off just now. So
        we wait for it as for any other, unless this connection `is_first` of all that the app's supervisors have made.
        """
        self.has_peers |= has_peers
        wait = _WAIT_IF_FIRST if is_first and not self.has_peers else PATIENCE
        self._connected_at, self._all_known_at = now, now + wait
        for inquiry in self._open.values():
            inquiry.next_round, inquiry.wait = 0, _FIRST_WAIT

    def disconnected(self) -> None:
        self._connected_at = math.inf

    def hear_of(self, peer: str, now: float) -> None:
        self._peers[peer], self.has_peers = now, True

    def forget(self, peer: str) -> None:
        """Stops waiting for a supervisor that has said that it is leaving."""
        self._peers.pop(peer, None)

    def ask(self, actor: str, query: Query) -> None:
        self._note(query)
        self._open[query.id] = _Open(actor, replace(query, by=self._me))

    def hear(self, content: Query | Reply, now: float) -> None:
        if content.by != self._me:
            self.hear_of(content.by, now)
        if isinstance(content, Reply):
            if inquiry := self._open.get(content.query):
                inquiry.replies[content.by] = content.findings
        elif content.by != self._me:
            if self._me not in content.replied:
                self._note(content)
                self._to_reply.append(content)
        elif inquiry := self._open.get(content.id):
            inquiry.echoes += 1
            inquiry.next_round, inquiry.wait = inquiry.last_round + ROUND, _FIRST_WAIT

    def _note(self, query: Query) -> None:
        """Must come before `look` (task rule 5).

        An actor enters a run in its run table before it reads the query table. We write the query table before we read
        the run table. So at least one of us sees the other.
        """
        for token in query.tokens:
            self._table.note(token, query.id)

    def step(self, now: float) -> tuple[list[Query | Reply], list[tuple[str, Answer]]]:
        """What to publish, and the answers for our actors."""
        to_reply, self._to_reply = self._to_reply, []
        outgoing: list[Query | Reply] = [Reply(query.id, self._me, self._look(query)) for query in to_reply]
        answers = []
        for inquiry in list(self._open.values()):
            if now >= inquiry.next_round:
                inquiry.last_round, inquiry.next_round = now, now + inquiry.wait
                inquiry.wait = min(_LONGEST_WAIT, 2 * inquiry.wait)
                outgoing.append(replace(inquiry.query, replied=list(inquiry.replies)))
            if self._is_complete(inquiry, now):
                answers.append((inquiry.actor, self._answer(self._open.pop(inquiry.query.id), now)))
        return outgoing, answers

    def _is_complete(self, inquiry: _Open, now: float) -> bool:
        if now < max(self._connected_at, self._all_known_at):
            return False
        for peer, heard in list(self._peers.items()):
            long_gone = inquiry.echoes and now > max(heard, self._connected_at) + SILENT
            if peer not in inquiry.replies and (long_gone or inquiry.echoes * ROUND > PATIENCE):
                del self._peers[peer]  # so that later queries do not wait for it, until it is heard again
                self._host_lost_at = now
        return self._peers.keys() <= inquiry.replies.keys()

    def _answer(self, inquiry: _Open, now: float) -> Answer:
        findings = self._look(inquiry.query)
        for reply in inquiry.replies.values():
            findings.add(reply)
        return Answer(inquiry.query.id, inquiry.query.job, findings, now < self._host_lost_at + _HOST_LOST_FOR)

    @property
    def wake(self) -> float:
        """The uptime by which `step` wants to be called again."""
        return 0 if self._to_reply else min((each.next_round for each in self._open.values()), default=math.inf)

    def drop(self, actor: str) -> None:
        """Forgets the queries of an actor that has ended."""
        self._open = {id: inquiry for id, inquiry in self._open.items() if inquiry.actor != actor}
