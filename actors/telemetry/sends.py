"""Follows one send for the SDKs that are set up."""

import contextlib
from collections.abc import Iterator

from actors.telemetry.sdks import sentry_is_set_up, tracing_is_set_up


@contextlib.contextmanager
def traced_send(
    destination: str, ids: list[str], headers: dict[str, str] | None, *, delayed: bool
) -> Iterator[dict[str, str] | None]:
    """Gives the messages' headers, with those that carry each SDK's trace."""
    with contextlib.ExitStack() as spans:
        if tracing_is_set_up():
            from actors.telemetry import tracing

            headers = spans.enter_context(tracing.sending(destination, ids, headers, delayed=delayed))
        if sentry_is_set_up():  # second, since it adds to OpenTelemetry's baggage
            from actors.telemetry import sentry_tracing

            if not sentry_tracing.is_left_to_opentelemetry():
                headers = spans.enter_context(sentry_tracing.sending(destination, ids, headers))
        yield headers
