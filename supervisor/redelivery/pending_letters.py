"""The dead letters that a supervisor's actors have handed over, until the broker has confirmed each.

The supervisor publishes them, so that an actor's death cannot leave a letter in doubt (task rule 8 in
docs/explanation/protocol.md). A letter is several messages if the app has `on_dead` jobs.
"""

import math
from typing import NamedTuple

from msgspec import Struct

from actors.broker.confirms import Receipt
from actors.messages.envelope import Message, digest
from actors.messages.topology import Route, Topology
from actors.protocol.letters import LetterRequest, messages_for
from actors.protocol.query_table import QueryTable
from supervisor.redelivery.run_log import RunLog

_RETRY_AFTER = 1.0


class Send(NamedTuple):
    """One of a letter's messages."""

    letter: int
    part: int
    route: Route
    message: Message


class Result(NamedTuple):
    """What to tell an actor about a letter that it has handed over."""

    actor: str
    number: int
    stored: bool


class _Pending(Struct):
    token: int  # identifies the failed message. 0 for the letter of a loop, of a key, or of another producer's message
    waiting: list[tuple[str, int]]  # the actors to tell once it is stored, each with its own number for the letter
    unconfirmed: dict[int, Send]


class PendingLetters:
    def __init__(self, topology: Topology, table: QueryTable, log: RunLog) -> None:
        self._topology = topology
        self._table = table
        self._log = log
        self._open: dict[int, _Pending] = {}
        self._unsent: list[tuple[float, Send]] = []  # each with the uptime at which to publish it
        self._results: list[Result] = []
        self.in_flight = 0

    def add(self, actor: str, request: LetterRequest) -> None:
        name = digest(request.letter.id, request.letter.died.timestamp())
        if self._log.has_finished(name):
            self._results.append(Result(actor, request.number, stored=True))
        elif name in self._open:
            self._open[name].waiting.append((actor, request.number))
        elif not self._table.allows(request.token, request.query):  # another actor has the message by now
            self._results.append(Result(actor, request.number, stored=False))
        else:
            messages = messages_for(request.letter, self._topology, request.hooks)
            parts = {part: Send(name, part, *outgoing) for part, outgoing in enumerate(messages)}
            self._open[name] = _Pending(request.token, [(actor, request.number)], parts)
            self._unsent += [(0, send) for send in parts.values()]

    def confirmed(self, send: Send, receipt: Receipt, now: float) -> None:
        self.in_flight -= 1
        if receipt != "confirmed":
            self._unsent.append((now + _RETRY_AFTER, send))
            return
        letter = self._open[send.letter]
        del letter.unconfirmed[send.part]
        if not letter.unconfirmed:
            del self._open[send.letter]
            self._log.note_own([send.letter, letter.token] if letter.token else [send.letter], {})
            self._results += [Result(actor, number, stored=True) for actor, number in letter.waiting]

    def step(self, now: float) -> tuple[list[Send], list[Result]]:
        """Returns the messages to publish now, and the results to send to actors."""
        sends = [send for due, send in self._unsent if due <= now]
        self._unsent = [(due, send) for due, send in self._unsent if due > now]
        self.in_flight += len(sends)
        results, self._results = self._results, []
        return sends, results

    @property
    def wake(self) -> float:
        """The uptime by which `step` must be called again."""
        return min((due for due, _ in self._unsent), default=math.inf)

    def tokens(self) -> set[int]:
        """The tokens of the messages whose dead letters the broker has not confirmed yet."""
        return {letter.token for letter in self._open.values()}
