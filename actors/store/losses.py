"""Notices that a store has vanished or been replaced.

Each host remembers in its state folder which store it last used at a location. A host that finds another store there
records the loss in the new store, so that all hosts report it until an operator acknowledges it.
"""

import contextlib
import tempfile
from collections.abc import Iterable
from pathlib import Path

from actors.messages.envelope import short_id
from actors.settings import state_folder
from actors.store import sql, tables
from actors.store.database import IN_MEMORY, Database, label


def _path(app: str, location: str) -> Path:
    return state_folder() / "stores" / short_id(app, label(location))


def remembered(app: str, location: str) -> str:
    """The id of the store that this host last used at the location, or an empty string."""
    try:
        with _path(app, location).open("rb") as file:
            id = file.read(100).strip()
    except OSError:
        return ""
    return id.decode() if id.replace(b"-", b"").isalnum() else ""


def remember(app: str, location: str, id: str) -> None:
    """Saves the store's id in this host's state folder.

    A failure is ignored, since the supervisor's state file is in the same folder and its failures are reported.
    """
    if location == IN_MEMORY:
        return
    path = _path(app, location)
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
            draft.write(id)
        Path(draft.name).replace(path)


def record(db: Database, ids: Iterable[str]) -> None:
    """Records these stores as lost. A loss that was acknowledged stays so, even if another host notices it later."""
    for id in ids:
        db.execute(tables.identity.ADD_LOSS, id=id)


def warning(db: Database, suspected: Iterable[str] = ()) -> str:
    """A warning about losses that nobody has acknowledged, or an empty string.

    `suspected` has the ids of lost stores that may not have been recorded yet.
    """
    recorded = db.execute(tables.identity.LOSSES)
    if times := [noticed for _, noticed, acknowledged in recorded if not acknowledged]:
        return describe(db.location, f", as found at {sql.as_datetime(max(times)):%Y-%m-%d %H:%M} UTC")
    return describe(db.location) if set(suspected) - {id for id, _, _ in recorded} else ""


def describe(location: str, when: str = "") -> str:
    return (
        f"work has been lost: the store at {label(location)} has vanished or been replaced{when}. The earlier one's"
        " runs, schedules, keys, unsent messages and dead letters are not there. Bring it back, or accept the loss"
        " with `store acknowledge`"
    )


def acknowledge(db: Database) -> int:
    """Acknowledges all the app's losses, and returns how many were open."""
    return len(db.execute(tables.identity.ACKNOWLEDGE))
