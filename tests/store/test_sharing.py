"""A host's actors share a few connections to PostgreSQL."""

import random
import re
import subprocess
import sys
import time

import psycopg
import pytest

from actors.protocol.specs import AppSpec
from supervisor.processes import lending
from supervisor.processes.lender import Lender
from supervisor.processes.lending import FROZEN, LONG_WAIT, RETURN_TIME, SHORTEST_LOAN, Lending
from tests.lab.waiting import until

_OTHERS = "datname = current_database() and backend_type = 'client backend' and pid <> pg_backend_pid()"


def lent_to(*borrowers):
    rules = Lending(len(borrowers))
    for borrower in borrowers:
        rules.asked(borrower, 0)
    assert list(rules.step(0).grant) == list(borrowers)
    return rules


def test_a_loan_is_left_alone_while_nobody_waits():
    assert lent_to("a", "b").step(3600) == ([], {}, [])


def test_the_oldest_loan_is_recalled_once_it_has_had_its_time_and_the_next_if_that_stays_in_use():
    rules = lent_to("a", "b")
    rules.asked("c", 0)
    assert rules.step(SHORTEST_LOAN / 2).recall == []
    assert rules.step(1).recall == ["a"]
    assert rules.step(1 + RETURN_TIME / 2).recall == []
    assert rules.step(1 + RETURN_TIME * 2).recall == ["b"]
    rules.ended("b")
    assert rules.step(2).grant == {"c": 2}


def test_after_a_long_wait_even_a_new_loan_is_recalled():
    rules = lent_to("a")
    rules.asked("b", -LONG_WAIT)
    assert rules.step(0.01).recall == ["a"]


def test_a_borrower_that_answers_keeps_its_loan_and_one_that_falls_silent_loses_it():
    rules = lent_to("a")
    rules.asked("b", 0)
    for now in range(1, 100):
        assert rules.step(now) == ([], {}, ["a"])
        rules.answered("a")
    rules.step(100)
    assert rules.step(100 + FROZEN) == (["a"], {"b": 100 + FROZEN}, [])


@pytest.mark.parametrize("seed", range(5))
def test_busy_actors_are_served_in_order_and_in_good_time_though_some_freeze(seed):
    chance, rules, most = random.Random(seed), Lending(19), 19
    asked, granted, loans, frozen, giving_back = list(range(110)), [], set(), set(), {}
    for actor in asked:
        rules.asked(actor, 0)
    for now in (tick / 50 for tick in range(3000)):
        measures = rules.step(now)
        assert set(measures.revoke) <= frozen
        loans = loans.difference(measures.revoke).union(measures.grant)
        granted += measures.grant
        assert len(loans) <= most
        assert max(measures.grant.values(), default=0) < 2 * FROZEN
        if now == 10:
            frozen = set(loans)
        for actor in set(measures.recall) - frozen:
            rules.answered(actor)
            giving_back.setdefault(actor, now + chance.uniform(0, 0.1))
        for actor in [actor for actor, at in giving_back.items() if at <= now and actor not in frozen]:
            del giving_back[actor]
            loans.remove(actor)
            rules.ended(actor)
            rules.asked(actor, now)
            asked.append(actor)
    assert granted == asked[: len(granted)]
    assert set(granted[-200:]) == set(range(110)) - frozen


@pytest.mark.parametrize(
    ("jobs", "options", "most", "lease"),
    [(8, ["--store-connections", "3"], 3, 10), pytest.param(110, [], 20, 60, marks=pytest.mark.slow)],
)
def test_busy_jobs_whose_handlers_send_share_the_hosts_connections_and_keep_their_leases(
    site, postgres, jobs, options, most, lease
):
    site.env |= {"STORE_URL": (url := postgres.database()), "JOBS": str(jobs), "LEASE": str(lease)}
    site.install("many_busy_jobs")
    site.python("for job in jobs: job.send()")
    counts = []
    with psycopg.connect(url, autocommit=True) as web_app:

        def count():
            return web_app.execute(f"select count(*) from pg_stat_activity where {_OTHERS}").fetchone()[0]

        def watch_until(condition, timeout=lease + 60):
            until(lambda: counts.append(count()) or condition(), timeout)

        until(lambda: count() == 0)
        host = site.start("--max-actors", "200", *options)
        watch_until(lambda: len(site.marks("followed up")) >= jobs)
        a_lease_later = time.monotonic() + lease
        watch_until(lambda: time.monotonic() > a_lease_later)
        site.open("finish")
        succeeded = "select count(*) from perennial_runs where state = 'succeeded' and attempt = 1"
        watch_until(lambda: web_app.execute(succeeded).fetchone() == (2 * jobs,))
    assert max(counts) == most
    assert len(site.marks("start")) == jobs
    assert not re.search(r"ERROR +\[\w+\] store:|\] killed:", host.log)


BORROWER = """
import os, signal, sys
from actors.store import loans
from actors.store.database import Database
loans.borrow_from(int(sys.argv[1]))
db = Database(sys.argv[2], "app")
with db.in_use(), db.transaction():
    db.lock("the same for all")
    db.execute("select 1")
    print("connected", flush=True)
    if signal_name := sys.argv[3]:
        os.kill(os.getpid(), signal.Signals[signal_name])
"""


@pytest.mark.parametrize("signal_name", ["SIGSTOP", "SIGKILL"])
def test_an_actor_that_freezes_or_dies_loses_its_connection_and_its_locks_to_the_next(
    postgres, monkeypatch, signal_name
):
    monkeypatch.setattr(lending, "FROZEN", 2)
    url, said = postgres.database(), []
    door = Lender(2, said.append).start_for(AppSpec(name="app", broker=None, jobs=[], store=url, environment={}))

    def borrower(signal_name):
        command = [sys.executable, "-c", BORROWER, str(door), url, signal_name]
        return subprocess.Popen(command, pass_fds=[door], stdout=subprocess.PIPE)

    with borrower(signal_name) as first:
        try:
            assert first.stdout.readline() == b"connected\n"
            with borrower("") as second:
                assert second.stdout.read() == b"connected\n"
        finally:
            first.kill()
    assert any("has not answered" in entry.text for entry in said) == (signal_name == "SIGSTOP")
