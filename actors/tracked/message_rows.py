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
from actors.masking import with_names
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
    """Stores the messages as rows, and returns the dead letters of those that could not be stored.

    `known` says what became of messages that an actor had received before the task was tracked.
    """
    dead, readable = list[DeadLetter](), list[Envelope]()

    def reject(envelope: Envelope, cause: str) -> None:
        dead.append(letter_for(task.name, envelope, Outcome("rejected", cause), host, now))

    def store_some(some: Sequence[Envelope]) -> None:
        with db.transaction():
            if task.keeps_order:
                # The queue's previous consumer may still be storing the same messages, so take a lock to keep the
                # order. Rows are sorted by the time at which their request reached the database. `select 1` waits for
                # the lock in a separate request, so that our rows are timed after that wait.
                db.lock(f"intake {task.name}")
                db.execute("select 1")
            added = _add(db, task, some)
            notes = _notes(task.name, [each for each in some if each.ours and each.id in added], known) if known else []
            if notes:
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
    """Brings the envelope's attempt, times and id within what a row can hold, and gives it the task's expiry."""
    envelope.attempt = min(envelope.attempt, MOST_ATTEMPTS)
    envelope.due = min(envelope.due, now + LONGEST)
    envelope.wait = 0
    envelope.headers = with_names(envelope.headers, task.secret)
    if not envelope.id.isprintable() or envelope.id.startswith(schedule_rules.ID_PREFIX):
        envelope.id = new_id()
    # A debounced run gets no expiry yet, since its lifetime counts from when it may start.
    if task.lifetime and not (envelope.expires or task.debounce):
        envelope.expires = envelope.due_by + task.lifetime


def _notes(job: str, envelopes: Sequence[Envelope], known: Findings) -> list[dict[str, Any]]:
    """What to record in each new row about its message's earlier delivery, when the task was not yet tracked.

    That is either how the attempt ended, or that it may have killed an actor and so must run alone.
    """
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
    """Inserts a row for each message, in order. Returns the ids added, except those of clashes with another host.

    A message that Perennial sent is dropped if its id has a row already, so a message that is delivered twice runs
    once. Other producers may reuse an id, so a message of theirs whose id is taken gets a new one.
    """
    replays = [envelope.id for envelope in envelopes if envelope.replayed]
    replayed = set(runs.retry(db, task.name, replays, ["dead"])) if replays else ()
    if sent_on := [envelope.id for envelope in envelopes if envelope.round]:
        db.queue(tables.moves.FORGET_SENT, job=task.name, ids=sent_on)
    theirs = [envelope.id for envelope in envelopes if not envelope.ours]
    taken = set(runs.find(db, task.name, theirs) if theirs else ())
    new = list[NewRun]()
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
