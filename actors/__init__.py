"""Loops, tasks and events on RabbitMQ. This is the whole public interface, but for `actors.testing`."""

from actors.app import App, Event
from actors.broker.messages import DeadLetter
from actors.errors import BadArguments, BrokerRefused, BrokerUnavailable, PerennialError, QueueFull, UsageError
from actors.jobs import Loop, SpareLine, Task
from actors.retry import RetryPolicy
from actors.run import Reject, Run, Snooze, Stop, current
from actors.spare_line.cursor import Row

__all__ = [
    "App",
    "BadArguments",
    "BrokerRefused",
    "BrokerUnavailable",
    "DeadLetter",
    "Event",
    "Loop",
    "PerennialError",
    "QueueFull",
    "Reject",
    "RetryPolicy",
    "Row",
    "Run",
    "Snooze",
    "SpareLine",
    "Stop",
    "Task",
    "UsageError",
    "current",
]
