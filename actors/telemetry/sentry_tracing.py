"""Carries Sentry's own trace from a send to its runs. Import it only once the app has set Sentry up.

The SDK has two interfaces for this. Version 2 has transactions, and version 3 streams spans, as late releases of
version 2 can also do.
"""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import sentry_sdk

from actors.messages.headers import with_those_that_fit
from actors.run import Run
from actors.telemetry.sdks import tracing_is_set_up

_TRACE = "sentry-trace"
_BAGGAGE = "baggage"
_ORIGIN = "auto.queue.perennial"
_Attributes = dict[str, str | int]
_sdk: Any = sentry_sdk  # typed as Any, since we support two versions of the SDK and mypy sees only one


def is_left_to_opentelemetry() -> bool:
    """Whether Sentry receives OpenTelemetry's spans. If so, we make no Sentry spans, which would be duplicates."""
    client = sentry_sdk.get_client()
    takes_spans = client.options.get("instrumenter") == "otel" or client.get_integration("otlp") is not None
    return takes_spans and tracing_is_set_up()


def _streams_spans() -> bool:
    options = sentry_sdk.get_client().options
    chosen = options.get("trace_lifecycle") or (options.get("_experiments") or {}).get("trace_lifecycle")
    return chosen == "stream" or not sentry_sdk.VERSION.startswith("2.")


@contextlib.contextmanager
def sending(destination: str, ids: list[str], headers: dict[str, str] | None) -> Iterator[dict[str, str] | None]:
    """One span for a send, however many messages it has. Yields the headers, with the trace added."""
    attributes: _Attributes = {"messaging.system": "rabbitmq", "messaging.destination.name": destination}
    attributes |= {"messaging.message.id": ids[0]} if len(ids) == 1 else {"messaging.batch.message_count": len(ids)}
    # Use a new scope, or async sends that overlap would share one, and so would share the current span.
    with sentry_sdk.new_scope(), _child_span("queue.publish", destination, attributes):
        yield _with_trace(headers or {}) or None


def _child_span(op: str, name: str, attributes: _Attributes) -> contextlib.AbstractContextManager[object]:
    """Starts a child of the current span. With no current span it starts none, or each send would be its own trace."""
    span: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
    if _streams_spans():
        if _sdk.traces.get_current_span() is not None:
            span = _sdk.traces.start_span(name, {"sentry.op": op, "sentry.origin": _ORIGIN, **attributes})
    elif _sdk.get_current_span() is not None:
        child = span = _sdk.start_span(op=op)
        child.description = name  # not passed to `start_span`, whose argument for it has two names within version 2
        _set_data(child, attributes)
    return span


def _set_data(span: Any, attributes: _Attributes) -> None:
    for name, value in attributes.items():
        span.set_data(name, value)


def _with_trace(headers: Mapping[str, str]) -> dict[str, str]:
    """Adds the current trace to the headers, in place of any earlier Sentry trace. Other SDKs' `baggage` is kept."""
    items = [item.strip() for item in headers.get(_BAGGAGE, "").split(",")]
    others = [item for item in items if item and not item.startswith("sentry-")]
    ours = [item for item in (sentry_sdk.get_baggage() or "").split(",") if item.startswith("sentry-")]
    kept = {name: value for name, value in headers.items() if name not in (_TRACE, _BAGGAGE)}
    kept |= {_BAGGAGE: ",".join(others)} if others else {}
    added = {_TRACE: sentry_sdk.get_traceparent(), _BAGGAGE: ",".join(others + ours)}
    return with_those_that_fit(kept, {name: value for name, value in added.items() if value})


class RunSpan:
    """The Sentry transaction or root span of one run. Create it and end it inside the run's own scope."""

    def __init__(self, run: Run, queue: str) -> None:
        headers = dict(run.headers) if run.due is None else {}  # a scheduled run starts a new trace
        attributes: _Attributes = {
            "messaging.system": "rabbitmq",
            "messaging.destination.name": queue,
            "messaging.message.id": run.id,
            "messaging.message.retry.count": run.attempt - 1,
        }
        self._is_streamed = _streams_spans()
        if self._is_streamed:
            _sdk.traces.new_trace()
            _sdk.traces.continue_trace(headers)
            attributes |= {"sentry.op": "queue.process", "sentry.origin": _ORIGIN, "sentry.segment.name.source": "task"}
            self._span = _sdk.traces.start_span(run.name, attributes, parent_span=None)
        else:
            transaction = _sdk.continue_trace(headers, op="queue.process", name=run.name, source="task")
            self._span = _sdk.start_transaction(transaction)
            _set_data(self._span, attributes)
        self._span.__enter__()

    def end(self, outcome: str, *, has_failed: bool) -> None:
        if self._is_streamed:
            self._span.set_attribute("perennial.outcome", outcome)
            self._span.status = "error" if has_failed else "ok"
        else:
            self._span.set_data("perennial.outcome", outcome)
            self._span.set_status("internal_error" if has_failed else "ok")
        self._span.__exit__(None, None, None)
