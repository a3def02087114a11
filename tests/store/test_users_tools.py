"""The store beside Alembic, and in a database that is published for logical replication."""

import contextlib

import pytest
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from actors.alembic import include_name
from actors.store.database import is_postgres
from actors.store.examine import tables_beside
from actors.store.formats import TABLES
from actors.store.store import Store
from supervisor.commands.doctor import store as doctor
from tests.lab.waiting import until
from tests.protocol import old_stores
from tests.protocol.old_stores import query
from tests.store.test_placement import opened

USERS_TABLES = "create table perennial_plants (id integer)", "create table alembic_version (version_num text)"


def dropped_by_alembic(url, **options):
    """The tables that autogenerate would drop, for an app that has no models."""
    address = url.replace("postgresql:", "postgresql+psycopg:") if is_postgres(url) else f"sqlite:///{url}"
    with sqlalchemy.create_engine(address, poolclass=sqlalchemy.NullPool).connect() as connection:
        changes = compare_metadata(MigrationContext.configure(connection, opts=options), sqlalchemy.MetaData())
    return {(change.table if what == "remove_index" else change).name for what, change in changes}


def findings(url):
    return {each.result: each.text for each in doctor.check("shop", url)}


def test_alembic_leaves_a_new_store_in_postgres_alone(postgres):
    opened(url := postgres.database(store_on_path=False))
    assert findings(url) == {}
    query(url, *USERS_TABLES)
    assert dropped_by_alembic(url) == {"perennial_plants"}
    assert dropped_by_alembic(url, include_schemas=True, include_name=include_name) == {"perennial_plants"}
    assert "include_schemas=True" in findings(url)["unseen"]


@pytest.mark.parametrize(("release", "is_upgraded"), [("0.2.0", False), ("0.3.3", False), ("0.3.3", True)])
def test_the_filter_hides_only_our_tables_where_alembic_looks_and_doctor_names_it(store_url, release, is_upgraded):
    old_stores.restore(release, store_url)
    if is_upgraded:
        opened(store_url)
    assert "warning" not in findings(store_url)
    query(store_url, *USERS_TABLES)
    assert "perennial_keys" in dropped_by_alembic(store_url)
    assert dropped_by_alembic(store_url, include_name=include_name) == {"perennial_plants"}
    assert "include_name=actors.alembic.include_name" in findings(store_url)["warning"]


def test_the_list_of_tables_is_that_of_a_new_store():
    with contextlib.closing(Store(":memory:", "shop")) as store:
        assert tables_beside(store) == {f"perennial_{table}" for table in TABLES}


def test_a_store_that_is_moved_into_its_own_schema_is_still_the_same_store(postgres):
    old_stores.restore("0.3.3", url := postgres.database(store_on_path=False))
    id = opened(url)
    assert "not in one of its own" in findings(url)["ok"]
    query(url, "create schema perennial", *(f"alter table perennial_{each} set schema perennial" for each in TABLES))
    assert opened(url) == id
    assert findings(url) == {}


def test_doctor_names_a_publication_that_has_our_tables(postgres):
    query(url := postgres.database(), "create publication debezium for all tables")
    opened(url)
    assert "published in debezium" in findings(url)["warning"]


@pytest.mark.slow
@pytest.mark.parametrize("release", [None, "0.2.0", "0.3.3"])
def test_work_runs_in_a_database_that_publishes_all_its_tables(site, postgres, release):
    site.env["STORE_URL"] = url = postgres.database()
    if release:
        old_stores.restore(release, url)
    query(url, "create publication debezium for all tables")
    site.install("mailing")
    host = site.start()
    site.python("leave_work()")
    until(lambda: {mark["case"] for mark in site.marks("mailed")} == {"run", "slot", "outbox", "user 1"})
    site.healthy()
    assert "published in debezium" in " ".join(site.ok("doctor").split())
    assert host.stop() == 0
    assert "replica identity" not in host.log
    site.ok("store", "disarm", "--force", "--yes")
