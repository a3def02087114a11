"""The rules that tell a store from a copy of it, and from another store that has taken its place."""

from collections.abc import Iterable
from typing import NamedTuple

DISARMED = "disarmed-"  # the prefix of the new id that `store disarm` gives a copied store


class Home(NamedTuple):
    """Identifies the database or file that holds a store.

    These numbers change when the store is copied, but not at a failover or a rename. A store records them when it is
    created. A field is empty if it is not known.
    """

    server: str = ""  # PostgreSQL's system identifier, which a standby shares with its primary
    database: str = ""  # the database's oid
    table: str = ""  # the oid of `perennial_store`, or the inode of a SQLite file

    def write(self) -> str:
        return "/".join(self)

    @staticmethod
    def read(text: str) -> "Home":
        return Home(*text.split("/", 2))


def is_copy(recorded: Home, actual: Home) -> bool:
    """Whether the store is no longer where it recorded that it was. Fields that either side lacks are ignored."""
    return any(then and now and then != now for then, now in zip(recorded, actual, strict=True))


def lost_stores(used_before: Iterable[str], id: str) -> list[str]:
    """Which of the stores that were once at this location have been lost, by their ids.

    `id` belongs to the store that is there now, and is empty if there is none. It is no loss if one disarmed copy
    replaces another, as when staging is refreshed every night.
    """
    others = set(used_before) - {id, ""}
    return sorted(other for other in others if not (other.startswith(DISARMED) and id.startswith(DISARMED)))
