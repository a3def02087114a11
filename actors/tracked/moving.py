"""Moves the rows of a task that has been renamed, or that is no longer tracked, to where they can run."""

from collections import Counter
from collections.abc import Sequence

from actors.formats import Unreadable
from actors.messages.envelope import Envelope, digest
from actors.messages.topology import Route
from actors.store import outbox, schedule_rules, sql, tables
from actors.store.database import Database
from actors.store.rows import KEEP_OTHERS, NEVER, Details, deadline
from actors.tracked import terms

_AT_ONCE = 500
_RUNS = ["run", "spare"]


def to_tracked_task(db: Database, job: str, to: str, *, with_schedules: bool) -> Counter[str]:
    """Moves one batch of waiting, parked or dead rows to the job `to`, and counts them by kind.

    Their dead letters, their `once()` records and their links to the runs that they wait for move with them. Call this
    until it moves nothing.
    """
    values = {"job": job, "to": to}
    kinds = [*_RUNS, "schedule"] if with_schedules else _RUNS
    with db.transaction():
        db.lock(tables.waits.LOCK)
        for statement in tables.moves.WAITING, tables.moves.PARKED, tables.moves.DEAD:
            ids = [id for id, _ in db.execute(statement, kinds=kinds, most=_AT_ONCE, **values)]
            if ids:
                for belongings in tables.moves.WAITS, tables.steps.MOVE, tables.letters.MOVE_OF_RUNS:
                    db.queue(belongings, ids=ids, **values)
                moved = db.execute(tables.moves.RUNS, ids=ids, **values)
                slots = [slot for _, id, record in moved if (slot := schedule_rules.open_slot(id, record))]
                db.queue(tables.moves.ONCE_RECORDS, ids=ids + slots, **values)
                return Counter(kind for kind, _, _ in moved)
    terms.recheck_limit_of(db, job)  # other jobs' runs may have waited behind those that have gone
    return Counter()


def to_plain_task(db: Database, job: str, to: str, route: Route) -> int:
    """Sends one batch of waiting runs as messages, and returns how many. Call this until it returns 0.

    A run that another run waits for stays in the store, since nothing records how a plain message ends.
    """
    with db.transaction():
        found = db.execute(tables.moves.NOT_AWAITED, job=job, to=job, kinds=_RUNS, most=_AT_ONCE)
        ids = [id for id, _ in next(sql.in_batches(found, lambda each: each[1]), [])]
        if to != job:
            db.queue(tables.moves.ONCE_RECORDS, job=job, to=to, ids=ids)
        send_as_messages(db, job, ids, route)
    if not ids:
        terms.recheck_limit_of(db, job)
    return len(ids)


def send_as_messages(db: Database, job: str, ids: Sequence[str], route: Route) -> None:
    """Puts runs in the outbox, and cancels their rows, since nothing will record how the messages end.

    A dead run starts again at attempt 1. The caller's transaction must have locked the rows.
    """
    values = {"job": job, "ids": list(ids)}
    envelopes = list[Envelope]()
    for id, state, body, text, sent, attempt, first_failure, turn, due, expires, lifetime, now in db.execute(
        tables.moves.TO_SEND, **values
    ):
        details = _details(text)
        envelope = Envelope(bytes(body), id, int(sent), types=details.types, headers=details.headers)
        envelope.round = digest(id, turn, now)
        envelope.replayed = details.replayed or state == "dead"
        if state != "dead":
            envelope.attempt = attempt
            envelope.first_failure = first_failure or 0
            if now < due < NEVER:  # a message cannot wait for a signal
                envelope.due, envelope.wait = due, due - now
            if (last_start := deadline(expires, lifetime, due)) and last_start < NEVER:
                envelope.expires = last_start
        envelopes.append(envelope)
    db.play(outbox.add(route, envelopes))
    db.queue(tables.moves.END_AS_SENT, error=tables.moves.SENT_ON + route.key, keep=KEEP_OTHERS, **values)
    db.queue(tables.steps.DELETE, **values)
    db.queue(tables.letters.DELETE_OBSOLETE, job=job, marks=[tables.letters.OBSOLETE + id for id in ids])


def _details(text: str | None) -> Details:
    try:
        return Details.read(text)
    except Unreadable:  # the arguments may be readable without details. If not, the message becomes a dead letter
        return Details()
