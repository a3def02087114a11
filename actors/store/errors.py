"""The ways in which a statement fails. A plain `StoreUnavailable` means that the store is away."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from actors.errors import StoreUnavailable

T = TypeVar("T")


class Conflict(StoreUnavailable):
    """It met another transaction's lock, and nothing was written. It can be tried again at once."""


class InDoubt(StoreUnavailable):
    """A commit got no answer, so it may have had its effect."""


class Refused(StoreUnavailable):
    """The store will never take one of its values, and nothing was written."""


def store_all_that_fit(
    items: Sequence[T], store: Callable[[Sequence[T]], object], on_refused: Callable[[T, Refused], object]
) -> None:
    """Halves a batch that is refused until it has found the items that are at fault, and stores the others."""
    try:
        store(items)
    except Refused as error:
        if len(items) == 1:
            on_refused(items[0], error)
        else:
            middle = len(items) // 2
            store_all_that_fit(items[:middle], store, on_refused)
            store_all_that_fit(items[middle:], store, on_refused)
