"""Stores and loads the entries of long runs for an actor. The steps of runs that ask together share one commit."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import asdict

from actors.run import GiveWay, Reject
from actors.store import tables
from actors.store.entries import Entry
from actors.store.errors import Conflict, Refused, store_all_that_fit
from actors.store.lease import Lease
from actors.store.sql import in_batches
from actors.tracked.passes import Pass, Request


def serve(lease: Lease, job: str, requests: Sequence[Request]) -> None:
    """Does what the requests ask, and answers them. After an error, call it again with the same requests."""
    unanswered = [request for request in requests if not (request.reply and request.reply.done())]
    for batch in in_batches(unanswered, lambda request: len((request.ask.store and request.ask.store.value) or "")):
        store_all_that_fit(batch, lambda some: _serve_batch(lease, job, some), _refuse)


def _refuse(request: Request, error: Refused) -> None:
    if request.reply:
        request.reply.set_exception(Reject(f"what the run has recorded cannot be stored, since {error}"))


def _serve_batch(lease: Lease, job: str, requests: Sequence[Request]) -> None:
    to_store = defaultdict[Pass, list[Entry]](list)
    for asker in {request.asker for request in requests}:
        to_store[asker] += asker.journal.unstored_cursors()
    for request in requests:
        if request.ask.store:
            to_store[request.asker].append(request.ask.store)
    lost = _store(lease, job, {asker: entries for asker, entries in to_store.items() if entries})
    answers = [[] if request.asker in lost else _read(lease, job, request) for request in requests]
    for request, answer in zip(requests, answers, strict=True):
        if request.reply and request.asker in lost:
            request.reply.set_exception(GiveWay())
        elif request.reply:
            request.reply.set_result(answer)


def _store(lease: Lease, job: str, to_store: dict[Pass, list[Entry]]) -> set[Pass]:
    """Stores the entries, and returns the passes that may store nothing, since their rows are no longer ours."""
    if not to_store:
        return set()
    db = lease.db
    values = {"job": job, **lease.values}
    batch = [
        asdict(entry) | {"run": asker.row.id, "slot": asker.slot, "claim": asker.row.claims}
        for asker, entries in to_store.items()
        for entry in entries
    ]
    statement, given = (
        (tables.steps.RECORD_ONE, batch[0]) if len(batch) == 1 else (tables.steps.RECORD, {"batch": batch})
    )
    # A retry's progress resets its attempts. Note it in the row too, in case this actor dies before the attempt ends.
    if retries := [asker.row.id for asker in to_store if asker.is_retry and not asker.is_progress_noted]:
        with db.transaction():
            db.queue(tables.runs.NOTE_PROGRESS, ids=retries, **values)
            answer = db.queue(statement, **given, **values)
        stored = answer.rows
    else:
        stored = db.execute(statement, **given, **values)
    ids = {id for (id,) in stored}
    lost = {asker for asker in to_store if asker.row.id not in ids}
    if lost:
        held = db.execute(tables.runs.STILL_HELD, ids=[asker.row.id for asker in lost], **values)
        if {(id, claims) for id, claims, _ in held} & {(asker.row.id, asker.row.claims) for asker in lost}:
            lease.doubt()
            raise Conflict("a step was not stored, since a supervisor was looking at this actor's lease")
    for asker in to_store.keys() - lost:
        asker.is_progress_noted = True
        asker.journal.note_stored(to_store[asker])
    return lost


def _read(lease: Lease, job: str, request: Request) -> list[Entry]:
    asker, ask = request.asker, request.ask
    if not (ask.load or ask.signal):
        return []
    values = {"job": job, "run": asker.row.id, "slot": asker.slot, "name": ask.signal}
    if ask.load and asker.slot:
        lease.db.execute(tables.steps.FORGET_OTHER_SLOTS, owner=lease.owner, claim=asker.row.claims, **values)
    found = lease.db.execute(tables.steps.LOAD if ask.load else tables.steps.SIGNAL, **values)
    return [Entry(*columns) for columns in found]
