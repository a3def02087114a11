"""Moves the outbox's messages to the broker, and deletes each only after its confirm.

One host relays at a time, so that events reach their queues in order.
"""

import itertools
import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from actors.broker.letters import letter_for
from actors.broker.messages import Envelope, Message, new_id
from actors.broker.topology import Route, Topology, to_subscriber
from actors.formats import Unreadable
from actors.protocol.actor_messages import LogEntry
from actors.protocol.specs import JobSpec
from actors.retry import Outcome
from actors.store import letters, outbox
from actors.store.database import Database
from actors.store.outbox import Entry
from actors.store.readers import Reader
from actors.store.sql import MOST_BYTES
from supervisor.fleet.connection import FleetConnection
from supervisor.store_watch.relay_scripts import Count, Fate, Script, relay_events, relay_whole

_BATCH = 200
_TROUBLED = 4  # tries, after which a message is reported
_AFTER_LOSS = 0.25  # time enough to notice that the connection has gone
_FULL_FOR = 60.0  # how long a queue counts as full after a refusal, unless it takes a message. Retries come sooner
_SOURCE = ",outbox"  # its name among the store's readers. No job's name has a comma


class _Held(NamedTuple):
    entry: Entry
    route: Route
    message: Message


class _Round:
    """The answers to one list of a script's requests. Any thread may add one."""

    def __init__(self, script: Script, size: int, on_complete: Callable[["_Round"], None]) -> None:
        self.script, self.answers = script, list[Any]([None] * size)
        self._left, self._on_complete = itertools.count(size - 1, -1), on_complete

    def add(self, index: int, answer: object) -> None:
        self.answers[index] = answer
        if not next(self._left):
            self._on_complete(self)


class Relay:
    def __init__(
        self,
        db: Database,
        topology: Topology,
        connection: FleetConnection,
        on_receipt: Callable[[], None],
        say: Callable[[LogEntry], None],
        uptime: Callable[[], float],
    ) -> None:
        self._db, self._topology, self._connection = db, topology, connection
        self._on_receipt, self._say, self._uptime = on_receipt, say, uptime
        self.is_leaving = False  # it takes no more, so that another host can begin at once
        self._reader = Reader(db, _SOURCE, new_id(), uptime)
        self._held: dict[int, _Held] = {}  # by `seq`, until its fate is stored
        self._events: dict[str, deque[int]] = {}  # by name: those that wait for its script
        self._answered = deque[_Round]()
        self._fates: list[Fate] = []
        self._reported: set[str] = set()
        self._full_until: dict[str, float] = {}  # by queue
        self._resume_at = 0.0

    @property
    def in_flight(self) -> bool:
        return bool(self._held) or self._reader.is_reading

    @property
    def _is_full(self) -> bool:
        size = sum(len(held.entry.body) for held in self._held.values())
        return len(self._held) > 4 * _BATCH or size > MOST_BYTES

    def step(self, jobs: Sequence[JobSpec], *, has_messages: bool) -> bool:
        """It never waits for the broker. Says whether there is more to do at once."""
        while self._answered:
            answered = self._answered.popleft()
            self._advance(answered.script, answered.answers)
        has_settled = self._store_fates()
        may_take = has_messages and not (self._connection.problem or self.is_leaving)
        if not (may_take or self._held):
            self._reader.give_up()
            return False
        self._reader.keep()
        if not (may_take and self._reader.is_reading) or self._is_full or self._uptime() < self._resume_at:
            return False
        entries = outbox.take(self._db, _BATCH, but=list(self._held))
        self._start(entries, jobs)
        return bool(entries) or has_settled

    def _start(self, entries: list[Entry], jobs: Sequence[JobSpec]) -> None:
        subscribers = {job.event: list[str]() for job in jobs}
        for job in jobs:
            subscribers[job.event].append(job.name)
        scripts, unreadable = list[Script](), list[tuple[Entry, str]]()
        # Those that keep failing go last, since one that makes the broker close the channel takes the rest along.
        for entry in sorted(entries, key=lambda each: each.tries >= _TROUBLED):
            try:
                route, message = entry.message(self._topology, subscribers, time.time())
            except Unreadable as error:
                unreadable.append((entry, f"its row in the outbox cannot be read: {error}"))
                continue
            self._held[entry.seq] = _Held(entry, route, message)
            if entry.kind == "others" and self._has_a_full_queue(route):
                # That queue would refuse it again, so other apps would get one more copy at each try.
                self._fates.append(Fate(entry.seq, "refused"))
            elif entry.kind != "event":
                scripts.append(relay_whole(entry.seq, self._note_fate))
            elif entry.target in self._events:
                self._events[entry.target].append(entry.seq)
            else:
                scripts.append(self._relay_events(entry, route))
        for script in scripts:
            self._advance(script, None)
        self._bury(unreadable, jobs)

    def _has_a_full_queue(self, route: Route) -> bool:
        return any(self._uptime() < self._full_until.get(queue, 0) for queue in route.queues)

    def _relay_events(self, first: Entry, route: Route) -> Script:
        rows = self._events[first.target] = deque([first.seq])

        def script() -> Script:
            yield from relay_events(rows, route.queues, self._note_fate)
            del self._events[first.target]

        return script()

    def _advance(self, script: Script, answers: Any) -> None:
        try:
            while not (requests := script.send(answers)):
                answers = []
        except StopIteration:
            return
        asked = _Round(script, len(requests), self._note_answers)
        for index, request in enumerate(requests):
            if isinstance(request, Count):
                self._connection.count(request.queue, partial(asked.add, index))
                continue
            _, route, message = self._held[request.row]
            if request.only_to:
                route, message = to_subscriber(route, request.only_to), message.as_twin()
            self._connection.publish(route, message, partial(asked.add, index))

    def _note_answers(self, answered: _Round) -> None:
        self._answered.append(answered)
        self._on_receipt()

    def _note_fate(self, fate: Fate) -> None:
        self._fates.append(fate)
        entry = self._held[fate.row].entry
        if fate.receipt == "confirmed":
            self._reported.discard(entry.target)
            self._full_until.pop(entry.target, None)
        elif fate.receipt == "refused":
            queues = [entry.target] if entry.kind == "task" else fate.missed_by
            self._full_until |= dict.fromkeys(queues, self._uptime() + _FULL_FOR)
        else:
            self._resume_at = self._uptime() + _AFTER_LOSS
        if fate.receipt != "confirmed" and entry.tries >= _TROUBLED and entry.target not in self._reported:
            self._reported.add(entry.target)
            full = "its queue refuses it. If that is full, let its job catch up, or raise its limit"
            cause = full if fate.receipt == "refused" else "the broker does not confirm it"
            text = f"a message for {entry.target} waits in the outbox, since {cause}"
            self._say(LogEntry("store", text=text, level=logging.ERROR))

    def _store_fates(self) -> bool:
        """Says whether there were any."""
        if not self._fates:
            return False
        fates = [(self._held[fate.row].entry, fate) for fate in self._fates]
        outbox.remove(self._db, [entry for entry, fate in fates if fate.receipt == "confirmed"])
        outbox.narrow(self._db, [(entry, fate.missed_by) for entry, fate in fates if fate.missed_by])
        outbox.put_back(
            self._db, [entry for entry, fate in fates if fate.receipt != "confirmed" and not fate.missed_by]
        )
        for entry, _ in fates:
            del self._held[entry.seq]
        self._fates = []
        return True

    def _bury(self, unreadable: list[tuple[Entry, str]], jobs: Sequence[JobSpec]) -> None:
        """Makes each a dead letter: of its task, or under its event's name."""
        if not unreadable:
            return
        names, now = {job.queue: job.name for job in jobs}, time.time()
        dead = [
            letter_for(
                names.get(entry.target, entry.target)[:255],
                Envelope(entry.body, f"outbox-{entry.seq}-{entry.made}", int(now)),
                Outcome("rejected", cause),
                "",
                now,
            )
            for entry, cause in unreadable
        ]
        with self._db.transaction():
            letters.add(self._db, [(letter, False) for letter in dead])
            outbox.remove(self._db, [entry for entry, _ in unreadable])
        for letter in dead:
            self._say(LogEntry("dead", letter.job, letter.error, logging.ERROR, letter.message_id, 1))
