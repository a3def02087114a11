import os
import sys

from opentelemetry import baggage, context, trace

from actors import App, Event, RetryPolicy, Stop, current
from tests.lab.probe import mark
from tests.telemetry.sdks import set_up_tracing

MARKS_IMPORTS = False

app = App(os.environ["APP_NAME"])


provider = set_up_tracing()


@app.task(retry=RetryPolicy(first=0))
def flaky():
    mark("ran", tenant=baggage.get_baggage("tenant"), span=trace.get_current_span().get_span_context().span_id)
    if current().attempt == 1:
        raise ValueError("not yet")


@app.on(Event(f"{app.name}.paid"))
async def thank():
    with trace.get_tracer("shop").start_as_current_span("inner"):
        raise Stop("no address")


@app.loop(every="0.3s")
def tick():
    pass


def send_all():
    context.attach(baggage.set_baggage("tenant", "acme"))
    flaky.send()
    flaky.later("1s").send()
    app.publish(Event(f"{app.name}.paid"))


if MARKS_IMPORTS:
    app.on_start(lambda: mark("began", imported="actors.telemetry.tracing" in sys.modules))
