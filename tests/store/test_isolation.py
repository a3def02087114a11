"""Our statements name their own isolation level, whatever the database's default is."""

import contextlib

import psycopg
import pytest

from actors.store.store import Store


@pytest.mark.parametrize("default", ["repeatable read", "serializable"])
def test_our_statements_see_what_others_have_just_committed(postgres, default):
    url = postgres.database()
    with psycopg.connect(url, autocommit=True) as other:
        other.execute(f"alter database {other.info.dbname} set default_transaction_isolation = '{default}'")
        other.execute("create table places (taken integer)")
        with contextlib.closing(Store(url, "shop")) as db:
            assert db.execute("show transaction_isolation") == [("read committed",)]
            with db.transaction():
                db.lock("limit")  # as a claim under a limit does, which then counts the runs
                assert db.execute("select count(*) from places") == [(0,)]
                other.execute("insert into places values (1)")
                assert db.execute("select count(*) from places") == [(1,)]
