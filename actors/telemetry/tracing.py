"""OpenTelemetry's `send` and `process` spans. Import it only once the app has set OpenTelemetry up."""

import contextlib
import functools
import traceback
from collections.abc import Iterator
from typing import Any

from opentelemetry import context, propagate, trace
from opentelemetry.trace import Link, Span, SpanContext, SpanKind, StatusCode

from actors.definitions import Job, Queued
from actors.masking import Mask
from actors.messages.headers import with_those_that_fit
from actors.run import Interrupt, Run

_DELAYED = "trace-delayed"  # a header that marks a delayed send, so that its retries also start a new trace
_last_slots: dict[str, SpanContext] = {}  # the span of each loop's last run, by queue, for the next run to link to


@functools.lru_cache(1)
def _tracer(provider: trace.TracerProvider) -> trace.Tracer:
    return provider.get_tracer("perennial")


def warm_up() -> None:
    """Fills the caches that a first run would fill, without making a span."""
    _tracer(trace.get_tracer_provider())
    propagate.extract({})


def _attributes(operation: str, destination: str) -> dict[str, str | int]:
    return {
        "messaging.system.name": "rabbitmq",
        "messaging.system": "rabbitmq",  # the attribute's name in earlier versions of the conventions
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": destination,
        "messaging.rabbitmq.destination.routing_key": destination,
    }


@contextlib.contextmanager
def sending(
    destination: str, ids: list[str], headers: dict[str, str] | None, *, delayed: bool
) -> Iterator[dict[str, str] | None]:
    """One span for a send, however many messages it has. Yields the headers, with the context and baggage added."""
    attributes = _attributes("send", destination)
    attributes |= {"messaging.message.id": ids[0]} if len(ids) == 1 else {"messaging.batch.message_count": len(ids)}
    with _tracer(trace.get_tracer_provider()).start_as_current_span(
        f"send {destination}",
        kind=SpanKind.PRODUCER,
        attributes=attributes,
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        ours = {_DELAYED: "1"} if delayed else {}
        propagate.inject(ours)
        # Drop any trace context from the user's headers. An `on_send` hook may have copied it from the current run.
        theirs = {name: value for name, value in (headers or {}).items() if name not in (*ours, _DELAYED)}
        try:
            yield with_those_that_fit(theirs, ours) or None
        except BaseException as error:
            mark_failed(span, str(error), error)
            raise


@contextlib.contextmanager
def processing(job: Job[Any, Any], run: Run, delayed: bool) -> Iterator[Span]:
    """Starts a run's span, and makes it and its baggage current. The caller ends the span."""
    queue = job.queue_name
    event = job.event if isinstance(job, Queued) else ""
    attributes = _attributes("process", event or queue)
    attributes |= {"messaging.message.id": run.id, "perennial.job": run.name, "perennial.attempt": run.attempt}
    if event:
        attributes["messaging.destination.subscription.name"] = queue

    parent = propagate.extract(dict(run.headers), context.Context())
    cause = _last_slots.get(queue) or trace.get_current_span(parent).get_span_context()
    if delayed or _DELAYED in run.headers:  # a delayed run starts a new trace, or the sender's could last for days
        parent = trace.set_span_in_context(trace.INVALID_SPAN, parent)
    span = _tracer(trace.get_tracer_provider()).start_span(
        f"process {event or queue}", parent, SpanKind.CONSUMER, attributes, [Link(cause)] if cause.is_valid else []
    )
    if job.kind == "loop":
        _last_slots[queue] = span.get_span_context()
    token = context.attach(trace.set_span_in_context(span, parent))
    try:
        yield span
    finally:
        context.detach(token)


def mark_failed(
    span: Span, text: str, error: BaseException | None, *, died: bool = False, mask: Mask | None = None
) -> None:
    span.set_status(StatusCode.ERROR, text)
    if error is None:
        span.set_attribute("error.type", "died" if died else "rejected")
    else:
        span.set_attribute("error.type", "TimedOut" if isinstance(error, Interrupt) else type(error).__qualname__)
        texts = {}
        if mask and mask.has_secrets:
            texts["exception.message"] = mask.text(str(error))
            texts["exception.stacktrace"] = mask.text("".join(traceback.format_exception(error)))
        span.record_exception(error, texts)
