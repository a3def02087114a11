"""Reports one send to the SDKs that are set up."""

import contextlib
from collections.abc import Iterator

from actors import telemetry
from actors.telemetry.sdks import sentry_is_set_up, tracing_is_set_up


@contextlib.contextmanager
def traced_send(
    destination: str, ids: list[str], headers: dict[str, str] | None, *, delayed: bool
) -> Iterator[dict[str, str] | None]:
    """Opens a span for the send in each SDK that is set up. Yields the headers, with the trace headers added."""
    with contextlib.ExitStack() as spans:
        if tracing_is_set_up():
            headers = spans.enter_context(telemetry.tracing.sending(destination, ids, headers, delayed=delayed))
        # Sentry comes second, since it adds to OpenTelemetry's baggage.
        if sentry_is_set_up() and not telemetry.sentry_tracing.is_left_to_opentelemetry():
            headers = spans.enter_context(telemetry.sentry_tracing.sending(destination, ids, headers))
        yield headers
