"""Logs when the broker comes and goes, and keeps the private broker running. The main loop calls it."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

from actors.errors import BrokerRefused
from actors.protocol.actor_messages import LogEntry
from supervisor.broker_watch.checks import BrokerChecks
from supervisor.fleet.connection import FleetConnection

if TYPE_CHECKING:
    from supervisor.private_broker.broker import PrivateBroker

_State = Literal["connecting", "up", "blocked", "down"]
_REPEAT_WARNING_AFTER = 60.0


class BrokerWatch:
    def __init__(
        self,
        connection: FleetConnection,
        checks: BrokerChecks,
        private: "PrivateBroker | None",
        say: Callable[[LogEntry], None],
    ) -> None:
        self.ever_connected = False
        self._connection = connection
        self._checks = checks
        self._private = private
        self._say = say
        self._logged_state: _State = "connecting"
        self._logged_at = 0.0
        self._logged_stalls: list[str] = []

    @property
    def has_answered(self) -> bool:
        """Whether the first attempt to connect has ended: we are connected, or the broker is down and we wait."""
        return self._logged_state != "connecting"

    @property
    def label(self) -> str:
        if not (connection := self._connection.current):
            return ""
        return f"private, {connection.address}" if self._private else str(connection.address)

    @property
    def problem(self) -> str:
        return "the private broker is starting" if self._is_private_broker_starting else self._connection.problem

    @property
    def _is_private_broker_starting(self) -> bool:
        return bool(self._private) and not self.ever_connected

    def keep_private_broker_running(self) -> None:
        if self._private and (news := self._private.keep_running()):
            self._say(LogEntry("broker", text=news))

    def leave_private_broker(self) -> None:
        if self._private:
            self._private.leave()

    def log_changes(self, now: float) -> None:
        """Logs that the broker has come up, gone down or blocked us, and repeats the warning while a problem lasts.

        It raises if the very first login is refused, which ends the supervisor. A later refusal counts as an outage.
        """
        # Read each attribute only once, since the connection's thread may change it at any time.
        connection = self._connection.current
        trouble = self._connection.trouble
        problem = self._connection.problem
        if isinstance(trouble, BrokerRefused) and not (self.ever_connected or self._private):
            raise trouble
        state: _State
        if not problem:
            state = "up"
            self._log_stalls()
        elif connection:
            state = "blocked"
        elif trouble:
            state = "down"
        else:
            return
        is_reminder_due = bool(problem) and now >= self._logged_at + _REPEAT_WARNING_AFTER
        if state == self._logged_state and not is_reminder_due:
            return
        if connection and not problem:
            self.ever_connected = True
            self._say(LogEntry("broker", text=f"connected to {connection.address}"))
        elif self._is_private_broker_starting:
            self._say(LogEntry("broker", text="waiting for the private node to start"))
        else:
            self._say(LogEntry("broker", text=f"{problem}; waiting for it", level=logging.WARNING))
        self._logged_state = state
        self._logged_at = now

    def _log_stalls(self) -> None:
        stalled = self._checks.stalled_queues
        if set(stalled) - set(self._logged_stalls):
            self._say(LogEntry("broker", text=self._checks.stall_warning, level=logging.ERROR))
        elif self._logged_stalls and not stalled:
            self._say(LogEntry("broker", text="timers are no longer known to be stuck"))
        self._logged_stalls = stalled
