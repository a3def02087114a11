"""Finds out whether the app has set up Sentry or OpenTelemetry, without importing either if it has not."""

import sys

# Every send and run first looks for these in `sys.modules`, and does no more if they are missing.
SENTRY = "sentry_sdk"
OPENTELEMETRY = "opentelemetry.trace"


def sentry_is_set_up() -> bool:
    is_initialized = getattr(sys.modules.get(SENTRY), "is_initialized", None)  # new in version 2 of the SDK
    return bool(is_initialized and is_initialized())


def tracing_is_set_up() -> bool:
    """Whether the app has set a tracer provider. An import proves nothing, since many libraries import the API."""
    if OPENTELEMETRY not in sys.modules:
        return False
    from opentelemetry import trace

    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)
