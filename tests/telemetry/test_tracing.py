"""OpenTelemetry follows work from its send through each attempt."""

import pytest


def attempts_at(site, send):
    id = send["attributes"]["messaging.message.id"]
    return [span for span in site.marks("process") if span["attributes"]["messaging.message.id"] == id]


@pytest.mark.parametrize("where", ["actors", "sandbox"])
def test_spans_follow_the_messaging_conventions_and_delayed_work_gets_a_linked_trace(request, where):
    site = request.getfixturevalue("site" if where == "actors" else "offline")
    site.install("telemetry/traced")
    if where == "actors":
        site.start()
        site.python("send_all()")
    else:
        site.python("""
            from actors.testing import Sandbox
            with Sandbox(app) as box:
                send_all()
                box.start(tick)
                box.advance("2s")
        """)
    site.wait_for("process", 4, of="flaky")
    site.wait_for("process", of="thank")
    now, later, event = site.marks("send")

    queue = f"{site.name}.task.flaky"
    assert (now["name"], now["kind"]) == (f"send {queue}", "PRODUCER")
    assert now["attributes"]["messaging.destination.name"] == queue
    first, second = attempts_at(site, now)
    assert (first["name"], first["kind"]) == (f"process {queue}", "CONSUMER")
    assert (first["status"], first["attributes"]["error.type"], first["events"]) == (
        "ERROR",
        "ValueError",
        ["exception"],
    )
    assert (second["status"], second["attributes"]["perennial.outcome"]) == ("UNSET", "succeeded")
    assert first["parent"] == second["parent"] == now["span"]

    assert [(span["parent"], span["links"]) for span in attempts_at(site, later)] == [(None, [later["span"]])] * 2
    assert {(run["tenant"], run["span"]) for run in site.marks("ran")} == {
        ("acme", span["span"]) for span in site.marks("process", of="flaky")
    }

    [thanked] = attempts_at(site, event)
    assert (thanked["name"], thanked["status"]) == (f"process {site.name}.paid", "UNSET")
    assert (thanked["parent"], site.marks("inner")[0]["parent"]) == (event["span"], thanked["span"])

    one, two, *_ = site.wait_for("process", 2, of="tick")
    assert (one["parent"], two["parent"], two["links"]) == (None, None, [one["span"]])


def test_the_last_span_arrives_from_an_actor_that_is_leaving(site):
    site.install("telemetry/last_span")
    host = site.start()
    site.ok("send", "job")
    [began] = site.wait_for("began")
    host.stop()
    assert [span["pid"] for span in site.marks("process")] == [began["pid"]]


def test_neither_large_baggage_nor_a_broken_processor_harms_the_work(offline):
    offline.install("telemetry/traced")
    offline.python("""
        from actors.testing import Sandbox
        from opentelemetry.sdk.trace import SpanProcessor

        class Broken(SpanProcessor):
            def on_end(self, span):
                if span.name.startswith("process"):
                    raise RuntimeError("broken")

        provider.add_span_processor(Broken())
        app.on_send(lambda: {"mine": "x" * 7000})
        context.attach(baggage.set_baggage("tenant", "y" * 3000))
        with Sandbox(app) as box:
            flaky.send_many([{}, {}])
            box.advance("1s")
        assert set(box.sent[0].headers) == {"mine", "traceparent"}
        assert [run.outcome for run in box.runs].count("succeeded") == 2
    """)
    assert [span["attributes"]["messaging.batch.message_count"] for span in offline.marks("send")] == [2]


@pytest.mark.parametrize("imports", [[], ["sentry_sdk", "opentelemetry.trace"]])
def test_an_sdk_that_is_not_set_up_is_neither_imported_nor_used(offline, imports):
    offline.install("telemetry/sdk_not_set_up", IMPORTS=imports)
    offline.python("""
        from actors.testing import Sandbox
        with Sandbox(app) as box:
            job.send()
            box.drain()
        assert box.dead and not box.sent[0].headers
        found = set(sys.modules) - (before if IMPORTS else set())
        assert not [name for name in found if "sentry" in name or "opentelemetry" in name or "tracing" in name]
    """)


def test_the_template_imports_what_a_span_needs_so_that_actors_share_it(site):
    site.install("telemetry/traced", MARKS_IMPORTS=True)
    site.start()
    assert site.wait_for("began")[0]["imported"]
