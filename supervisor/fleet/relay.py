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
from actors.store.database import Database
from actors.tracked import outbox
from actors.tracked.outbox import Entry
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
        self._awaited: dict[int, int] = {}  # by entry: how many of its messages have no receipt yet
        self._receipts = deque[tuple[Entry, Receipt]]()
        self._failed: dict[int, Receipt] = {}
        self._confirmed, self._unconfirmed = list[Entry](), list[Entry]()
        self._reported: set[str] = set()

    @property
    def in_flight(self) -> bool:
        return bool(self._awaited or self._confirmed)

    def step(self, jobs: Sequence[JobSpec], *, has_mail: bool) -> bool:
        """It never waits for the broker. Says whether there is more to do at once."""
        self._settle()
        if not has_mail or self._connection.problem or len(self._awaited) > 4 * _BATCH:
            return False
        subscribers, hooks = defaultdict[str, list[str]](list), [job.name for job in jobs if job.kind == "dead hook"]
        for job in jobs:
            subscribers[job.event].append(job.name)
        entries = outbox.take(self._db, self._topology.app, _BATCH)
        # Those that have failed before go last, since one that makes the broker close the channel takes the rest along.
        for entry in sorted((each for each in entries if each.seq not in self._awaited), key=lambda each: each.tries):
            try:
                messages = entry.messages(self._topology, subscribers, hooks, time.time())
            except Unreadable as error:
                self._report(entry, f"this release cannot read it: {error}. Upgrade this host")
                self._unconfirmed.append(entry)
                continue
            self._awaited[entry.seq] = len(messages)
            for route, message in messages:
                self._connection.publish(route, message, partial(self._add_receipt, entry))
        return len(entries) == _BATCH

    def _add_receipt(self, entry: Entry, receipt: Receipt) -> None:
        self._receipts.append((entry, receipt))
        self._on_receipt()

    def _settle(self) -> None:
        while self._receipts:
            entry, receipt = self._receipts.popleft()
            if receipt != "confirmed":
                self._failed[entry.seq] = receipt
            self._awaited[entry.seq] -= 1
            if self._awaited[entry.seq]:
                continue
            del self._awaited[entry.seq]
            if not (failure := self._failed.pop(entry.seq, None)):
                self._confirmed.append(entry)
                self._reported.discard(entry.target)
                continue
            self._unconfirmed.append(entry)
            if entry.tries >= _TROUBLED:
                full = "its queue refuses it. If that is full, let its job catch up, or raise its limit"
                self._report(entry, full if failure == "refused" else "the broker does not confirm it")
        outbox.remove(self._db, self._confirmed)
        self._confirmed = []
        outbox.put_back(self._db, self._unconfirmed)
        self._unconfirmed = []

    def _report(self, entry: Entry, cause: str) -> None:
        if entry.target not in self._reported:
            self._reported.add(entry.target)
            text = f"a message for {entry.target or 'the dead letters'} waits in the outbox, since {cause}"
            self._say(LogEntry("store", text=text, level=logging.ERROR))
