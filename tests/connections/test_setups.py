"""`within` and `once` on each way to set up a connection: they work, or are refused before anything is written.

A set-up is a function that takes the lab and gives a context manager. That gives what the user would pass as `db`,
commits at its end, and rolls back at an exception.
"""

import contextlib
import json
import sqlite3
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import aiosqlite
import asyncpg
import django.db
import django.db.transaction
import psycopg
import psycopg2
import psycopg2.extras
import psycopg2.pool
import pytest
import sqlalchemy
from psycopg.rows import dict_row
from sqlalchemy.ext.asyncio import AsyncEngine, async_scoped_session, async_sessionmaker
from sqlalchemy.ext.horizontal_shard import ShardedSession
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from actors import UnknownRun, UsageError
from actors.run import ManagedRun
from actors.testing import Sandbox

ORDERS = sqlalchemy.Table("orders", sqlalchemy.MetaData())
READ_ONLY = {"options": "-c default_transaction_read_only=on"}
DETECT_TYPES = sqlite3.PARSE_DECLTYPES | sqlite3.PARSE_COLNAMES
AUTOCOMMIT = {"isolation_level": "AUTOCOMMIT"}


class Undo(Exception):
    pass


# The drivers


@contextlib.contextmanager
def with_sqlite3(lab, *statements, location=None, text_factory=str, row_factory=None, **options):
    db = lab.closing(sqlite3.connect(location or lab.location, **options))
    db.text_factory = text_factory
    db.row_factory = row_factory
    with db:
        for statement in statements:
            db.execute(statement)
        yield db
    assert db.text_factory is text_factory


@contextlib.asynccontextmanager
async def with_aiosqlite(lab, *statements, row_factory=None, **options):
    async with aiosqlite.connect(lab.location, **options) as db:  # closing it rolls back
        db.row_factory = row_factory
        for statement in statements:
            await db.execute(statement)
        yield db
        await db.commit()


@contextlib.contextmanager
def with_psycopg(lab, *statements, blocks=(), location=None, **options):
    with psycopg.connect(location or lab.location, **options) as db, contextlib.ExitStack() as stack:
        for block in blocks:
            stack.enter_context(getattr(db, block)())
        for statement in statements:
            with contextlib.suppress(psycopg.errors.DivisionByZero):
                db.execute(statement)
        yield db


def with_raw_cursors(lab):
    if not hasattr(psycopg, "RawCursor"):
        pytest.skip("RawCursor came with psycopg 3.2")
    return with_psycopg(lab, cursor_factory=psycopg.RawCursor)


@contextlib.asynccontextmanager
async def with_async_psycopg(lab, blocks=(), **options):
    async with (
        await psycopg.AsyncConnection.connect(lab.location, **options) as db,
        contextlib.AsyncExitStack() as stack,
    ):
        for block in blocks:
            await stack.enter_async_context(getattr(db, block)())
        yield db


@contextlib.contextmanager
def with_psycopg2(lab, *, autocommit=False, in_a_block=True, **options):
    db = lab.closing(psycopg2.connect(lab.location, **options))
    db.autocommit = autocommit
    with db if in_a_block else contextlib.nullcontext():
        yield db


@contextlib.asynccontextmanager
async def with_asyncpg(lab, *, begin=True, readonly=False, has_failed=False, **options):
    async with (
        asyncpg.create_pool(lab.location, min_size=1, **options) as pool,
        pool.acquire() as db,
        db.transaction(readonly=readonly) if begin else contextlib.nullcontext(),
    ):
        with contextlib.suppress(asyncpg.DivisionByZeroError):
            await db.execute("select 1 / 0" if has_failed else "select 1")
        yield db


async def set_json_codec(db):
    await db.set_type_codec("json", encoder=json.dumps, decoder=json.loads, schema="pg_catalog")


def as_a_role(lab, *, has_rights):
    role = f"role_{uuid.uuid4().hex}"
    lab.store.execute(f"create role {role}")
    if has_rights:
        lab.store.execute(f"grant usage on schema $schema to {role}")
        lab.store.execute(f"grant select, insert, update, delete on all tables in schema $schema to {role}")
    return with_psycopg(lab, f"set role {role}")


def to_another_database(lab):
    if lab.is_postgres:
        return with_psycopg(lab, location=lab.request.getfixturevalue("postgres").database())
    return with_sqlite3(lab, location=lab.request.getfixturevalue("tmp_path") / "other.sqlite3")


# SQLAlchemy


def with_connection(lab, driver, **options):
    return lab.engine(driver, **options).begin()


def with_session(lab, driver, **options):
    engine = lab.engine(driver, **options)
    return (async_sessionmaker if isinstance(engine, AsyncEngine) else sessionmaker)(engine).begin()


def with_connect_args(driver, **connect_args):
    return partial(with_session, driver=driver, connect_args=connect_args)


@contextlib.contextmanager
def with_autobegin(lab, driver, **execution_options):
    with lab.engine(driver).connect().execution_options(**execution_options) as db:
        yield db
        db.commit()


@contextlib.contextmanager
def with_scoped_session(lab):
    db = scoped_session(sessionmaker(lab.engine("psycopg")))
    with db.begin():
        yield db


@contextlib.asynccontextmanager
async def with_async_scoped_session(lab):
    db = async_scoped_session(async_sessionmaker(lab.engine("asyncpg")), scopefunc=lambda: "one request")
    async with db.begin():
        yield db


def begun_by_a_listener(lab, driver, **connect_args):
    """SQLAlchemy's manual advises this for SQLite."""
    engine = lab.engine(driver, connect_args=connect_args)
    sqlalchemy.event.listen(engine, "begin", lambda db: db.exec_driver_sql("begin"))
    return engine.begin()


def routing(lab, is_a_write, *, is_async=False):
    """The session of SQLAlchemy's manual, which sends all but writes to a replica."""
    driver = "psycopg_async" if is_async else "psycopg"
    primary = lab.engine(driver)
    replica = lab.engine(driver, connect_args=READ_ONLY)

    class Routing(Session):
        def get_bind(self, mapper=None, clause=None):
            engine = primary if self._flushing or is_a_write(clause) else replica
            return engine.sync_engine if is_async else engine

    return (async_sessionmaker(sync_session_class=Routing) if is_async else sessionmaker(class_=Routing)).begin()


def is_an_update(clause):
    return isinstance(clause, sqlalchemy.Update | sqlalchemy.Delete)


def with_binds(lab, default=None):
    return sessionmaker(default, binds={ORDERS: lab.engine("psycopg")}).begin()


@contextlib.contextmanager
def picked_from_binds(lab):
    """As the refusal advises."""
    engine = lab.engine("psycopg")
    with sessionmaker(binds={ORDERS: engine}).begin() as session:
        yield session.connection(bind_arguments={"bind": engine})


def with_shards(lab):
    choosers = dict.fromkeys(["shard_chooser", "identity_chooser", "execute_chooser"], lambda *_, **__: "one")
    return sessionmaker(class_=ShardedSession, shards={"one": lab.engine("psycopg")}, **choosers).begin()


@contextlib.contextmanager
def in_a_pipeline_under_sqlalchemy(lab):
    with lab.engine("psycopg").begin() as db, db.connection.driver_connection.pipeline():
        yield db


@contextlib.contextmanager
def with_another_driver(lab):
    engine = lab.engine("pysqlite")
    engine.dialect.driver = "pysqlcipher"
    with engine.begin() as db:
        yield db


# Django


@contextlib.contextmanager
def with_django(lab, *, atomic=True, has_failed=False, **settings):
    db = lab.django(**settings)
    with django.db.transaction.atomic("shop") if atomic else contextlib.nullcontext():
        if has_failed:
            db.set_rollback(True)
        yield db


@contextlib.contextmanager
def with_django_by_hand(lab):
    with contextlib.closing(lab.django()) as db:
        db.set_autocommit(False)
        yield db
        db.commit()


@contextlib.contextmanager
def with_django_and_raw_sql(lab):
    with contextlib.closing(lab.django()) as db:
        db.cursor().execute("begin")
        yield db
        db.cursor().execute("commit")


# The table


def given(make):
    return lambda lab: contextlib.nullcontext(make(lab))


def row(kind, name, set_up, *rest, needs_python=(3, 11)):
    too_old = pytest.mark.skipif(sys.version_info < needs_python, reason="sqlite3 has no autocommit=")
    return pytest.param(kind, set_up, *rest, id=f"{kind}: {name}", marks=too_old)


sqlite = partial(row, "sqlite")
new_sqlite = partial(row, "sqlite", needs_python=(3, 12))
postgres = partial(row, "postgres")
BOTH = ("sqlite", "postgres")
DRIVERS = {"pysqlite": sqlite, "aiosqlite": sqlite} | dict.fromkeys(
    ["psycopg", "psycopg_async", "psycopg2", "asyncpg"], postgres
)

IN_A_TRANSACTION = [
    sqlite("sqlite3", with_sqlite3),
    sqlite("sqlite3, IMMEDIATE", partial(with_sqlite3, isolation_level="IMMEDIATE")),
    sqlite("sqlite3, begun by hand", lambda lab: with_sqlite3(lab, "begin", isolation_level=None)),
    new_sqlite("sqlite3, autocommit=False", partial(with_sqlite3, autocommit=False)),
    sqlite("sqlite3, row_factory", partial(with_sqlite3, row_factory=lambda *_: "no row")),
    sqlite("sqlite3, text_factory", partial(with_sqlite3, text_factory=bytes)),
    sqlite("sqlite3, detect_types", partial(with_sqlite3, detect_types=DETECT_TYPES)),
    sqlite("sqlite3, attached files", lambda lab: with_sqlite3(lab, "attach ':memory:' as other")),
    sqlite("aiosqlite", partial(with_aiosqlite, row_factory=lambda *_: "no row")),
    sqlite("aiosqlite, begun by hand", lambda lab: with_aiosqlite(lab, "begin", isolation_level=None)),
    new_sqlite("aiosqlite, autocommit=False", partial(with_aiosqlite, autocommit=False)),
    postgres("psycopg", with_psycopg),
    postgres("psycopg, transaction()", partial(with_psycopg, autocommit=True, blocks=["transaction"])),
    postgres("psycopg, pipeline", partial(with_psycopg, blocks=["pipeline"])),
    postgres("psycopg, both blocks", partial(with_psycopg, autocommit=True, blocks=["pipeline", "transaction"])),
    postgres("psycopg, ClientCursor", partial(with_psycopg, cursor_factory=psycopg.ClientCursor)),
    postgres("psycopg, RawCursor", with_raw_cursors),
    postgres("psycopg, row_factory", partial(with_psycopg, row_factory=lambda _: lambda _: "no row")),
    postgres("psycopg, prepare_threshold=0", partial(with_psycopg, prepare_threshold=0)),
    postgres("psycopg, SQL_ASCII", partial(with_psycopg, client_encoding="SQL_ASCII")),
    postgres("psycopg, serializable", lambda lab: with_psycopg(lab, "set transaction isolation level serializable")),
    postgres("psycopg, set search_path", lambda lab: with_psycopg(lab, "set search_path = tenant")),
    postgres("psycopg, set role", partial(as_a_role, has_rights=True)),
    postgres("async psycopg", partial(with_async_psycopg, row_factory=dict_row)),
    postgres("async psycopg, pipeline", partial(with_async_psycopg, blocks=["pipeline"])),
    postgres("async psycopg, transaction()", partial(with_async_psycopg, autocommit=True, blocks=["transaction"])),
    postgres("psycopg2", partial(with_psycopg2, cursor_factory=psycopg2.extras.RealDictCursor)),
    postgres("psycopg2, autocommit in a with block", partial(with_psycopg2, autocommit=True)),
    postgres("asyncpg, from a pool", with_asyncpg),
    postgres("asyncpg, a codec for json", partial(with_asyncpg, init=set_json_codec)),
    postgres("asyncpg, no statement cache", partial(with_asyncpg, statement_cache_size=0)),
    *(each(f"Connection, {driver}", partial(with_connection, driver=driver)) for driver, each in DRIVERS.items()),
    *(each(f"Session, {driver}", partial(with_session, driver=driver)) for driver, each in DRIVERS.items()),
    sqlite("Connection, begun by a listener", partial(begun_by_a_listener, driver="pysqlite", isolation_level=None)),
    new_sqlite("Session, autocommit=False", with_connect_args("pysqlite", autocommit=False)),
    postgres("Connection, begun by a listener", partial(begun_by_a_listener, driver="psycopg", autocommit=True)),
    postgres("Connection, not yet begun", partial(with_autobegin, driver="psycopg")),
    postgres("Connection, stream_results", partial(with_autobegin, driver="psycopg2", stream_results=True)),
    postgres("Connection, yield_per", partial(with_autobegin, driver="psycopg", yield_per=10)),
    postgres("schema_translate_map", partial(with_autobegin, driver="psycopg", schema_translate_map={None: "tenant"})),
    postgres("scoped_session", with_scoped_session),
    postgres("async_scoped_session", with_async_scoped_session),
    postgres("Session, reads on a replica", partial(routing, is_a_write=is_an_update)),
    postgres("AsyncSession, reads on a replica", partial(routing, is_a_write=is_an_update, is_async=True)),
    postgres("Session, binds= and a default", lambda lab: with_binds(lab, lab.engine("psycopg"))),
    postgres("Session, one connection of its binds=", picked_from_binds),
    *(row(kind, "Django", with_django) for kind in BOTH),
    *(row(kind, "Django, set_autocommit(False)", with_django_by_hand) for kind in BOTH),
    *(row(kind, "Django, begun in SQL", with_django_and_raw_sql) for kind in BOTH),
    postgres("Django, server_side_binding", partial(with_django, OPTIONS={"server_side_binding": True})),
]

COMMITTING_EACH_STATEMENT = [
    sqlite("sqlite3, isolation_level=None", partial(with_sqlite3, isolation_level=None)),
    new_sqlite("sqlite3, autocommit=True", partial(with_sqlite3, autocommit=True)),
    sqlite("aiosqlite, isolation_level=None", partial(with_aiosqlite, isolation_level=None)),
    new_sqlite("aiosqlite, autocommit=True", partial(with_aiosqlite, autocommit=True)),
    postgres("psycopg", partial(with_psycopg, autocommit=True)),
    postgres("psycopg, pipeline", lambda lab: with_psycopg(lab, "select 1", autocommit=True, blocks=["pipeline"])),
    postgres("async psycopg", partial(with_async_psycopg, autocommit=True)),
    postgres("psycopg2", partial(with_psycopg2, autocommit=True, in_a_block=False)),
    postgres("asyncpg", partial(with_asyncpg, begin=False)),
    *(each(f"Session, {name}", partial(with_session, driver=name, **AUTOCOMMIT)) for name, each in DRIVERS.items()),
    postgres("Connection, execution_options", partial(with_autobegin, driver="psycopg", **AUTOCOMMIT)),
    postgres("Session, connect_args", with_connect_args("psycopg", autocommit=True)),
    sqlite("Session, connect_args", with_connect_args("pysqlite", isolation_level=None)),
    new_sqlite("AsyncSession, connect_args", with_connect_args("aiosqlite", autocommit=True)),
    *(row(kind, "Django", partial(with_django, atomic=False)) for kind in BOTH),
]

NOT_A_CONNECTION = "not its engine, pool or cursor"
PICK_ONE = r"session\.connection\(bind_arguments="
CAN_WRITE = "read-only.*one that can write"
ROLL_BACK = "has failed. Roll it back"
CANNOT_WRITE = [
    sqlite("query_only", lambda lab: with_sqlite3(lab, "pragma query_only = on"), CAN_WRITE),
    sqlite("mode=ro", lambda lab: with_sqlite3(lab, location=f"file:{lab.location}?mode=ro", uri=True), CAN_WRITE),
    postgres("psycopg, read only", lambda lab: with_psycopg(lab, "set transaction read only"), CAN_WRITE),
    postgres("async psycopg, read only", partial(with_async_psycopg, blocks=["pipeline"], **READ_ONLY), CAN_WRITE),
    postgres("psycopg, read only, pipeline", partial(with_psycopg, blocks=["pipeline"], **READ_ONLY), CAN_WRITE),
    postgres("psycopg2, read only", partial(with_psycopg2, **READ_ONLY), CAN_WRITE),
    postgres("asyncpg, read only", partial(with_asyncpg, readonly=True), CAN_WRITE),
    postgres("Django, read only", partial(with_django, OPTIONS=READ_ONLY), CAN_WRITE),
    postgres("Session, only flushes on the primary", partial(routing, is_a_write=lambda _: False), PICK_ONE),
]
REFUSED = [
    *(row(kind, "another database", to_another_database, "Give a connection to that database") for kind in BOTH),
    sqlite("in memory", partial(with_sqlite3, location=":memory:"), "Give a connection to that database"),
    postgres("SQLite", partial(with_sqlite3, location=":memory:"), "Give a connection to that database"),
    postgres("psycopg, failed", lambda lab: with_psycopg(lab, "select 1 / 0"), ROLL_BACK),
    postgres("asyncpg, failed", partial(with_asyncpg, has_failed=True), ROLL_BACK),
    *(row(kind, "Django, failed", partial(with_django, has_failed=True), ROLL_BACK) for kind in BOTH),
    postgres("a role with no rights", partial(as_a_role, has_rights=False), "grant that role"),
    postgres("Session, binds= alone", with_binds, PICK_ONE),
    postgres("Session, another default", lambda lab: with_binds(lab, sqlalchemy.create_engine("sqlite://")), PICK_ONE),
    postgres("ShardedSession", with_shards, PICK_ONE),
    postgres("Connection, pipeline", in_a_pipeline_under_sqlalchemy, "outside it"),
    sqlite("Connection, another driver", with_another_driver, "one of these drivers"),
    postgres("Engine", given(lambda lab: lab.engine("psycopg")), NOT_A_CONNECTION),
    postgres("AsyncEngine", given(lambda lab: lab.engine("asyncpg")), NOT_A_CONNECTION),
    postgres("sessionmaker", given(lambda _: sessionmaker()), NOT_A_CONNECTION),
    postgres("a pool", given(lambda lab: psycopg2.pool.SimpleConnectionPool(0, 1, lab.location)), NOT_A_CONNECTION),
    sqlite("a cursor", given(lambda lab: lab.closing(sqlite3.connect(lab.location)).cursor()), NOT_A_CONNECTION),
]


@pytest.mark.parametrize(("kind", "set_up"), IN_A_TRANSACTION)
def test_what_is_written_in_a_transaction_goes_with_it(lab, set_up):
    with contextlib.suppress(Undo), lab.entered(set_up(lab)) as db:
        lab.send_three(db, "rolled back")
        assert lab.once(db)
        raise Undo
    assert lab.committed() == (0, 0)
    with lab.entered(set_up(lab)) as db:
        assert [lab.once(db), lab.once(db)] == [True, False]
        lab.send_three(db, "kept")
        assert lab.committed() == (0, 0)
    assert lab.committed() == (3, 1)


@pytest.mark.parametrize(("kind", "set_up"), IN_A_TRANSACTION)
def test_a_sandbox_runs_only_what_is_committed(lab, set_up):
    with Sandbox(lab.app) as sandbox:
        with contextlib.suppress(Undo), lab.entered(set_up(lab)) as db:
            lab.send_three(db, "rolled back")
            raise Undo
        with lab.entered(set_up(lab)) as db:
            lab.send_three(db, "kept")
            assert sandbox.sent == []
        sandbox.drain()
    assert lab.ran == ["kept"] * 3


@pytest.mark.parametrize(("kind", "set_up"), COMMITTING_EACH_STATEMENT)
def test_without_a_transaction_a_send_is_committed_at_once_and_once_is_refused(lab, set_up, wakes):
    with lab.entered(set_up(lab)) as db:
        with pytest.raises(UsageError, match="begin a transaction"):
            lab.once(db)
        with pytest.raises(UnknownRun):
            lab.send(lab.tracked.within(db).after(["no such run"]), "half written")
        lab.send_three(db, "kept")
        assert lab.committed() == (3, 0)
        assert len(wakes) == 3


@pytest.mark.parametrize("call", ["send", "once"])
@pytest.mark.parametrize(("kind", "set_up", "fix"), REFUSED)
def test_a_refusal_names_the_fix_and_writes_nothing(lab, set_up, fix, call):
    with lab.entered(set_up(lab)) as db, pytest.raises(UsageError, match=fix):
        lab.send(lab.plain.within(db), "refused") if call == "send" else lab.once(db)
    assert lab.committed() == (0, 0)


@pytest.mark.parametrize("call", ["send", "once"])
@pytest.mark.parametrize(("kind", "set_up", "fix"), CANNOT_WRITE)
def test_a_read_only_connection_raises_its_librarys_own_error_with_the_fix_as_a_note(lab, set_up, fix, call):
    """A database is read-only during a failover too, and users retry their library's errors."""
    with lab.entered(set_up(lab)) as db, pytest.raises(Exception, match=fix) as raised:
        lab.send(lab.plain.within(db), "refused") if call == "send" else lab.once(db)
    assert not isinstance(raised.value, UsageError)
    assert lab.committed() == (0, 0)


@pytest.mark.parametrize(
    ("kind", "set_up", "savepoint"),
    [
        postgres("psycopg", with_psycopg, lambda db: db.transaction()),
        postgres("asyncpg", with_asyncpg, lambda db: db.transaction()),
        *(
            each(f"Session, {driver}", partial(with_session, driver=driver), lambda db: db.begin_nested())
            for driver, each in DRIVERS.items()
        ),
        *(row(kind, "Django", with_django, lambda _: django.db.transaction.atomic("shop")) for kind in BOTH),
    ],
)
def test_a_savepoint_that_is_rolled_back_takes_only_its_own_writes(lab, set_up, savepoint):
    with lab.entered(set_up(lab)) as db:
        lab.send_three(db, "kept")
        with contextlib.suppress(Undo), lab.entered(savepoint(db)):
            lab.send_three(db, "rolled back")
            assert lab.once(db)
            raise Undo
    assert lab.committed() == (3, 0)


@pytest.mark.parametrize(
    ("kind", "set_up", "fix"),
    [
        sqlite("sqlite3", with_sqlite3, r"Call send\(\)"),
        sqlite("aiosqlite", with_aiosqlite, r"Await send_async\(\)"),
        sqlite("AsyncSession", partial(with_session, driver="aiosqlite"), r"Await send_async\(\)"),
    ],
)
def test_mixing_up_sync_and_async_names_the_other_method(lab, set_up, fix):
    with lab.entered(set_up(lab)) as db, pytest.raises(UsageError, match=fix):
        lab.is_async = not lab.is_async
        lab.send(lab.plain.within(db), "refused")
    assert lab.committed() == (0, 0)


@pytest.mark.parametrize(
    ("kind", "set_up"),
    [
        postgres("psycopg", with_psycopg),
        postgres("psycopg, ClientCursor", partial(with_psycopg, cursor_factory=psycopg.ClientCursor)),
    ],
)
def test_no_prepared_statement_is_left_in_the_session(lab, set_up):
    with lab.entered(set_up(lab)) as db:
        for _ in range(db.prepare_threshold + 2):
            lab.send_three(db, "kept")
        assert db.execute("select statement from pg_prepared_statements").fetchall() == []


@pytest.mark.parametrize(("kind", "set_up"), [postgres("psycopg", with_psycopg)])
def test_other_errors_of_the_database_reach_the_user_as_they_are(lab, set_up):
    with lab.entered(set_up(lab)) as first, lab.entered(set_up(lab, "set lock_timeout = 1")) as second:
        assert lab.once(first)
        with pytest.raises(psycopg.errors.LockNotAvailable):
            lab.once(second)


@pytest.mark.parametrize(
    ("kind", "set_up"),
    [
        sqlite("begun by hand", lambda lab: with_sqlite3(lab, "begin", isolation_level=None, check_same_thread=False)),
        new_sqlite("autocommit=False", partial(with_sqlite3, autocommit=False, check_same_thread=False)),
    ],
)
def test_once_waits_for_sqlites_lock_in_a_deferred_transaction(lab, set_up):
    """SQLite does not wait in a transaction that has already read. This is the manual's example on four threads."""

    def credit(number):
        run = ManagedRun("plain", str(number // 2), 1)
        run.begin(lab.app)
        with set_up(lab) as db:
            if lab.once(db, run):
                lab.plain.within(db).send("statement")

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(credit, range(100)))
    assert lab.committed() == (50, 50)


@pytest.mark.parametrize(("kind", "set_up"), [postgres("asyncpg", with_asyncpg)])
@pytest.mark.parametrize("name", ["_addr", "_params"])
def test_a_sandbox_refuses_asyncpg_if_that_loses_a_private_name(lab, set_up, name):
    with Sandbox(lab.app), lab.entered(set_up(lab)) as db, pytest.MonkeyPatch.context() as patch:
        patch.delattr(db._con, name)
        with pytest.raises(UsageError, match="this version of asyncpg"):
            lab.send_three(db, "refused")
