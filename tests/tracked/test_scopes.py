"""A deploy that adds a scope while work waits, the commands that take one, and hooks for some jobs only."""

import pytest


@pytest.mark.slow_on_sqlite
def test_work_from_before_a_scope_runs_for_each_tenant_and_commands_tell_them_apart(keyed):
    keyed.install("tracked/tenants")
    keyed.python("""
        for name in ("acme", "bolt"):
            TENANT.set(name)
            welcome.send(1)
            push.send(1)
        sync.schedule("nightly", every="1d")
    """)
    keyed.env["SCOPE"] = "tenant"
    host = keyed.start()
    keyed.python("""
        for name in ("acme", "bolt"):
            TENANT.set(name)
            sync.schedule("nightly", every="1d")
            assert [each.scope for each in sync.schedules()] == [name]
    """)
    keyed.ok("send", "welcome", '{"user_id": 1}', "--scope", "core")
    assert {mark["key"] for mark in keyed.wait_for("pushed", 2)} == {'"acme"/"1"', '"bolt"/"1"'}
    assert {mark["key"] for mark in keyed.wait_for("welcomed", 3)} == {'"acme"/"1"', '"bolt"/"1"', '"core"/"1"'}
    assert {mark["tenant"] for mark in keyed.wait_for("synced", 2)} == {"acme", "bolt"}

    assert "Choose one with --scope" in keyed.run("schedules", "remove", "sync", "nightly").stderr
    keyed.ok("schedules", "pause", "sync", "Nightly", "--scope", "bolt", file=keyed.name)
    keyed.ok("schedules", "remove", "sync", "--all", "--scope", "acme")
    listed = keyed.json("schedules", "list")
    assert [(each["scope"], each["name"], each["state"]) for each in listed] == [("bolt", "nightly", "paused")]

    host.stop()

    def actors_of(what):
        return {mark["pid_of_actor"] for mark in keyed.marks(what)}

    assert (actors_of("opened"), actors_of("closed")) == (actors_of("welcomed"), actors_of("synced"))
