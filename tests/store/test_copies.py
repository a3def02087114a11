"""A copy of a store is told from its original, and runs nothing until an operator has said what it is for."""

import contextlib
import shutil
from unittest.mock import Mock
from urllib.parse import urlsplit

import pytest

from actors.errors import StoreUnavailable
from actors.protocol.fleet_messages import LetterStore
from actors.protocol.specs import AppSpec
from actors.settings import from_environment
from actors.store import copies
from actors.store.database import is_postgres
from actors.store.identity import Home, is_copy
from actors.store.store import GuardedStore, Store
from supervisor.commands.doctor import store as doctor
from supervisor.fleet.peers import Peers
from supervisor.store_watch.service import StoredWork
from tests.lab.pgbouncer import pgbouncer
from tests.lab.postgres import Postgres
from tests.lab.waiting import until
from tests.protocol import old_stores
from tests.protocol.old_stores import query
from tests.store.test_setups import new_user

REFUSAL = "is a copy, or has been moved or restored"


@pytest.fixture(autouse=True)
def _state_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path))


def verified(url):
    """Gives the id of a store that actors would work on."""
    with contextlib.closing(GuardedStore(url, "shop")) as store:
        return store.verify()


def copy_of(url):
    """Nobody may be connected to it."""
    if not is_postgres(url):
        query(url, "pragma wal_checkpoint(truncate)")
        return shutil.copyfile(url, f"{url}.copy")
    server, _, name = url.rpartition("/")
    query(f"{server}/postgres", f"create database {name}_copy template {name}")
    return f"{url}_copy"


def mailed(site, host):
    return sorted(mark["case"] for mark in site.marks("mailed", host=host))


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (Home("7", "16384", "16390"), False),
        (Home("8", "16384", "16390"), True),
        (Home("7", "16999", "16390"), True),
        (Home("7", "16384", "17000"), True),
        (Home("", "16384", "16390"), False),
        (Home("", "16999", "16390"), True),
    ],
)
def test_a_store_is_a_copy_if_a_known_part_of_its_home_differs(actual, expected):
    assert is_copy(Home.read(Home("7", "16384", "16390").write()), actual) == expected


def test_a_copy_is_refused_until_it_is_adopted_and_its_original_is_not(store_url):
    id = verified(store_url)
    copy = copy_of(store_url)
    with pytest.raises(StoreUnavailable, match=REFUSAL):
        GuardedStore(copy, "shop").execute("select 1")
    assert [REFUSAL in each.text for each in doctor.check("shop", copy) if each.result == "problem"] == [True]
    assert verified(store_url) == id
    with contextlib.closing(Store(copy, "shop")) as as_a_sender:
        copies.adopt(as_a_sender)
    assert verified(copy) == id


def test_a_dump_is_a_copy_wherever_it_is_restored(postgres):
    verified(url := postgres.database())
    dump = postgres.dump(url)
    query(url, "drop schema perennial cascade")
    for target in postgres.database(), url:
        query(target, dump)
        with pytest.raises(StoreUnavailable, match=REFUSAL):
            verified(target)


def test_a_pooler_or_another_name_for_the_host_or_the_database_makes_no_copy(postgres, tmp_path):
    id = verified(url := postgres.database())
    with pgbouncer(tmp_path / "pgbouncer", url) as pooled:
        assert verified(pooled) == id
    assert verified(url.replace("@127.0.0.1", "@localhost")) == id
    name = urlsplit(url).path[1:]
    query(postgres.database(), f"alter database {name} rename to {name}_renamed")
    assert verified(f"{url}_renamed") == id


def test_a_role_that_may_not_identify_the_server_still_tells_a_copy(postgres):
    id = verified(url := postgres.database())
    limited = new_user(url, "limited")
    query(url, "revoke execute on function pg_control_system from public")
    query(url, f"grant pg_read_all_data, pg_write_all_data to {urlsplit(limited).username}")
    assert verified(limited) == id
    copy_of(url)
    with pytest.raises(StoreUnavailable, match=REFUSAL):
        verified(f"{limited}_copy")


@pytest.mark.slow
def test_a_promoted_standby_is_no_copy(tmp_path):
    with Postgres(tmp_path / "primary") as primary:
        id = verified(url := primary.database())
        with primary.standby(tmp_path / "standby") as standby:
            primary.stop()
            promoted = url.replace(f":{primary.port}/", f":{standby.port}/")
            assert query(promoted, "select pg_is_in_recovery(), pg_promote()") == [(True, True)]
            assert verified(promoted) == id


@pytest.mark.parametrize("release", ["0.2.0", "0.3.3"])
def test_an_upgraded_store_needs_no_step_and_its_copies_are_told_from_then_on(store_url, release):
    old_stores.restore(release, store_url)
    verified(store_url)
    with pytest.raises(StoreUnavailable, match=REFUSAL):
        verified(copy_of(store_url))


@pytest.mark.parametrize("store_url", [pytest.param("sqlite", marks=pytest.mark.slow), "postgres"], indirect=True)
def test_a_copy_runs_none_of_the_originals_work_before_or_after_it_is_disarmed(keyed):
    site = keyed
    site.install("mailing")
    site.python("leave_work()")
    site.env["STORE_URL"] = copy_of(site.env["STORE_URL"])
    site.start().says(REFUSAL, 2)  # the supervisor, and the actor
    assert REFUSAL in str(site.json("status")["problems"])
    assert site.json("store", "disarm", "--yes") == {"disarmed": True, "runs": 1, "schedules": 1, "outbox": 1}
    site.open("second user")
    site.python("mail.wait(mail.send('staging'), '30s')")
    site.wait_for("mailed", case="user 2")
    assert mailed(site, "a") == ["staging", "user 2"]
    site.healthy()
    site.ok("schedules", "resume", "mail", "digest")
    site.wait_for("mailed", case="slot")


@pytest.mark.slow
def test_a_copy_is_adopted_only_once_its_original_has_stopped_and_then_runs_all_its_work(keyed):
    site = keyed
    site.install("mailing")
    site.python("leave_work()")
    moved = copy_of(site.env["STORE_URL"])
    original = site.start(host="old")
    site.wait_for("mailed", 4)
    site.healthy()
    # Trouble of another kind does not mean that the supervisor has stopped working on its store.
    site.python("app.task(name='unknown', track=True)(lambda: None).send()")
    until(lambda: "unknown" in str(site.json("status")["problems"]))
    assert "still working on the original" in site.run("store", "adopt", "--yes", STORE_URL=moved).stderr
    assert "is working on" in site.run("store", "disarm", "--yes", "--force").stderr
    original.stop()
    site.env["STORE_URL"] = moved
    site.start(host="new").says(REFUSAL)
    site.python("mail.send('sent meanwhile')")
    assert site.json("store", "adopt") == {"adopted": False, "runs": 2, "schedules": 1, "outbox": 1}
    assert mailed(site, "new") == []
    site.ok("store", "adopt", "--yes")
    until(lambda: mailed(site, "new") == ["outbox", "run", "sent meanwhile", "slot", "user 1"])
    site.healthy()


def test_what_looks_like_the_real_store_is_disarmed_only_by_force(offline, tmp_path):
    offline.env["STORE_URL"] = path = str(tmp_path / "store.sqlite3")
    offline.install("stored_work")
    old_stores.restore("0.3.3", path)
    unfinished = "select count(*) from perennial_runs where ended is null and rule is null"
    assert "looks like the real store" in offline.run("store", "disarm", "--yes").stderr
    assert "Add --yes" in offline.run("store", "disarm", "--force").stderr
    assert query(path, "select version from perennial_store") == [(2,)]
    assert offline.json("store", "disarm", "--force", "--yes")["runs"] > 0
    assert query(path, unfinished) == query(path, "select count(*) from perennial_outbox") == [(0,)]
    assert query(path, "select distinct state, paused from perennial_runs where ended is null") == [("parked", 1)]
    assert query(path, "select distinct announced from perennial_letters") == [(1,)]


def test_a_host_reports_its_store_as_soon_as_that_has_answered_and_not_only_at_its_next_tick(tmp_path, monkeypatch):
    watch = Mock(letter_store_id="")
    monkeypatch.setattr("supervisor.store_watch.watch.StoreWatch", lambda *_: watch)
    work = StoredWork(Mock(), Mock(), Mock(), Mock(), Mock(), Mock())
    path = str(tmp_path / "store.sqlite3")
    work.follow(AppSpec(name="shop", broker=None, store=path, jobs=[], environment=from_environment()), [])
    watch.letter_store_id = "original"
    assert work.letter_store == LetterStore(path, "original", is_away=False)
    work.follow_peers(Peers(), now=0)
    watch.letter_store_id = ""
    assert work.letter_store == LetterStore(path, "original", is_away=True)
