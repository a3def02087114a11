"""`purge`: drops the work that waits for a job."""

from argparse import Namespace

from actors.broker import trials
from actors.errors import PerennialError
from actors.store import tables
from actors.store.database import Database
from actors.store.sql import MOST_ROWS
from actors.tracked.runs import cancel as cancel_runs
from supervisor.commands import running_app, supervisors_store
from supervisor.commands.common import job_of_kind, note, print_json, print_wrapped
from supervisor.commands.fleet import Fleet
from supervisor.commands.run_rows import Filter, RunRows
from supervisor.commands.stored import find_store, open_store, wake
from supervisor.commands.timers import count_timers
from supervisor.text import plural


def _purge_outbox(db: Database, queue: str, *, is_trial: bool) -> int:
    """Gives how many messages for the queue it has dropped, or would drop."""
    count, after = 0, -1
    while True:
        page = db.execute(tables.outbox.PAGE, queue=queue, after=after, most=MOST_ROWS)
        if (found := [seq for seq, is_for_queue in page if is_for_queue]) and not is_trial:
            count += len(db.execute(tables.outbox.PURGE, queue=queue, first=found[0], last=found[-1]))
        else:
            count += len(found)
        if len(page) < MOST_ROWS:
            return count
        after = page[-1][0]


def purge(arguments: Namespace) -> int:
    app, spec = running_app.find(arguments)
    job = job_of_kind(arguments.job, spec, "task", "subscriber", "dead hook")
    assert job.queue
    fleet = Fleet(app)
    reports, unreached = fleet.ask(), ""
    try:
        if not job.is_tracked:
            supervisors_store.check(app, [report.letter_store for report in reports if report.letter_store])
        db = open_store(app) if job.is_tracked else find_store(app)
        in_outbox = (
            _purge_outbox(db, job.queue, is_trial=not arguments.yes) if db else 0
        )  # first, as it feeds the queue
    except PerennialError as error:
        if job.is_tracked:
            raise
        db, in_outbox, unreached = None, 0, str(error)
    if unreached:
        note(f"This leaves out any of its sends that wait in the store's outbox. {unreached}")
    rows = RunRows(db) if db and job.is_tracked else None
    timers, found = count_timers(fleet.connection, app, reports), fleet.connection.count(job.queue)
    messages, consumers = found or (0, 0)
    runs = rows.count_waiting(job.name) if rows and not arguments.yes else 0
    if arguments.yes:
        messages = trials.purge(fleet.connection, job.queue) if found else 0
        if db and rows:
            to_wake: set[str] = set()
            for page in rows.pages(Filter(["waiting"], job.name)):
                cancelled = cancel_runs(db, job.name, [run.id for run in page])
                runs, to_wake = runs + len(cancelled.ended), to_wake | cancelled.to_wake
            wake(app, to_wake)
    if arguments.json:
        counts = {"messages": messages, "outbox": in_outbox, "runs": runs, "timers": timers}
        print_json({"job": job.name, "purged": arguments.yes} | counts)
        return 0
    drop, cancel = ("Dropped", "cancelled") if arguments.yes else ("Would drop", "cancel")
    of_store = f", and {cancel} {plural(runs, 'waiting run')}" if rows else ""
    of_outbox = f", and {in_outbox:,} in the outbox" if in_outbox else ""
    print_wrapped(f"{drop} {plural(messages, 'waiting message')} of {job.name}{of_outbox}{of_store}.", indent=0)
    if consumers:
        print_wrapped("What its actors have fetched ahead still runs. To drop that too, pause it first.", indent=0)
    if timers and not job.is_tracked:
        text = (
            f"Its retries, and sends for later that are in the broker, stay among the app's {plural(timers, 'timer')}."
        )
        print_wrapped(text, indent=0)
    if not arguments.yes:
        note("Nothing was dropped. Add --yes to go ahead.")
    return 0
