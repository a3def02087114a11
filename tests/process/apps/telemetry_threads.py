import os
import threading

import sentry_sdk
from opentelemetry.sdk.trace import TracerProvider, export

from actors import App
from tests.lab.probe import mark

PORT = 0

app = App(os.environ["APP_NAME"])


class Exporter(export.SpanExporter):
    def export(self, spans):
        for span in spans:
            mark("span", name=span.name)


provider = TracerProvider()
provider.add_span_processor(export.BatchSpanProcessor(Exporter(), schedule_delay_millis=600_000))
sentry_sdk.init(f"http://key@127.0.0.1:{PORT}/1", auto_enabling_integrations=False)
sentry_sdk.get_client().monitor.is_healthy()  # starts a thread, as the first trace does
assert threading.active_count() >= 3
IMPORTED_BY = os.getpid()


@app.task
def job():
    provider.get_tracer("shop").start_span("last span").end()
    mark("ran", importer=IMPORTED_BY)


@app.on_stop
def stopping():
    sentry_sdk.capture_message("last event")
