"""Moves the outbox's messages to the broker, and deletes each only after its confirm."""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from functools import partial

from actors.broker.confirms import Receipt
from actors.broker.topology import Topology
from actors.formats import Unreadable
from actors.protocol.actor_messages import LogEntry
from actors.protocol.specs import JobSpec
from actors.store import outbox
from actors.store.database import Database
from actors.store.outbox import Entry
from actors.store.sql import MOST_BYTES
from supervisor.fleet.connection import FleetConnection

_BATCH = 200
_TROUBLED = 4  # tries, after which a message is reported


class Relay:
    def __init__(
        self,
        db: Database,
        topology: Topology,
        connection: FleetConnection,
        on_receipt: Callable[[], None],
        say: Callable[[LogEntry], None],
    ) -> None:
        self._db, self._topology, self._connection, self._on_receipt, self._say = (
            db,
            topology,
            connection,
            on_receipt,
            say,
        )
        self._awaited: dict[int, int] = {}  # the size of each entry that has no receipt yet
        self._receipts = deque[tuple[Entry, Receipt]]()
        self._confirmed, self._unconfirmed = list[Entry](), list[Entry]()
        self._reported: set[str] = set()

    @property
    def in_flight(self) -> bool:
        return bool(self._awaited or self._confirmed)

    @property
    def _is_full(self) -> bool:
        return len(self._awaited) > 4 * _BATCH or sum(self._awaited.values()) > 2 * MOST_BYTES

    def step(self, jobs: Sequence[JobSpec], *, has_messages: bool) -> bool:
        """It never waits for the broker. Says whether there is more to do at once."""
        self._settle()
        if not has_messages or self._connection.problem or self._is_full:
            return False
        subscribers = defaultdict[str, list[str]](list)
        for job in jobs:
            subscribers[job.event].append(job.name)
        entries = outbox.take(self._db, _BATCH)
        # Those that have failed before go last, since one that makes the broker close the channel takes the rest along.
        for entry in sorted((each for each in entries if each.seq not in self._awaited), key=lambda each: each.tries):
            try:
                route, message = entry.message(self._topology, subscribers, time.time())
            except Unreadable as error:
                self._report(entry, f"this release cannot read it: {error}. Upgrade this host")
                self._unconfirmed.append(entry)
                continue
            self._awaited[entry.seq] = len(entry.body)
            self._connection.publish(route, message, partial(self._add_receipt, entry))
        return bool(entries)

    def _add_receipt(self, entry: Entry, receipt: Receipt) -> None:
        self._receipts.append((entry, receipt))
        self._on_receipt()

    def _settle(self) -> None:
        while self._receipts:
            entry, receipt = self._receipts.popleft()
            del self._awaited[entry.seq]
            if receipt == "confirmed":
                self._confirmed.append(entry)
                self._reported.discard(entry.target)
                continue
            self._unconfirmed.append(entry)
            if entry.tries >= _TROUBLED:
                full = "its queue refuses it. If that is full, let its job catch up, or raise its limit"
                self._report(entry, full if receipt == "refused" else "the broker does not confirm it")
        outbox.remove(self._db, self._confirmed)
        self._confirmed = []
        outbox.put_back(self._db, self._unconfirmed)
        self._unconfirmed = []

    def _report(self, entry: Entry, cause: str) -> None:
        if entry.target not in self._reported:
            self._reported.add(entry.target)
            text = f"a message for {entry.target} waits in the outbox, since {cause}"
            self._say(LogEntry("store", text=text, level=logging.ERROR))
