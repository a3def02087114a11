"""A store that has vanished, or has been replaced, is reported as lost work."""

import contextlib
from pathlib import Path

import psycopg
import pytest

from actors import App
from actors.errors import StoreUnavailable
from actors.protocol.fleet_messages import HostReport, LetterStore
from actors.store import losses
from actors.store.database import is_postgres
from actors.store.examine import examine
from actors.store.identity import lost_stores
from actors.store.store import GuardedStore
from supervisor.commands.doctor import store as doctor
from supervisor.fleet.peers import Peers
from tests.lab.waiting import until
from tests.protocol import old_stores
from tests.protocol.old_stores import query

LOST = "work has been lost"


@pytest.fixture(autouse=True)
def _state_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path))


def destroy(url):
    if is_postgres(url):
        query(url, "drop schema perennial cascade")
    else:
        Path(url).unlink()


def warning_at_start(url):
    with contextlib.closing(GuardedStore(url, "shop")) as store:
        return losses.warning(store)


def doctor_finds_loss(url):
    return any(each.result == "problem" and LOST in each.text.lower() for each in doctor.check("shop", url))


@pytest.mark.parametrize(
    ("before", "now", "lost"),
    [
        (["", ""], "a", []),
        (["a", "a"], "a", []),
        (["a", "b"], "c", ["a", "b"]),
        (["a"], "", ["a"]),
        (["a"], "disarmed-b", ["a"]),
        (["disarmed-a"], "b", ["disarmed-a"]),
        (["disarmed-a"], "disarmed-b", []),
    ],
)
def test_every_other_store_is_lost_unless_one_disarmed_copy_replaces_another(before, now, lost):
    assert lost_stores(before, now) == lost


def test_a_loss_is_reported_on_every_host_until_it_is_acknowledged_on_one(store_url, tmp_path, monkeypatch):
    def on(host):
        (tmp_path / host).mkdir(exist_ok=True)
        monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path / host))
        return store_url

    assert warning_at_start(on("a")) == warning_at_start(on("late")) == ""
    assert not doctor_finds_loss(store_url)
    destroy(store_url)
    assert doctor_finds_loss(on("a"))
    assert LOST in warning_at_start(on("a"))
    assert LOST in warning_at_start(on("new"))
    assert doctor_finds_loss(on("new"))
    with contextlib.closing(GuardedStore(store_url, "shop")) as store:
        assert losses.acknowledge(store) == 1
    assert not doctor_finds_loss(on("late"))
    assert warning_at_start(on("late")) == warning_at_start(on("a")) == ""


def test_a_sender_does_not_go_on_writing_to_a_file_that_has_been_deleted(tmp_path):
    app = App("shop", store=(path := str(tmp_path / "store.sqlite3")))

    @app.task(track=True)
    def report(): ...

    report.send()
    destroy(path)
    id = report.send()
    assert query(path, "select id from perennial_runs") == [(id,)]


def test_a_senders_open_connection_finds_a_store_that_was_made_anew_in_another_schema(postgres, monkeypatch):
    monkeypatch.setattr("actors.client.access.TRUSTED_FOR", 0)
    old_stores.restore("0.3.3", url := postgres.database(store_on_path=False))
    app = App("shop", store=url)

    @app.task(track=True)
    def report(): ...

    with psycopg.connect(url, autocommit=True) as db:
        report.within(db).send()
        query(url, "drop schema public cascade", "create schema public")
        id = report.within(db).send()
    assert query(url, "select id from perennial.perennial_runs") == [(id,)]


@pytest.mark.parametrize(("watched", "host"), [("old", "b"), ("", "b"), ("new", None)])
def test_a_host_whose_actors_slept_while_the_store_was_replaced_holds_up_no_other(watched, host):
    peers = Peers()
    stores = {"store": (1, "old"), "letter_store": LetterStore("the store", watched)}
    peers.hear(HostReport(id="b", instance="b", host="b", pid=1, **stores), now=0)
    assert peers.with_another_store((2, "new"), now=0) == host


@pytest.mark.parametrize("damage", ["drop table perennial_keys", "drop table perennial_store"])
def test_examining_names_the_table_that_a_store_has_lost(store_url, damage):
    warning_at_start(store_url)
    query(store_url, damage)
    with pytest.raises(StoreUnavailable, match=f"has lost {damage.split()[-1]}. Restore it"):
        examine(store_url)


@pytest.mark.parametrize("store_url", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)], indirect=True)
def test_a_running_host_reports_the_loss_and_repeats_no_rows_of_a_spare_line(keyed):
    site = keyed
    site.install("mailing")
    host = site.start()
    site.wait_for("mailed", case="user 1")
    destroy(site.env["STORE_URL"])
    host.says(LOST)
    site.python("mail.wait(mail.send('afterwards'), '30s')")
    host.says("users waits, since its cursor and keys were lost")
    assert LOST in str(until(lambda: (status := site.json("status"))["hosts"] and status["problems"]))
    site.ok("cursor", "users", "1")
    assert site.json("store", "acknowledge") == {"acknowledged": 1}
    site.open("second user")
    site.wait_for("mailed", case="user 2")
    site.healthy()
    assert [mark["case"] for mark in site.marks("mailed")] == ["user 1", "afterwards", "user 2"]
