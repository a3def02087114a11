"""Decides which jobs must wait before they take work.

A host that has just started first listens to the others. A job may have been paused while this host was down. Or the
others may use a different store, and a keyed job could then run the same key twice.
"""

import math
from collections.abc import Iterable

from actors.protocol.actor_messages import STARTING
from actors.protocol.specs import JobSpec
from supervisor.fleet.peers import Peers

_WAIT_FOR_PEERS = 1.0
_WAIT_FOR_ORDERS = 20.0  # a dead host may hold the message with the orders, until the broker misses its heartbeats
_WAIT_FOR_OBJECTIONS = 0.5  # seconds in which a host that uses another store can answer our report


class StartupWait:
    def __init__(self, peers: Peers) -> None:
        # When this host began to use its store, by the wall clock, and the store's id.
        self.store: tuple[float, str] | None = None
        self._peers = peers
        self._store_known_at = 0.0
        self._first_connected_at = math.inf

    def note_connected(self, now: float) -> None:
        self._first_connected_at = min(self._first_connected_at, now)

    def note_store(self, identity: str, wall: float, now: float) -> bool:
        """Records the id of the store that an actor has opened, if any. Returns whether the id has changed."""
        if not identity or (self.store and self.store[1] == identity):
            return False
        self.store = wall, identity
        self._store_known_at = now
        return True

    def reasons(
        self, jobs: Iterable[JobSpec], now: float, *, broker_is_down: bool, has_peers: bool, orders_unread: bool
    ) -> dict[str, str]:
        """Maps each job that must wait to the reason.

        `has_peers` is whether anyone listened when we first connected.
        """
        if orders_unread:
            wait = _WAIT_FOR_ORDERS
        elif has_peers and not self._peers:
            wait = _WAIT_FOR_PEERS
        else:
            wait = 0
        is_still_listening = now < self._first_connected_at + wait
        reason_if_keyed = self._reason_if_keyed(now)
        reasons = {}
        for job in jobs:
            needs_no_broker = job.kind == "spare line" or job.is_tracked
            if is_still_listening and not (needs_no_broker and broker_is_down):
                reasons[job.name] = STARTING
            elif job.keyed and reason_if_keyed:
                reasons[job.name] = reason_if_keyed
        return reasons

    def _reason_if_keyed(self, now: float) -> str:
        if not self.store or (self._peers and now < self._store_known_at + _WAIT_FOR_OBJECTIONS):
            return STARTING
        if host := self._peers.with_another_store(self.store, now):
            return f"{host} uses another store for this app, so keys could run twice. Give every host the same store"
        return ""
