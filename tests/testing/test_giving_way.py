"""Checkpoints, cancelling and giving way, in a sandbox."""

import pytest

from actors import App, RetryPolicy, Stop, UsageError, current
from actors.testing import Sandbox


@pytest.fixture
def app():
    return App("shop", defaults={"retry": RetryPolicy(attempts=1)})


def outcomes(sandbox):
    return [(run.outcome, run.attempt) for run in sandbox.runs]


@pytest.mark.parametrize("track", [False, True])
def test_an_interrupted_task_runs_again_with_the_same_attempt(app, track):
    seen = []

    @app.task(track=track)
    def export():
        seen.append((current().stopping, current().cancelled))
        current().checkpoint()

    with Sandbox(app) as sandbox:
        export.send()
        sandbox.interrupt(export)
        sandbox.advance("1s")
    assert seen == [(True, False), (False, False)]
    assert outcomes(sandbox) == [("interrupted", 1), ("succeeded", 1)]


def test_an_interrupted_loop_runs_the_same_slot_again(app):
    report = app.loop(every="1h", name="report")(lambda: current().checkpoint())
    with Sandbox(app) as sandbox:
        sandbox.start(report)
        sandbox.interrupt(report)
        sandbox.advance("1s")
    assert outcomes(sandbox) == [("interrupted", 1), ("succeeded", 1)]
    assert sandbox.runs[0].id == sandbox.runs[1].id


def test_a_stop_that_has_not_looked_at_stopping_ends_the_run(app):
    @app.task
    def export():
        raise Stop("the account is closed")

    with Sandbox(app) as sandbox:
        export.send()
        sandbox.interrupt(export)
        sandbox.advance("1s")
    assert outcomes(sandbox) == [("stopped", 1)]


@pytest.mark.parametrize("is_interrupted_too", [False, True])
def test_a_checkpoint_ends_a_cancelled_run(app, is_interrupted_too):
    seen = []

    @app.task(track=True)
    def export():
        export.cancel(current().id)
        seen.append(current().cancelled)
        current().checkpoint()
        seen.append("went on")

    with Sandbox(app) as sandbox:
        id = export.send()
        if is_interrupted_too:
            sandbox.interrupt(export)
        sandbox.advance("1s")
        assert (export.status(id).state, seen) == ("cancelled", [True])


def test_only_a_job_of_the_sandbox_can_be_interrupted(app):
    with Sandbox(app) as sandbox, pytest.raises(UsageError, match="Give the function itself"):
        sandbox.interrupt("export")
