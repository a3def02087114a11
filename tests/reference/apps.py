"""Makes a real app from a release's options, by the public interface alone."""

from contextvars import ContextVar

import actors
from tests.reference.engine import APP
from tests.reference.story import FIRST_RETRY, LINE_EVERY, LINE_LAG, TENANT, has_scope

SENDER = ContextVar("sender", default=0)  # the tenant


def event_of(job):
    return actors.Event(f"for.{job}")


def make_app(jobs, handle, read_rows):
    """Every handler calls `handle(job, label, a, b)`, and every spare line `read_rows(job, after, limit)`."""
    app = actors.App(APP, scope=TENANT if has_scope(jobs) else None)
    app.on_send(lambda: {TENANT: str(SENDER.get())} if SENDER.get() else None)
    for job in jobs:
        _add(app, job, handle, read_rows)
    return app


def _add(app, job, handle, read_rows):
    def handler(label: int, a: int, b: int) -> int | None:
        return handle(job, label, a, b)

    declare = app.on(event_of(job.name), **options_of(job)) if job.subscriber else app.task(**options_of(job))
    task = declare(handler)
    if job.spare_line:
        line = app.spare_line(task, name=f"{job.name}_line", start=0, every=LINE_EVERY, lag=LINE_LAG, concurrency=1)
        line(lambda after, limit: read_rows(job, after, limit))


def _argument_in(per):
    return (per or "").removeprefix(TENANT) or None


def options_of(job):
    options = {
        "name": job.name,
        "concurrency": job.concurrency,
        "retry": actors.RetryPolicy(attempts=job.attempts, first=FIRST_RETRY, give_up_after=job.give_up_after),
        "expires": job.expires,
        "once_per": _argument_in(job.once_per),
        "keep_keys": job.keep_keys,
    }
    if not job.plain:
        options |= {"track": True, "keep_runs": job.keep_runs}
    if limit := job.limit:
        options["limit"] = actors.Limit(
            limit.name,
            running=limit.running,
            rate=limit.interval and f"1/{limit.interval}s",
            burst=limit.burst if limit.interval else None,
            per=_argument_in(limit.per),
            ordered=limit.ordered,
        )
    if debounce := job.debounce:
        options["debounce"] = actors.Debounce(debounce.wait, per=_argument_in(debounce.per), longest=debounce.longest)
    return options


def schedule_options(step):
    rule = {"cron": f"*/{step.period} * * * * *"} if step.rule == "cron" else {step.rule: step.period}
    options = rule | {"arguments": {"label": step.label, "a": step.a, "b": step.b}}
    if step.missed != "once":
        options["missed"] = step.missed
    if step.jitter:
        options["jitter"] = step.jitter
    return options
