"""Sentry's own trace goes on from the send to each run."""

import json
from collections import Counter

import pytest
import sentry_sdk

IN_A_SANDBOX = """
from actors.testing import Sandbox
with Sandbox(app) as sandbox:
    handle_request()
    sandbox.advance("1s")
"""
# The SDK's thread sends streamed spans, and a process that ends does not wait for those that it has in hand.
UNTIL_SENT = """
from tests.lab.probe import Marks
from tests.lab.waiting import until
from pathlib import Path
until(lambda: sum(span["is_root"] for span in Marks(Path(os.environ["PROBE_FILE"]))("sentry span")) >= 7, 20, "spans")
"""
in_version_2 = pytest.mark.skipif(not sentry_sdk.VERSION.startswith("2."), reason="only version 2 has this option")


@pytest.fixture
def traced(offline):
    offline.install("telemetry/sentry_traced")
    offline.env["STORE_URL"] = str(offline.folder / "store.sqlite3")
    return offline


def check_the_trace(site):
    spans = site.marks("sentry span")
    by_id = {span["span"]: span for span in spans}
    runs = [span for span in spans if span["op"] == "queue.process"]
    assert len({span["trace"] for span in spans}) == 1
    assert sorted((run["name"], run["data"]["perennial.outcome"], run["is_error"]) for run in runs) == [
        ("failing", "dead", True),
        ("failing", "retried", True),
        ("plain", "succeeded", False),
        ("thank", "succeeded", False),
        ("tracked", "retried", True),
        ("tracked", "succeeded", False),
    ]
    for run in runs:
        send = by_id[run["parent"]]
        assert (run["is_root"], send["op"]) == (True, "queue.publish")
        assert send["data"]["messaging.message.id"] == run["data"]["messaging.message.id"]
        assert by_id[send["parent"]]["name"] == ("thank" if run["name"] == "tracked" else "request")
    (event,) = site.marks("event")
    assert by_id[event["event"]["contexts"]["trace"]["span_id"]]["data"]["perennial.outcome"] == "dead"


def test_the_trace_goes_through_retries_events_the_outbox_and_the_store(traced, site):
    host = site.start()
    site.python("handle_request()")
    host.says("dead:")
    site.wait_for("sentry span", name="plain", is_root=True)
    site.wait_for("sentry span", 2, name="tracked", is_root=True)
    host.stop()
    check_the_trace(site)


@in_version_2
@pytest.mark.skipif(not hasattr(sentry_sdk, "traces"), reason="this release cannot stream spans")
def test_version_2_may_stream_its_spans(traced):
    traced.python(IN_A_SANDBOX + UNTIL_SENT, SENTRY_OPTIONS=json.dumps({"trace_lifecycle": "stream"}))
    check_the_trace(traced)


def test_beside_opentelemetry_each_gets_every_span_once_and_they_share_the_baggage(traced):
    set_up = """
from opentelemetry import baggage, context
from tests.telemetry.sdks import set_up_tracing
set_up_tracing()
context.attach(baggage.set_baggage("tenant", "acme"))
"""
    traced.python(set_up + IN_A_SANDBOX + UNTIL_SENT)
    check_the_trace(traced)
    assert (len(traced.marks("send")), len(traced.marks("process"))) == (4, 6)
    items = Counter(item.partition("=")[0] for item in traced.marks("plain")[0]["headers"]["baggage"].split(","))
    assert (items["tenant"], items["sentry-trace_id"]) == (1, 1)


@in_version_2
def test_opentelemetrys_spans_reach_sentry_once_through_its_span_processor(traced):
    set_up = """
from sentry_sdk.integrations.opentelemetry import SentrySpanProcessor
from tests.telemetry.sdks import set_up_tracing
set_up_tracing().add_span_processor(SentrySpanProcessor())
"""
    options = {"instrumenter": "otel", "dsn": "http://key@127.0.0.1:1/1"}  # the transport sends nothing
    traced.python(set_up + IN_A_SANDBOX, SENTRY_OPTIONS=json.dumps(options))
    assert Counter(span["name"].split()[0] for span in traced.marks("sentry span")) == {"send": 4, "process": 6}


def test_with_the_otlp_integration_only_opentelemetry_makes_spans(traced):
    pytest.importorskip("opentelemetry.exporter.otlp.proto.http")
    pytest.importorskip("sentry_sdk.integrations.otlp")
    set_up = """
from sentry_sdk.integrations.otlp import OTLPIntegration
from tests.telemetry.sdks import set_up_tracing
set_up_tracing()
set_up_sentry(OTLPIntegration(setup_otlp_traces_exporter=False), traces_sample_rate=1.0)
"""
    traced.python(set_up + IN_A_SANDBOX)
    assert {span["name"] for span in traced.marks("sentry span")} <= {"request"}
    assert len(traced.marks("process")) == 6


def test_without_tracing_an_error_is_still_in_its_senders_trace_and_slots_have_their_own(traced):
    source = """
        from actors.testing import Sandbox
        import sentry_sdk

        @app.loop(every="1h")
        def tick():
            plain.send()

        with Sandbox(app) as sandbox:
            failing.send()
            mark("sent", trace=sentry_sdk.get_traceparent()[:32])
            sandbox.start(tick)
            sandbox.advance("1h")
    """
    traced.python(source, SENTRY_OPTIONS=json.dumps({"traces_sample_rate": None}))
    ((sent,), (event,)) = traced.marks("sent"), traced.marks("event")
    assert event["event"]["contexts"]["trace"]["trace_id"] == sent["trace"]
    assert len({sent["trace"], *(each["headers"]["sentry-trace"][:32] for each in traced.marks("plain"))}) == 3
    assert traced.marks("sentry span") == []
