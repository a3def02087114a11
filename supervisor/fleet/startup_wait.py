"""Decides which jobs may not start yet.

The other hosts must be heard first, because a job may have been paused, or they may use another store.
"""

from collections.abc import Iterable

from actors.protocol.actor_messages import STARTING
from actors.protocol.specs import JobSpec
from supervisor.fleet.peers import Peers

_WAIT_FOR_PEERS = 1.0
_WAIT_FOR_ORDERS = 20.0  # a dead host may hold them, until the broker misses its heartbeats


class StartupWait:
    def __init__(self, peers: Peers) -> None:
        # When this host began to use its store, by the wall clock, and the store's id.
        self.store: tuple[float, str] | None = None
        self._peers, self._store_at = peers, 0.0
        self._connected_at: float | None = None

    def note_store(self, identity: str, wall: float, now: float) -> bool:
        """Says whether the store differs from the one that we knew."""
        if news := bool(identity) and (not self.store or self.store[1] != identity):
            self.store, self._store_at = (wall, identity), now
        return news

    def reasons(
        self,
        jobs: Iterable[JobSpec],
        now: float,
        *,
        connected: bool,
        broker_is_down: bool,
        has_peers: bool,
        orders_unread: bool,
    ) -> dict[str, str]:
        """Why each held job must wait. `has_peers` says whether anyone was listening when we first connected."""
        if self._connected_at is None and connected:
            self._connected_at = now
        wait = _WAIT_FOR_ORDERS if orders_unread else _WAIT_FOR_PEERS if has_peers and not self._peers else 0
        unheard = self._connected_at is None or now < self._connected_at + wait
        keyed = ""
        if not self.store or (self._peers and now < self._store_at + _WAIT_FOR_PEERS / 2):
            keyed = STARTING
        elif host := self._peers.with_another_store(self.store, now):
            keyed = f"{host} uses another store for this app, so keys could run twice. Give every host the same store"
        reasons = {}
        for job in jobs:
            if unheard and not ((job.kind == "spare line" or job.is_tracked) and broker_is_down):
                reasons[job.name] = STARTING
            elif job.keyed and keyed:
                reasons[job.name] = keyed
        return reasons
