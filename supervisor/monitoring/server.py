"""The HTTP server on the port that `--metrics` names. It serves the metrics, `/live`, `/ready` and `/status`."""

import contextlib
import socket
import socketserver
import threading
from collections.abc import Callable
from http import HTTPStatus
from typing import Protocol

import msgspec
from prometheus_client import CollectorRegistry, MetricsHandler

from actors.errors import PerennialError, UsageError
from actors.linux import uptime
from supervisor.monitoring import probes
from supervisor.monitoring.metrics import Metrics
from supervisor.monitoring.snapshot import Snapshot
from supervisor.text import safe, without_passwords

_STATUS_KEPT_FOR = 1.0  # requests for `/status` share one answer for this many seconds, since it asks every host
_PATHS = "/metrics, /live, /ready and /status"


class FleetStatus(Protocol):
    """What the `status` command prints with --json."""

    healthy: bool


class MonitoringServer(socketserver.ThreadingTCPServer):
    """Answers on threads of its own, from the main loop's latest snapshot, and so never holds that loop up."""

    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, host: str, port: int, ask_status: Callable[[], FleetStatus]) -> None:
        """`ask_status` may block. It is called by one thread at a time."""
        self.snapshot: Snapshot | None = None
        self.registry = CollectorRegistry()
        self.registry.register(Metrics(lambda: self.snapshot))
        self._shown_at = uptime()
        self._ask_status = ask_status
        self._asking = threading.Lock()
        self._status: FleetStatus | None = None
        self._status_at = 0.0
        try:
            self.address_family = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0]
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise UsageError(f"Cannot serve metrics on {host}:{port}: {error.strerror}. Change --metrics.") from None
        threading.Thread(target=self.serve_forever, args=(None,), name="metrics", daemon=True).start()

    def show(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._shown_at = uptime()

    @property
    def silent_for(self) -> float:
        """The seconds since the main loop last called `show`."""
        return uptime() - self._shown_at

    def fleet_status(self) -> FleetStatus:
        with self._asking:
            if self._status is None or uptime() > self._status_at + _STATUS_KEPT_FOR:
                self._status = self._ask_status()
                self._status_at = uptime()
            return self._status


class _Handler(MetricsHandler):
    server: MonitoringServer
    timeout = 10  # for a client that connects and sends nothing

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # a probe that has given up is no error of ours
            super().handle()

    def do_GET(self) -> None:
        server = self.server
        stuck = probes.why_not_live(server.silent_for)
        match self.path.partition("?")[0].rstrip("/"):
            case "/live":
                self._send_verdict(stuck)
            case "/ready":
                self._send_verdict(probes.why_not_ready(server.snapshot, server.silent_for))
            case "/status":
                self._send_status()
            case "" | "/metrics" if stuck or self.command == "HEAD":  # old figures would say that all is well
                self._send_verdict(stuck)
            case "" | "/metrics":
                self.registry = server.registry
                super().do_GET()
            case _:
                self._send(HTTPStatus.NOT_FOUND, f"There is no such page. This port has {_PATHS}.\n".encode())

    def do_HEAD(self) -> None:
        self.do_GET()

    def _send_status(self) -> None:
        try:
            status = self.server.fleet_status()
        except PerennialError as error:
            self._send_verdict([without_passwords(str(error))])
        else:
            code = HTTPStatus.OK if status.healthy else HTTPStatus.SERVICE_UNAVAILABLE
            self._send(code, msgspec.json.encode(status), "application/json")

    def _send_verdict(self, reasons: list[str]) -> None:
        text = "".join(f"{safe(reason)}\n" for reason in reasons) or "ok\n"
        self._send(HTTPStatus.SERVICE_UNAVAILABLE if reasons else HTTPStatus.OK, text.encode())

    def _send(self, code: HTTPStatus, body: bytes, content_type: str = "text/plain; charset=utf-8") -> None:
        self.send_response(code)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
