"""The inside of an actor process: its threads, and how they call a handler."""

from typing import TYPE_CHECKING

from actors.lazy import modules_on_first_use

if TYPE_CHECKING:
    from actors.process import store_keeper as store_keeper
else:
    __getattr__ = modules_on_first_use(__name__, "store_keeper")
