"""A Sentry scope for each run, and an event for a final failure. Import it only once the app has set Sentry up."""

import contextlib
import hashlib
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import sentry_sdk
from sentry_sdk.crons import capture_checkin
from sentry_sdk.utils import safe_repr

from actors.definitions import Job
from actors.masking import MASKED, Mask
from actors.retry import Outcome
from actors.run import Interrupt, ManagedRun, Run
from actors.scheduling.monitors import SentryMonitor, SlotEvent

_LONGEST_FLUSH = 1
_DEEPEST = 20  # more than the SDK sends. It ends the walk through a value that contains itself
_FLUSH_BEFORE_A_RUN = 0.05
_CHECK_IN_STATUS = {"start": "in_progress", "success": "ok", "failure": "error"}


@contextlib.contextmanager
def scope_for(job: Job[Any, Any], run: ManagedRun) -> Iterator[None]:
    """A Sentry scope for one run. It inherits what the import and `on_start` have set, and is dropped with the run."""
    with sentry_sdk.isolation_scope() as scope:
        scope.clear_breadcrumbs()
        scope.set_new_propagation_context()
        scope.set_tag("perennial.job", run.name)
        scope.set_tag("perennial.id", run.id)
        scope.set_context("perennial", {"app": job.app.name, "job": run.name, "id": run.id, "attempt": run.attempt})
        sentry_sdk.get_current_scope().set_transaction_name(run.name, source="task")
        scope.add_event_processor(lambda event, _: _masked_event(event, run.mask) if run.mask.has_secrets else event)
        yield


def has_integration(name: str) -> bool:
    return bool(name) and sentry_sdk.get_client().get_integration(name) is not None


def _masked_event(event: Any, mask: Mask) -> Any:
    # After this, the SDK would attach the stack, with its variables, to a message that has none.
    if not event.keys() & {"type", "exception", "stacktrace"}:
        event.setdefault("threads", {"values": []})
    return _masked(event, mask)


def _masked(value: Any, mask: Mask, depth: int = 0) -> Any:
    """Masks the run's secrets in all of an event: its exceptions, local variables, breadcrumbs and spans."""
    if isinstance(value, str):
        return mask.text(value)
    if value is None or isinstance(value, bool | datetime):
        return value
    if isinstance(value, dict | list | tuple) and depth >= _DEEPEST:
        return MASKED
    if isinstance(value, dict):
        return {_masked(key, mask): _masked(item, mask, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_masked(item, mask, depth + 1) for item in value]
    text = safe_repr(value)  # as the SDK would send it
    return value if (masked := mask.text(text)) == text else masked


def report(run: Run, outcome: Outcome, error: BaseException | None, died_at: float | None) -> None:
    """Sends Sentry an event for a run that has failed for good."""
    if error is None:
        _report_text(run, outcome, died_at)
        return

    def describe(event: Any, _: object) -> Any:
        # Set the name again, since version 3 of the SDK renames the transaction after the handler's last query.
        event["transaction"] = run.name
        exceptions = event["exception"]["values"]
        for exception in exceptions:
            exception["mechanism"]["handled"] = False
        exceptions[-1]["mechanism"]["type"] = "perennial"
        if isinstance(error, Interrupt):  # a timeout. The exception has no message of its own, so give it one
            exceptions[-1].update(type="TimedOut", value=outcome.text)
        return event

    # Let the SDK build the event, so that the app's options on what an event may contain still apply.
    with sentry_sdk.new_scope() as scope:
        scope.add_event_processor(describe)
        sentry_sdk.capture_exception(error)


def _report_text(run: Run, outcome: Outcome, died_at: float | None) -> None:
    """Reports a failure that has no exception object, such as the death of an actor."""
    event: Any = {
        "level": "error",
        "message": f"{run.name}: {outcome.text}",
        "fingerprint": ["perennial", run.name, "rejected" if died_at is None else "died"],
        "extra": {"traceback": outcome.traceback} if outcome.traceback else {},
    }
    if died_at is not None:
        # Derive the event's id from the death. If this actor dies too, the next one reports the same death again, and
        # Sentry drops that event as a duplicate.
        death = repr((run.name, run.id, run.attempt, died_at)).encode()
        event["event_id"] = hashlib.blake2b(death, digest_size=16).hexdigest()
    sentry_sdk.capture_event(event)
    if died_at is not None:
        sentry_sdk.flush(_LONGEST_FLUSH)  # Send it now, since the job's next run may kill this actor too.


def check_in(monitor: SentryMonitor, event: SlotEvent, run_id: str) -> None:
    """The check-in's id follows from the slot, so another actor can end what a dead one started."""
    id = hashlib.blake2b(f"{monitor.slug} {run_id}".encode(), digest_size=16).hexdigest()
    config: Any = monitor.config
    capture_checkin(monitor.slug, id, _CHECK_IN_STATUS[event], monitor_config=config)
    if event == "start":
        sentry_sdk.flush(_FLUSH_BEFORE_A_RUN)  # lets the SDK's thread begin to send, since the run may kill this actor
