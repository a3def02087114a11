"""Converts an entry of `DATABASES` into the URL or path of a store."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlencode, urlsplit

# The keys of OPTIONS that Django or psycopg reads. All others are passed to libpq.
_NOT_LIBPQS = frozenset(
    "assume_role isolation_level pool server_side_binding autocommit context cursor_factory prepare_threshold"  # noqa: SIM905
    " row_factory".split()
)


def store_of(connection: Any) -> str | None:
    """The store's URL or path for this connection's database, or None if that database cannot be a store."""
    entry = connection.settings_dict
    if connection.vendor == "postgresql":
        return _url(entry)
    if connection.vendor == "sqlite" and entry["NAME"] and not connection.is_in_memory_db():
        name = str(entry["NAME"])
        return str(Path(unquote(urlsplit(name).path) if name.startswith("file:") else name).absolute())
    return None


def _url(entry: dict[str, Any]) -> str:
    given = {name: value for name, value in entry["OPTIONS"].items() if name not in _NOT_LIBPQS and value is not None}
    given |= {name.lower(): entry[name] for name in ("USER", "PASSWORD", "HOST", "PORT") if entry[name]}
    if role := entry["OPTIONS"].get("assume_role"):
        escaped = role.replace("\\", "\\\\").replace(" ", "\\ ")
        given["options"] = f"{given.get('options', os.environ.get('PGOPTIONS', ''))} -c role={escaped}".strip()
    # Logs and errors show only the part of the URL before the `?`. So put a single host there, and keep the user and
    # password in the query string.
    place = ""
    if (host := str(given.get("host", ""))) and not {",", ":"} & set(f"{host}{given.get('port', '')}"):
        place = quote(given.pop("host"), safe="") + (f":{given.pop('port')}" if "port" in given else "")
    query = urlencode(given, quote_via=quote)
    return f"postgresql://{place}/{quote(entry['NAME'] or '', safe='')}{'?' * bool(query)}{query}"
