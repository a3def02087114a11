"""`purge`: drops the work that waits for a job."""

from argparse import Namespace
from collections.abc import Sequence
from typing import NamedTuple

from actors import App
from actors.broker import trials
from actors.errors import PerennialError
from actors.protocol.fleet_messages import HostReport
from actors.protocol.specs import JobSpec
from actors.store import tables
from actors.store.database import Database
from actors.store.sql import MOST_ROWS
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
    timers: int  # of the whole app. These cannot be dropped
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
    db = open_store(app) if job.is_tracked else None
    # The outbox comes first, since it feeds the queue.
    if db:
        in_outbox = _purge_outbox(db, job.queue, is_dry_run=is_dry_run)
    else:
        in_outbox = _purge_outbox_if_any(app, job.queue, reports, is_dry_run=is_dry_run)
    timers = count_timers(fleet.connection, app, reports)
    counted = fleet.connection.count(job.queue)
    messages, consumers = counted or (0, 0)
    if counted and not is_dry_run:
        messages = trials.purge(fleet.connection, job.queue)
    runs = 0
    if db and is_dry_run:
        runs = RunRows(db).count_waiting(job.name)
    elif db:
        cancelled = cancel_pages(db, RunRows(db).pages(Filter(["waiting"], job.name)))
        wake(app, cancelled.to_wake)
        runs = cancelled.ended
    return _Purged(messages, in_outbox, runs, timers, has_consumers=consumers > 0)


def _purge_outbox_if_any(app: App, queue: str, reports: Sequence[HostReport], *, is_dry_run: bool) -> int:
    """For an untracked job. Its queue can be purged without the store, so trouble with that is only noted."""
    try:
        check_same_store(app, [report.letter_store for report in reports if report.letter_store])
        db = find_store(app)
        return _purge_outbox(db, queue, is_dry_run=is_dry_run) if db else 0
    except PerennialError as error:
        note(f"This leaves out any of its sends that wait in the store's outbox. {error}")
        return 0


def _purge_outbox(db: Database, queue: str, *, is_dry_run: bool) -> int:
    """Returns how many messages for the queue it has dropped, or would drop."""
    count = 0
    after = -1
    while True:
        page = db.execute(tables.outbox.PAGE, queue=queue, after=after, most=MOST_ROWS)
        found = [seq for seq, is_for_queue in page if is_for_queue]
        if found and not is_dry_run:
            count += len(db.execute(tables.outbox.PURGE, queue=queue, first=found[0], last=found[-1]))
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
