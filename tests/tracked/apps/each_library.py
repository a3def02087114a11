"""A producer for `transactional`, which sends in the transactions of each library."""

import asyncio
import contextlib

import django
import psycopg
import sqlalchemy
from django.conf import settings
from django.db import connection, transaction
from jobs import POSTGRES, URL, Undo, connect, error_of, job, send_all, send_all_async
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import scoped_session, sessionmaker


def three_ways(name, begin, savepoint):
    with contextlib.suppress(Undo), begin() as db:
        send_all(db, "rolled back")
        raise Undo
    with begin() as db:
        send_all(db, name)
        with contextlib.suppress(Undo), savepoint(db):
            send_all(db, "savepoint")
            raise Undo


@contextlib.contextmanager
def begin():
    with connect() as db:
        yield db


@contextlib.contextmanager
def savepoint(db):
    db.execute("savepoint part")
    try:
        yield
    finally:
        db.execute("rollback to part")


three_ways("driver", begin, savepoint)
send_all(connect(**{"autocommit": True} if POSTGRES else {"isolation_level": None}), "autocommit")

rest = URL.partition("://")[2] if POSTGRES else "/" + URL
engine = sqlalchemy.create_engine(("postgresql+psycopg://" if POSTGRES else "sqlite://") + rest)
three_ways("connection", engine.begin, lambda db: db.begin_nested())
three_ways("session", sessionmaker(engine).begin, lambda db: db.begin_nested())
send_all(scoped := scoped_session(sessionmaker(engine)), "scoped")
scoped.commit()

database = {"ENGINE": "django.db.backends.sqlite3", "NAME": URL}
if POSTGRES:
    given = psycopg.conninfo.conninfo_to_dict(URL)
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": given.pop("dbname"), "OPTIONS": given}
settings.configure(DATABASES={"default": database})
django.setup()


@contextlib.contextmanager
def atomic():
    with transaction.atomic():
        yield connection


three_ways("django", atomic, lambda _: transaction.atomic())


async def main():
    engine = create_async_engine(("postgresql+asyncpg://" if POSTGRES else "sqlite+aiosqlite://") + rest)
    async with engine.begin() as db:
        await send_all_async(db, "async connection")
        assert "Await send_async()" in error_of(job.within(db).send, "wrong")
    async with AsyncSession(engine) as db:
        await send_all_async(db, "rolled back")
        await db.rollback()
        await send_all_async(db, "async session")
        await db.commit()
    await engine.dispose()
    if POSTGRES:
        async with await psycopg.AsyncConnection.connect(URL, row_factory=psycopg.rows.dict_row) as db:
            await send_all_async(db, "async psycopg")
            assert "Await send_async()" in error_of(job.within(db).send, "wrong")


asyncio.run(main())
job.within(db := connect()).send("last")
db.commit()
