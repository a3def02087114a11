"""`App(scope=)` keeps tenants' keys and schedules apart."""

import contextlib
import random
from contextvars import ContextVar
from datetime import UTC, datetime
from uuid import UUID

import pytest

from actors import App, Debounce, Event, Limit, Row, Snooze, UsageError, current, scopes
from actors.store import keys
from actors.testing import Sandbox

TENANT = ContextVar("tenant", default=None)


@contextlib.contextmanager
def as_tenant(name):
    token = TENANT.set(name)
    yield
    TENANT.reset(token)


def shop(scope="tenant"):
    app = App("shop", scope=scope)
    app.on_send(lambda: None if TENANT.get() is None else {"tenant": TENANT.get()})
    return app


def noting(ran):
    def note(user_id: int = 0) -> None:
        ran.append(current().headers.get("tenant"))

    return note


@pytest.mark.parametrize("track", [False, True])
@pytest.mark.parametrize("is_event", [False, True])
def test_each_tenants_key_runs_once(track, is_event):
    app, ran, joined = shop(), [], Event("joined")
    task = (app.on(joined, once_per="user_id", track=track) if is_event else app.task(once_per="user_id", track=track))(
        noting(ran)
    )
    with Sandbox(app, eager=True):
        for tenant in ["acme", "bolt", None, "acme", "bolt", ""]:
            with as_tenant(tenant):
                app.publish(joined, user_id=1) if is_event else task.send(1)
    assert ran == ["acme", "bolt", None]


@pytest.mark.parametrize("per", ["user_id", None])
def test_one_tenants_send_never_supersedes_anothers(per):
    app, ran = shop(), []
    task = app.task(debounce=Debounce("30s", per=per))(noting(ran))
    with Sandbox(app) as sandbox:
        for tenant in ["acme", "bolt"] * 2:
            with as_tenant(tenant):
                task.send(1)
        sandbox.advance("1m")
    assert sorted(ran) == ["acme", "bolt"]


@pytest.mark.parametrize(("per", "at_once"), [("user_id", ["acme", "bolt"]), (None, ["acme"])])
def test_a_limit_is_for_each_tenant_only_if_it_has_keys(per, at_once):
    app, ran = shop(), []
    task = app.task(limit=Limit("partner", rate="1/h", per=per))(noting(ran))
    with Sandbox(app, eager=True):
        for tenant in ["acme", "bolt"] * 2:
            with as_tenant(tenant):
                task.send(1)
    assert ran == at_once


def test_holding_a_key_back_leaves_other_tenants_alone():
    app, ran = shop(), []

    @app.task(limit=Limit("partner", running=1, per="user_id"))
    def fetch(user_id: int) -> None:
        ran.append(current().headers["tenant"])
        current().hold_back("1h")
        raise Snooze(0)

    with Sandbox(app, eager=True):
        for tenant in ["acme", "bolt"]:
            with as_tenant(tenant):
                fetch.send(1)
    assert ran == ["acme", "bolt"]


def test_what_a_run_sends_stays_in_its_scope():
    app, ran = shop(), []
    second = app.task(once_per="user_id")(noting(ran))
    first = app.task(name="first")(lambda: second.send(1))
    with Sandbox(app) as sandbox:
        for tenant in ["acme", "bolt"]:
            with as_tenant(tenant):
                first.send()
        sandbox.drain()
    assert ran == ["acme", "bolt"]


def test_a_tenant_sees_and_removes_only_its_own_schedules():
    app, ran = shop(), []
    task = app.task(track=True)(noting(ran))
    with Sandbox(app) as sandbox:
        for tenant in ["acme", "bolt", None]:
            with as_tenant(tenant):
                task.schedule(7, every="1h")
        with as_tenant("acme"):
            assert [(each.name, each.scope) for each in task.schedules()] == [("7", "acme")]
            assert [task.unschedule("7"), task.unschedule(7), task.schedules()] == [True, False, []]
        assert [(each.name, each.scope) for each in task.schedules()] == [("7", "")]
        sandbox.drain()
        assert len({run.id for run in sandbox.runs}) == 2
    assert sorted(ran, key=str) == [None, "bolt"]


def test_a_schedule_from_before_the_scope_belongs_to_the_tenant_that_made_it():
    app, ran = shop(None), []
    task = app.task(track=True)(noting(ran))
    with Sandbox(app) as sandbox:
        with as_tenant("acme"):
            task.schedule("nightly", every="1d")
        app.scope = "tenant"
        for tenant in ["bolt", None]:
            with as_tenant(tenant):
                assert (task.schedules(), task.unschedule("nightly")) == ([], False)
        for tenant in ["acme", "bolt", None]:
            with as_tenant(tenant):
                task.schedule("nightly", every="1d")
                assert [each.scope for each in task.schedules()] == [tenant or ""]
        sandbox.drain()
    assert sorted(ran, key=str) == [None, "acme", "bolt"]


def with_a_spare_line(app, ran, scopes_of_rows):
    task = app.task(once_per="user_id")(noting(ran))
    rows = [Row(n, datetime(2020, 1, 1, tzinfo=UTC), {"user_id": 1}, each) for n, each in enumerate(scopes_of_rows, 1)]
    return task, app.spare_line(task, start=0, name="users")(lambda after, limit: rows[after:])


def test_a_spare_lines_row_has_the_key_of_its_tenants_message():
    app, ran = shop(), []
    task, line = with_a_spare_line(app, ran, ["acme", 7])
    with Sandbox(app) as sandbox:
        with as_tenant("acme"):
            task.send(1)
        sandbox.start(line)
        sandbox.advance("1m")
    assert ran == ["acme", "7"]


@pytest.mark.parametrize(
    ("header", "scope", "fix"), [("tenant", None, "each Row its scope="), (None, "a", "App.scope")]
)
def test_a_row_and_its_app_must_agree_on_having_a_scope(header, scope, fix):
    app = shop(header)
    _, line = with_a_spare_line(app, [], [scope])
    with Sandbox(app) as sandbox:
        sandbox.start(line)
        with pytest.raises(UsageError, match=fix):
            sandbox.drain()


@pytest.mark.parametrize(
    ("options", "changes"),
    [
        ({"once_per": "user_id"}, True),
        ({"limit": Limit("l", running=1, per="user_id")}, True),
        ({"debounce": Debounce("1s")}, True),
        ({"limit": Limit("l", running=1)}, False),
        ({"track": True}, False),
    ],
)
def test_a_scope_changes_the_terms_of_just_those_jobs_whose_keys_it_changes(options, changes):
    ways = {shop(scope).task(**options)(noting([])).terms.keyed_by for scope in (None, "tenant", "org")}
    assert len(ways) == (3 if changes else 1)


def test_no_two_scopes_share_a_key_or_a_schedule():
    draw, texts, stored_keys = random.Random(1), set(), {}
    while len(texts) < 150:
        texts.add("".join(draw.choices(["a", " ", "(", ")", "%", "28", "/", '"', "é" * 60], k=draw.randrange(4))))
    for scope in texts:
        for name in filter(None, {text.strip() for text in texts}):
            assert scopes.split(scopes.qualified(name, scope)) == (name, scope)
            assert scopes.split(name) == (name, None)
            assert stored_keys.setdefault(keys.in_scope(keys.text_of(name), scope), (name, scope)) == (name, scope)


def test_an_id_names_a_schedule_and_other_values_are_refused():
    app, id = shop(None), UUID(int=5)
    task = app.task(track=True)(noting([]))
    with Sandbox(app):
        task.schedule(id, every="1h")
        assert [each.name for each in task.schedules()] == [str(id)]
        for name in [True, 1.5, None, " ", "a\nb", 10**5000]:
            with pytest.raises(UsageError, match="cannot be a schedule's name"):
                task.schedule(name, every="1h")


@pytest.mark.parametrize("scope", ["", True, ["tenant"], lambda: "acme"])
def test_a_scope_must_name_a_header(scope):
    with pytest.raises(UsageError, match="must be the name of a header"):
        App("shop", scope=scope)
