"""Commands that would do harm, or nothing, say so and name the fix."""

import contextlib
import json
from datetime import UTC, datetime, timedelta

import pytest

from actors.store.store import Store
from actors.tracked import joins
from tests.commands.test_runs import NO_BROKER, quick_on, states
from tests.lab.waiting import until
from tests.test_bad_input import refused


@pytest.fixture
def stored(offline, store_url):
    """A site with a store, and no broker or supervisor."""
    offline.env |= {"STORE_URL": store_url, "AMQP_URL": NO_BROKER}
    offline.install("mistakes")
    return offline


def store_of(site):
    return contextlib.closing(Store(site.env["STORE_URL"], site.name))


def resolve_joins(site):
    """As a supervisor would. A failure takes a few steps to pass along a chain."""
    with store_of(site) as db:
        for _ in range(6):
            joins.resolve(db)


@quick_on("sqlite")
def test_a_retried_run_keeps_a_time_that_lies_ahead_only_if_it_never_started(stored):
    unstarted, snoozed = stored.python("print(part.later('1h').send(), part.later('1h').send())").split()
    with store_of(stored) as db:
        db.execute("update $runs set started = sent where id = :id", id=snoozed)
    stored.ok("runs", "cancel", "--all")
    stored.ok("runs", "retry", "--job", "part", "--state", "cancelled")
    soon = datetime.now(UTC) + timedelta(minutes=30)
    is_later = {run["id"]: datetime.fromisoformat(run["due"]) > soon for run in stored.json("runs", "list")}
    assert is_later == {unstarted: True, snoozed: False}


@quick_on("sqlite")
def test_commands_on_a_join_name_the_part_that_keeps_it_dead(stored):
    part, first, second, always = stored.python("""
        id = part.send()
        first = join.after([id]).send()
        print(id, first, join.after([first]).send(), join.after([id], always=True).send())
    """).split()
    stored.ok("runs", "cancel", part, always)
    resolve_joins(stored)
    fix = f"`runs retry {part[:12]}`"
    done = stored.run("dead", "show", second[:12])
    assert done.returncode == 1
    assert all(text in done.stderr for text in ("no letter of its own", "of part, which is cancelled", fix))
    assert fix in stored.run("dead", "replay", first).stderr
    resolve_joins(stored)
    assert fix in stored.run("runs", "retry", second).stderr
    assert stored.run("runs", "retry", always).stderr == ""
    resolve_joins(stored)
    done = stored.run("runs", "retry", second, part)
    assert (done.stdout, done.stderr) == ("Retried 2 runs.\n", "")


@quick_on("sqlite")
def test_a_move_says_what_it_has_left_and_how_to_mend_each_kind(stored):
    awaited, waiter = stored.python("""
        sync.schedule("c2", every="1h"), sync.schedule("c3", every="1h"), part.schedule("c 4", every="1h")
        id = part.send()
        part.send(), part.after([join.send()]).send()
        print(id, join.after([id]).send())
    """).split()
    stored.open("deployed")
    stored.python("sync.schedule('c2', every='1h')")
    refused(stored.run("runs", "move", "snyc", "sync_account"), 2, "Did you mean 'sync'?")
    refused(stored.run("schedules", "resume", "c2"), 2, "'c2' is no task", "schedules resume TASK c2")
    refused(stored.run("runs", "move", "sync", "sync_account"), 1, "Left 1 schedule ", "`schedules remove sync c2`")

    done = stored.run("runs", "move", "part")
    assert (done.returncode, done.stdout) == (1, "Moved 1 run of part to the queue of part.\n")
    for_others, needed, schedule = done.stderr.splitlines()
    assert "Left 1 run waiting for other runs" in for_others
    assert f"Left 1 run that other runs wait for, such as {waiter[:12]}" in needed
    assert "`schedules remove part 'c 4'`" in schedule
    stored.ok("runs", "cancel", waiter)
    assert stored.json("runs", "move", "part")["runs"] == 1

    (stored.folder / "gate-deployed").unlink()
    done = stored.run("runs", "retry", "--job", "part", "--state", "cancelled")
    assert (done.stdout, "Skipped 2 runs that `runs move` sent on" in done.stderr) == ("Retried 0 runs.\n", True)
    assert "whole id" in stored.python(f"""
        try:
            part.status({awaited[:12]!r})
        except Exception as error:
            print(error)
    """)


def test_a_retry_by_filter_skips_superseded_sends_and_a_store_that_no_supervisor_uses_is_refused(site):
    ours, typo = (site.folder / name for name in ("store.sqlite3", "typo.sqlite3"))
    site.env["STORE_URL"] = str(ours)
    site.install("mistakes")
    stale, _, cancelled = site.python("print(debounced.send(1), debounced.send(2), part.later('1h').send())").split()
    site.start()
    until(lambda: states(site, "--state", "cancelled").keys() == {stale})
    site.ok("runs", "cancel", cancelled)
    done = site.run("runs", "retry", "--state", "cancelled")
    assert (done.returncode, done.stdout) == (0, "Retried 1 run.\n")
    assert "Skipped 1 run that a later send superseded" in done.stderr
    assert site.json("runs", "retry", stale) == {"retried": 1}

    wrong = f"The supervisors use the store {ours}, and not {typo}"
    refused(site.run("send", "part", "--store", str(typo)), 1, wrong, "Nothing was sent")
    assert not typo.exists()
    site.ok("send", "part")
    site.python("part.send()", STORE_URL=str(typo))
    refused(site.run("runs", "list", "--store", str(typo)), 1, wrong)
    findings = json.loads(site.run("doctor", "--json", "--store", str(typo)).stdout)["findings"]
    assert any(each["result"] == "problem" and wrong in each["text"] for each in findings)
