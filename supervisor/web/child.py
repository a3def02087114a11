"""Keeps the `web` command running as a supervisor's child, for `--web`.

The pages are served by that other process, so no request can stall the supervisor.
"""

import logging
import os
import sys
import time
from pathlib import Path

import msgspec

from actors.durations import show
from actors.linux import uptime
from actors.protocol.actor_messages import LogEntry
from actors.protocol.specs import AppSpec
from actors.settings import Settings, state_folder
from supervisor.config import location_of
from supervisor.monitoring.logs import log
from supervisor.processes import launch
from supervisor.processes.child import Child
from supervisor.processes.poller import Output, Poller
from supervisor.processes.pool_rules import Backoff
from supervisor.web.options import WebOptions, check_installed
from supervisor.web.tokens import Token

# As for a template, our folder goes last in sys.path, for a checkout that is not installed.
_BOOT = "import sys; sys.path.append(sys.argv.pop(1)); import supervisor.__main__"


class _Line(msgspec.Struct):
    """A line of the child's JSON log."""

    level: str
    message: str
    traceback: str | None = None


class WebChild:
    def __init__(self, options: WebOptions, app: AppSpec, poller: Poller) -> None:
        """Raises `UsageError` for what would keep the child from ever starting."""
        check_installed()
        options.listen().close()
        self._url = options.url()
        self._token = Token.load()
        words = [app.name, "web", "--json", f"--listen={options.address}", *["--read-only"] * options.read_only]
        self._command = [sys.executable, "-P", "-c", _BOOT, str(Path(__file__).parents[2]), *words]
        # The broker and the store go in the environment, since `ps` would show a password on the command line.
        settings = {
            "AMQP_URL": Settings.of(app).broker,
            "STORE_URL": location_of(app),
            "STATE_DIRECTORY": state_folder(),
        }
        self._environment = launch.environment() | {name: str(value) for name, value in settings.items() if value}
        self._output = Output(poller, _relay)
        self._backoff = Backoff()
        self._child: Child | None = None
        self._started_at = 0.0

    def link(self) -> str:
        """A link that signs its reader in, for the live view."""
        return self._token.link(self._url, time.time())

    def keep_running(self) -> None:
        if self._child and (status := self._child.status) is not None:
            self._child.kill()
            self._child = None
            self._output.drain()
            self._note_death(f"ended with status {status}", ran_for=uptime() - self._started_at)
        if not self._child and uptime() >= self._backoff.not_before:
            try:
                self._child = Child(self._command, os.dup(self._output.writer), env=self._environment)
                self._started_at = uptime()
            except OSError as error:
                self._note_death(f"could not start: {error.strerror}", ran_for=0)

    def _note_death(self, cause: str, ran_for: float) -> None:
        wait = self._backoff.died(uptime(), ran_for, cause, of_a_run=False)
        text = f"the web view {cause}, and starts again {f'in {show(wait)}' if wait else 'now'}"
        log(LogEntry("web", text=text, level=logging.WARNING))

    def close(self) -> None:
        if self._child:
            self._child.kill()
        self._output.close()
        os.close(self._output.writer)


def _relay(text: str) -> None:
    """Logs a line of the child's output as the supervisor's own, so that it takes the supervisor's format."""
    try:
        line = msgspec.json.decode(text, type=_Line)
    except msgspec.DecodeError:
        line = _Line("WARNING", text)
    level = logging.getLevelNamesMapping().get(line.level, logging.WARNING)
    log(LogEntry("web", text=line.message, level=level, traceback=line.traceback or ""))
