"""Parses broker URLs. No error or label made here contains a password."""

import functools
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from actors.errors import UsageError, did_you_mean

HEARTBEAT = 5
_FORM = "amqp://USER:PASSWORD@HOST:5672/VHOST"
_BETWEEN_URLS = re.compile(r"[,;\s]++(?=[a-zA-Z]+://)")
_TLS_OPTIONS = ("cacertfile", "certfile", "keyfile", "server_name_indication")


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    vhost: str
    user: str
    password: str = field(repr=False)
    heartbeat: int
    tls: dict[str, str] | None

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" + ("" if self.vhost == "/" else f"/{self.vhost}")


def unwrap(setting: str) -> str:
    """Strips the spaces and quotes that often come along when a setting is pasted."""
    setting = setting.strip()
    return setting[1:-1].strip() if len(setting) > 1 and setting[0] == setting[-1] in "'\"" else setting


@functools.lru_cache(16)
def parse(setting: str, source: str) -> list[Address]:
    """Parses one URL, or several with commas between. `source` names the setting in errors."""
    urls = _BETWEEN_URLS.split(unwrap(setting)[:10_000].rstrip(",;"))
    try:
        return [_parse(url) for url in urls]
    except UsageError as error:
        raise UsageError(f"The broker URL in {source} {error}") from None


def _parse(url: str) -> Address:
    if not url:
        raise UsageError(f"is empty. Give one such as {_FORM}, or remove the setting to use a private broker.")
    scheme = url.partition("://")[0].lower()
    if scheme not in ("amqp", "amqps", "pyamqp") or "://" not in url:
        raise UsageError(f"must start with amqp:// or amqps://, as in {_FORM}.")
    escape = "In a password or vhost, write / as %2F, # as %23, ? as %3F, @ as %40, [ as %5B and ] as %5D."
    try:
        parts = urlsplit(url)
        port = parts.port
        (parts.hostname or "").encode("idna")
    except ValueError:
        raise UsageError(f"has a bad host or port. The form is {_FORM}. {escape}") from None
    if "@" in parts.path + parts.query or "#" in url:
        raise UsageError(f"has a character out of place. {escape}")
    if not parts.hostname or any(each.isspace() or each == "," for each in parts.hostname):
        raise UsageError(f"must name one host, as in {_FORM}. For a cluster, give whole URLs with commas between.")
    options = {name.lower(): value for name, value in parse_qsl(parts.query, keep_blank_values=True)}
    heartbeat = options.pop("heartbeat", str(HEARTBEAT)).removesuffix("s")
    if not (heartbeat.isdecimal() and len(heartbeat) <= 3 and int(heartbeat)):
        raise UsageError("has a bad heartbeat. Give whole seconds from 1 to 999: without it a dead link goes unseen.")
    for name in options:
        if name not in _TLS_OPTIONS:
            raise UsageError(f"has an unknown option {name!r:.40}. {did_you_mean(name, ('heartbeat', *_TLS_OPTIONS))}")
        if scheme != "amqps":
            raise UsageError(f"has {name}=, which needs amqps://.")
    return Address(
        host=parts.hostname,
        port=port or (5671 if scheme == "amqps" else 5672),
        vhost=unquote(parts.path.strip("/")) or "/",
        user=unquote(parts.username or "guest"),
        password=unquote("guest" if parts.password is None else parts.password),
        heartbeat=int(heartbeat),
        tls=options if scheme == "amqps" else None,
    )
