"""A store of an earlier format is brought up to date once, whole or not at all."""

import contextlib
import importlib
import json
import pkgutil
import re
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest

from actors.errors import StoreUnavailable
from actors.store import formats, migrations, postgres, sql, tables
from actors.store.database import is_postgres
from actors.store.sql import Statement
from actors.store.store import Store
from tests.lab.site import ROOT
from tests.lab.waiting import until
from tests.protocol import old_stores
from tests.protocol.old_stores import query

FORMAT = len(formats.STEPS)


def opened(store_url):
    """Gives the store's id."""
    with contextlib.closing(Store(store_url, "stored")) as store:
        return store.identity()


def contents(store_url):
    names = "select tablename from pg_tables where tablename like 'perennial%'"
    if not is_postgres(store_url):
        names = "select name from sqlite_master where type = 'table'"
    return {name: sorted(query(store_url, f"select * from {name}"), key=repr) for (name,) in query(store_url, names)}


def add_step(monkeypatch, *statements):
    def step(_):
        for text in statements:
            _ = yield Statement(text), {}

    monkeypatch.setattr(migrations, "STEPS", [*formats.STEPS, step])


@pytest.fixture
def old(store_url):
    """A store that 0.3.3 wrote."""
    old_stores.restore("0.3.3", store_url)
    return store_url


def test_hosts_that_start_together_take_each_step_once(old, monkeypatch):
    ((id,),), runs = query(old, "select id from perennial_store"), query(old, "select count(*) from perennial_runs")
    add_step(monkeypatch, "create table perennial_more (number integer)", "insert into perennial_more values (1)")
    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(opened, [old] * 6)) == {id}
    assert query(old, "select version, id from perennial_store") == [(FORMAT + 1, id)]
    assert query(old, "select number from perennial_more") == [(1,)]
    assert query(old, "select count(*) from perennial_runs") == runs


def test_hosts_that_wait_for_the_lock_together_do_not_deadlock(shared_postgres):
    shared_postgres.start()
    old_stores.restore("0.3.3", url := shared_postgres.database())
    with ThreadPoolExecutor() as pool, psycopg.connect(url) as holder:
        holder.execute(migrations._LOCK.text)
        hosts = [pool.submit(opened, url) for _ in range(2)]
        until(lambda: query(url, "select count(*) from pg_locks where not granted") == [(2,)])
        holder.commit()
    assert hosts[0].result() == hosts[1].result()


def test_a_step_that_fails_leaves_the_store_as_it_was(old, monkeypatch):
    before = contents(old)
    add_step(monkeypatch, "delete from perennial_keys", "nonsense")
    with pytest.raises(StoreUnavailable, match="nonsense"):
        opened(old)
    assert contents(old) == before


def test_a_senders_transaction_finds_tables_that_a_supervisor_has_just_made(tmp_path):
    path = str(tmp_path / "store.sqlite3")

    def make_store_before_first_write(statement, values):
        if not (statement.startswith("select") or made):
            made.append(opened(path))
        return users.execute(statement, values).fetchall()

    made = []
    with contextlib.closing(sqlite3.connect(path)) as users, users:
        script = sql.in_dialect(migrations.steps_left(sql.SQLITE, path), sql.SQLITE, "app", time.time)
        sql.play(script, make_store_before_first_write)
    assert made == [opened(path)]


@pytest.mark.parametrize("release", ["0.2.0", "0.3.3"])
def test_a_senders_transaction_upgrades_a_sqlite_store_and_its_rollback_undoes_that(offline, tmp_path, release):
    offline.env["STORE_URL"] = path = str(tmp_path / "store.sqlite3")
    offline.install("stored_work")
    old_stores.restore(release, path)
    before = contents(path)
    offline.python("with connect() as db: render.within(db).send('new'); db.rollback()")
    assert contents(path) == before
    id = offline.python("with connect() as db: print(render.within(db).send('new'), end=''); db.commit()")
    assert query(path, "select version from perennial_store") == [(FORMAT,)]
    assert query(path, f"select state from perennial_runs where id = '{id}'") == [("waiting",)]


def test_a_command_does_not_upgrade_the_store_through_what_the_app_does_at_import(offline, store_url):
    """The earlier release's supervisors are still using it when an operator runs `check`."""
    offline.env["STORE_URL"] = store_url
    offline.install("schedule_at_import")
    old_stores.restore("0.3.3", store_url)
    offline.ok("check")
    with (offline.folder / "jobs.py").open("a") as app:
        app.write("report.send()\n")
    assert "Start a supervisor of this release" in offline.run("check").stderr
    assert query(store_url, "select version from perennial_store") == [(2,)]


def test_a_command_on_code_that_is_not_deployed_changes_no_schedule(offline, store_url):
    offline.env["STORE_URL"] = store_url
    offline.install("schedule_at_import")
    offline.python("pass")
    deployed = query(store_url, "select id, rule from perennial_runs")
    with (offline.folder / "jobs.py").open("a") as app:
        app.write("report.schedule('new', every='1h')\nreport.unschedule(report.schedules()[0].name)\n")
    offline.ok("check")
    assert query(store_url, "select id, rule from perennial_runs") == deployed != []


@contextlib.contextmanager
def upgrade_under_way(site):
    """It has done all but commit. At the end, its process is killed."""
    with subprocess.Popen([sys.executable, ROOT / "tests/apps/slow_upgrade.py"], env=site.env) as upgrading:
        try:
            site.wait_for("upgrading")
            yield
        finally:
            upgrading.kill()


def test_an_upgrade_that_is_killed_leaves_the_store_as_it_was_for_the_next(offline, old):
    offline.env["STORE_URL"], before = old, contents(old)
    with upgrade_under_way(offline):
        pass
    assert contents(old) == before
    opened(old)
    assert len(contents(old)["perennial_runs"]) == len(before["perennial_runs"])


@pytest.mark.slow
def test_others_say_why_they_wait_during_an_upgrade_and_take_it_over_if_it_is_killed(stored_site, old):
    site = stored_site
    site.env["STORE_URL"] = old
    site.install("stored_work")
    site.open("upgraded")
    with upgrade_under_way(site):
        host = site.start("--only", "render,mail")
        site.python("mail.send('needs no store')")
        site.wait_for("ran", case="needs no store")
        refusal = site.python("""
            from actors import StoreUnavailable
            try:
                render.send("refused")
            except StoreUnavailable as error:
                print(error)
        """)
        assert "another process is upgrading it" in refusal
        listing = site.run("runs", "list")
        assert listing.returncode
        assert re.search("upgrading it|Start a supervisor of this release", listing.stderr), listing.stderr
        host.says("another process is upgrading it")
        until(lambda: "another process is upgrading it" in str(site.json("status")["problems"]))
    site.wait_for("ran", case="waiting")
    site.wait_for("ran", case="in the outbox")
    assert not site.marks("ran", case="refused")


@pytest.mark.parametrize("command", ["runs list", "schedules list", "dead list", "cursor users", "check"])
def test_no_command_upgrades_a_store_that_old_supervisors_may_be_using(site, tmp_path, command):
    site.env["STORE_URL"] = path = str(tmp_path / "store.sqlite3")
    site.install("stored_work")
    old_stores.restore("0.3.3", path)
    before = contents(path)
    done = site.run(*command.split())
    assert contents(path) == before
    assert command == "check" or "Start a supervisor of this release" in done.stderr


def test_a_statement_of_an_upgrade_has_no_time_limit(shared_postgres, monkeypatch):
    shared_postgres.start()
    old_stores.restore("0.3.3", url := shared_postgres.database())
    query(url, f"alter database {url.rpartition('/')[2]} set statement_timeout = '1s'")
    monkeypatch.setattr(postgres, "TIME_LIMIT", 1)
    monkeypatch.setattr(postgres, "_GRACE", 0.5)
    add_step(monkeypatch, "select pg_sleep(2)")
    opened(url)
    assert query(url, "select version from perennial_store") == [(FORMAT + 1,)]


def test_rows_that_cannot_be_read_do_not_stop_an_upgrade(old):
    letter = {"id": "a", "job": "j", "kind": "task", "message_id": "nul\0", "error": "no", "attempts": 1, "host": "h"}
    letter |= dict.fromkeys(("sent", "died"), "2025-01-01T00:00:00Z")
    add_letter = "insert into perennial_outbox select {}, app, kind, '', '{}', body, 0, 0, 0 from perennial_outbox"
    query(
        old,
        """update perennial_runs set details = '{"expires":1e+,' where job = 'post'""",
        add_letter.format(100, "not JSON") + " where kind = 'letter'",
        add_letter.format(101, json.dumps(letter)) + " where seq = 100",
    )
    opened(old)
    assert query(old, "select distinct details from perennial_runs where job = 'post'") == [('{"expires":1e+,',)]
    assert query(old, "select details from perennial_outbox where kind = 'letter'") == [("not JSON",)]
    assert query(old, "select message_id from perennial_letters where id = 'a'") == [("nul\N{REPLACEMENT CHARACTER}",)]


def test_a_letter_in_the_outbox_goes_if_its_run_has_been_retried(old):
    query(old, """update perennial_runs set state = 'waiting', ended = null, details = '{"replayed":true}'
        where error like '%in an outage'""")  # fmt: skip
    opened(old)
    assert query(old, "select id from perennial_letters") == []
    assert query(old, "select seq from perennial_outbox where kind = 'letter'") == []


def test_an_old_producer_that_is_still_connected_cannot_leave_a_schedule_without_its_rule(old):
    opened(old)
    as_0_3_3_removes_one = "update perennial_runs set rule = '', paused = 0, switch = switch + 1 where rule <> ''"
    with pytest.raises((sqlite3.IntegrityError, psycopg.IntegrityError), match="upgrade_this_producer"):
        query(old, as_0_3_3_removes_one)


@pytest.mark.parametrize("release", [None, "0.2.0", "0.3.3"])
def test_a_database_that_publishes_all_its_tables_can_be_made_a_store_or_be_upgraded(shared_postgres, release):
    """PostgreSQL refuses to update or delete in a published table that has no primary key."""
    shared_postgres.start()
    url = shared_postgres.database()
    if release:
        old_stores.restore(release, url)
    query(url, "create publication everything for all tables")
    opened(url)
    names = contents(url).keys()
    keyed = query(url, "select conrelid::regclass::text from pg_constraint where contype = 'p'")
    assert names <= {name for (name,) in keyed}
    query(url, *(f"delete from {name}" for name in names))


def test_every_table_has_a_primary_key_in_sqlite_too(tmp_path):
    old_stores.restore("0.2.0", path := str(tmp_path / "store.sqlite3"))
    opened(path)
    for name in contents(path):
        assert query(path, f"select name from pragma_table_info('{name}') where pk"), name


def test_every_statement_names_its_schema():
    """A `$runs` does. Only the steps of an upgrade rely on the search path, which they set."""
    for path in [*ROOT.glob("actors/**/*.py"), *ROOT.glob("supervisor/**/*.py")]:
        if path != Path(formats.__file__):
            assert not re.findall(r"\b(?:from|into|update|join|table)\s+perennial_", path.read_text()), path
    statements = [
        each
        for module in pkgutil.iter_modules(tables.__path__)
        for each in vars(importlib.import_module(f"{tables.__name__}.{module.name}")).values()
        if isinstance(each, Statement)
    ]
    assert len(statements) > 100
    for dialect in sql.SQLITE, sql.Dialect(is_postgres=True, schema="ours", has_clock=True):
        for statement in statements:
            assert set(re.findall(r"(\w*)\.?perennial_", sql.render(statement, dialect))) <= {dialect.schema}


def test_an_upgrade_stays_in_the_stores_schema_when_another_comes_first_in_the_search_path(offline, shared_postgres):
    shared_postgres.start()
    old_stores.restore("0.3.3", url := shared_postgres.database())
    query(url, "create schema tenant", "create table tenant.perennial_runs (mine integer)")
    offline.env["STORE_URL"] = f"{url}?options=-csearch_path%3Dtenant,public"
    offline.install("stored_work")
    id = offline.python("""
        with connect() as db:
            db.execute("set search_path = tenant")
            print(render.within(db).send("new"), end="")
            db.commit()
    """)
    assert query(url, f"select state from public.perennial_runs where id = '{id}'") == [("waiting",)]
    assert query(url, "select tablename from pg_tables where schemaname = 'tenant'") == [("perennial_runs",)]


MILLION = """
    insert into perennial_runs (app, job, id, state, due, key, body, details, sent, ended, keep)
    with recursive numbers (n) as (select 1 union all select n + 1 from numbers where n < 1000000)
    select 'stored', case when n % 4 = 1 then 'call' else 'render' end, 'run ' || n,
        case when n % 4 = 0 then 'succeeded' else 'waiting' end, 2053000000 + n, case when n % 4 = 1 then '"1"' end,
        (select body from perennial_runs where job = 'call' order by seq limit 1),
        case when n % 4 = 2 then '{"expires":2060000000.5}' end, 1738230000,
        case when n % 4 = 0 then 1738230001 end, case when n % 4 = 0 then 2053000000 end
    from numbers"""
WAITS = """
    insert into perennial_waits (app, job, waiter, awaited, place, open)
    select app, 'join', 'a join', id, 0, 0 from perennial_runs where id like 'run %' and state = 'succeeded'"""


@pytest.mark.slow
def test_a_million_rows_are_upgraded_and_waiting_work_then_runs(stored_site, old):
    """Three quarters of them wait, which is what takes the time."""
    site = stored_site
    site.env["STORE_URL"] = old
    site.install("stored_work")
    site.open("upgraded")
    query(old, MILLION, WAITS)
    began, host = time.monotonic(), site.start("--only", "render")
    until(lambda: query(old, "select version from perennial_store") == [(FORMAT,)], 900)
    print(f"The upgrade took {time.monotonic() - began:.1f} s, with the supervisor's start")
    site.wait_for("ran", case="waiting")
    counts = "select count(*), count(expires), sum(case when state = 'waiting' and place = due then 1 else 0 end)"
    assert query(old, f"{counts} from perennial_runs where id like 'run %'") == [(1_000_000, 250_000, 750_000)]
    assert query(old, "select state, count(*) from perennial_waits where waiter = 'a join' group by state") == [
        ("succeeded", 250_000)
    ]
    assert "Traceback" not in host.log
