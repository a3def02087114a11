"""A thread for checks that wait for the broker: it counts queues, probes the timer queues and finds deleted queues."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable

from actors.broker.connection import Connection
from actors.errors import BrokerUnavailable
from actors.linux import uptime
from actors.messages.envelope import Message
from actors.messages.topology import Topology
from actors.protocol.actor_messages import LogEntry
from supervisor.broker_watch import stalls
from supervisor.broker_watch.catch_all import CatchAll
from supervisor.broker_watch.deleted_queues import DeletedQueues
from supervisor.broker_watch.timer_queues import TimerQueues
from supervisor.fleet.connection import FleetConnection

_COUNTED_AT_ONCE = 50
_NOTICE_LASTS = 600.0


class _Notices:
    """Logs findings about the broker, each at most once in `_NOTICE_LASTS`. Any thread may use it."""

    def __init__(self, say: Callable[[LogEntry], None]) -> None:
        self._say = say
        self._logged: dict[str, tuple[float, bool]] = {}  # by text: when, and whether work was lost

    def add(self, text: str, is_loss: bool) -> None:
        if text not in self._recent():
            self._logged = {**self._recent(), text: (uptime(), is_loss)}
            self._say(LogEntry("broker", text=text, level=logging.ERROR if is_loss else logging.WARNING))

    def _recent(self) -> dict[str, tuple[float, bool]]:
        return {text: entry for text, entry in self._logged.items() if uptime() < entry[0] + _NOTICE_LASTS}

    @property
    def losses(self) -> list[str]:
        """The recent findings that report lost work."""
        return [text for text, (_, is_loss) in self._recent().items() if is_loss]


class BrokerChecks:
    # These two objects are made anew for each connection.
    _timer_queues: TimerQueues
    _catch_all: CatchAll

    def __init__(
        self, fleet: FleetConnection, topology: Topology, me: str, host: str, say: Callable[[LogEntry], None]
    ) -> None:
        """`me` is this supervisor's id. `say` is called on other threads."""
        # The main loop sets `task_queues` and `queues_to_count`.
        self.task_queues: dict[str, str] = {}  # the names of this host's tasks and subscribers, by queue
        self.queues_to_count: list[str] = []
        self.queue_lengths: dict[str, int] = {}
        self._fleet = fleet
        self._topology = topology
        self._me = me
        self._host = host
        self._notices = _Notices(say)
        self._deleted_queues = DeletedQueues(topology, self._notices.add)
        self._stalled_queues: list[str] = []
        self._stall_warning = ""
        self._next_probe = -math.inf

    def start(self) -> None:
        threading.Thread(target=self._run, name="broker checks", daemon=True).start()

    # For the main loop

    @property
    def stalled_queues(self) -> list[str]:
        """The timer queues whose probes have stopped coming back. During an outage we cannot tell, so it is empty."""
        return [] if self._fleet.problem else self._stalled_queues

    @property
    def stall_warning(self) -> str:
        """A warning that names the stalled timer queues and the likely cause."""
        return "" if self._fleet.problem else self._stall_warning

    @property
    def probes_in_flight(self) -> int:
        return self._timer_queues.probes_in_flight if self._fleet.current else 0

    @property
    def warnings(self) -> list[str]:
        """Warnings about stuck timers and lost work. Any of them makes `status` unhealthy."""
        return [warning for warning in (self.stall_warning, *self._notices.losses) if warning]

    # For the fleet's connection

    def attach(self, connection: Connection) -> None:
        self._timer_queues = TimerQueues(connection, self._topology, self._me)
        self._catch_all = CatchAll(connection, self._topology, self._host, lambda: self.task_queues, self._notices.add)

    def hear_probe(self, probe: Message) -> None:
        self._timer_queues.hear(probe)

    # On its own thread

    def _run(self) -> None:
        uncounted: list[str] = []
        last_connection: Connection | None = None
        while not self._fleet.is_closing:
            time.sleep(1)
            uncounted = uncounted or list(self.queues_to_count)
            batch, uncounted = uncounted[:_COUNTED_AT_ONCE], uncounted[_COUNTED_AT_ONCE:]
            connection = self._fleet.current
            if connection is not last_connection:
                last_connection = connection
                self._next_probe = -math.inf
            if not connection:
                self.queue_lengths = {}
            elif connection.blocked:
                self._timer_queues.forgive_silence()
            else:
                with contextlib.suppress(BrokerUnavailable):  # the fleet's thread notices, and reconnects
                    self._check(connection, batch)

    def _check(self, connection: Connection, queues_to_count: list[str]) -> None:
        self._catch_all.step()
        self._update_stalls(connection)
        if uptime() > self._next_probe:
            self._next_probe = uptime() + stalls.PROBE_EVERY
            self._timer_queues.probe()
            queues_with_work = [*self._topology.timer_queues(), self._topology.dead.queue, *self.task_queues]
            self._deleted_queues.check(connection, queues_with_work)
        for queue in queues_to_count:
            self.queue_lengths[queue] = _length_of(queue, connection)

    def _update_stalls(self, connection: Connection) -> None:
        stalled = self._timer_queues.stalled
        if stalled == self._stalled_queues:
            return
        if stalled:
            backlogs = {queue: _length_of(queue, connection) for queue in self.task_queues}
            self._stall_warning = stalls.describe(stalled, backlogs)
        else:
            self._stall_warning = ""
        self._stalled_queues = stalled


def _length_of(queue: str, connection: Connection) -> int:
    counted = connection.count(queue, fatal=False)
    return counted[0] if counted else 0
