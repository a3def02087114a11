"""Reports one run to the SDKs that are set up, from the call of its handler to its outcome."""

import contextlib
import contextvars
import logging
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from actors import telemetry
from actors.definitions import Job
from actors.retry import NextStep, Outcome
from actors.run import Concluded, Interrupt, ManagedRun
from actors.scheduling.monitors import SentryMonitor, SlotEvent
from actors.telemetry.sdks import sentry_is_set_up, tracing_is_set_up

if TYPE_CHECKING:
    from opentelemetry.trace import Span

    from actors.telemetry.sentry_tracing import RunSpan

_LONGEST_WAIT = 0.5


@contextlib.contextmanager
def _logging_errors() -> Iterator[None]:
    """Logs and swallows errors.

    An SDK calls the app's processors and exporters, which must not affect a run's outcome.
    """
    try:
        yield
    except Exception:
        logging.getLogger(__name__).exception("telemetry failed")


def preload() -> None:
    """Imports and warms up the telemetry code before actors are forked, so that they share that memory."""
    with _logging_errors():
        if sentry_is_set_up():
            _ = telemetry.sentry
            _ = telemetry.sentry_tracing
        if tracing_is_set_up():
            telemetry.tracing.warm_up()


class Observation:
    """The Sentry scope and the spans of one run. Call the handler inside `with observation:`.

    The slow part, exporting, is left to `conclude`. Call that once the outcome has been recorded, so that a slow
    exporter cannot make the run time out or run again.
    """

    def __init__(self, job: Job[Any, Any], run: ManagedRun, *, delayed: bool = False) -> None:
        self._job = job
        self._run = run
        self._delayed = delayed
        self._span: Span | None = None
        self._sentry_span: RunSpan | None = None
        self._context: contextvars.Context | None = None
        self.error: BaseException | None = None

    def __enter__(self) -> None:
        self._entered = contextlib.ExitStack()
        if sentry_is_set_up():
            with _logging_errors():
                self._entered.enter_context(telemetry.sentry.scope_for(self._job, self._run))
        if self._job.queue_name:  # a spare line has no queue. It gets no spans, or each of its polls would be a trace
            self._start_spans(self._job)

    def _start_spans(self, job: Job[Any, Any]) -> None:
        with _logging_errors():
            if self._is_ours_to_report() and not telemetry.sentry_tracing.is_left_to_opentelemetry():
                self._sentry_span = telemetry.sentry_tracing.RunSpan(self._run, job.queue_name)
        with _logging_errors():
            if tracing_is_set_up():
                self._span = self._entered.enter_context(telemetry.tracing.processing(job, self._run, self._delayed))

    def _is_ours_to_report(self) -> bool:
        """Whether Sentry is set up, and none of its own integrations reports what this job's handler does."""
        return sentry_is_set_up() and not telemetry.sentry.has_integration(self._job.sentry_integration)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.error = error or self.error
        self._ended = time.time_ns()
        self._context = contextvars.copy_context()  # keeps the run's scope and span for `conclude`
        self._entered.close()

    def conclude(self, outcome: Outcome, then: NextStep, *, died_at: float | None = None) -> None:
        """Ends the spans, and reports a final failure to Sentry. `died_at` is set if the run killed its actor."""
        failed = outcome.kind in ("failed", "rejected")
        was_called = self._context is not None
        if failed and not was_called:
            with self:  # no handler was called here: the message was unreadable, or the run's actor died
                pass
        # Drop our reference to the error: its frames refer back to this object, and may hold much memory.
        error = self.error.__cause__ if isinstance(self.error, Concluded) else self.error
        self.error = None
        if self._context is None:
            return
        has_raised = was_called and not isinstance(error, Interrupt)  # an integration sees no timeout and no death
        if then.kind == "dead" and (self._is_ours_to_report() if has_raised else sentry_is_set_up()):
            with _logging_errors():
                self._context.run(telemetry.sentry.report, self._run, outcome, error, died_at)
        if self._sentry_span is not None:
            with _logging_errors():
                self._context.run(self._sentry_span.end, then.kind, has_failed=failed)
        if self._span is not None:
            with _logging_errors():
                if failed:
                    telemetry.tracing.mark_failed(
                        self._span, outcome.text, error, died=died_at is not None, mask=self._run.mask
                    )
                self._span.set_attribute("perennial.outcome", then.kind)
                self._span.end(self._ended)


def check_in(monitor: SentryMonitor, event: SlotEvent, run_id: str) -> None:
    """Tells Sentry's cron monitor that a loop's slot has started or ended."""
    with _logging_errors():
        telemetry.sentry.check_in(monitor, event, run_id)


def report_death(job: Job[Any, Any], run: ManagedRun, outcome: Outcome, then: NextStep, at: float) -> None:
    """Reports a run that killed its actor process.

    The report is made on another thread, and waited for only briefly. The caller is the dispatcher thread, which must
    not be held up by a slow exporter, since it also renews the loops' leases.
    """
    if sentry_is_set_up() or tracing_is_set_up():
        conclude = Observation(job, run).conclude
        thread = threading.Thread(target=lambda: conclude(outcome, then, died_at=at), name="telemetry", daemon=True)
        thread.start()
        thread.join(_LONGEST_WAIT)
