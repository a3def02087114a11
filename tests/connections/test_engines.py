"""A SQLAlchemy engine as the store: we connect as it does, or the app is refused as it loads."""

import contextlib
import logging
import sqlite3
import ssl
from pathlib import Path

import psycopg
import pydantic
import pytest
import sqlalchemy
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import sessionmaker

from actors import App, StoreUnavailable, UsageError
from actors.store.database import Database, label
from actors.store.store import Store
from supervisor.commands.doctor import host
from supervisor.private_broker.ports import Port

PASSWORD = "p@ss /+%"
LOGIN = {"user": "shop", "password": PASSWORD, "host": "127.0.0.1", "port": "1", "dbname": "shop"}
URL = sqlalchemy.URL.create("postgresql", "shop", PASSWORD, "127.0.0.1", 1, "shop")


def engine_for(driver, url=URL, **options):
    url = sqlalchemy.make_url(url).set(drivername=f"postgresql+{driver}")
    return (create_async_engine if driver in ("asyncpg", "psycopg_async") else sqlalchemy.create_engine)(url, **options)


def app_with(store):
    app = App("shop", store=store)
    app.task(name="job")(lambda: None)
    return app


def location_of(store):
    return app_with(store).settings.store()


def ask(store, question):
    with contextlib.closing(Database(location_of(store), "shop")) as db:
        return db.execute(question)[0][0]


TLS = {"sslmode": "verify-full", "sslrootcert": "/etc/my ca.pem"}
CARRIED_OVER = {
    "psycopg": ("psycopg", TLS | {"prepare_threshold": None, "cursor_factory": psycopg.ClientCursor}, TLS),
    "async psycopg": ("psycopg_async", TLS | {"autocommit": True}, TLS),
    "psycopg2": ("psycopg2", TLS | {"keepalives": True}, TLS | {"keepalives": "1"}),
    "a path": ("psycopg", {"passfile": Path("/run/pgpass")}, {"passfile": "/run/pgpass"}),
    "a socket": ("psycopg", {"host": "/run/postgresql"}, {"host": "/run/postgresql"}),
    "IPv6": ("psycopg", {"host": "::1"}, {"host": "::1"}),
    "one port for two hosts": ("psycopg", {"host": "a,b"}, {"host": "a,b", "port": "1,1"}),
    "asyncpg's ssl": ("asyncpg", {"ssl": "require", "statement_cache_size": 0}, {"sslmode": "require"}),
    "asyncpg without TLS": ("asyncpg", {"ssl": False}, {"sslmode": "disable"}),
    "asyncpg's hosts": ("asyncpg", {"host": ["a", "b"], "port": [1, 2]}, {"host": "a,b", "port": "1,2"}),
    "asyncpg's name": ("asyncpg", {"server_settings": {"application_name": "web"}}, {"application_name": "web"}),
}


@pytest.mark.parametrize(("driver", "connect_args", "expected"), CARRIED_OVER.values(), ids=CARRIED_OVER)
def test_connect_args_are_carried_over(driver, connect_args, expected):
    location = location_of(engine_for(driver, connect_args=connect_args))
    assert conninfo_to_dict(location) == LOGIN | expected
    assert "p%40ss" not in label(location)


def test_a_whole_login_in_connect_args_is_carried_over():
    engine = engine_for("asyncpg", "postgresql://", connect_args={"dsn": "postgresql://shop@a/b?sslmode=require"})
    assert location_of(engine) == "postgresql://shop@a/b?sslmode=require"


def test_asyncpgs_ssl_true_checks_the_server_against_the_systems_authorities(monkeypatch, tmp_path):
    (authorities := tmp_path / "authorities.pem").touch()
    monkeypatch.setenv("SSL_CERT_FILE", str(authorities))
    found = conninfo_to_dict(location_of(engine_for("asyncpg", connect_args={"ssl": True})))
    assert found == LOGIN | {"sslmode": "verify-full", "sslrootcert": str(authorities)}


def test_a_url_object_names_the_store_with_its_password():
    url = URL.set(drivername="postgresql+asyncpg", query={"ssl": "require", "prepared_statement_cache_size": "0"})
    assert conninfo_to_dict(location_of(url)) == LOGIN | {"sslmode": "require"}
    with pytest.raises(UsageError, match="engine itself"):
        location_of(str(url))


@pytest.mark.parametrize(("driver", "demand"), [("psycopg", "sslmode"), ("psycopg2", "sslmode"), ("asyncpg", "ssl")])
def test_an_engine_that_demands_tls_never_connects_in_clear(postgres, driver, demand):
    engine = engine_for(driver, postgres.database(), connect_args={demand: "require"})
    with pytest.raises(StoreUnavailable, match="does not support SSL"):
        ask(engine, "select 1")


@pytest.mark.parametrize(
    ("driver", "connect_args"),
    [
        ("psycopg", {"options": "-c search_path=shop,public"}),
        ("asyncpg", {"server_settings": {"search_path": "shop, public"}}),
    ],
)
def test_the_store_lies_in_the_engines_schema(postgres, driver, connect_args):
    with psycopg.connect(url := postgres.database()) as db:
        db.execute("create schema shop")
    with contextlib.closing(Store(location_of(engine_for(driver, url, connect_args=connect_args)), "shop")) as store:
        assert store.execute("select schemaname from pg_tables where tablename = 'perennial_runs'") == [("shop",)]


@pytest.mark.parametrize("driver", ["psycopg", "asyncpg"])
def test_the_second_of_an_engines_hosts_serves_if_the_first_is_down(postgres, driver):
    url = sqlalchemy.make_url(postgres.database())
    with contextlib.ExitStack() as stack:
        unused = Port()
        stack.callback(unused.release)
        hosts = [f"{url.host}:{unused.number}", f"{url.host}:{url.port}"]
        both = sqlalchemy.URL.create(
            "postgresql", url.username, url.password, None, None, url.database, {"host": hosts}
        )
        assert ask(engine_for(driver, both), "select current_database()") == url.database


def test_a_passfile_is_read_again_for_each_connection(postgres, tmp_path):
    """The refusals advise it for passwords that change."""
    url = sqlalchemy.make_url(postgres.database())
    (passfile := tmp_path / "pgpass").touch(0o600)
    passfile.write_text("*:*:*:*:outdated\n")
    store = f"postgresql://{url.username}@{url.host}:{url.port}/{url.database}?passfile={passfile}"
    with contextlib.closing(Database(location_of(store), "shop")) as db:
        with pytest.raises(StoreUnavailable, match="password authentication failed"):
            db.execute("select 1")
        passfile.write_text(f"*:*:*:*:{url.password}\n")
        assert db.execute("select 1") == [(1,)]


def test_the_engine_still_connects_and_its_password_is_not_logged(postgres, caplog):
    engine = engine_for("psycopg", postgres.database(), poolclass=sqlalchemy.NullPool)
    with caplog.at_level(logging.DEBUG, "sqlalchemy.pool"):
        location_of(engine)
    assert caplog.text
    assert engine.url.password not in caplog.text
    with engine.connect() as db:
        assert db.exec_driver_sql("select 1").scalar() == 1


def failing_creator():
    raise ConnectionError(PASSWORD)


REFUSED = {
    "creator": (lambda: engine_for("psycopg", creator=failing_creator), "creator="),
    "a creator that works": (
        lambda: sqlalchemy.create_engine("sqlite:///shop.db", creator=lambda: sqlite3.connect(":memory:")),
        "creator=",
    ),
    "async_creator": (lambda: engine_for("asyncpg", async_creator=failing_creator), "async_creator="),
    "a pool": (lambda: engine_for("psycopg", pool=sqlalchemy.QueuePool(failing_creator)), "pool="),
    "a password function": (lambda: engine_for("asyncpg", connect_args={"password": lambda: ""}), "as its password"),
    "an SSLContext": (
        lambda: engine_for("asyncpg", connect_args={"ssl": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}),
        "SSLContext",
    ),
    "an unknown setting": (lambda: engine_for("psycopg", connect_args={"token": PASSWORD}), "'token'"),
    "a bad dsn": (lambda: engine_for("psycopg2", connect_args={"dsn": PASSWORD}), "cannot read"),
}


@pytest.mark.parametrize(("make_engine", "cause"), REFUSED.values(), ids=REFUSED)
def test_what_cannot_be_carried_over_is_refused_as_the_app_loads(make_engine, cause):
    with pytest.raises(UsageError, match=f"{cause}.*a URL of its own") as refusal:
        app_with(make_engine()).spec()
    assert "p@ss" not in str(refusal.value)
    assert refusal.value.__context__ is None or refusal.value.__suppress_context__


def test_a_listener_is_refused_even_if_it_is_added_after_the_app_is_made():
    app = app_with(engine := engine_for("psycopg"))
    sqlalchemy.event.listen(engine, "do_connect", lambda *_: None)
    with pytest.raises(UsageError, match=r"do_connect listener.*passfile="):
        app.spec()


def test_an_engine_is_refused_if_sqlalchemy_loses_dialect_dispatch_do_connect(monkeypatch):
    engine = engine_for("psycopg")
    monkeypatch.setattr(engine.dialect, "dispatch", object())
    with pytest.raises(UsageError, match="listeners we cannot see"):
        location_of(engine)


def test_an_engine_is_not_looked_at_if_the_environment_names_the_store(monkeypatch):
    monkeypatch.setenv("STORE_URL", "postgresql://shop@a/b")
    app = app_with(engine_for("psycopg", creator=failing_creator))
    assert (app.spec().store, app.settings.store()) == (None, "postgresql://shop@a/b")


@pytest.mark.long
@pytest.mark.parametrize("command", [["doctor"], []], ids=["doctor", "supervisor"])
def test_the_command_line_says_what_to_change_about_an_engine(offline, command):
    offline.install("connections/rotating_password")
    done = offline.run(*command)
    printed = done.stdout + done.stderr
    assert done.returncode
    assert "do_connect listener" in printed
    assert "Traceback" not in printed
    assert "first-secret" not in printed


@pytest.mark.slow
def test_a_supervisor_its_actors_and_a_producer_all_use_the_engines_schema(site, postgres):
    with psycopg.connect(url := postgres.database()) as db:
        db.execute("create schema shop")
    site.env["ENGINE_URL"] = url.replace("postgresql:", "postgresql+psycopg2:")
    site.install("connections/engine_store")
    site.start()
    printed = site.python("""
        with engine.begin() as db:
            id = credit.within(db).send()
        print(credit.wait(id, timeout=60))
    """)
    assert printed.split() == ["True"]
    with psycopg.connect(url) as db:
        assert db.execute("select count(*) from shop.perennial_inbox").fetchone() == (1,)


def doctors_findings(engine, monkeypatch):
    monkeypatch.setattr("supervisor.admin.access.Access.check_same_store", lambda _: None)  # which asks the broker
    app = app_with(engine)
    return [(each.result, each.text) for each in host.check(app, app.spec()) if each.check == "engine"]


@pytest.mark.parametrize("driver", ["psycopg2", "asyncpg"])
def test_doctor_finds_nothing_about_a_plain_engine(postgres, driver, monkeypatch):
    engine = engine_for(driver, postgres.database(), poolclass=sqlalchemy.NullPool)
    assert doctors_findings(engine, monkeypatch) == [("ok", "We connect as it does.")]


@pytest.mark.parametrize(
    ("statement", "options", "expected", "fix"),
    [
        ("set role pg_monitor", {}, "warning", "-c role=pg_monitor"),
        ("set search_path = information_schema", {}, "warning", "-c search_path=information_schema"),
        ("select 1", {"isolation_level": "AUTOCOMMIT"}, "warning", "Turn its autocommit off"),
        ("select 1 / 0", {}, "problem", "raised DataError. Check its listeners"),
    ],
)
def test_doctor_finds_how_an_engines_connections_differ(postgres, monkeypatch, statement, options, expected, fix):
    engine = engine_for("psycopg", postgres.database(), poolclass=sqlalchemy.NullPool, **options)
    sqlalchemy.event.listen(engine, "connect", lambda driver, _: (driver.execute(statement), driver.commit()))
    ((result, text),) = doctors_findings(engine, monkeypatch)
    assert result == expected
    assert fix in text


def test_each_spelling_of_a_sqlite_file_names_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "my shop.db"
    spellings = [
        path,
        "sqlite:///my shop.db",
        "sqlite+aiosqlite:///my%20shop.db",
        f"sqlite:///{path}",
        sqlalchemy.make_url("sqlite:///my shop.db"),
        sqlalchemy.create_engine(f"sqlite:///{path}", connect_args={"timeout": 30}),
        sqlalchemy.create_engine(f"sqlite:///file:{path}?mode=rwc&uri=true"),
        create_async_engine(f"sqlite+aiosqlite:///{path}"),
    ]
    assert {location_of(each) for each in spellings} == {str(path)}
    assert not path.exists()


@pytest.mark.parametrize(
    ("store", "fix"),
    [
        ("sqlite://", "sqlite:///PATH"),
        ("sqlite:///:memory:", "sqlite:///PATH"),
        ("sqlite://shop.db", "sqlite:///PATH"),
        ("sqlite:///shop.db?mode=ro", "with no options"),
        (sqlalchemy.create_engine("sqlite://"), "writes to a file"),
        (sqlalchemy.create_engine("sqlite:///file:shop.db?mode=ro&uri=true"), "writes to a file"),
        (sqlalchemy.make_url("mysql://shop@a/b"), "PostgreSQL or SQLite"),
        (sessionmaker(), "or a SQLAlchemy engine"),
        (pydantic.SecretStr("postgresql://shop@a/b"), "URL as text"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_what_cannot_be_a_store_is_refused(store, fix):
    with pytest.raises(UsageError, match=fix):
        location_of(store)
