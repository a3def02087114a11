"""In which schema a PostgreSQL store lies."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psycopg
import pytest

from actors import App
from actors.errors import StoreUnavailable
from actors.store import migrations
from actors.store.store import Store
from tests.lab.waiting import until
from tests.protocol import old_stores
from tests.protocol.old_stores import query
from tests.store.test_setups import new_user


@pytest.fixture
def url(postgres):
    return postgres.database(store_on_path=False)


def opened(url):
    """Gives the store's id."""
    with contextlib.closing(Store(url, "shop")) as store:
        return store.identity()


def schemas_with_our_tables(url):
    names = query(url, "select distinct schemaname from pg_tables where tablename ~ '^perennial_'")
    return {name for (name,) in names}


def with_path(url, path):
    return f"{url}?options=-csearch_path%3D{path}"


def user_of(url):
    return f'"{urlsplit(url).username}"'


@pytest.mark.parametrize(("release", "schema"), [(None, "perennial"), ("0.2.0", "public"), ("0.3.3", "public")])
def test_a_new_store_gets_its_own_schema_and_an_old_one_stays_where_users_transactions_find_it(url, release, schema):
    if release:
        old_stores.restore(release, url)
    app = App("shop", store=url)

    @app.task(track=True)
    def report(): ...

    with psycopg.connect(url) as db:
        id = report.within(db).send()
    assert schemas_with_our_tables(url) == {schema}
    assert query(url, f"select job from {schema}.perennial_runs where id = '{id}'") == [("report",)]


def test_a_schema_that_the_url_chooses_holds_a_store_apart_from_the_default_one(url):
    query(url, "create schema jobs")
    default, chosen = opened(url), opened(with_path(url, "jobs"))
    assert default != chosen
    assert schemas_with_our_tables(url) == {"perennial", "jobs"}
    assert opened(with_path(url, "public")) == opened(with_path(url, "perennial")) == default
    with pytest.raises(StoreUnavailable, match="search path in the URL names no schema that exists"):
        opened(with_path(url, "missing"))


def test_roles_whose_default_schemas_differ_have_stores_of_their_own(url):
    staging = new_user(url, "staging")
    role = user_of(staging)
    query(
        url,
        f'create schema "Staging" authorization {role}',
        f'alter role {role} set search_path = "Staging"',
        f"grant create on database {urlsplit(url).path[1:]} to {role}",
    )
    assert opened(url) != opened(staging) == opened(staging)
    assert schemas_with_our_tables(url) == {"perennial", "perennial_Staging"}


def test_a_role_that_may_create_tables_but_no_schema_makes_the_store_in_its_default_schema(url):
    limited = new_user(url, "limited")
    query(url, f"grant create on schema public to {user_of(limited)}")
    assert opened(limited) == opened(url)
    assert schemas_with_our_tables(url) == {"public"}


def test_processes_that_would_choose_different_schemas_make_one_store_if_they_start_together(url):
    limited = new_user(url, "limited")
    query(url, f"grant create on schema public to {user_of(limited)}")
    with ThreadPoolExecutor() as pool, psycopg.connect(url) as holder:
        holder.execute(migrations._LOCK.text)
        processes = []
        for each in limited, url, url:
            processes.append(pool.submit(opened, each))
            until(lambda: query(url, "select count(*) from pg_locks where not granted") == [(len(processes),)])
        holder.commit()
    assert len({process.result() for process in processes}) == 1
    assert schemas_with_our_tables(url) == {"public"}
