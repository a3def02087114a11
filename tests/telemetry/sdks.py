"""Sets up the real SDKs in an app under test, with the probe's marks in place of the network."""

from tests.lab.probe import mark


def set_up_sentry():
    import sentry_sdk
    from sentry_sdk.integrations.logging import LoggingIntegration

    class ToMarks(sentry_sdk.Transport):
        def capture_envelope(self, envelope):
            if event := envelope.get_event():
                mark("event", of=event["tags"]["perennial.job"], event=event)

    sentry_sdk.init(transport=ToMarks(), integrations=[LoggingIntegration()], auto_enabling_integrations=False)


def set_up_tracing(*, batched=False):
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider, export

    class ToMarks(export.SpanExporter):
        def export(self, spans):
            for span in spans:
                mark(
                    span.name.split()[0],
                    name=span.name,
                    of=span.attributes.get("perennial.job"),
                    kind=span.kind.name,
                    trace=span.context.trace_id,
                    span=span.context.span_id,
                    parent=span.parent and span.parent.span_id,
                    links=[link.context.span_id for link in span.links],
                    status=span.status.status_code.name,
                    attributes=dict(span.attributes),
                    events=[event.name for event in span.events],
                )
            return export.SpanExportResult.SUCCESS

    provider = TracerProvider()
    provider.add_span_processor(
        export.BatchSpanProcessor(ToMarks(), schedule_delay_millis=3_600_000)
        if batched
        else export.SimpleSpanProcessor(ToMarks())
    )
    trace.set_tracer_provider(provider)
    return provider
