"""Loops, tasks and events on RabbitMQ. This is the whole public interface, but for `actors.testing`."""

from actors.declare.app import App, Event
from actors.declare.context import Reject, Run, Snooze, Stop, current
from actors.declare.jobs import Loop, SpareLine, Task
from actors.errors import BadArguments, BrokerRefused, BrokerUnavailable, PerennialError, QueueFull, UsageError
from actors.rules.cursor import Row
from actors.rules.messages import DeadLetter
from actors.rules.retry import RetryPolicy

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
