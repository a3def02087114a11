"""Checks whether the store is a copy or has been lost, and whether Alembic or logical replication affects it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from actors.store import copies, losses
from actors.store.database import Database, label
from actors.store.examine import tables_beside
from actors.store.formats import STEPS
from actors.store.identity import lost_stores
from actors.store.migrations import format_and_id
from actors.store.placement import OWN
from supervisor.commands.doctor.findings import Finding, some_of

_FILTER = "pass include_name=actors.alembic.include_name to context.configure() in env.py"
_WITH_ALEMBIC = "select 1 from pg_tables where tablename = 'alembic_version'"
_PUBLICATIONS = """
    select pubname from pg_publication_tables
    where quote_ident(schemaname) = :schema and tablename = 'perennial_runs' order by pubname"""


def check(app: str, location: str) -> Iterator[Finding]:
    """Runs this module's checks, without changing the store."""
    with contextlib.closing(Database(location, app)) as db:
        if trouble := _copy_or_loss(db, losses.remembered(app, location)):
            yield Finding("store", "problem", f"{trouble[0].upper()}{trouble[1:]}.")
        if db.is_postgres or Path(location).exists():
            yield from _alembic(db)
        if db.is_postgres:
            yield from _publications(db)


def _copy_or_loss(db: Database, remembered: str) -> str:
    version, id = format_and_id(db)
    if version < len(STEPS):
        return losses.describe(db.location) if lost_stores([remembered], id) else ""
    found = copies.standing(db)
    if found.is_copy:
        return copies.refusal(db.location)
    return losses.warning(db, lost_stores([remembered], id))


def _alembic(db: Database) -> Iterator[Finding]:
    schema = db.dialect.schema
    where = f"the schema {schema}" if db.is_postgres else label(db.location)
    if "alembic_version" in tables_beside(db):
        text = f"The store shares {where} with Alembic, whose autogenerate drops tables that it does not know."
        yield Finding("store", "warning", f"{text} Unless you have already, {_FILTER}.")
    elif db.is_postgres and not schema.strip('"').startswith(OWN):
        text = f"It lies in {where}, and not in one of its own. If Alembic ever manages that schema, {_FILTER}."
        yield Finding("store", "ok", text)
    elif db.is_postgres and db.execute(_WITH_ALEMBIC):
        text = f"Alembic looks in {where} only with include_schemas=True. If you set that, also {_FILTER}."
        yield Finding("store", "unseen", text)


def _publications(db: Database) -> Iterator[Finding]:
    if names := [name for (name,) in db.execute(_PUBLICATIONS, schema=db.dialect.schema)]:
        yield Finding(
            "store",
            "warning",
            f"Its tables are published in {some_of(names)}. That works, but subscribers such as Debezium get every"
            " run's arguments and result. Have them leave out the tables perennial_*.",
        )
