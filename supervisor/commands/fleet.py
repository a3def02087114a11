"""Asks an app's supervisors, on every host, through the heartbeat exchange."""

import contextlib
import queue
import time

from actors import App
from actors.broker.failures import BLOCKED
from actors.broker.messages import Message, new_id
from actors.errors import BrokerUnavailable
from actors.formats import Unreadable
from actors.protocol import fleet_messages as heartbeats
from actors.protocol.fleet_messages import Ask, Report
from actors.protocol.orders import Orders
from supervisor.commands.common import connect
from supervisor.fleet.connection import has_listeners
from supervisor.fleet.peers import SILENT

_PATIENCE = 3.0


class Fleet:
    def __init__(self, app: App) -> None:
        self.link, self._route = connect(app), app.topology.heartbeats
        self._reports = queue.SimpleQueue[Report]()
        self._deserted = not has_listeners(self.link, app.topology)
        self._absent: set[str] = set()
        self.link.listen(self._hear, self._route)

    def _hear(self, message: Message) -> None:
        with contextlib.suppress(Unreadable):
            if isinstance(report := heartbeats.unpack(message), Report):
                self._reports.put(report)

    def ask(self, orders: dict[str, Orders] | None = None) -> list[Report]:
        """Waits for every supervisor that the answers name, but not twice for one that has not answered."""
        if self._deserted:
            self._deserted = False
            return []
        ask, answers, expected = Ask(new_id(), orders or {}), dict[str, Report](), set[str]()
        self.link.cast(self._route, heartbeats.pack(ask))
        deadline = time.monotonic() + _PATIENCE
        while not (answers and expected - self._absent <= answers.keys()) and time.monotonic() < deadline:
            if self.link.blocked or self.link.problem:
                raise BrokerUnavailable(self.link.problem or BLOCKED)
            with contextlib.suppress(queue.Empty):
                if ask.id in (report := self._reports.get(timeout=0.05)).answers and not report.leaving:
                    answers[report.id] = report
                    expected.update(peer.id for peer in report.peers if peer.silent_for <= SILENT)
        self._absent = expected - answers.keys()
        return sorted(answers.values(), key=lambda report: (report.host, report.pid))
