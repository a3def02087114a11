"""Dead letters in the store, and telling the `on_dead` jobs of them."""

from collections.abc import Sequence
from typing import Any

import msgspec

from actors.messages.envelope import DeadLetter, Envelope
from actors.messages.topology import Topology
from actors.protocol.causes import cause_of
from actors.protocol.letters import letter_for, notice_of
from actors.retry import Outcome
from actors.store import outbox, sql, tables
from actors.store.database import Database

_ANNOUNCED_AT_ONCE = 200
_LONGEST_ID = 255
_AS_THEY_ARE = ("id", "job", "kind", "message_id", "error", "traceback", "attempts", "host")


class _Details(msgspec.Struct, omit_defaults=True):
    types: str | None = None
    headers: dict[str, str] = {}


def letter_of_run(job: str, id: str, cause: str, attempts: int, sent: float, now: float) -> DeadLetter:
    """The letter for a tracked run that fails outside a handler. It has no body, since the run's row has that."""
    return letter_for(job, Envelope(b"", id, int(sent), attempts), Outcome("rejected", cause), "", now)


def add(db: Database, letters: Sequence[tuple[DeadLetter, bool]], *, announced: bool = False) -> None:
    """Stores dead letters. Each is paired with a flag that is true if a tracked run's row keeps the body instead."""
    unique = {letter.id: (letter, has_row) for letter, has_row in letters}.values()
    for some in sql.in_batches(unique, lambda each: size_of(*each)):
        bodies, parts = sql.joined_bodies([b"" if has_row else letter.body for letter, has_row in some])
        batch = [_columns(*each) | part for each, part in zip(some, parts, strict=True)]
        with db.transaction():
            db.queue(tables.letters.ADD, batch=batch, bodies=bodies, announced=int(announced))


def escaped(letter: DeadLetter) -> DeadLetter:
    """For a letter that the store has refused: a copy with its texts in ASCII, and its ids cut short."""
    return msgspec.structs.replace(
        letter,
        id=escape(letter.id)[:_LONGEST_ID],
        job=escape(letter.job)[:_LONGEST_ID],
        message_id=escape(letter.message_id)[:_LONGEST_ID],
        error=escape(letter.error),
        traceback=escape(letter.traceback),
        host=escape(letter.host),
        headers={escape(name): escape(value) for name, value in letter.headers.items()},
    )


def escape(text: str) -> str:
    """Writes NUL, surrogates and whatever else a database may refuse as backslash escapes."""
    return text.encode("unicode_escape").decode()


def size_of(letter: DeadLetter, has_row: bool) -> int:
    """Roughly how many bytes storing the letter takes."""
    return len(letter.traceback) + (0 if has_row else len(letter.body))


def _columns(letter: DeadLetter, has_row: bool) -> dict[str, Any]:
    return {name: getattr(letter, name) for name in _AS_THEY_ARE} | {
        "sent": letter.sent.timestamp(),
        "died": letter.died.timestamp(),
        "details": sql.as_json(_Details(letter.types, letter.headers)),
        "cause": cause_of(letter.error, letter.traceback).id,
        "has_row": int(has_row),
    }


def read(columns: Sequence[Any]) -> DeadLetter:
    """Makes a letter from the columns of `tables.letters.SELECT`. Damaged details give no headers or types."""
    id, job, kind, message_id, error, traceback, attempts, sent, died, host, text, body = columns
    details = sql.from_json(text, _Details) or _Details()
    return DeadLetter(
        id=id,
        job=job,
        kind=kind,
        message_id=message_id,
        error=error,
        traceback=traceback,
        attempts=attempts,
        sent=sql.as_datetime(sent),
        died=sql.as_datetime(died),
        host=host,
        body=bytes(body or b""),
        headers=details.headers,
        types=details.types,
    )


def announce(db: Database, topology: Topology, hooks: Sequence[str]) -> list[DeadLetter]:
    """Puts a notice in the outbox for each `on_dead` job, for one batch of new letters. Returns those letters."""
    with db.transaction():
        found = db.execute(tables.letters.UNANNOUNCED, most=_ANNOUNCED_AT_ONCE)
        ids = [id for id, _ in next(sql.in_batches(found, lambda each: each[1]), [])]
        new = sorted(map(read, db.execute(tables.letters.FIND, ids=ids)), key=lambda letter: letter.died)
        for hook in hooks:
            db.play(outbox.add(topology.task(hook), [notice_of(letter) for letter in new]))
        db.queue(tables.letters.MARK_ANNOUNCED, ids=ids)
    return new
