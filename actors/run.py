"""What a handler can ask about its run, and how it can end it."""

import threading
from contextvars import ContextVar
from datetime import UTC, datetime

from actors.durations import Duration, seconds
from actors.errors import UsageError

STOPPING = threading.Event()


class Run:
    """One attempt at a slot or a message."""

    __slots__ = ("_due", "attempt", "id", "key", "name")

    def __init__(self, name: str, id: str, attempt: int, due: float | None = None, key: str | None = None) -> None:
        self.name, self.id, self.attempt, self._due, self.key = name, id, attempt, due, key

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
