"""Sends status requests and orders to an app's supervisors, on every host, through the heartbeat exchange."""

import contextlib
import queue
import time

from actors import App
from actors.broker.connection import Connection
from actors.broker.failures import BLOCKED
from actors.errors import BrokerUnavailable
from actors.formats import Unreadable
from actors.messages.envelope import Message, new_id
from actors.protocol import fleet_messages
from actors.protocol.fleet_messages import HostReport, StatusRequest
from actors.protocol.orders import Orders
from supervisor.commands.broker import connect
from supervisor.fleet.connection import has_listeners
from supervisor.fleet.peers import SILENT

_PATIENCE = 3.0


class Fleet:
    def __init__(self, app: App, connection: Connection | None = None) -> None:
        self.connection = connection or connect(app)
        self._route = app.topology.heartbeats
        self._reports = queue.SimpleQueue[HostReport]()
        self._nobody_listens = not has_listeners(self.connection, app.topology)
        self._absent: set[str] = set()  # the supervisors that did not answer the previous request
        self._is_listening = False

    def _hear(self, message: Message) -> None:
        with contextlib.suppress(Unreadable):
            if isinstance(report := fleet_messages.unpack(message), HostReport):
                self._reports.put(report)

    def ask(self, orders: dict[str, Orders] | None = None) -> list[HostReport]:
        """Sends a status request, with any orders, and returns the supervisors' reports.

        Each report names the other supervisors that its sender knows. We wait for those too, except any that did not
        answer the previous request.
        """
        if self._nobody_listens:
            self._nobody_listens = False
            return []
        # Start listening as late as possible. Other commands mistake any listener for a supervisor, and wait for its
        # answer.
        if not self._is_listening:
            self.connection.listen(self._hear, self._route)
            self._is_listening = True
        request = StatusRequest(new_id(), orders or {})
        answers: dict[str, HostReport] = {}
        expected: set[str] = set()
        self.connection.cast(self._route, fleet_messages.pack(request))
        deadline = time.monotonic() + _PATIENCE
        while not (answers and expected - self._absent <= answers.keys()) and time.monotonic() < deadline:
            if self.connection.blocked or self.connection.problem:
                raise BrokerUnavailable(self.connection.problem or BLOCKED)
            with contextlib.suppress(queue.Empty):
                report = self._reports.get(timeout=0.05)
                if request.id in report.answers and not report.leaving:
                    answers[report.id] = report
                    expected.update(peer.id for peer in report.peers if peer.silent_for <= SILENT)
        self._absent = expected - answers.keys()
        return sorted(answers.values(), key=lambda report: (report.host, report.pid))
