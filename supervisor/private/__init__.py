"""The private broker: one RabbitMQ node for a state folder, which runs for as long as any supervisor uses it."""

from supervisor.private.broker import PrivateBroker

__all__ = ["PrivateBroker"]
