"""Long work in real actors: over deaths, timeouts and a reload. Its rules are tested in a sandbox."""

import pytest

from tests.commands.test_admin import admin_of
from tests.commands.test_runs import quick_on
from tests.lab.waiting import until


@pytest.mark.slow_on_sqlite
def test_long_work_outlasts_deaths_timeouts_and_a_reload(keyed):
    keyed.install("tracked/long_work")
    host = keyed.start()
    ids = keyed.python("print(pipeline.send(), backfill.send(), stuck.send(), crashing.send())").split()
    keyed.python(f"""
        from tests.lab.waiting import until
        assert stuck.wait("{ids[2]}", "30s") == "slow"
        assert crashing.wait("{ids[3]}", "40s") == [0, 1, 4, 9]
        until(lambda: pipeline.status("{ids[0]}").due is None)
    """)
    keyed.wait_for("item")
    keyed.install("tracked/long_work", VERSION=2)
    host.reload()
    last = keyed.python(f"""
        print(backfill.wait("{ids[1]}", "30s"))
        assert pipeline.signal("{ids[0]}", "approved", True)
        assert pipeline.wait("{ids[0]}", "30s") == ["first", True, "last"]
    """)
    assert [each["item"] for each in keyed.marks("item")] == list(range(1, int(last) + 1))
    assert sorted(each["number"] for each in keyed.marks("square")) == [0, 1, 2, 3]
    assert sorted(each["name"] for each in keyed.marks("step")) == ["a", "b", "before", "c", "first", "last", "slow"]
    assert keyed.marks("step", name="last")[0]["version"] == 2


@quick_on("sqlite")
def test_an_operator_sees_a_runs_steps_signals_it_and_retries_it(keyed):
    keyed.install("tracked/long_work")
    keyed.start("--only", "pipeline,with_secrets")
    id, sleeper = keyed.python("print(pipeline.send(), with_secrets.send('pin-8675309'))").split()
    keyed.wait_for("step")
    with admin_of(keyed) as admin:

        def says(id, text):
            until(lambda: any(text in wait.text for wait in admin.runs.get(id).waits_for))

        says(sleeper, "it sleeps in 'nap' for")
        shown = keyed.ok("runs", "show", sleeper)
        assert all(text in shown for text in ("page: 7", "large: (3,013 characters)", "nap: open until", "quoted: {"))
        assert "8675309" not in shown
        assert "hunter22" not in shown

        says(id, f"Send it with `runs signal {id} approved VALUE`")
        assert "waits for the signal 'approved'" in keyed.ok("runs", "list", "--job", "pipeline")
        assert [run.signals for run in admin.runs.find().items] == [["approved"], []]
        assert "is not JSON" in keyed.run("runs", "signal", id, "approved", "yes").stderr
        assert "now waits for 'approved'" in keyed.run("runs", "signal", id, "aproved").stderr
        assert "Sent the signal" in keyed.ok("runs", "signal", id[:12], "approved", '"yes"')
        until(lambda: "signal 'approved' does not fit" in admin.runs.get(id).error)
        assert admin.runs.signal(id, "approved", True)
        admin.runs.retry([id])
        until(lambda: admin.runs.get(id).state == "succeeded")
        assert len(keyed.marks("step", name="first")) == 1
        refusal = keyed.run("runs", "signal", id, "other").stderr
        assert ("has ended (succeeded)" in refusal, "Traceback" in refusal) == (True, False)

        keyed.ok("runs", "retry", id, "--state", "succeeded", "--afresh")
        says(id, "it waits for the signal 'approved'")
        assert [(step.name, step.state) for step in admin.runs.get(id).steps] == [
            ("first", "done"),
            ("nap", "done"),
            ("approved", "open"),
        ]
        assert len(keyed.marks("step", name="first")) == 2
