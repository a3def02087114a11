"""Sets up the real SDKs in an app under test, with the probe's marks in place of the network."""

from tests.lab.probe import mark


def set_up_sentry(*integrations, **options):
    import sentry_sdk
    from sentry_sdk.integrations.logging import LoggingIntegration

    class ToMarks(sentry_sdk.Transport):
        def capture_envelope(self, envelope):
            if event := envelope.get_event():
                mark("event", of=event["tags"]["perennial.job"], event=event)
            for item in envelope.items:
                if item.type == "check_in":
                    mark("check-in", event=item.payload.json)
                elif item.type == "transaction":
                    _mark_transaction(item.payload.json)
                elif item.type == "span":
                    _mark_streamed_spans(item.payload.json["items"])

    integrations = [LoggingIntegration(), *integrations]
    transport = ToMarks({"dsn": options.get("dsn")})
    sentry_sdk.init(transport=transport, integrations=integrations, auto_enabling_integrations=False, **options)


def _mark_span(span, op, name, data, *, is_root):
    ids = {"trace": span["trace_id"], "span": span["span_id"], "parent": span.get("parent_span_id")}
    is_error = span.get("status") in ("error", "internal_error")
    mark("sentry span", op=op, name=name, data=data, is_root=is_root, is_error=is_error, **ids)


def _mark_transaction(event):
    root = event["contexts"]["trace"]
    _mark_span(root, root["op"], event["transaction"], root.get("data") or event.get("extra", {}), is_root=True)
    for span in event["spans"]:
        _mark_span(span, span["op"], span["description"], span.get("data", {}), is_root=False)


def _mark_streamed_spans(spans):
    for span in spans:
        data = {name: each["value"] for name, each in span["attributes"].items()}
        _mark_span(span, data.get("sentry.op"), span["name"], data, is_root=span["is_segment"])


def sentry_request():
    """What a web framework's integration does for each request."""
    import sentry_sdk

    options = sentry_sdk.get_client().options
    if sentry_sdk.VERSION.startswith("2.") and options.get("trace_lifecycle") != "stream":
        return sentry_sdk.start_transaction(op="http.server", name="request")
    return sentry_sdk.traces.start_span("request", {"sentry.op": "http.server"})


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
                    texts=[span.status.description, *(dict(event.attributes) for event in span.events)],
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
