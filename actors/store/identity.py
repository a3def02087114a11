"""The rules that tell a store from a copy of it, and from another store that has taken its place."""

from collections.abc import Iterable
from typing import NamedTuple

DISARMED = "disarmed-"  # the start of the id that a copy gets when it is disarmed


class Home(NamedTuple):
    """Where a store's rows lie, by numbers that copying changes and a failover or a new name does not.

    A store records its home when it is made. A part is empty if it is not known.
    """

    server: str = ""  # PostgreSQL's system identifier, which a standby shares with its primary
    database: str = ""  # its oid
    table: str = ""  # the oid of `perennial_store`, or the inode of a SQLite file

    def write(self) -> str:
        return "/".join(self)

    @staticmethod
    def read(text: str) -> "Home":
        return Home(*text.split("/", 2))


def is_copy(recorded: Home, actual: Home) -> bool:
    return any(then and now and then != now for then, now in zip(recorded, actual, strict=True))


def lost_stores(used_before: Iterable[str], id: str) -> list[str]:
    """Of the ids of the stores that were once at this location, those whose work has been lost.

    `id` is that of the store which is there now, or empty if there is none. One disarmed copy may replace another, as
    when staging is refreshed every night.
    """
    others = set(used_before) - {id, ""}
    return sorted(other for other in others if not (other.startswith(DISARMED) and id.startswith(DISARMED)))
