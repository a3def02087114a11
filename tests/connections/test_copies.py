"""A restored dump has the store's id, and may have its database's name too."""

import contextlib

import psycopg
import pytest

from actors import App, UsageError
from actors.store.store import Store
from tests.lab.postgres import Postgres


@pytest.fixture
def url(postgres):
    return postgres.database()


@pytest.fixture
def job(url):
    job = App("shop", store=url).task(name="job")(lambda: None)
    with psycopg.connect(url) as db:
        job.within(db).send()
    return job


def restore(url, id):
    """Leaves new tables under an old id."""
    with psycopg.connect(url) as db:
        db.execute("drop schema if exists perennial cascade; create table orders ()")
    with contextlib.closing(Store(url, "shop")) as store:
        store.execute("update $store set id = :id", id=id)


def ask(url, question):
    with psycopg.connect(url) as db:
        return db.execute(question).fetchone()[0]


@pytest.mark.slow
def test_a_connection_to_a_copy_on_another_server_is_refused(job, url, tmp_path):
    name = url.rpartition("/")[2]
    with Postgres(tmp_path / "staging") as staging:
        with psycopg.connect(staging._url("postgres"), autocommit=True) as db:
            db.execute(f"create database {name}")
        copy = staging._url(name)
        restore(copy, ask(url, "select id from perennial.perennial_store"))
        with psycopg.connect(copy) as db, pytest.raises(UsageError, match="does not reach the store"):
            job.within(db).send()
        assert ask(copy, "select count(*) from perennial.perennial_outbox") == 0


def test_a_producer_goes_on_once_the_store_itself_has_been_restored(job, url):
    restore(url, ask(url, "select id from perennial.perennial_store"))
    with psycopg.connect(url) as db:
        job.within(db).send()
    assert ask(url, "select count(*) from perennial.perennial_outbox") == 1
