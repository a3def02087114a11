"""Spare lines. A spare line scans the user's own table, and runs a task for each row whose message was lost."""

from typing import TYPE_CHECKING

from actors.lazy import modules_on_first_use

if TYPE_CHECKING:
    from actors.spare_line import consumer as consumer
else:
    __getattr__ = modules_on_first_use(__name__, "consumer")
