"""What a handler can ask about its run, and how it can end it."""

import threading
from collections.abc import Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from types import MappingProxyType
from typing import Any

from actors.durations import Duration, seconds
from actors.errors import UsageError

STOPPING = threading.Event()


class Run:
    """One attempt at a slot or a message."""

    __slots__ = ("_arguments", "_due", "_headers", "_sent", "attempt", "id", "key", "name")

    def __init__(
        self,
        name: str,
        id: str,
        attempt: int,
        due: float | None = None,
        key: str | None = None,
        sent: float | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.name, self.id, self.attempt, self._due, self.key = name, id, attempt, due, key
        self._sent, self._headers = sent, headers
        self._arguments: Mapping[str, Any] | None = None

    @property
    def arguments(self) -> Mapping[str, Any]:
        """By name, as the handler gets them. Those left to their defaults are not among them."""
        return MappingProxyType(self._arguments or {})

    @property
    def headers(self) -> Mapping[str, str]:
        """From `on_send`, or another producer's own text headers."""
        return MappingProxyType(self._headers or {})

    @property
    def sent(self) -> datetime | None:
        """When the message was first sent, in UTC and to the second."""
        return None if self._sent is None else datetime.fromtimestamp(self._sent, UTC)

    @property
    def due(self) -> datetime | None:
        """A loop's slot, in UTC."""
        return None if self._due is None else datetime.fromtimestamp(self._due, UTC)

    @property
    def stopping(self) -> bool:
        """Whether this actor has been asked to stop, so that a long run can end early."""
        return STOPPING.is_set()

    def __repr__(self) -> str:
        return f"Run(name={self.name!r}, id={self.id!r}, attempt={self.attempt})"


RUN: ContextVar[Run | None] = ContextVar("run", default=None)


def current() -> Run:
    """The run that this code is part of."""
    if (run := RUN.get()) is None:
        raise UsageError("current() works only inside a run. To call a handler in a test, use actors.testing.")
    return run


class Stop(Exception):
    """Ends a task with no retry, or stops a loop until someone resumes it."""


class Reject(Exception):
    """Fails the run with no retry."""


class Snooze(Exception):
    """Runs the same work again after a while, without spending an attempt."""

    def __init__(self, duration: Duration) -> None:
        super().__init__(duration)
        self.seconds = seconds(duration, "Snooze's duration", least=0)
