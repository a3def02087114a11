"""Hides the store's tables from Alembic's autogenerate, which would otherwise write a migration that drops them."""

from actors.store.formats import FORMER_TABLES, TABLES

__all__ = ["include_name"]

_OURS = frozenset(f"perennial_{table}" for table in (*TABLES, *FORMER_TABLES))


def include_name(name: str | None, type_: str, parent_names: object) -> bool:
    """Pass this to `context.configure(include_name=...)` in `env.py`. Returns False only for the store's tables."""
    return not (type_ == "table" and name in _OURS)
