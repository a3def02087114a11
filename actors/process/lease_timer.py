"""Kills this actor if a run outlives its lease, so that another actor can repeat the run without overlap."""

import functools
import threading

from actors.linux import KillTimer
from actors.protocol.run_table import RunTable

_NO_LEASE = 0  # as an end time, this disarms the kernel's timer


class LeaseTimer:
    """Keeps a kernel timer set to the earliest end among the actor's leases."""

    def __init__(self, runs: RunTable) -> None:
        self._runs = runs
        self._lock = threading.Lock()
        self._leases: dict[object, float] = {}

    @functools.cached_property
    def _timer(self) -> KillTimer:
        return KillTimer()

    def set(self, lease: object, ends: float | None) -> None:
        """Sets when a lease ends, as an uptime. Pass None once nothing runs under the lease."""
        with self._lock:
            if self._leases.get(lease) == ends:
                return
            if ends is None:
                del self._leases[lease]
            else:
                self._leases[lease] = ends
            first = min(self._leases.values(), default=_NO_LEASE)
            self._runs.set_lease_end(first)
            self._timer.set(first)
