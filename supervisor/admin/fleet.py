"""Sends status requests and orders to an app's supervisors, on every host, through the heartbeat exchange."""

import contextlib
import math
import queue
import threading
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from actors.broker.connection import Connection
from actors.broker.connector import Connector
from actors.broker.failures import BLOCKED
from actors.broker.publisher import Publisher
from actors.definitions import AppDefinition
from actors.errors import BrokerUnavailable, UsageError
from actors.formats import Unreadable
from actors.messages.envelope import Message, new_id
from actors.messages.topology import Route
from actors.protocol import fleet_messages
from actors.protocol.fleet_messages import FleetMessage, HostReport, StatusRequest
from actors.protocol.orders import Orders
from actors.protocol.runs_under_way import RunsQuery
from supervisor.admin.broker import connection_name
from supervisor.fleet.connection import has_listeners
from supervisor.fleet.peers import SILENT

_PATIENCE = 3.0
_RECENT = 10.0  # seconds for which `recent` repeats an answer


class Answer(NamedTuple):
    """The outcome of one status request."""

    reports: list[HostReport]
    trouble: str = ""  # why the broker could not be asked, if so
    at: float = -math.inf  # by the monotonic clock


class Fleet:
    """The app's supervisors, as an operator reaches them. It is thread-safe, and reconnects after a failure.

    It has a connection of its own. Asking is a publish, which during an alarm would block the one that sends share.
    """

    def __init__(self, app: AppDefinition) -> None:
        self._topology = app.topology
        self._connector = Connector(app.settings)
        self._connector.name = connection_name()
        self._asking = threading.RLock()  # two requests at once would each take the other's listener for a supervisor
        self._latest = Answer([])
        self._given_up: dict[str, float] = {}  # by id, when we last waited in vain for a supervisor

    def connection(self) -> Connection:
        return self._connector.connection()

    def close(self) -> None:
        self._connector.close()

    def send(self, messages: Iterable[tuple[Route, Message]]) -> None:
        """Publishes the messages, and waits for the broker's confirms."""
        Publisher(self._connector).send(messages)

    def ask(self, orders: dict[str, Orders] | None = None) -> list[HostReport]:
        """Sends a status request, with any orders, and returns the supervisors' reports."""
        began = time.monotonic()
        with self._asking:
            if self._latest.trouble and self._latest.at > began:  # it has failed for another thread while we waited
                raise BrokerUnavailable(self._latest.trouble)
            try:
                reports = self._collect(StatusRequest(new_id(), orders or {})) if self._has_listeners() else []
            except BrokerUnavailable as error:
                self._latest = Answer([], str(error), time.monotonic())
                raise
            self._latest = Answer(reports, "", time.monotonic())
            return reports

    def ask_for_runs(self, query: RunsQuery) -> list[HostReport]:
        """Returns reports that have the runs under way, in place of the jobs' status."""
        with self._asking:
            return self._collect(StatusRequest(new_id(), runs=query)) if self._has_listeners() else []

    def recent(self, within: float = _RECENT) -> Answer:
        """The latest answer, or a new one if that is old. It does not raise, so that work on the store can go on."""

        def is_old() -> bool:
            return time.monotonic() > self._latest.at + (_RECENT if self._latest.trouble else within)

        if is_old():
            with self._asking, contextlib.suppress(BrokerUnavailable):
                if is_old():
                    try:
                        self.ask()
                    except UsageError as error:
                        return Answer([], str(error))
        return self._latest

    def _has_listeners(self) -> bool:
        connection = self.connection()
        _check(connection)
        # Asking would declare the exchange, and a mistyped app name must leave nothing in the broker.
        if not connection.has_exchange(self._topology.heartbeats.exchange):
            return False
        return has_listeners(connection, self._topology)

    @contextlib.contextmanager
    def listening(self) -> Iterator[queue.SimpleQueue[FleetMessage]]:
        """Collects what supervisors say during the block.

        Keep the block short. Commands, senders and starting supervisors all take any listener for a supervisor.
        """
        heard = queue.SimpleQueue[FleetMessage]()

        def hear(message: Message) -> None:
            with contextlib.suppress(Unreadable):
                heard.put(fleet_messages.unpack(message))

        with self._asking:
            connection = self.connection()
            _check(connection)
            stop = connection.listen(hear, self._topology.heartbeats)
            try:
                yield heard
            finally:
                with contextlib.suppress(BrokerUnavailable):
                    stop()

    def tell(self, message: FleetMessage) -> None:
        self.connection().cast(self._topology.heartbeats, fleet_messages.pack(message))

    def _collect(self, request: StatusRequest) -> list[HostReport]:
        """Sends the request, and waits for the reports.

        Each report names the other supervisors that its sender knows. We wait for those too, except any that we have
        waited for in vain, and that nobody has heard from since.
        """
        answers: dict[str, HostReport] = {}
        known: set[str] = set()
        expected: set[str] = set()
        with self.listening() as heard:
            connection = self.connection()
            self.tell(request)
            deadline = time.monotonic() + _PATIENCE
            while not (answers and expected <= answers.keys()) and time.monotonic() < deadline:
                _check(connection)
                try:
                    report = heard.get(timeout=0.05)
                except queue.Empty:
                    continue
                if isinstance(report, HostReport) and request.id in report.answers and not report.leaving:
                    answers[report.id] = report
                    for peer in (peer for peer in report.peers if peer.silent_for <= SILENT):
                        known.add(peer.id)
                        if time.monotonic() - peer.silent_for > self._given_up.get(peer.id, -math.inf):
                            expected.add(peer.id)
        self._given_up = {id: time.monotonic() if id in expected else self._given_up[id] for id in known - set(answers)}
        return sorted(answers.values(), key=lambda report: (report.host, report.pid))


def _check(connection: Connection) -> None:
    if connection.blocked or connection.problem:
        raise BrokerUnavailable(connection.problem or BLOCKED)
