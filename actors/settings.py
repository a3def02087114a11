"""Where the broker, the state folder and the store are. A flag beats the environment, which beats `App(...)`."""

import functools
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from actors.broker import addresses
from actors.broker.addresses import Address
from actors.errors import BrokerUnavailable, UsageError
from actors.protocol.specs import AppSpec, Flags

# The command-line flags of this process. They apply to every app in it.
flags = Flags()


def use(given: Flags) -> None:
    global flags
    flags = given


def _first(*settings: str | None) -> str | None:
    return next((setting for setting in settings if setting is not None), None)


def from_environment() -> dict[str, str]:
    """The variables that an app may set as it is imported, for example from a .env file."""
    return {name: os.environ[name] for name in ("AMQP_URL", "STORE_URL") if name in os.environ}


def store_as_text(store: object) -> str:
    """What `App(store=)` was given. `str` would hide the password of a SQLAlchemy engine or URL."""
    url: Any = getattr(store, "url", store)
    if not hasattr(url, "render_as_string"):
        return str(store)
    if url.get_backend_name() == "sqlite":
        return str(url.database or "")
    # The store speaks through libpq, which spells the first of these options of asyncpg otherwise and lacks the second.
    query = {"sslmode" if name == "ssl" else name: value for name, value in url.query.items()}
    query.pop("prepared_statement_cache_size", None)
    plain = url.set(query={}).render_as_string(hide_password=False).replace(" ", "%20")
    return f"{plain}?{urlencode(query, doseq=True, quote_via=quote)}" if query else str(plain)


@functools.cache
def _first_folder() -> Path:
    """A supervisor's working folder, remembered since a later deploy may delete it."""
    return Path.cwd()


def state_folder() -> Path:
    if (named := _first(flags.state_folder, os.environ.get("STATE_DIRECTORY"))) is None:
        return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / "perennial"
    if not (named := addresses.unwrap(named)):
        raise UsageError(
            "The state folder in --state-dir or STATE_DIRECTORY is empty. Name one, or remove the setting."
        )
    return Path(named).expanduser().absolute()


@dataclass(frozen=True, repr=False)
class Settings:
    """What `App(...)` was given."""

    app_broker: str | None = None
    app_store: str | None = None
    environment: Mapping[str, str] | None = field(default=None, hash=False)  # None means this process's own

    @staticmethod
    def of(app: AppSpec) -> "Settings":
        """The settings of an app that another process has imported."""
        return Settings(app.broker, app.store, app.environment)

    def _variable(self, name: str) -> str | None:
        return (os.environ if self.environment is None else self.environment).get(name)

    def as_flags(self) -> Flags:
        """Keeps an actor to this broker and store, even if a .env file has changed by the time it imports the app."""
        has_store = _first(flags.store, self._variable("STORE_URL")) is not None
        broker = _first(flags.broker, self._variable("AMQP_URL"))
        return Flags(broker, self.store() if has_store else None, flags.state_folder)

    @property
    def broker(self) -> str | None:
        """None means the private broker."""
        return _first(flags.broker, self._variable("AMQP_URL"), self.app_broker)

    def addresses(self) -> list[Address]:
        if (setting := self.broker) is not None:
            in_app = _first(flags.broker, self._variable("AMQP_URL")) is None
            return addresses.parse(setting, "App(broker=)" if in_app else "--broker or AMQP_URL")
        path = state_folder() / "broker" / "url"
        try:
            return addresses.parse(path.read_text(errors="replace"), str(path))
        except (OSError, UsageError):
            raise BrokerUnavailable(
                f"no broker is named, and no private one runs in {state_folder()}. Start a supervisor, or set AMQP_URL"
            ) from None

    @property
    def named_store(self) -> str | None:
        return _first(flags.store, self._variable("STORE_URL"), self.app_store)

    def store(self) -> str:
        """A PostgreSQL URL, or the path of a SQLite file."""
        if (setting := self.named_store) is None:
            if self.broker is None:
                return str(state_folder() / "store.sqlite3")
            raise UsageError(
                "once_per=, tracked tasks and sends in a transaction need a store that every host shares. Name it with"
                " --store, STORE_URL or App(store=): a postgresql:// URL, or a SQLite file if there is one host."
            )
        setting = addresses.unwrap(setting)
        scheme, is_url, rest = setting.partition("://")
        if is_url and scheme.lower().partition("+")[0] in ("postgres", "postgresql"):
            if ":***@" in rest:
                raise UsageError(
                    "The store's password is ***, as SQLAlchemy hides it. Give App(store=) the engine itself."
                )
            return f"postgresql://{rest}"
        if is_url or setting in ("", ":memory:") or "=" in setting or ("@" in setting and ":" in setting):
            raise UsageError(
                "The store must be a URL such as postgresql://USER:PASSWORD@HOST/DATABASE, or the plain path of a"
                " SQLite file. Check --store, STORE_URL and App(store=)."
            )
        path = Path(setting).expanduser()
        return str(path.absolute() if self.environment is None or path.is_absolute() else _first_folder() / path)
