"""Finds out whether a store is a copy, and carries out what an operator decides for one."""

from pathlib import Path
from typing import NamedTuple

from actors.errors import StoreUnavailable
from actors.messages.envelope import new_id
from actors.store import identity, tables
from actors.store.database import IN_MEMORY, Database, label
from actors.store.identity import Home
from actors.store.sql import Dialect, Script


class Standing(NamedTuple):
    """A store's id, and whether the store lies somewhere else than where it was made or adopted."""

    id: str
    is_copy: bool  # the store was copied or moved, and nobody has run `store adopt` or `store disarm` yet


class Work(NamedTuple):
    """The pending work that a store would start by itself, counted over all of its apps."""

    runs: int
    schedules: int
    outbox: int


def find_home(dialect: Dialect, location: str) -> Script[Home]:
    """Reads the numbers that identify the store's current database or file."""
    if dialect.is_postgres:
        ((database, table, may_identify_server),) = yield tables.identity.OIDS, {}
        server = (yield tables.identity.SYSTEM_IDENTIFIER, {})[0][0] if may_identify_server else ""
        return Home(server, database, table)
    if location == IN_MEMORY:
        return Home()
    try:
        return Home(table=str(Path(location).stat().st_ino))
    except OSError as error:
        raise StoreUnavailable(f"the store at {location} is unavailable: {error.strerror}") from None


def standing(db: Database) -> Standing:
    """Reads the store's id, and whether it is a copy: one that is not in the database or file that it has recorded.

    The store must have been migrated to this release's format.
    """
    if not (rows := db.execute(tables.identity.FIND)):
        db.close()
        raise StoreUnavailable(f"the store at {label(db.location)} is unavailable: perennial_store has been emptied")
    ((id, recorded),) = rows
    actual = db.play(find_home(db.dialect, db.location))
    return Standing(id, identity.is_copy(Home.read(recorded), actual))


def refusal(location: str) -> str:
    """The error text for a store that is a copy."""
    return (
        f"the store at {label(location)} is a copy, or has been moved or restored, so none of its work runs. If it is a"
        " copy, as for staging, run `store disarm`. If it is the real store, run `store adopt`"
    )


def count_work(db: Database) -> Work:
    with db.transaction(patient=True):
        return Work(*db.execute(tables.identity.COUNT_WORK)[0])


def adopt(db: Database) -> None:
    """Declares this the real store from now on. It keeps its id and all its work."""
    db.execute(tables.identity.SET_HOME, home=db.play(find_home(db.dialect, db.location)).write())


def disarm(db: Database) -> Work:
    """Turns a copied store into a separate one, with the original's history but no pending work.

    Returns counts of the work that was removed or paused.
    """
    with db.transaction(patient=True):
        work = count_work(db)
        id = identity.DISARMED + new_id()
        for statement in tables.identity.DISARM:
            db.execute(statement, id=id)
        adopt(db)
    return work
