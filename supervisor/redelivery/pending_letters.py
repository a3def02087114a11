"""The dead letters that a supervisor's actors have handed over, until the broker has confirmed each."""

import math
from typing import NamedTuple

from msgspec import Struct

from actors.broker.confirms import Receipt
from actors.broker.letters import Posting, messages_for
from actors.broker.messages import Message, digest
from actors.broker.topology import Route, Topology
from actors.protocol.query_table import QueryTable
from supervisor.redelivery.run_log import RunLog

_AGAIN = 1.0


class Send(NamedTuple):
    letter: int
    part: int
    route: Route
    message: Message


class Tell(NamedTuple):
    actor: str
    number: int
    stored: bool


class _Open(Struct):
    token: int  # 0 for a loop's letter, a key's, or one of another producer's message
    waiting: list[tuple[str, int]]  # the actors to tell once it is stored, each with its own number for the letter
    unconfirmed: dict[int, Send]


class PendingLetters:
    def __init__(self, topology: Topology, table: QueryTable, log: RunLog) -> None:
        self._topology, self._table, self._log = topology, table, log
        self._open: dict[int, _Open] = {}
        self._unsent: list[tuple[float, Send]] = []
        self._to_tell: list[Tell] = []
        self.in_flight = 0

    def add(self, actor: str, posting: Posting) -> None:
        name = digest(posting.letter.id, posting.letter.died.timestamp())
        if self._log.has_finished(name):
            self._to_tell.append(Tell(actor, posting.number, stored=True))
        elif name in self._open:
            self._open[name].waiting.append((actor, posting.number))
        elif not self._table.allows(posting.token, posting.query):  # another holder may be posting it too
            self._to_tell.append(Tell(actor, posting.number, stored=False))
        else:
            messages = messages_for(posting.letter, self._topology, posting.hooks)
            parts = {part: Send(name, part, *outgoing) for part, outgoing in enumerate(messages)}
            self._open[name] = _Open(posting.token, [(actor, posting.number)], parts)
            self._unsent += [(0, send) for send in parts.values()]

    def confirmed(self, send: Send, receipt: Receipt, now: float) -> None:
        self.in_flight -= 1
        if receipt != "confirmed":
            self._unsent.append((now + _AGAIN, send))
            return
        letter = self._open[send.letter]
        del letter.unconfirmed[send.part]
        if not letter.unconfirmed:
            del self._open[send.letter]
            self._log.note_own([send.letter, letter.token] if letter.token else [send.letter], {})
            self._to_tell += [Tell(actor, number, stored=True) for actor, number in letter.waiting]

    def step(self, now: float) -> tuple[list[Send], list[Tell]]:
        """What to publish, and what to tell actors."""
        sends = [send for due, send in self._unsent if due <= now]
        self._unsent = [(due, send) for due, send in self._unsent if due > now]
        self.in_flight += len(sends)
        to_tell, self._to_tell = self._to_tell, []
        return sends, to_tell

    @property
    def wake(self) -> float:
        return min((due for due, _ in self._unsent), default=math.inf)

    def tokens(self) -> set[int]:
        """The tokens of the messages whose dead letters the broker has not confirmed yet."""
        return {letter.token for letter in self._open.values()}
