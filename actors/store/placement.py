"""Decides in which schema of a PostgreSQL database the store lies.

Tools such as Alembic drop the tables that they do not know from a connection's default schema. So a new store gets a
schema of its own. That schema is named after the default one, so that roles with separate default schemas get separate
stores.
"""

from typing import NamedTuple

OWN = "perennial"
_PUBLIC = "public"
_LONGEST_NAME = 63  # in bytes

# Gives the one row of `Schemas`.
SCHEMAS = """
    select cast(current_schemas(false) as text[]),
        (select source in ('client', 'session') from pg_settings where name = 'search_path'),
        array(select cast(schemaname as text) from pg_tables where tablename = 'perennial_store'),
        (select json_object_agg(nspname, has_schema_privilege(oid, 'create')) from pg_namespace
         where nspname = current_schema() or nspname like 'perennial%'),
        has_database_privilege(current_database(), 'create')"""


class Schemas(NamedTuple):
    """What one connection finds in its database."""

    path: list[str]  # the schemas on its search path that exist, and that it may use
    is_path_in_url: bool  # false if the path is a default of the server, the database or the role
    with_a_store: list[str]
    # Whether the connection's role may create tables, in its default schema and in each `perennial*` schema.
    may_create_in: dict[str, bool] | None
    may_create_schemas: bool


def own_schema(default: str) -> str:
    """The name of the store's own schema: `perennial` for the default schema `public`, and `perennial_x` for `x`."""
    name = OWN if default in (_PUBLIC, OWN) else f"{OWN}_{default}"
    return name.encode()[:_LONGEST_NAME].decode(errors="ignore")


def choose(found: Schemas) -> str:
    """The schema that has the store, or else the one in which to make it. Empty if no schema can be used."""
    path = found.path or ([] if found.is_path_in_url else [_PUBLIC])
    for schema in [*path, *map(own_schema, path)]:
        if schema in found.with_a_store:
            return schema
    if not path:
        return ""
    default, own = path[0], own_schema(path[0])
    if found.is_path_in_url and default != _PUBLIC:
        return default
    may_create_in = found.may_create_in or {}
    may_make_own = may_create_in.get(own, found.may_create_schemas)
    return default if may_create_in.get(default) and not may_make_own else own
