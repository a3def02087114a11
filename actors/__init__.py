"""Loops, tasks and events on RabbitMQ. This is the whole public interface, but for `actors.testing`."""

from actors.app import App, Event
from actors.broker.messages import DeadLetter
from actors.errors import (
    BadArguments,
    BrokerRefused,
    BrokerUnavailable,
    PerennialError,
    QueueFull,
    StoreUnavailable,
    UnknownRun,
    UsageError,
)
from actors.jobs import Loop, SpareLine, Task
from actors.retry import RetryPolicy
from actors.run import Interrupt, Reject, Run, Snooze, Stop, current
from actors.spare_line.cursor import Row
from actors.tracked.limits import Debounce, Limit
from actors.tracked.status import Progress, RunFailed, RunStatus, ScheduleStatus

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
