"""Logs when the broker comes and goes, and keeps the private broker running."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

from actors.errors import BrokerRefused
from actors.protocol.actor_messages import LogEntry
from supervisor.fleet.connection import FleetConnection

if TYPE_CHECKING:
    from supervisor.private_broker.broker import PrivateBroker

_REMINDER = 60.0


class BrokerWatch:
    def __init__(
        self, connection: FleetConnection, private: "PrivateBroker | None", say: Callable[[LogEntry], None]
    ) -> None:
        self.private, self._connection, self._say = private, connection, say
        self.ever_connected = False
        self._state, self._said = "connecting", 0.0
        self._stalled: list[str] = []

    @property
    def has_answered(self) -> bool:
        """Whether the first attempt to connect has ended: we are connected, or the broker is down and we wait."""
        return self._state != "connecting"

    @property
    def label(self) -> str:
        connection = self._connection.current
        return f"{'private, ' if self.private else ''}{connection.address}" if connection else ""

    @property
    def problem(self) -> str:
        return (
            "the private broker is starting" if self.private and not self.ever_connected else self._connection.problem
        )

    def tend(self) -> None:
        if self.private and (news := self.private.tend()):
            self._say(LogEntry("broker", text=news))

    def follow(self, now: float) -> None:
        """Logs changes in the connection. A refused login ends the supervisor at the start, and later is an outage."""
        connection, trouble, problem = self._connection.current, self._connection.trouble, self._connection.problem
        if isinstance(trouble, BrokerRefused) and not (self.ever_connected or self.private):
            raise trouble
        if not problem:
            self._follow_timers(self._connection.stalled)
        state = "up" if not problem else "blocked" if connection else "down" if trouble else "connecting"
        if state == "connecting" or (state == self._state and (not problem or now < self._said + _REMINDER)):
            return
        if connection and not problem:
            self.ever_connected = True
            self._say(LogEntry("broker", text=f"connected to {connection.address}"))
        elif self.private and not self.ever_connected:
            self._say(LogEntry("broker", text="waiting for the private node to start"))
        else:
            self._say(LogEntry("broker", text=f"{problem}; waiting for it", level=logging.WARNING))
        self._state, self._said = state, now

    def _follow_timers(self, stalled: list[str]) -> None:
        if set(stalled) - set(self._stalled):
            self._say(LogEntry("broker", text=self._connection.stall, level=logging.ERROR))
        elif self._stalled and not stalled:
            self._say(LogEntry("broker", text="timers are no longer known to be stuck"))
        self._stalled = stalled
