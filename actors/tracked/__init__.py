"""The engine for work that is kept as rows in the store: tracked runs, limits, joins and schedules."""

from typing import TYPE_CHECKING

from actors.lazy import modules_on_first_use

if TYPE_CHECKING:
    from actors.tracked import consumer as consumer
else:
    __getattr__ = modules_on_first_use(__name__, "consumer")
