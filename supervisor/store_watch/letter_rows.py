"""Stores dead letters that have come through the broker. Their `on_dead` jobs have been told already."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from actors.formats import Unreadable
from actors.messages.envelope import DeadLetter
from actors.store import letters, tables
from actors.store.database import Database
from actors.store.errors import Refused, store_all_that_fit
from actors.store.rows import KEEP_OTHERS, Details
from actors.store.tables.letters import OBSOLETE

# How a letter is stored:
#   alone         as an ordinary letter, with its own body
#   with its row  tied to its tracked run's row, which has the body. It is deleted when that run is retried or dropped
#   nowhere       not at all, since its run has been retried or dropped meanwhile, or has a letter already
Place = Literal["alone", "with its row", "nowhere"]


class Run(NamedTuple):
    """The tracked run that a letter is about. Up to store format 2, such letters went through the broker."""

    state: str
    is_dropped: bool
    details: str | None
    size: int  # the length of the run's body, in bytes
    letter: str | None  # the id of this run's dead letter, if the store has one already


def place_of(letter: DeadLetter, run: Run | None, *, is_marked_obsolete: bool) -> Place:
    if run and run.state == "dead" and not run.is_dropped and run.size == len(letter.body):
        return "with its row" if run.letter in (None, letter.id) else "nowhere"
    if is_marked_obsolete or (run and run.state != "dead" and _may_have_been_revived(run)):
        return "nowhere"
    return "alone"


def _may_have_been_revived(run: Run) -> bool:
    """Whether the run may have been dead and then restarted, by a retry of itself or of a run that it waited for."""
    try:
        details = Details.read(run.details)
    except Unreadable:
        return False
    return details.replayed or bool(details.after)


def store(db: Database, arrived: Sequence[DeadLetter]) -> None:
    """Writes the letters to the store. It is idempotent: a letter that arrives twice is stored once."""

    def store_escaped(letter: DeadLetter, _: Refused) -> None:
        _store(db, [letters.escaped(letter)])

    store_all_that_fit(
        sorted(arrived, key=lambda letter: letter.died.timestamp()), lambda some: _store(db, some), store_escaped
    )


def _store(db: Database, arrived: Sequence[DeadLetter]) -> None:
    ids = [letter.message_id for letter in arrived]
    with db.transaction():
        db.lock(tables.waits.LOCK)  # so that no dead run is retried meanwhile
        found = db.queue(tables.letters.RUNS_OF_LETTERS, ids=ids)
        marks = set(db.execute(tables.letters.FIND_OBSOLETE, marks=[OBSOLETE + id for id in ids]))
        runs = {(job, id): Run(*rest) for job, id, *rest in found.rows}
        new: list[tuple[DeadLetter, bool]] = []
        for letter in arrived:
            is_marked = (letter.job, OBSOLETE + letter.message_id) in marks
            place = place_of(letter, runs.get((letter.job, letter.message_id)), is_marked_obsolete=is_marked)
            if place != "nowhere":
                new.append((letter, place == "with its row"))
        letters.add(db, new, announced=True)
        for job in {job for job, _ in marks}:
            its_marks = [mark for each, mark in marks if each == job]
            db.queue(tables.letters.EXPIRE_OBSOLETE, job=job, marks=its_marks, keep=KEEP_OTHERS)
