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

from actors.formats import Unreadable
from actors.messages.envelope import Envelope, Message, new_id
from actors.messages.topology import Route, Topology, to_subscriber
from actors.protocol.actor_messages import LogEntry
from actors.protocol.letters import letter_for
from actors.protocol.specs import JobSpec
from actors.retry import Outcome
from actors.store import letters, outbox
from actors.store.database import Database
from actors.store.outbox import Entry
from actors.store.readers import Reader
from actors.store.sql import MOST_BYTES
from actors.tracked.joins import log_entry_for
from supervisor.fleet.connection import FleetConnection
from supervisor.store_watch.relay_scripts import Count, Result, Script, relay_events, relay_whole

_BATCH = 200
_TROUBLED = 4  # after this many tries, a message is reported in the log
_AFTER_LOSS = 0.25  # after a lost message we pause this long, in case the connection has gone
# Seconds for which a queue counts as full after it refuses a message, unless it accepts one first. A refused row is
# retried sooner than this.
_FULL_FOR = 60.0
_SOURCE = ",outbox"  # the name under which hosts compete for the right to read the outbox. No job's name has a comma


class _Held(NamedTuple):
    """A row that has been read from the outbox, and is on its way to the broker."""

    entry: Entry
    route: Route
    message: Message


class _Round:
    """Collects the broker's answers to the requests that a script (see `relay_scripts.py`) has yielded together.

    Any thread may add an answer. The last one calls `on_complete`.
    """

    def __init__(self, script: Script, size: int, on_complete: Callable[["_Round"], None]) -> None:
        self.script = script
        self.answers = list[Any]([None] * size)
        self._left = itertools.count(size - 1, -1)
        self._on_complete = on_complete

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
        self._db = db
        self._topology = topology
        self._connection = connection
        self._on_receipt = on_receipt
        self._say = say
        self._uptime = uptime
        self.is_leaving = False  # set at a stop: take no more rows, so that another host can take over at once
        self._reader = Reader(db, _SOURCE, new_id(), uptime)
        self._held: dict[int, _Held] = {}  # by `seq`, until its result is stored
        self._events: dict[str, deque[int]] = {}  # by event name: the rows that its running script has yet to publish
        self._answered = deque[_Round]()
        self._results: list[Result] = []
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
        """Handles the broker's answers, and publishes the outbox's next batch.

        It never waits for the broker. Returns whether there is more to do at once.
        """
        while self._answered:
            answered = self._answered.popleft()
            self._advance(answered.script, answered.answers)
        has_settled = self._store_results()
        may_take = has_messages and not (self._connection.problem or self.is_leaving)
        if not (may_take or self._held):
            self._reader.give_up()
            return False
        self._reader.keep()  # takes or renews the right to be the one host that relays
        if not (may_take and self._reader.is_reading) or self._is_full or self._uptime() < self._resume_at:
            return False
        entries = outbox.take(self._db, _BATCH, but=list(self._held))
        self._start(entries, jobs)
        return bool(entries) or has_settled

    def _start(self, entries: list[Entry], jobs: Sequence[JobSpec]) -> None:
        subscribers = {job.event: list[str]() for job in jobs}
        for job in jobs:
            subscribers[job.event].append(job.name)
        scripts = list[Script]()
        unreadable = list[tuple[Entry, str]]()
        # Publish rows that keep failing last. If one makes the broker close the channel, all publishes after it are
        # lost.
        for entry in sorted(entries, key=lambda each: each.tries >= _TROUBLED):
            try:
                route, message = entry.message(self._topology, subscribers, time.time())
            except Unreadable as error:
                unreadable.append((entry, f"its row in the outbox cannot be read: {error}"))
                continue
            self._held[entry.seq] = _Held(entry, route, message)
            if entry.kind == "others" and self._has_a_full_queue(route):
                # This row repeats an event for other apps' subscribers, but one of our own subscribers' queues is full.
                # The publish would be refused again, and each try would give the other apps one more copy.
                self._results.append(Result(entry.seq, "refused"))
            elif entry.kind != "event":
                scripts.append(relay_whole(entry.seq, self._note_result))
            elif entry.target in self._events:
                self._events[entry.target].append(entry.seq)
            else:
                scripts.append(self._relay_events(entry, route))
        for script in scripts:
            self._advance(script, None)
        self._make_dead_letters(unreadable, jobs)

    def _has_a_full_queue(self, route: Route) -> bool:
        return any(self._uptime() < self._full_until.get(queue, 0) for queue in route.queues)

    def _relay_events(self, first: Entry, route: Route) -> Script:
        rows = self._events[first.target] = deque([first.seq])

        def script() -> Script:
            yield from relay_events(rows, route.queues, self._note_result)
            del self._events[first.target]

        return script()

    def _advance(self, script: Script, answers: Any) -> None:
        """Gives the script the answers that it waits for, and sends its next requests to the broker."""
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

    def _note_result(self, result: Result) -> None:
        self._results.append(result)
        entry = self._held[result.row].entry
        if result.receipt == "confirmed":
            self._reported.discard(entry.target)
            self._full_until.pop(entry.target, None)
        elif result.receipt == "refused":
            queues = [entry.target] if entry.kind == "task" else result.missed_by
            self._full_until |= dict.fromkeys(queues, self._uptime() + _FULL_FOR)
        else:
            self._resume_at = self._uptime() + _AFTER_LOSS
        if result.receipt != "confirmed" and entry.tries >= _TROUBLED and entry.target not in self._reported:
            self._reported.add(entry.target)
            full = "its queue refuses it. If that is full, let its job catch up, or raise its limit"
            cause = full if result.receipt == "refused" else "the broker does not confirm it"
            text = f"a message for {entry.target} waits in the outbox, since {cause}"
            self._say(LogEntry("store", text=text, level=logging.ERROR))

    def _store_results(self) -> bool:
        """Deletes the rows that were confirmed, and puts the others back. Returns whether there were any."""
        if not self._results:
            return False
        results = [(self._held[result.row].entry, result) for result in self._results]
        outbox.remove(self._db, [entry for entry, result in results if result.receipt == "confirmed"])
        outbox.narrow(self._db, [(entry, result.missed_by) for entry, result in results if result.missed_by])
        outbox.put_back(
            self._db, [entry for entry, result in results if result.receipt != "confirmed" and not result.missed_by]
        )
        for entry, _ in results:
            del self._held[entry.seq]
        self._results = []
        return True

    def _make_dead_letters(self, unreadable: list[tuple[Entry, str]], jobs: Sequence[JobSpec]) -> None:
        """Replaces unreadable rows of the outbox with dead letters, each under the name of its task or event."""
        if not unreadable:
            return
        names = {job.queue: job.name for job in jobs}
        now = time.time()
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
            self._say(log_entry_for(letter))
