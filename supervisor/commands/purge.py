"""`purge`: drops the work that waits for a job."""

from argparse import Namespace
from collections.abc import Sequence
from typing import NamedTuple

from actors import App
from actors.broker import trials
from actors.broker.connection import Connection
from actors.broker.draining import drain
from actors.errors import PerennialError
from actors.messages.envelope import Envelope
from actors.protocol.fleet_messages import HostReport
from actors.protocol.specs import JobSpec
from actors.store import once, tables
from actors.store.database import Database
from actors.store.sql import MOST_ROWS, from_json
from supervisor.commands import running_app
from supervisor.commands.broker import count_timers
from supervisor.commands.fleet import Fleet
from supervisor.commands.output import note, print_json, print_wrapped
from supervisor.commands.run_rows import Filter, RunRows, cancel_pages
from supervisor.commands.store_access import check_same_store, find_store, open_store, wake
from supervisor.commands.values import job_of_kind
from supervisor.text import plural


class _Purged(NamedTuple):
    """What was dropped, or in a dry run would be."""

    messages: int
    outbox: int
    runs: int
    timers: int  # the timers of the whole app, which cannot be dropped
    has_consumers: bool


def purge(arguments: Namespace) -> int:
    app, spec = running_app.find(arguments)
    job = job_of_kind(arguments.job, spec, "task", "subscriber", "dead hook")
    purged = _purge(app, job, is_dry_run=not arguments.yes)
    if arguments.json:
        counts = {"messages": purged.messages, "outbox": purged.outbox, "runs": purged.runs, "timers": purged.timers}
        print_json({"job": job.name, "purged": arguments.yes} | counts)
    else:
        _print(job, purged, is_dry_run=not arguments.yes)
    return 0


def _purge(app: App, job: JobSpec, *, is_dry_run: bool) -> _Purged:
    assert job.queue
    fleet = Fleet(app)
    reports = fleet.ask()
    # Purge the outbox before the queue, since its messages are relayed into the queue.
    db: Database | None
    if job.is_tracked:
        db = open_store(app)
        in_outbox = _purge_outbox(db, job, is_dry_run=is_dry_run)
    else:
        db, in_outbox = _purge_outbox_if_any(app, job, reports, is_dry_run=is_dry_run)
    timers = count_timers(fleet.connection, app, reports)
    counted = fleet.connection.count(job.queue)
    messages, consumers = counted or (0, 0)
    if counted and not is_dry_run:
        messages = _purge_queue(app, fleet.connection, db, job, messages)
    runs = 0
    if db and job.is_tracked and is_dry_run:
        runs = RunRows(db).count_waiting(job.name)
    elif db and job.is_tracked:
        cancelled = cancel_pages(db, RunRows(db).pages(Filter(["waiting"], job.name)))
        wake(app, cancelled.to_wake)
        runs = cancelled.ended
    return _Purged(messages, in_outbox, runs, timers, has_consumers=consumers > 0)


def _purge_queue(app: App, connection: Connection, db: Database | None, job: JobSpec, waiting: int) -> int:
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


def _purge_outbox_if_any(
    app: App, job: JobSpec, reports: Sequence[HostReport], *, is_dry_run: bool
) -> tuple[Database | None, int]:
    """Purges an untracked job's messages from the outbox, if the app has a store.

    Returns the store, or None if none works, and the number of messages. An error from the store is only printed, since
    the job's queue can be purged without it.
    """
    try:
        check_same_store(app, [report.letter_store for report in reports if report.letter_store])
        db = find_store(app)
        return db, _purge_outbox(db, job, is_dry_run=is_dry_run) if db else 0
    except PerennialError as error:
        note(f"This leaves out any of its sends that wait in the store's outbox. {error}")
        return None, 0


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


def _print(job: JobSpec, purged: _Purged, *, is_dry_run: bool) -> None:
    drop, cancel = ("Would drop", "cancel") if is_dry_run else ("Dropped", "cancelled")
    of_store = f", and {cancel} {plural(purged.runs, 'waiting run')}" if job.is_tracked else ""
    of_outbox = f", and {purged.outbox:,} in the outbox" if purged.outbox else ""
    print_wrapped(f"{drop} {plural(purged.messages, 'waiting message')} of {job.name}{of_outbox}{of_store}.", indent=0)
    if purged.has_consumers:
        print_wrapped("What its actors have fetched ahead still runs. To drop that too, pause it first.", indent=0)
    if purged.timers and not job.is_tracked:
        timers = plural(purged.timers, "timer")
        print_wrapped(
            f"Its retries, and sends for later that are in the broker, stay among the app's {timers}.", indent=0
        )
    if is_dry_run:
        note("Nothing was dropped. Add --yes to go ahead.")
