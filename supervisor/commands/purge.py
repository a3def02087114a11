"""`purge`: drops the work that waits for a job."""

from argparse import Namespace

from actors.protocol.specs import JobSpec
from supervisor.admin.purge import Purged
from supervisor.commands import running_app
from supervisor.commands.output import note, print_json, print_wrapped
from supervisor.text import plural


def purge(arguments: Namespace) -> int:
    with running_app.admin(arguments) as admin:
        purged = admin.purge(arguments.job, dry_run=not arguments.yes)
        job = admin.job(purged.job)
    note(*purged.notes)
    if arguments.json:
        counts = {"messages": purged.messages, "outbox": purged.outbox, "runs": purged.runs, "timers": purged.timers}
        print_json({"job": job.name, "purged": arguments.yes} | counts)
    else:
        _print(job, purged, is_dry_run=not arguments.yes)
    return 0


def _print(job: JobSpec, purged: Purged, *, is_dry_run: bool) -> None:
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
