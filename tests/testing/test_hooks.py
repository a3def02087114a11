"""`on_start(only=)` and `on_stop(only=)`."""

import pytest

from actors import App, UsageError
from actors.testing import Sandbox


@pytest.fixture
def app():
    app = App("shop")
    app.task(name="embed", group="models")(lambda: None)
    app.task(name="rank", group="models")(lambda: None)
    app.loop(name="tidy", every="1h")(lambda: None)
    return app


def test_an_actor_calls_the_hooks_that_name_one_of_its_jobs_or_its_group(app):
    hooks = {
        name: app.on_start(only=only)(lambda: None)
        for name, only in [("all", None), ("group", "models"), ("job", [app.jobs["rank"]]), ("two", "tidy, embed")]
    }
    for jobs, called in [("tidy", "all two"), ("embed rank", "all group job two"), ("rank", "all group job")]:
        found = app.start_hooks.for_actor([app.jobs[name] for name in jobs.split()])
        assert found == [hooks[name] for name in called.split()]


def test_a_sandbox_calls_the_hooks_of_every_job(app):
    calls = []
    app.on_start(lambda: calls.append("start"), only="embed")
    app.on_stop(lambda: calls.append("stop"), only="tidy")
    with Sandbox(app):
        assert calls == ["start"]
    assert calls == ["start", "stop"]


def test_a_name_that_is_no_job_is_refused_at_load(app):
    app.on_stop(only=["modles"])(lambda: None)
    with pytest.raises(UsageError, match=r"on_stop.*'modles'.*Did you mean 'models'"):
        app.spec()


@pytest.mark.parametrize(
    ("only", "cause"), [([], "would never run"), ("", "cannot be a name"), (7, "cannot be a name")]
)
def test_only_must_name_something(app, only, cause):
    with pytest.raises(UsageError, match=cause):
        app.on_start(only=only)(lambda: None)
