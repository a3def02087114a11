"""The ways in which a statement fails. A plain `StoreUnavailable` means that the store cannot be reached or used."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from actors.errors import StoreUnavailable

T = TypeVar("T")


class Conflict(StoreUnavailable):
    """The transaction clashed with another, and nothing was written. It can be tried again at once."""


class InDoubt(StoreUnavailable):
    """A commit got no answer, so it may or may not have taken effect."""


class Refused(StoreUnavailable):
    """The store will never accept one of the statement's values, and nothing was written."""


class FailedEarly(Exception):
    """Marks a driver's error by which the server has refused a statement that came before the request's last one."""


def store_all_that_fit(
    items: Sequence[T], store: Callable[[Sequence[T]], object], on_refused: Callable[[T, Refused], object]
) -> None:
    """Stores the items. If the batch is refused, bisects it, and calls `on_refused` for each item that is at fault."""
    try:
        store(items)
    except Refused as error:
        if len(items) == 1:
            on_refused(items[0], error)
        else:
            middle = len(items) // 2
            store_all_that_fit(items[:middle], store, on_refused)
            store_all_that_fit(items[middle:], store, on_refused)
