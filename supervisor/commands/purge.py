"""`purge`: drops the work that waits for a job."""

from argparse import Namespace

from actors.broker import trials
from actors.tracked.runs import cancel as cancel_runs
from supervisor.commands import running_app
from supervisor.commands.common import job_of_kind, note, print_json, print_wrapped
from supervisor.commands.fleet import Fleet
from supervisor.commands.run_rows import Filter, RunRows
from supervisor.commands.stored import open_store, wake
from supervisor.commands.timers import count_timers
from supervisor.view.text import plural


def purge(arguments: Namespace) -> int:
    app, spec = running_app.find(arguments)
    job = job_of_kind(arguments.job, spec, "task", "subscriber", "dead hook")
    assert job.queue
    db, fleet = open_store(app) if job.is_tracked else None, Fleet(app)
    rows = RunRows(db) if db else None
    timers, found = count_timers(fleet.connection, app, fleet.ask()), fleet.connection.count(job.queue)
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
        print_json({"job": job.name, "purged": arguments.yes, "messages": messages, "runs": runs, "timers": timers})
        return 0
    drop, cancel = ("Dropped", "cancelled") if arguments.yes else ("Would drop", "cancel")
    of_store = f", and {cancel} {plural(runs, 'waiting run')}" if rows else ""
    print_wrapped(f"{drop} {plural(messages, 'waiting message')} of {job.name}{of_store}.", indent=0)
    if consumers:
        print_wrapped("What its actors have fetched ahead still runs. To drop that too, pause it first.", indent=0)
    if timers and not job.is_tracked:
        text = f"Its retries and sends for later stay, among the app's {plural(timers, 'timer')}."
        print_wrapped(text, indent=0)
    if not arguments.yes:
        note("Nothing was dropped. Add --yes to go ahead.")
    return 0
