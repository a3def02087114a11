"""The spare line, which finds work in the user's own table."""

from typing import TYPE_CHECKING

from actors.lazy import modules_on_first_use

if TYPE_CHECKING:
    from actors.spare_line import consumer as consumer
else:
    __getattr__ = modules_on_first_use(__name__, "consumer")
