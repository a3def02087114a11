"""The connection to RabbitMQ, and publishing and consuming on it. Only this package uses pika."""

from typing import TYPE_CHECKING

from actors.lazy import modules_on_first_use

if TYPE_CHECKING:
    from actors.broker import notifying as notifying
    from actors.broker import publisher as publisher
else:
    __getattr__ = modules_on_first_use(__name__, "notifying", "publisher")
