"""What a real service imports before it declares its tasks."""

import os

import django.db.models  # noqa: F401
import fastapi  # noqa: F401
import sqlalchemy.orm  # noqa: F401
from probe import OPTIONS

if dsn := OPTIONS.get("sentry"):
    import sentry_sdk
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

    sentry_sdk.init(dsn)
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(BatchSpanProcessor(ConsoleSpanExporter(out=open(os.devnull, "a"))))  # noqa: PTH123, SIM115
