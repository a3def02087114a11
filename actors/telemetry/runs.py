"""Follows one run for the SDKs that are set up, from the call of its handler to what becomes of it."""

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
from actors.run import Run
from actors.telemetry.sdks import sentry_is_set_up, tracing_is_set_up

if TYPE_CHECKING:
    from opentelemetry.trace import Span

    from actors.telemetry.sentry_tracing import RunSpan

_LONGEST_WAIT = 0.5


@contextlib.contextmanager
def _harmless() -> Iterator[None]:
    """An SDK calls the app's own processors and exporters. Their errors must not change what becomes of a run."""
    try:
        yield
    except Exception:
        logging.getLogger(__name__).exception("telemetry failed")


def preload() -> None:
    """Imports and computes what a first run would, so that forked actors share it."""
    with _harmless():
        if sentry_is_set_up():
            _ = telemetry.sentry
            _ = telemetry.sentry_tracing
        if tracing_is_set_up():
            telemetry.tracing.warm_up()


class Observation:
    """The handler is called inside its `with`. The slow part, exporting, is left to `conclude`.

    That comes once the outcome has been recorded, so that a slow exporter cannot make a run time out or run again.
    """

    def __init__(self, job: Job[Any, Any], run: Run, *, delayed: bool = False) -> None:
        self._job, self._run, self._delayed = job, run, delayed
        self._span: Span | None = None
        self._sentry_span: RunSpan | None = None
        self._context: contextvars.Context | None = None
        self.error: BaseException | None = None

    def __enter__(self) -> None:
        self._entered = contextlib.ExitStack()
        if sentry_is_set_up():
            with _harmless():
                self._entered.enter_context(telemetry.sentry.scope_for(self._job, self._run))
        if self._job.queue_name:  # not a spare line, of which each poll for rows would be a trace
            self._start_spans(self._job)

    def _start_spans(self, job: Job[Any, Any]) -> None:
        with _harmless():
            if sentry_is_set_up() and not telemetry.sentry_tracing.is_left_to_opentelemetry():
                self._sentry_span = telemetry.sentry_tracing.RunSpan(self._run, job.queue_name)
        with _harmless():
            if tracing_is_set_up():
                self._span = self._entered.enter_context(telemetry.tracing.processing(job, self._run, self._delayed))

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.error, self._ended = error or self.error, time.time_ns()
        self._context = contextvars.copy_context()  # it keeps the run's scope and span for `conclude`
        self._entered.close()

    def conclude(self, outcome: Outcome, then: NextStep, *, died_at: float | None = None) -> None:
        failed = outcome.kind in ("failed", "rejected")
        if failed and self._context is None:
            with self:  # no handler was called here: the message was unreadable, or the run's actor died
                pass
        error, self.error = self.error, None  # its frames refer to us, and may hold much memory
        if self._context is None:
            return
        if then.kind == "dead" and sentry_is_set_up():
            with _harmless():
                self._context.run(telemetry.sentry.report, self._run, outcome, error, died_at)
        if self._sentry_span is not None:
            with _harmless():
                self._context.run(self._sentry_span.end, then.kind, has_failed=failed)
        if self._span is not None:
            with _harmless():
                if failed:
                    telemetry.tracing.mark_failed(self._span, outcome.text, error, died=died_at is not None)
                self._span.set_attribute("perennial.outcome", then.kind)
                self._span.end(self._ended)


def report_death(job: Job[Any, Any], run: Run, outcome: Outcome, then: NextStep, at: float) -> None:
    """For the dispatcher, which can wait only briefly for an exporter, since it keeps the loops' leases."""
    if sentry_is_set_up() or tracing_is_set_up():
        conclude = Observation(job, run).conclude
        thread = threading.Thread(target=lambda: conclude(outcome, then, died_at=at), name="telemetry", daemon=True)
        thread.start()
        thread.join(_LONGEST_WAIT)
