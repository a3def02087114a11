"""Turns messages from a tracked task's queue into rows. One that cannot be read or stored becomes a dead letter."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from actors.arguments.body import check_size
from actors.client import runs
from actors.client.runs import NewRun
from actors.durations import LONGEST
from actors.errors import BadArguments
from actors.formats import Unreadable
from actors.jobs import Task
from actors.messages.envelope import DeadLetter, Envelope, Message, new_id
from actors.protocol.letters import letter_for
from actors.protocol.queries import FOLLOWED_UP, Findings
from actors.retry import MOST_ATTEMPTS, Outcome
from actors.store import letters, schedule_rules, tables
from actors.store.database import Database
from actors.store.errors import store_all_that_fit
from actors.store.sql import as_json


def store(
    db: Database,
    task: Task[Any, Any],
    messages: Sequence[Message],
    host: str,
    now: float,
    known: Findings | None = None,
) -> list[DeadLetter]:
    """Gives the dead letters. `known` says what became of messages that an actor had while the task was not tracked."""
    dead, readable = list[DeadLetter](), list[Envelope]()

    def reject(envelope: Envelope, cause: str) -> None:
        dead.append(letter_for(task.name, envelope, Outcome("rejected", cause), host, now))

    def store_some(some: Sequence[Envelope]) -> None:
        with db.transaction():
            if task.keeps_order:
                # An actor that has lost the queue may still be storing the same messages. A row's place is the time at
                # which its request arrived, so the rows must be sent after the lock is ours, and not with it.
                db.lock(f"intake {task.name}")
                db.execute("select 1")
            added = _add(db, task, some)
            if known and (notes := _notes(task.name, [each for each in some if each.ours and each.id in added], known)):
                db.queue(tables.runs.NOTE_DEATHS, job=task.name, ids=[note["noted_id"] for note in notes], batch=notes)

    for message in messages:
        if message.is_not_for(task.app.name):
            continue
        envelope = Envelope(message.body, new_id(), int(now))
        try:
            envelope = Envelope.unpack(message, now)
            if known and envelope.ours and envelope.token_for(task.name) in known.finished:
                continue
            _tidy(task, envelope, now)
            check_size(envelope.body)
            readable.append(envelope)
        except Unreadable as error:
            reject(envelope, f"the message cannot be read: {error}")
        except BadArguments as error:
            reject(envelope, str(error))
    if readable:
        store_all_that_fit(readable, store_some, lambda each, error: reject(each, f"it cannot be stored: {error}"))
    letters.add(db, [(letter, False) for letter in dead])
    return dead


def _tidy(task: Task[Any, Any], envelope: Envelope, now: float) -> None:
    envelope.attempt = min(envelope.attempt, MOST_ATTEMPTS)
    envelope.due, envelope.wait = min(envelope.due, now + LONGEST), 0
    if not envelope.id.isprintable() or envelope.id.startswith(schedule_rules.ID_PREFIX):
        envelope.id = new_id()
    if task.lifetime and not (envelope.expires or task.debounce):  # a debounced run's counts from when it may start
        envelope.expires = envelope.due_by + task.lifetime


def _notes(job: str, envelopes: Sequence[Envelope], known: Findings) -> list[dict[str, Any]]:
    """What the next holder of each row must know: how its run ended, or that it may have killed an actor."""
    notes = []
    for envelope in envelopes:
        token = envelope.token_for(job)
        ending = known.ended.get(token)
        if ending and ending.outcome.kind in FOLLOWED_UP:
            notes.append({"noted_id": envelope.id, "noted_ending": as_json(ending), "noted_alone": 0})
        elif token in known.alone:
            notes.append({"noted_id": envelope.id, "noted_ending": None, "noted_alone": 1})
    return notes


def _add(db: Database, task: Task[Any, Any], envelopes: Sequence[Envelope]) -> set[str]:
    """One of ours that has a row already is dropped, so a message that is delivered twice runs once.

    Other producers may reuse an id, so a message of theirs whose id is taken gets a new one. All keep their order.
    Gives the ids that were added as they came.
    """
    replayed = set(runs.retry(db, task.name, ids, ["dead"])) if (ids := [e.id for e in envelopes if e.replayed]) else ()
    if sent_on := [envelope.id for envelope in envelopes if envelope.round]:
        db.queue(tables.moves.FORGET_SENT, job=task.name, ids=sent_on)
    theirs = [envelope.id for envelope in envelopes if not envelope.ours]
    taken, new = set(runs.find(db, task.name, theirs) if theirs else ()), list[NewRun]()
    for envelope in envelopes:
        if not envelope.ours and envelope.id in taken:
            envelope = replace(envelope, id=new_id())
        taken.add(envelope.id)
        if envelope.id not in replayed:
            new.append(NewRun(envelope))
    added = set(db.play(runs.add(task.name, new)))
    # Another host may have stored a message with the same id since we looked.
    lost = [run.envelope for run in new if not run.envelope.ours and run.envelope.id not in added]
    db.play(runs.add(task.name, [NewRun(replace(envelope, id=new_id())) for envelope in lost]))
    return added
