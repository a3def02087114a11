"""Converts the connection parameters of psycopg, psycopg2 or asyncpg into one libpq URL. No error shows a value."""

import os
import re
import ssl
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

from actors.errors import UsageError

# Parameters that are left out of the URL. They set the driver's own objects and timeouts, not where or how securely it
# connects.
_OF_THE_DRIVER = frozenset(
    """
    async_fallback autocommit client_encoding command_timeout connection_class connection_factory context cursor_factory
    loop max_cacheable_statement_size max_cached_statement_lifetime prepare_threshold prepared_statement_cache_size
    prepared_statement_name_func record_class row_factory statement_cache_size timeout
    """.split()  # noqa: SIM905
)
_WHOLE_LOGINS = ("dsn", "conninfo")


def not_carried_over(what: str) -> UsageError:
    """The error for an engine whose way of connecting cannot be put in a URL."""
    return UsageError(
        f"The engine in App(store=) {what}, and a supervisor cannot connect that way. Give the store a URL of its own"
        " in STORE_URL or App(store=), such as postgresql://USER@HOST/DATABASE?sslmode=verify-full&sslrootcert=FILE. If"
        " the password changes, add &passfile=FILE and keep that file up to date. within() still takes the engine's"
        " connections."
    )


def as_url(given: Mapping[str, Any]) -> str:
    try:
        from psycopg import ProgrammingError, conninfo, pq
    except ImportError:
        raise UsageError("A PostgreSQL store needs psycopg. Install this package with its extra: [postgres].") from None
    given = {name: value for name, value in given.items() if value is not None and name not in _OF_THE_DRIVER}
    found: dict[str, Any] = {}
    for name in _WHOLE_LOGINS:
        try:
            found |= conninfo.conninfo_to_dict(given.get(name, ""))
        except ProgrammingError:
            raise not_carried_over(f"has a {name} that libpq cannot read") from None
    for name, value in given.items():
        if name not in _WHOLE_LOGINS:
            found |= _in_libpqs_words(name, value)
    known = {option.keyword.decode() for option in pq.Conninfo.get_defaults()}
    for name, value in found.items():
        if name not in known:
            raise not_carried_over(f"has the setting {name!r:.60}, which libpq lacks")
        if not isinstance(value, str | int | float | os.PathLike):
            raise not_carried_over(f"has a {type(value).__name__} as its {name}")
    return _url({name: str(int(value) if isinstance(value, bool) else value) for name, value in found.items()})


def _in_libpqs_words(name: str, value: Any) -> dict[str, Any]:
    """Translates one driver parameter into libpq parameters. All the special cases but `database` are for asyncpg."""
    match name, value:
        case "database", _:
            return {"dbname": value}
        case "host" | "port", list() | tuple():
            return {name: ",".join(map(str, value))}
        case "ssl", str():
            return {"sslmode": value}
        case "ssl", False:
            return {"sslmode": "disable"}
        case "ssl", True if authorities := ssl.get_default_verify_paths().cafile:
            return {"sslmode": "verify-full", "sslrootcert": authorities}
        case "ssl", _:
            raise not_carried_over("has its TLS settings in an SSLContext")
        case "direct_tls", _:
            return {"sslnegotiation": "direct"} if value else {}
        case "server_settings", Mapping():
            return _server_settings(value)
    return {name: value}


def _server_settings(settings: Mapping[str, str]) -> dict[str, str]:
    """Translates asyncpg's `server_settings`. `application_name` stays out of `options`, which a pooler may refuse."""
    found = {name: value for name, value in settings.items() if name == "application_name"}
    options = [re.sub(r"([\\\s])", r"\\\1", f"{name}={value}") for name, value in settings.items() if name not in found]
    return found | {"options": " ".join(f"-c {option}" for option in options)} if options else found


def _url(parameters: dict[str, str]) -> str:
    login = quote(parameters.pop("user", ""), safe="")
    if "password" in parameters:
        login += ":" + quote(parameters.pop("password"), safe="")
    hosts = parameters.get("host", "").split(",")
    ports = parameters.get("port", "").split(",")
    ports = ports * len(hosts) if len(ports) == 1 else ports
    servers = ""
    # Logs show a URL without its query, so put the hosts before the query if possible. A Unix socket's folder cannot go
    # there.
    if len(ports) == len(hosts) and all(re.fullmatch(r"[\w.:-]+", host) for host in hosts):
        servers = ",".join(map(_server, hosts, ports))
        parameters = {name: value for name, value in parameters.items() if name not in ("host", "port")}
    url = f"postgresql://{login}@{servers}" if login else f"postgresql://{servers}"
    url += "/" + quote(parameters.pop("dbname", ""), safe="")
    return f"{url}?{urlencode(parameters, quote_via=quote)}" if parameters else url


def _server(host: str, port: str) -> str:
    name = f"[{host}]" if ":" in host else host
    return f"{name}:{port}" if port else name
