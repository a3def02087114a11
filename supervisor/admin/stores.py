"""Opens the app's store for an operator, and checks that it is the one that the app's supervisors use.

Nothing here creates or upgrades a store, since supervisors of an earlier release may be using it.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from actors.definitions import AppDefinition
from actors.errors import StoreUnavailable, UsageError
from actors.protocol.fleet_messages import HostReport, LetterStore
from actors.store.database import Database, check, is_postgres, label
from actors.store.migrations import format_and_id, has_current_tables
from supervisor.admin.errors import NoStore, OtherStore
from supervisor.fleet import app_file

T = TypeVar("T")
_MOST_IDLE = 4


class Stores:
    """Lends each caller a connection of its own, and keeps a few open between calls. It is thread-safe."""

    def __init__(self, app: AppDefinition) -> None:
        self._app = app
        self._lock = threading.Lock()
        self._idle: list[Database] = []

    @contextlib.contextmanager
    def open(self) -> Iterator[Database]:
        """Lends a connection to the store that the settings name, or raises `NoStore`."""
        db = self._take(self._location())
        try:
            if not _after_reconnecting(db, has_current_tables):
                db.close()
                raise NoStore(
                    f"{label(db.location)} has never held a tracked run. If the supervisors use another store, give"
                    " their --store or STORE_URL."
                )
            yield db
        finally:
            self._give_back(db)

    @contextlib.contextmanager
    def open_if_any(self) -> Iterator[Database | None]:
        """Like `open`, but gives None if the app has no store.

        It raises if the settings lead to no store, but this host's supervisors have used one somewhere else.
        """
        with contextlib.ExitStack() as stack:
            db = None
            try:
                db = stack.enter_context(self.open())
            except NoStore:
                ours = ""
                with contextlib.suppress(UsageError):
                    ours = label(self._app.settings.store())
                if (theirs := self._used_on_this_host()) not in ("", ours):
                    raise NoStore(f"The supervisors use the store {theirs}. Give their --store or STORE_URL.") from None
            yield db

    def _used_on_this_host(self) -> str:
        saved = app_file.read(self._app.name, self._app.settings)
        return saved.store if saved else ""

    def _location(self) -> str:
        settings = self._app.settings
        if settings.named_store is None and is_postgres(theirs := self._used_on_this_host()):
            raise NoStore(f"The supervisors use the store {theirs}. Give its whole URL with --store or STORE_URL.")
        try:
            location = settings.store()
        except UsageError:
            if settings.named_store is not None:
                raise
            raise NoStore("No store is named. Give the supervisors' --store or STORE_URL.") from None
        check(location)
        return location

    def _take(self, location: str) -> Database:
        with self._lock:
            while self._idle:
                db = self._idle.pop()
                if db.location == location:
                    return db
                db.close()
        return Database(location, self._app.name)

    def _give_back(self, db: Database) -> None:
        with self._lock:
            if db.is_connected and len(self._idle) < _MOST_IDLE:
                self._idle.append(db)
                return
        db.close()

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()

    def check_same(self, theirs: Sequence[LetterStore]) -> None:
        """Raises `OtherStore` if supervisors have reported their stores, and none is the one that the settings name."""
        if not theirs:
            return
        try:
            location = self._app.settings.store()
        except UsageError:
            if self._app.settings.named_store is not None:
                raise
            but = ""
        else:
            ours = self._id_of(location)
            # A supervisor that has no id for its store yet may be using ours.
            if any(store.id in ("", ours) for store in theirs):
                return
            has_same_name = label(location) == theirs[0].label
            but = ", and here that name leads to another" if has_same_name else f", and not {label(location)}"
        raise OtherStore(f"The supervisors use the store {theirs[0].label}{but}. Give their --store or STORE_URL.")

    def _id_of(self, location: str) -> str:
        db = self._take(location)
        try:
            id = _after_reconnecting(db, format_and_id)[1]
            if not id:  # the store may yet be made in another schema than the one that this connection has found
                db.close()
            return id
        finally:
            self._give_back(db)


def _after_reconnecting(db: Database, question: Callable[[Database], T]) -> T:
    """Asks a first question, and repeats it if the connection has died while it was idle."""
    if db.is_connected:
        with contextlib.suppress(StoreUnavailable):
            return question(db)
    return question(db)


def stores_in(reports: Sequence[HostReport]) -> list[LetterStore]:
    return [report.letter_store for report in reports if report.letter_store]
