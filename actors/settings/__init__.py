"""Finds the broker, the state folder and the store. Flags override the environment, which overrides `App(...)`."""

import functools
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from actors.errors import BrokerUnavailable, UsageError
from actors.protocol.specs import AppSpec, Flags
from actors.settings import addresses
from actors.settings.addresses import Address

# The command-line flags of this process. They apply to every app in it.
flags = Flags()


def use(given: Flags) -> None:
    """Sets this process's command-line flags."""
    global flags
    flags = given


def _first(*settings: str | None) -> str | None:
    return next((setting for setting in settings if setting is not None), None)


def from_environment() -> dict[str, str]:
    """The current `AMQP_URL` and `STORE_URL`. An app may set them as it is imported, for example from a .env file."""
    return {name: os.environ[name] for name in ("AMQP_URL", "STORE_URL") if name in os.environ}


def checked_store(store: object) -> object:
    """Validates `App(store=)`, and returns it as text.

    A SQLAlchemy engine or URL is returned as it is, and read later, when the user has finished setting it up.
    """
    if hasattr(getattr(store, "url", store), "render_as_string"):
        return store
    if isinstance(store, os.PathLike):
        return os.fspath(store)
    has_no_text = type(store).__str__ is object.__str__ or isinstance(store, bytes)
    if has_no_text or set(str(store)) == {"*"}:  # all asterisks: a masked secret, such as pydantic's `SecretStr`
        raise UsageError(
            f"App(store=) cannot use this {type(store).__name__}. Give a postgresql:// URL as text, the path of a"
            " SQLite file, or a SQLAlchemy engine."
        )
    return str(store)


@functools.cache
def _first_folder() -> Path:
    """The working folder at the first call. It is cached, since a later deploy may delete that folder."""
    return Path.cwd()


def state_folder(given: str | None = None) -> Path:
    if (named := _first(given, flags.state_folder, os.environ.get("STATE_DIRECTORY"))) is None:
        return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / "perennial"
    if not (named := addresses.unwrap(named)):
        raise UsageError(
            "The state folder in --state-dir or STATE_DIRECTORY is empty. Name one, or remove the setting."
        )
    return Path(named).expanduser().absolute()


@dataclass(frozen=True, repr=False)
class Settings:
    """What `App(...)` was given, and the broker and store that result once flags and the environment are applied."""

    app_broker: str | None = None
    given_store: object = None  # text, or a SQLAlchemy engine or URL
    environment: Mapping[str, str] | None = field(default=None, hash=False)  # None means this process's own
    own_flags: Flags = field(default_factory=Flags)  # they override the process's flags, for one `Admin`

    @staticmethod
    def of(app: AppSpec) -> "Settings":
        """The settings of an app that another process has imported."""
        return Settings(app.broker, app.store, app.environment)

    def _variable(self, name: str) -> str | None:
        return (os.environ if self.environment is None else self.environment).get(name)

    def state_folder(self) -> Path:
        return state_folder(self.own_flags.state_folder)

    @property
    def _outside_broker(self) -> str | None:
        """The broker that a flag or the environment names, if either does."""
        return _first(self.own_flags.broker, flags.broker, self._variable("AMQP_URL"))

    def as_flags(self) -> Flags:
        """Returns these settings as flags for an actor.

        Flags override the environment, so the actor keeps this broker and store even if a .env file changes before it
        imports the app.
        """
        has_store = self._outside_store is not None
        return Flags(self._outside_broker, self.store() if has_store else None, flags.state_folder)

    @property
    def broker(self) -> str | None:
        """The broker's URLs as they were given. None means the private broker, which is started for development."""
        return _first(self._outside_broker, self.app_broker)

    def addresses(self) -> list[Address]:
        if (setting := self.broker) is not None:
            in_app = self._outside_broker is None
            return addresses.parse(setting, "App(broker=)" if in_app else "--broker or AMQP_URL")
        folder = self.state_folder()
        path = folder / "broker" / "url"
        try:
            return addresses.parse(path.read_text(errors="replace"), str(path))
        except (OSError, UsageError):
            raise BrokerUnavailable(
                f"no broker is named, and no private one runs in {folder}. Start a supervisor, or set AMQP_URL"
            ) from None

    @property
    def app_store(self) -> str | None:
        """`App(store=)` as text. For a SQLAlchemy engine, it is None if a flag or the environment overrides it."""
        if isinstance(self.given_store, str | None):
            return self.given_store
        if self._outside_store is not None:
            return None
        from actors.settings import engines

        return engines.location_of(self.given_store)

    @property
    def _outside_store(self) -> str | None:
        """The store that a flag or the environment names, if either does."""
        return _first(self.own_flags.store, flags.store, self._variable("STORE_URL"))

    @property
    def named_store(self) -> str | None:
        """The store that a flag, the environment or `App(store=)` names, in that order. None if none of them does."""
        return _first(self._outside_store, self.app_store)

    def store(self) -> str:
        """The store's location: a PostgreSQL URL, or the absolute path of a SQLite file."""
        if (setting := self.named_store) is None:
            if self.broker is None:
                return str(self.state_folder() / "store.sqlite3")
            raise UsageError(
                "once_per=, tracked tasks and sends in a transaction need a store that every host shares. Name it with"
                " --store, STORE_URL or App(store=): a postgresql:// URL, or a SQLite file if there is one host."
            )
        setting = addresses.unwrap(setting)
        scheme, separator, rest = setting.partition("://")
        is_url = bool(separator)
        vendor = scheme.lower().partition("+")[0]
        if is_url and vendor == "sqlite" and rest.startswith("/") and "?" not in rest:
            setting = unquote(rest[1:])  # as in SQLAlchemy, an absolute path has a fourth slash
            is_url = False
        if is_url and vendor in ("postgres", "postgresql"):
            if ":***@" in rest:
                raise UsageError(
                    "The store's password is ***, as SQLAlchemy hides it. Give App(store=) the engine itself."
                )
            return f"postgresql://{rest}"
        if is_url or setting in ("", ":memory:") or "=" in setting or ("@" in setting and ":" in setting):
            raise UsageError(
                "The store must be a URL such as postgresql://USER:PASSWORD@HOST/DATABASE, or a SQLite file: its path,"
                " or sqlite:///PATH with no options. Check --store, STORE_URL and App(store=)."
            )
        path = Path(setting).expanduser()
        return str(path.absolute() if self.environment is None or path.is_absolute() else _first_folder() / path)
