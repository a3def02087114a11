"""A store of an earlier version is brought up to date once, whole or not at all."""

import contextlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from actors.errors import StoreUnavailable
from actors.store import migrations, sql
from actors.store.database import Database
from actors.store.store import Store


@pytest.fixture
def old(store_url):
    store = Store(store_url, "app")
    store.claim("job", "key", "me", 0)
    return store


def test_hosts_that_start_together_take_a_new_step_once_and_keep_the_keys(old, store_url, monkeypatch):
    step = "create table perennial_more (number integer); insert into perennial_more values (1)"
    step += "; alter table perennial_keys add column note text"
    monkeypatch.setattr(migrations, "STEPS", [*migrations.STEPS, step])
    with ThreadPoolExecutor() as pool:
        ids = set(pool.map(lambda _: Store(store_url, "app").identity(), range(6)))
    assert ids == {old.identity()}
    assert Database(store_url, lambda: None).execute("select number from perennial_more") == [(1,)]
    assert list(Store(store_url, "app").look("job", ["key"])) == ["key"]
    assert Store(store_url, "app").claim("job", "another", "me", 0)


def test_a_step_that_fails_leaves_the_store_as_it_was(old, store_url, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(migrations, "STEPS", [*migrations.STEPS, "delete from perennial_keys; nonsense"])
        with pytest.raises(StoreUnavailable):
            Store(store_url, "app").identity()
    assert list(Store(store_url, "app").look("job", ["key"])) == ["key"]


def test_a_senders_transaction_finds_tables_that_a_supervisor_has_just_made(tmp_path):
    path = str(tmp_path / "store.sqlite3")

    def make_store_before_first_write(statement, values):
        if not (statement.startswith("select") or made):
            made.append(Store(path, "app").identity())
        return users.execute(statement.replace("NOW", "0"), values).fetchall()

    made = []
    with contextlib.closing(sqlite3.connect(path)) as users, users:
        sql.play(migrations.steps_left(path), make_store_before_first_write)
    assert made == [Store(path, "app").identity()]
