"""`once_per=`, on SQLite and on PostgreSQL."""

import contextlib
import os
import re
import signal

import psycopg
import pytest

from actors.errors import StoreUnavailable
from actors.store import tables
from actors.store.key_claims import Failure, note_failures
from actors.store.store import Store
from tests.lab.waiting import until
from tests.proof import history
from tests.protocol.old_stores import query


@pytest.mark.slow_on_sqlite
def test_a_key_never_runs_twice_even_when_a_days_messages_are_resent(keyed):
    keyed.install("store/keyed_on_many_actors")
    for host in "ab":
        keyed.start(host=host)
    keyed.healthy(hosts=2)
    resend = "welcome.send_many({'user': user, 'copy': copy} for user in range(100) for copy in range(3))"
    keyed.python(resend)
    keyed.wait_for("end", 100)
    keyed.python(resend)
    until(lambda: keyed.job("welcome")["duplicates"] == 500)
    assert len(keyed.marks("start")) == 100
    assert history.check(keyed.marks()).violations == []


def test_a_duplicate_is_kept_until_the_run_in_progress_has_succeeded(keyed):
    keyed.install("store/keyed_by_function")
    keyed.start()
    keyed.python("welcome.send('A@B')")
    keyed.wait_for("start")
    keyed.python("welcome.send('a@b'); welcome.send('c@d')")
    keyed.wait_for("start", email="c@d")
    assert not keyed.marks("start", email="a@b")
    keyed.open("go")
    keyed.wait_for("end", email="a@b")
    assert [letter["error"] for letter in keyed.letters(1)] == ["Reject: shouting"]


@pytest.mark.parametrize("victim", ["actor", "supervisor"])
def test_a_claim_whose_process_died_is_released(keyed, victim):
    keyed.install("store/keyed_and_gated")
    host = keyed.start()
    keyed.python("welcome.send(1)")
    (run,) = keyed.wait_for("start")
    os.kill(run["pid"] if victim == "actor" else host.pid, signal.SIGKILL)
    keyed.start()
    keyed.wait_for("start", 2)
    keyed.open("go")
    assert keyed.wait_for("end")[0]["attempt"] == (2 if victim == "actor" else 1)


def test_a_replayed_letter_that_fails_again_is_a_letter_again(keyed):
    keyed.install("store/keyed_and_rejecting")
    keyed.start()
    keyed.python("welcome.send(1)")
    for round in (2, 3):
        keyed.letters(1)
        keyed.ok("dead", "replay", "--all")
        keyed.wait_for("ran", round)
    assert len(keyed.letters(1)) == 1


def test_keys_are_pruned_after_their_time(keyed, store_url):
    keyed.install("store/short_lived_keys")
    keyed.start()
    keyed.python("welcome.send(1)")
    keyed.wait_for("ran")
    until(lambda: not query(store_url, "select key from perennial_keys"))
    keyed.python("welcome.send(1)")
    assert len(keyed.wait_for("ran", 2)) == 2


def test_a_failure_gets_its_letter_though_its_key_has_been_pruned(store_url):
    """The key of a run that killed its actor is free, and so can be pruned before another actor concludes that run."""
    with contextlib.closing(Store(store_url, "app")) as store, store.transaction():
        assert note_failures(store, "job", [Failure("key", died=1000, since=900)]) == {"key"}
        assert note_failures(store, "job", [Failure("key", died=1001, since=900)]) == set()


def test_while_the_store_is_down_keyed_work_waits_and_spends_no_attempt(site, postgres):
    site.env["STORE_URL"] = postgres.database()
    site.install("store/keyed_and_plain")
    host = site.start()
    site.python("welcome.send(1)")
    site.wait_for("start")
    postgres.stop()
    site.open("go")
    site.python("welcome.send(2); welcome.send(1); plain.send()")
    site.wait_for("plain")
    host.says("work that needs it waits")
    until(lambda: "the store at postgresql://" in str(site.json("status")["problems"]))
    postgres.start()
    until(lambda: site.job("welcome")["duplicates"] == 1)
    assert sorted((end["user"], end["attempt"]) for end in site.wait_for("end", 2)) == [(1, 1), (2, 1)]


def test_a_host_with_another_store_starts_no_keyed_jobs_and_says_why(site):
    site.install("store/one_keyed_task")
    site.start("--store", "a.sqlite3")
    site.healthy()
    site.start("--store", "b.sqlite3", host="b").says("uses another store for this app")
    site.python("welcome.send_many({'user': user} for user in range(20))")
    assert {run["host"] for run in site.wait_for("ran", 20)} == {"a"}
    assert "another store" in site.json("status")["problems"][0]


def test_a_store_of_a_later_format_is_refused_and_left_alone(store_url):
    Store(store_url, "app").identity()
    query(store_url, "update perennial_store set version = 99")
    with pytest.raises(StoreUnavailable, match="has format 99"):
        Store(store_url, "app").identity()
    assert query(store_url, "select version from perennial_store") == [(99,)]


def test_postgresql_finds_a_key_by_its_primary_index_before_it_has_statistics(postgres):
    with contextlib.closing(Store(postgres.database(), "app")) as store:
        store.execute("insert into $keys select 'app', 'job', i, 'done', '', 0, 0 from generate_series(1, 50000) i")
        plan = store.execute(f"explain {tables.keys.FIND.text}", job="job", keys=["7", "8"])
    assert re.search(r"Index Cond: \(\(key = ANY", str(plan))


@pytest.mark.parametrize(
    ("lease", "gil", "options"), [(6, 10, "?heartbeat=1"), pytest.param(60, 70, "", marks=pytest.mark.slow)]
)
def test_a_run_that_holds_the_gil_for_its_whole_lease_spends_its_attempts_and_names_the_cause(
    site, broker, lease, gil, options
):
    site.env["STORE_URL"] = "store.sqlite3"
    site.install("store/keyed_holding_gil", LEASE=lease, GIL_SECONDS=gil)
    site.python("welcome.send(1)")
    site.start(AMQP_URL=broker.url + options)
    assert [run["attempt"] for run in site.wait_for("start", 2, gil + 40)] == [1, 2]
    until(lambda: query(str(site.folder / "store.sqlite3"), "select id from perennial_letters"), gil + 40)
    assert [(letter["attempts"], "GIL" in letter["error"]) for letter in site.letters(1)] == [(2, True)]
    assert len(site.marks("start")) == 2


@contextlib.contextmanager
def read_only(url):
    """The whole server, with the sessions that are already open, as after a failover to a standby."""
    with psycopg.connect(url, autocommit=True) as admin:

        def alter(change, expected):
            admin.execute(f"alter system {change}")
            admin.execute("select pg_reload_conf()")
            until(lambda: admin.execute("show default_transaction_read_only").fetchone() == (expected,))

        try:
            alter("set default_transaction_read_only = on", "on")
            yield
        finally:
            alter("reset default_transaction_read_only", "off")


def test_a_read_only_store_is_reported_in_its_own_words_and_work_goes_on_afterwards(site, postgres):
    site.env["STORE_URL"] = url = postgres.database()
    site.install("store/keyed_for_read_only_store")
    host = site.start()
    site.python("welcome.send(0)")
    until(lambda: site.job("welcome")["runs"] == 1)
    with read_only(url):
        site.python("welcome.send_many({'user': user} for user in range(1, 10))")
        host.says("in a read-only transaction", timeout=20)
        until(lambda: "in a read-only transaction" in str(site.json("status")["problems"]))
        assert len(site.marks("ran")) == 1
        assert "the store is back" not in host.log
    assert sorted((run["user"], run["attempt"]) for run in site.wait_for("ran", 10)) == [(n, 1) for n in range(10)]
    assert site.healthy()["dead_letters"] == 0


def deliveries(broker):
    """How many messages the node has handed to consumers since it started."""
    counters = "maps:values(rabbit_global_counters:overview())"
    return int(broker.eval(f"lists:sum([maps:get(messages_delivered_total, Each, 0) || Each <- {counters}])"))


@pytest.mark.parametrize(("copies", "span"), [(500, 3), pytest.param(3000, 40, marks=pytest.mark.slow)])
def test_duplicates_of_a_running_key_wait_without_going_round_the_broker_and_hold_up_no_other_key(
    site, broker, copies, span
):
    site.env["STORE_URL"] = "store.sqlite3"
    site.install("store/keyed_with_slow_user")
    site.python(f"welcome.send_many([{{'user': 1}}] * {1 + copies}); welcome.send(2)")
    site.start()
    site.wait_for("ran", user=2)
    before = deliveries(broker)
    site.python(f"welcome.later({span}).send(3)")
    site.wait_for("ran", user=3, timeout=span + 40)
    assert deliveries(broker) - before < copies / 2  # heartbeats and timers are deliveries too
    site.open("go")
    # Each duplicate takes one request to the store, in turn, so the time grows with their number.
    until(lambda: site.job("welcome")["duplicates"] == copies, 30 + copies / 20)
    assert sorted(run["user"] for run in site.marks("ran")) == [1, 2, 3]


def test_a_key_sent_again_within_the_second_of_its_final_failure_gets_its_own_letter(keyed):
    keyed.install("store/keyed_and_sent_again")
    keyed.python("welcome.send(1, again=False)")
    keyed.start().says("[welcome] dead", 2)
    until(lambda: len(keyed.json("dead", "list")) == 2, 15, "a second letter")
    assert [letter["error"] for letter in keyed.letters(2)] == ["Reject: again=False", "Reject: again=True"]
