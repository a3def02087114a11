"""Sentry hears of each final failure once, and of nothing else."""


def exception_of(mark):
    last = mark["event"]["exception"]["values"][-1]
    return last["type"], last["value"]


def test_a_final_failure_is_one_event_in_a_scope_of_its_own(site):
    site.install("telemetry/sentry_failure")
    host = site.start()
    site.python("""
        job.expires("1ms").send("user")
        job.send_many({"how": how} for how in ("user", "snooze", "stop", "flaky", "nobody"))
        job.later(0).send_encoded([(b'{"how": 7}', None)])
    """)
    host.says("dead:", 3)
    host.stop()
    events = {exception_of(mark)[1]: mark["event"] for mark in site.marks("event")}
    assert sorted(exception_of(mark)[0] for mark in site.marks("event")) == ["BadArguments", "ValueError", "ValueError"]
    assert (events["user"]["user"], events["nobody"].get("user")) == ({"id": "ann"}, None)
    event = events["nobody"]
    assert [crumb["message"] for crumb in event["breadcrumbs"]["values"]] == ["doing nobody"]
    assert (event["transaction"], event["tags"]["region"], event["contexts"]["perennial"]["attempt"]) == (
        "job",
        "eu",
        2,
    )
    assert event["exception"]["values"][-1]["stacktrace"]["frames"][-1]["function"] == "job"


def test_timeouts_and_deaths_of_tasks_and_loops_are_events_when_on_start_sets_sentry_up(site):
    site.install("telemetry/sentry_timeouts_and_deaths")
    host = site.start()
    site.python("slow.send(); slow_async.send(); dies.send()")
    host.says("dead:", 5)
    site.wait_for("event", 5)
    host.stop()
    events = {mark["of"]: mark for mark in site.marks("event")}
    assert len(site.marks("event")) == len(events) == 5
    assert exception_of(events["slow"]) == ("TimedOut", "timed out after 300ms")
    assert exception_of(events["slow_async"]) == ("TimedOut", "timed out after 300ms")
    assert exception_of(events["failing_loop"]) == ("KeyError", "'gone'")
    for job in ("dies", "dying_loop"):
        assert "status 3" in events[job]["event"]["message"]
    assert [span["attributes"]["error.type"] for span in site.marks("process", of="dies")] == ["died", "died"]


def test_a_row_that_fails_for_good_is_an_event_but_an_ending_that_was_reported_is_not(offline):
    offline.install("telemetry/sentry_spare_line")
    offline.python("""
        from actors.messages.envelope import Envelope
        from actors.protocol.queries import Ending
        from actors.retry import Outcome
        from actors.tasks.attempt import TaskAttempt
        from actors.testing import Sandbox

        with Sandbox(app) as box:
            box.start(users)
            box.advance("5m")

        class Redelivered(TaskAttempt):
            host, end = "b", lambda *_: None

        ending = Ending(Outcome("rejected", "told already"), 1, "id", logged=True)
        Redelivered(welcome, None, None, Envelope(b"{}", "id", 1), 1, ending).finish(ending.outcome)
    """)
    assert [exception_of(mark) for mark in offline.marks("event")] == [("ValueError", "no mail")]
