"""Drops the work that waits for a job."""

import contextlib

import msgspec

from actors.broker import trials
from actors.broker.connection import Connection
from actors.broker.draining import drain
from actors.definitions import AppDefinition
from actors.errors import PerennialError
from actors.messages.envelope import Envelope
from actors.protocol.specs import JobSpec
from actors.store import once, tables
from actors.store.database import Database
from actors.store.sql import MOST_ROWS, from_json
from supervisor.admin.access import Access
from supervisor.admin.broker import count_timers
from supervisor.admin.filters import job_of_kind
from supervisor.admin.runs.rows import Filter, RunRows, cancel_pages


class Purged(msgspec.Struct, frozen=True):
    """What was dropped, or in a dry run would be."""

    job: str
    messages: int
    outbox: int
    runs: int
    timers: int  # the timers of the whole app, which cannot be dropped
    has_consumers: bool
    notes: list[str]


def purge(access: Access, name: str, *, is_dry_run: bool) -> Purged:
    job = job_of_kind(name, access.spec(), "task", "subscriber", "dead hook")
    assert job.queue
    reports = access.fleet.ask()
    connection = access.fleet.connection()
    notes = []
    with contextlib.ExitStack() as stack:
        # Purge the outbox before the queue, since its messages are relayed into the queue.
        try:
            db = stack.enter_context(access.store() if job.is_tracked else access.store_if_any())
            in_outbox = _purge_outbox(db, job, is_dry_run=is_dry_run) if db else 0
        except PerennialError as error:
            if job.is_tracked:
                raise
            notes.append(f"This leaves out any of its sends that wait in the store's outbox. {error}")
            db = None
            in_outbox = 0
        timers = count_timers(connection, access.app, reports)
        counted = connection.count(job.queue)
        messages, consumers = counted or (0, 0)
        if counted and not is_dry_run:
            messages = _purge_queue(access.app, connection, db, job, messages)
        runs = 0
        if db and job.is_tracked and is_dry_run:
            runs = RunRows(db).count_waiting(job.name)
        elif db and job.is_tracked:
            cancelled = cancel_pages(db, RunRows(db).pages(Filter(["waiting"], job.name)))
            access.wake(cancelled.to_wake)
            runs = cancelled.ended
    return Purged(job.name, messages, in_outbox, runs, timers, consumers > 0, notes)


def _purge_queue(app: AppDefinition, connection: Connection, db: Database | None, job: JobSpec, waiting: int) -> int:
    """Empties the job's queue, and returns how many messages it has dropped.

    The records that `once` keeps for a run expire only after the run has ended. So if the job has such records, the
    messages are consumed, to learn which runs end here.
    """
    assert job.queue
    count = 0
    if waiting and db and db.execute(tables.inbox.HAS_UNSETTLED, job=job.name):
        for ids in drain(connection, app.topology.task(job.name, job.event), waiting):
            count += len(ids)
            once.settle_purged(db, job.name, [id for id in ids if isinstance(id, str) and id.isprintable()])
    return count + trials.purge(connection, job.queue)


def _purge_outbox(db: Database, job: JobSpec, *, is_dry_run: bool) -> int:
    """Deletes the outbox's messages for the job's queue, and returns their number. A dry run only counts them."""
    count = 0
    after = -1
    while True:
        page = db.execute(tables.outbox.PAGE, queue=job.queue, after=after, most=MOST_ROWS)
        found = [seq for seq, is_for_queue in page if is_for_queue]
        if found and not is_dry_run:
            dropped = db.execute(tables.outbox.PURGE, queue=job.queue, first=found[0], last=found[-1])
            count += len(dropped)
            envelopes = (from_json(details, Envelope) for (details,) in dropped)
            once.settle_purged(db, job.name, [envelope.id for envelope in envelopes if envelope])
        else:
            count += len(found)
        if len(page) < MOST_ROWS:
            return count
        after = page[-1][0]
