"""What a real service imports before it declares its tasks."""

import contextlib
import os

import django.db.models  # noqa: F401
import fastapi  # noqa: F401
import sqlalchemy.orm  # noqa: F401
from probe import OPTIONS

if dsn := OPTIONS.get("sentry"):
    import sentry_sdk
    from opentelemetry import propagate, trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

    sentry_sdk.init(dsn)
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(BatchSpanProcessor(ConsoleSpanExporter(out=open(os.devnull, "a"))))  # noqa: PTH123, SIM115


@contextlib.contextmanager
def observed():
    """For the floor: the least that gives a run its own Sentry scope, and a span in its sender's trace."""
    with sentry_sdk.isolation_scope(), trace.get_tracer("floor").start_as_current_span("job", propagate.extract({})):
        yield
