"""What a supervisor remembers of runs that are over, for when their messages are delivered again."""

import math
from collections import OrderedDict
from typing import Literal

import msgspec
from msgspec.structs import replace

from actors.formats import decode
from actors.protocol.exit_reports import ExitReport
from actors.protocol.queries import Done, Ending, Findings, surer
from actors.protocol.query_table import QueryTable

MOST_FINISHED = 100_000  # at least this many are kept, and at most twice as many
MOST_ENDINGS = 5000
_BATCHING = 0.05
_NO_QUERY = 1  # an id that no actor's query has


class _Saved(msgspec.Struct):
    version: Literal[1]
    done: Done
    stops: dict[int, int] = {}


class RunLog:
    def __init__(self, table: QueryTable) -> None:
        self._table = table
        # The tokens of finished messages. When `_finished` is full, it replaces `_finished_earlier` and starts empty,
        # which bounds the memory used.
        self._finished = set[int]()
        self._finished_earlier = set[int]()
        self._ended = OrderedDict[int, Ending]()  # runs that failed, and whose retry or letter is not confirmed yet
        # Runs whose actor died while it had other runs too, each with its blame: "suspect" or "interrupted".
        self._killed_with_others = OrderedDict[int, str]()
        self._unsent = Done([], {})
        self._sent_at = 0.0
        self.kills_by_stops = OrderedDict[int, int]()  # by run: how often a stop has killed it

    def note_own(self, finished: list[int], ended: dict[int, Ending]) -> None:
        """Notes what happened on this host, and keeps it to be told to the other hosts."""
        self.note(Done(finished, ended))
        self._unsent.finished.extend(finished)
        self._unsent.ended.update(ended)

    def take_unsent(self, now: float) -> list[Done]:
        """Takes the finished and failed runs that the other hosts have not been told of, at most once in `_BATCHING`.

        The delay keeps the message small. By then most failed runs have had their retry confirmed, so their errors need
        not be sent.
        """
        if not self._has_unsent or now < self.wake:
            return []
        unsent, self._unsent = self._unsent, Done([], {})
        self._sent_at = now
        return [Done(unsent.finished, {token: each for token, each in unsent.ended.items() if token in self._ended})]

    @property
    def _has_unsent(self) -> bool:
        return bool(self._unsent.finished or self._unsent.ended)

    @property
    def wake(self) -> float:
        """The uptime by which `take_unsent` must be called again."""
        return self._sent_at + _BATCHING if self._has_unsent else math.inf

    def note(self, done: Done) -> None:
        # After a restart, the broker can deliver a timer a second time without marking it as redelivered. An entry in
        # the query table makes the actor that gets it send a query first.
        for token in done.finished:
            self._table.note(token, _NO_QUERY)
        self._note_finished(done.finished)
        for token, ending in done.ended.items():
            self._note_ending(token, ending)

    def _note_finished(self, tokens: list[int]) -> None:
        self._finished.update(tokens)
        # An ending holds a traceback, so it is kept no longer than it is needed.
        for token in self._ended.keys() & tokens:
            del self._ended[token]
        if len(self._finished) > MOST_FINISHED:
            self._finished, self._finished_earlier = set(), self._finished

    def _note_ending(self, token: int, ending: Ending) -> None:
        self._ended[token] = surer(self._ended.pop(token, ending), ending)
        if len(self._ended) > MOST_ENDINGS:
            self._ended.popitem(last=False)

    def note_exit(self, exit_report: ExitReport) -> None:
        self._note_finished([*exit_report.finished, *exit_report.returned])
        for run in exit_report.stopped:
            self.kills_by_stops[run] = self.kills_by_stops.pop(run, 0) + 1
            if len(self.kills_by_stops) > MOST_ENDINGS:
                self.kills_by_stops.popitem(last=False)
        for token, blame in exit_report.blames.items():
            if ending := exit_report.ending(token):
                # This message has now killed an actor while it ran alone. If it was also a suspect in an earlier
                # actor's death, blame it for that too, and count two attempts.
                was_suspect = ending.died and self._killed_with_others.get(token) == "suspect"
                self._note_ending(token, replace(ending, attempts=2) if was_suspect else ending)
            elif blame in ("suspect", "interrupted"):
                self._killed_with_others[token] = blame
                if len(self._killed_with_others) > MOST_ENDINGS:
                    self._killed_with_others.popitem(last=False)

    def all_after(self, exit_report: ExitReport) -> Findings:
        """All that we know that may concern a dead actor's runs. It is a copy, so another thread can read it."""
        return Findings(
            {*exit_report.finished, *exit_report.returned}, ended=dict(self._ended), alone=set(self._killed_with_others)
        )

    def dump(self) -> bytes:
        """Serializes the log for the next supervisor, which may be redelivered a message whose ack was lost."""
        done = Done([*self._finished_earlier, *self._finished], dict(self._ended))
        return msgspec.json.encode(_Saved(1, done, dict(self.kills_by_stops)))

    def load(self, data: bytes) -> None:
        saved = decode(msgspec.json.Decoder(_Saved), data)
        self._finished_earlier = set(saved.done.finished[-MOST_FINISHED:])
        self._ended.update(saved.done.ended)
        self.kills_by_stops.update(saved.stops)

    def has_finished(self, token: int) -> bool:
        return token in self._finished or token in self._finished_earlier

    def findings(self, tokens: set[int]) -> Findings:
        """What we know of these messages. Any thread may call this."""
        return Findings(
            finished=(tokens & self._finished) | (tokens & self._finished_earlier),
            ended={token: ending for token in tokens if (ending := self._ended.get(token))},
            alone={token for token in tokens if token in self._killed_with_others},
        )
