"""`once` on connections that are set up in unusual ways: it works, or is refused before anything is written."""

import asyncio
import contextlib

import psycopg
import pytest
import sqlalchemy

from actors import App, UsageError
from actors.run import Run


@pytest.fixture
def url(postgres):
    return postgres.database()


def run_of(url):
    run = Run("credit", "one id", 1)
    run._app = App("shop", store=url)
    return run


def engine_for(url, **options):
    name = url.replace("postgresql:", "postgresql+psycopg:") if "://" in url else f"sqlite:///{url}"
    return sqlalchemy.create_engine(name, poolclass=sqlalchemy.NullPool, **options)


def test_once_works_in_a_pipeline(url):
    run = run_of(url)
    with psycopg.connect(url) as db, db.pipeline():
        assert [run.once(db), run.once(db)] == [True, False]


def test_once_works_in_an_async_pipeline(url):
    async def twice():
        async with await psycopg.AsyncConnection.connect(url) as db, db.pipeline():
            return [await run.once_async(db), await run.once_async(db)]

    run = run_of(url)
    assert asyncio.run(twice()) == [True, False]


def test_once_is_refused_in_a_pipeline_under_sqlalchemy(url):
    run = run_of(url)
    with engine_for(url).begin() as db:
        assert run.once(db, "before")
        with db.connection.driver_connection.pipeline(), pytest.raises(UsageError, match="outside it"):
            run.once(db)
        assert run.once(db)


def test_once_is_refused_in_a_pipeline_that_has_no_transaction(url):
    with psycopg.connect(url, autocommit=True) as db, db.pipeline():
        db.execute("select 1")
        with pytest.raises(UsageError, match="needs an open transaction"):
            run_of(url).once(db)
        with db.transaction():
            assert run_of(url).once(db)


def commits_each_statement(store_url):
    return {"autocommit": True} if "://" in store_url else {"isolation_level": None}


def test_once_is_refused_where_the_driver_commits_each_statement(store_url):
    engine = engine_for(store_url, connect_args=commits_each_statement(store_url))
    with engine.begin() as db, pytest.raises(UsageError, match="needs an open transaction"):
        run_of(store_url).once(db)


def test_once_works_where_an_event_begins_the_transaction(store_url):
    """SQLAlchemy's manual advises this for SQLite."""
    engine, run = engine_for(store_url, connect_args=commits_each_statement(store_url)), run_of(store_url)
    sqlalchemy.event.listen(engine, "begin", lambda db: db.exec_driver_sql("begin"))
    with contextlib.closing(engine.connect()) as db:
        assert run.once(db)
        db.rollback()
        assert [run.once(db), run.once(db)] == [True, False]
