"""A deploy changes a limit while work waits. `tests/reference` has many more such stories, without real processes."""

import contextlib

import pytest

from actors import App, Limit
from actors.client import runs
from actors.messages.envelope import Envelope
from actors.store.store import Store
from actors.tracked import terms
from actors.tracked.claimer import Claimer
from tests.lab.probe import most_at_once, now
from tests.lab.waiting import until
from tests.tracked.test_late_statements import new_lease


@pytest.fixture
def fleet(keyed):
    keyed.install("changing_limits")
    return keyed


@pytest.mark.slow_on_sqlite
def test_a_job_joins_a_limit_one_host_at_a_time_and_the_old_host_says_why_it_takes_none_of_its_runs(fleet):
    new, old = (fleet.start("--only", "push,pull", host=name) for name in "ab")
    old.says("starting:")
    fleet.python("push.send('go')")
    fleet.wait_for("start")
    fleet.open("release")
    new.reload()
    fleet.python("pull.send_many([{}] * 20); push.send_many([{}] * 20)")
    old.says("a release that was loaded later has other terms")
    assert "Reload this host" in fleet.run("status").stdout
    fleet.open("go")
    fleet.wait_for("end", 41)
    assert most_at_once(fleet.marks) == 1
    assert {end["host"] for end in fleet.marks("end", job="pull")} == {"a"}


@pytest.mark.slow_on_sqlite
def test_a_rollback_sets_the_old_terms_again(fleet):
    fleet.open("release")
    host = fleet.start("--only", "push,pull")
    fleet.python("pull.send_many([{'waits': 'go'}] * 4)")
    fleet.wait_for("start")
    fleet.close("release")
    host.reload()
    fleet.wait_for("start", 4)
    assert not fleet.marks("end")


@pytest.mark.slow_on_sqlite
def test_a_backlog_runs_whole_when_its_limit_becomes_a_debounce_for_each_document(fleet):
    fleet.python("reindex.send_many([{'doc': doc} for doc in range(50)])")
    host = fleet.start("--only", "reindex")
    fleet.wait_for("indexed")
    fleet.open("release")
    host.reload()
    assert sorted(entry["doc"] for entry in fleet.wait_for("indexed", 50)) == list(range(50))


@pytest.mark.slow_on_sqlite
def test_work_that_was_sent_under_a_limit_for_each_account_keeps_to_one_limit_for_all(fleet):
    fleet.python("export.send_many([{'account': account} for account in range(30)])")
    fleet.open("release")
    fleet.start("--only", "export")
    fleet.wait_for("end", 30)
    assert most_at_once(fleet.marks) == 1


@pytest.mark.slow
@pytest.mark.slow_on_sqlite
def test_a_sleeping_jobs_backlog_drains_when_its_rate_is_raised(fleet):
    fleet.python("mail.send_many([{}] * 20)")
    host = fleet.start("--only", "mail")
    fleet.wait_for("mailed")
    until(lambda: fleet.job("mail")["state"] == "asleep", 120)
    fleet.open("release")
    reloaded = now()
    host.reload()
    assert len(fleet.wait_for("mailed", 19, since=reloaded)) == 19


def test_the_run_of_a_task_that_is_renamed_meanwhile_holds_up_only_its_own_key(store_url):
    with contextlib.closing(Store(store_url, "app")) as db:
        for name, accounts, expected in ("old", "1", ["1"]), ("new", "12", ["2"]):
            task = App("app").task(lambda account: None, name=name, limit=Limit("one", running=1, per="account"))
            terms.set_for_release(db, [task.terms], 0)
            sends = [runs.with_keys(task, Envelope(b'{"account":"%s"}' % id.encode(), id, 0)) for id in accounts]
            db.play(runs.add(name, sends, keyed_for=task))
            assert [claim.row.id for claim in Claimer(task, new_lease(db, name)).claim(5).runs] == expected
