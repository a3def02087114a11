"""The store as databases are really run: behind a pooler, with few connections, few rights or an old library."""

import re
import sqlite3
import time
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import Mock
from urllib.parse import urlsplit

import psycopg
import pytest

from actors import App
from actors.client import runs
from actors.errors import StoreUnavailable, UsageError
from actors.messages.envelope import DeadLetter, Envelope
from actors.store import letters, tables
from actors.store import postgres as postgres_connection
from actors.store.database import Database
from actors.store.examine import examine
from actors.store.lease import Lease
from actors.store.migrations import check_rights
from actors.store.store import Store
from actors.testing import Sandbox
from tests.lab.pgbouncer import pgbouncer
from tests.lab.waiting import until


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def test_behind_pgbouncer_keys_run_once_and_other_clients_meet_nothing_of_ours(site, postgres, tmp_path):
    with pgbouncer(tmp_path / "pgbouncer", postgres.database(), pool_size=1) as url:
        site.env["STORE_URL"] = url
        site.install("store/keyed_behind_pooler")
        host = site.start()
        site.python("welcome.send_many({'user': user} for user in [*range(100), *range(8, 100)])")
        until(lambda: site.job("welcome")["duplicates"] == 92)
        assert sorted(run["user"] for run in site.marks("ran")) == list(range(100))
        assert [letter["error"] for letter in site.letters(1)] == ["Reject: no"]
        assert "work that needs it waits" not in host.log
        assert sql(url, "select name from pg_settings where source = 'session' and name ~ 'timeout'") == []
        assert sql(url, "select name from pg_prepared_statements") == []
        assert examine(url).has_tables


def test_behind_pgbouncer_our_statements_have_their_time_limit(postgres, tmp_path, monkeypatch):
    monkeypatch.setattr(postgres_connection, "TIME_LIMIT", 0.3)
    with pgbouncer(tmp_path / "pgbouncer", postgres.database(), pool_size=1) as url:
        database = Database(url, "app")
        with pytest.raises(StoreUnavailable, match="statement timeout"):
            database.execute("select pg_sleep(60)")
        with pytest.raises(StoreUnavailable, match="statement timeout"), database.transaction():
            database.execute("select pg_sleep(60)")

        # A host that freezes within a transaction loses the pool's only connection to the next client.
        with pytest.raises(StoreUnavailable), database.transaction():
            database.execute("select 1")
            assert sql(url, "select pg_sleep(0.5)")

        with psycopg.connect(url) as other:
            other.execute("select 1")  # its transaction keeps that connection
            with pytest.raises(StoreUnavailable, match=r"no answer in .* pooler"):
                database.execute("select 1")
        assert database.execute("select 1") == [(1,)]


def test_an_actor_holds_a_connection_only_while_it_has_use_for_one(site, postgres):
    site.env["STORE_URL"] = url = postgres.database()
    site.install("store/idle_connections")

    def connections():
        others = "datname = current_database() and backend_type = 'client backend' and pid <> pg_backend_pid()"
        return len(sql(url, f"select 1 from pg_stat_activity where {others}")) - 1  # the supervisor has one

    site.start()
    site.healthy()
    until(lambda: sql(url, "select to_regclass('perennial_store')") != [(None,)] and connections() == 0)
    site.python("welcome.send(1)")
    site.wait_for("start")
    until(lambda: connections() == 1)
    site.open("go")
    until(lambda: connections() == 0)
    site.python("welcome.send(1)")
    until(lambda: site.job("welcome")["duplicates"] == 1)


def test_an_idle_host_still_announces_letters_that_others_left_and_notices_that_the_store_is_down(site, postgres):
    site.env["STORE_URL"] = url = postgres.database()
    site.install("store/keyed_with_dead_hook")
    host = site.start()
    site.healthy()
    left = Store(url, site.name)
    now = datetime.now(UTC)
    details = {"kind": "task", "message_id": "m", "attempts": 1, "sent": now, "died": now, "host": "gone"}
    letters.add(left, [(DeadLetter(id="l", job="welcome", error="left behind", **details), False)])
    site.wait_for("told", error="left behind")
    assert [letter["error"] for letter in site.letters(1)] == ["left behind"]
    until(lambda: not left.execute("select 1 from perennial_outbox"))
    postgres.stop()
    host.says("work that needs it waits")


def check_that_any_text_and_bytes_are_stored(url):
    store = Store(url, "app")
    texts = ["'; drop table perennial_keys; --", "\\'", "\\", "? %s %(x)s $1 % :app $now", "é😀…\n\x01"]
    lease = Lease(store, "me", Mock(), time.monotonic)
    lease.keep()
    for text in texts:  # as a value of its own, in a batch, and in a list
        store.execute(tables.keys.CLAIM, job=text, batch=[{"key": text}], **lease.values)
        assert store.execute(tables.keys.FIND, job=text, keys=texts) == [(text, "running", 0)]
    body, due = bytes(range(256)) * 20_000, 1798729922.1234567  # more than a socket takes at once
    store.play(runs.add("job", [runs.NewRun(Envelope(body, "id", 0, 1, due))]))
    assert store.execute("select body, due from $runs") == [(body, due)]


def test_any_text_and_bytes_are_stored_as_they_are(store_url):
    check_that_any_text_and_bytes_are_stored(store_url)


def database_in(postgres, encoding):
    url = postgres.database()
    sql(url, f"create database {urlsplit(url).path[1:]}_encoded encoding '{encoding}' locale 'C' template template0")
    return f"{url}_encoded"


def test_a_database_with_no_encoding_holds_any_text(postgres):
    check_that_any_text_and_bytes_are_stored(database_in(postgres, "SQL_ASCII"))


def test_a_database_whose_encoding_cannot_hold_all_text_is_refused_with_the_fix(site, postgres):
    site.env["STORE_URL"] = url = database_in(postgres, "LATIN1")
    site.install("endless_runs")
    with pytest.raises(StoreUnavailable, match=r"its encoding is LATIN1.*create database NAME encoding 'UTF8'"):
        examine(url)
    site.start().says("its encoding is LATIN1")
    until(lambda: "LATIN1" in (site.job("job")["problem"] or ""))
    assert not site.json("status")["healthy"]
    assert sql(url, "select to_regclass('perennial_store')") == [(None,)]


def new_user(url, name):
    """The URL of the same database, for a user who has been granted nothing."""
    parts = urlsplit(url)
    name += parts.path[1:]
    sql(url, f"create user \"{name}\" password 'hunter2'")
    return parts._replace(netloc=f"{name}:hunter2@{parts.hostname}:{parts.port}").geturl()


def test_a_user_who_lacks_a_right_is_given_the_grant_that_mends_it(postgres):
    owner = postgres.database()
    sql(owner, "revoke create on schema public from public")  # as it is from PostgreSQL 15 on
    first, second = new_user(owner, "First-"), new_user(owner, "second")

    def follow_the_advice(url, cause):
        with pytest.raises(StoreUnavailable, match=cause) as examined:
            examine(url)
        with pytest.raises(StoreUnavailable) as used:
            check_rights(Store(url, "app"))
        assert str(used.value) == str(examined.value)
        assert "hunter2" not in str(used.value)
        sql(owner, re.search("`(.*)`", str(used.value))[1])
        examine(url)
        check_rights(Store(url, "app"))

    follow_the_advice(first, "permission denied for database")
    follow_the_advice(second, "permission denied for schema perennial")
    sql(owner, f"revoke delete on perennial_runs from {urlsplit(second).username}")
    follow_the_advice(second, "permission denied for table perennial_runs")


def test_examining_a_store_changes_nothing(store_url):
    fresh = examine(store_url)
    assert re.fullmatch(r"(PostgreSQL|SQLite) [\d.]+", fresh.version)
    assert abs(fresh.clock_ahead) < 5
    assert not fresh.has_tables
    assert not examine(store_url).has_tables
    assert not Path(store_url).exists()
    Store(store_url, "app").play(runs.add("job", [runs.NewRun(Envelope(b"{}", "id", 0))]))
    database = Database(store_url, "app")
    before = database.execute("select * from perennial_runs, perennial_store")
    assert examine(store_url).has_tables
    assert database.execute("select * from perennial_runs, perennial_store") == before
    database.execute("update perennial_store set version = 99")
    with pytest.raises(StoreUnavailable, match="has format 99"):
        examine(store_url)


def test_examining_finds_a_store_that_cannot_be_written(postgres, tmp_path):
    url = postgres.database()
    Store(url, "app").identity()
    sql(url, f"alter database {urlsplit(url).path[1:]} set default_transaction_read_only = on")
    with pytest.raises(StoreUnavailable, match="read-only"):
        examine(url)
    (tmp_path / "notes").write_text("Not a database. " * 100)
    with pytest.raises(StoreUnavailable, match="not a database"):
        examine(str(tmp_path / "notes"))
    with pytest.raises(UsageError, match="cannot be written"):
        examine(str(tmp_path / "missing" / "store"))


def test_an_old_sqlite_is_refused_with_the_fix(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    refusal = r"needs SQLite 3\.35 or later, and this Python has 3\.34\.1.*PostgreSQL"
    with pytest.raises(UsageError, match=refusal):
        examine(str(tmp_path / "store"))
    with pytest.raises(StoreUnavailable, match=refusal):
        Store(str(tmp_path / "store"), "app").identity()

    app = App("shop")

    @app.task(once_per="user")
    def welcome(user: int): ...

    with pytest.raises(UsageError, match=refusal), Sandbox(app) as sandbox:
        welcome.send(1)
        sandbox.drain()
