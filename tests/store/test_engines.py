"""A SQLAlchemy engine as the store."""

import psycopg
import pytest
import sqlalchemy
from sqlalchemy.ext.asyncio import create_async_engine

from actors import App, UsageError


def test_an_engine_or_its_url_names_the_store_with_its_password(tmp_path):
    query = {"ssl": "require", "prepared_statement_cache_size": "0", "options": "-c search_path=x"}
    url = sqlalchemy.URL.create("postgresql+asyncpg", "shop", "p@ss /+%", "db.example", 6432, "shop", query)
    for given in (url, create_async_engine(url)):
        found = psycopg.conninfo.conninfo_to_dict(App("shop", store=given).settings.store())
        assert (found["password"], found["sslmode"], found["options"]) == ("p@ss /+%", "require", "-c search_path=x")
    with pytest.raises(UsageError, match="engine itself"):
        App("shop", store=str(url)).settings.store()
    path = str(tmp_path / "shop.db")
    assert App("shop", store=sqlalchemy.create_engine(f"sqlite:///{path}")).settings.store() == path
