"""Loops, tasks and events on RabbitMQ. This module exports the core public interface.

The sandbox for tests is in `actors.testing`, and the integrations are in `actors.django`, `actors.celery` and
`actors.alembic`.
"""

import importlib
from typing import TYPE_CHECKING

from actors.app import App, Event
from actors.errors import (
    BadArguments,
    BrokerRefused,
    BrokerUnavailable,
    PerennialError,
    QueueFull,
    RunEnded,
    StoreUnavailable,
    UnknownRun,
    UsageError,
)
from actors.jobs import Loop, SpareLine, Task
from actors.messages.envelope import DeadLetter
from actors.options import Debounce, Limit
from actors.retry import RetryPolicy
from actors.run import Interrupt, Reject, Run, Snooze, Stop, current

# These names are imported at their first use. Most apps never need them, and dataclasses are slow to define.
_IMPORTED_ON_USE = {
    "Row": "actors.spare_line.cursor",
    **dict.fromkeys(("Progress", "RunFailed", "RunStatus", "ScheduleStatus"), "actors.store.status"),
}
if TYPE_CHECKING:
    from actors.spare_line.cursor import Row
    from actors.store.status import Progress, RunFailed, RunStatus, ScheduleStatus
else:

    def __getattr__(name: str) -> object:
        if name not in _IMPORTED_ON_USE:
            raise AttributeError(f"module 'actors' has no attribute {name!r}")
        return getattr(importlib.import_module(_IMPORTED_ON_USE[name]), name)


__all__ = [
    "App",
    "BadArguments",
    "BrokerRefused",
    "BrokerUnavailable",
    "DeadLetter",
    "Debounce",
    "Event",
    "Interrupt",
    "Limit",
    "Loop",
    "PerennialError",
    "Progress",
    "QueueFull",
    "Reject",
    "RetryPolicy",
    "Row",
    "Run",
    "RunEnded",
    "RunFailed",
    "RunStatus",
    "ScheduleStatus",
    "Snooze",
    "SpareLine",
    "Stop",
    "StoreUnavailable",
    "Task",
    "UnknownRun",
    "UsageError",
    "current",
]
