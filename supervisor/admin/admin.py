"""`Admin`: the one interface behind the operators' commands, the live view and the web view."""

import dataclasses
import os
from collections.abc import Callable
from datetime import datetime
from typing import Self, Unpack

from actors import App
from actors import options as check
from actors.definitions import AppDefinition
from actors.durations import Duration
from actors.protocol.runs_under_way import MOST_RUNS
from actors.protocol.specs import AppSpec, Flags, JobSpec
from actors.settings import Settings
from actors.store.database import is_postgres
from supervisor.admin import activity, history, orders, purge, running, slots, status
from supervisor.admin.access import Access
from supervisor.admin.activity import Bucket
from supervisor.admin.history import HistoryEntry, HistoryFilters
from supervisor.admin.letters.letters import Letters
from supervisor.admin.orders import OrderResult
from supervisor.admin.pages import PAGE, Page
from supervisor.admin.purge import Purged
from supervisor.admin.running import Running
from supervisor.admin.runs.runs import Runs
from supervisor.admin.schedules import Schedules
from supervisor.config import find_job
from supervisor.fleet import app_file
from supervisor.fleet.health import Status

Path = str | os.PathLike[str]


class Admin:
    """Asks about an app's work on all its hosts, and controls it.

    Threads may share one. It connects at the first call, keeps its connections, and replaces those that fail. Secret
    arguments are masked in all that it returns.
    """

    def __init__(
        self,
        app: str | App | AppSpec,
        *,
        broker: str | None = None,
        store: Path | None = None,
        state_dir: Path | None = None,
        on_progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`app` is the app's name, or the `App`. By its name, it needs none of its code, and follows its deploys.

        `broker`, `store` and `state_dir` override the environment, as the commands' flags do. `on_progress` is given a
        line of text now and then while a call is slow.
        """
        flags = Flags(broker, *(None if path is None else os.fspath(path) for path in (store, state_dir)))
        spec: AppSpec | None
        if isinstance(app, App):
            self.name = app.name
            spec = app.spec()
            settings = app.settings
        elif isinstance(app, AppSpec):
            self.name = app.name
            spec = app
            settings = Settings.of(app)
        else:
            self.name = check.word(app, "an app", 50)
            spec = None
            saved = app_file.read(self.name, Settings(own_flags=flags))
            settings = Settings(
                given_store=saved.store if saved and saved.store and not is_postgres(saved.store) else None
            )
        definition = AppDefinition(self.name, dataclasses.replace(settings, own_flags=flags), {}, "")
        self.access = Access(definition, spec, on_progress)
        self.letters = Letters(self.access)
        self.runs = Runs(self.access)
        self.schedules = Schedules(self.access)

    def __repr__(self) -> str:
        return f"Admin({self.name!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connections. A later call opens them again."""
        self.access.close()

    def jobs(self) -> list[JobSpec]:
        """The app's jobs, with their options."""
        return self.access.spec().jobs

    def job(self, name: str) -> JobSpec:
        return find_job(name, self.access.spec())

    def has_store(self) -> bool:
        with self.access.store_if_any() as db:
            return db is not None

    def status(self) -> Status:
        """Every job on every host, and what is wrong. An outage is one of its problems, and is not raised."""
        return status.gather(self.access)

    def running(
        self, job: str | None = None, *, id: str | None = None, stack: bool = False, count: int = MOST_RUNS
    ) -> Running:
        """The runs under way on all hosts, from the oldest. With `stack`, each says where it is in its code."""
        return running.gather(self.access, job, id, count, stack=stack)

    def history(
        self, *, count: int = PAGE, after: str | None = None, **given: Unpack[HistoryFilters]
    ) -> Page[HistoryEntry]:
        """A page of the attempts and slots that have ended, from the newest. Its notes tell of any gaps."""
        return history.search(self.access, given, count, after)

    def activity(self, job: str | None = None, *, period: Duration = "24h", buckets: int = 48) -> list[Bucket]:
        """Runs, failures and durations over the latest period, in up to so many buckets, from the oldest.

        A bucket is whole minutes in a period of up to 2 hours, and whole half hours in a longer one.
        """
        return activity.of_job(self.access, job, period, buckets)

    def activity_by_job(self, *, period: Duration = "24h", buckets: int = 48) -> dict[str, list[Bucket]]:
        """Like `activity`, for each of the app's jobs."""
        return activity.by_job(self.access, period, buckets)

    def coming_slots(self, loop: str) -> list[datetime]:
        """When the loop's next few slots fall. There are none while it is paused or no host runs it."""
        return slots.coming(self.access, loop)

    def pause(self, job: str) -> OrderResult:
        """Stops starting the job's runs, on all hosts."""
        return orders.give(self.access, job, "pause")

    def resume(self, job: str) -> OrderResult:
        """Undoes a pause, or a loop's `Stop`."""
        return orders.give(self.access, job, "resume")

    def trigger(self, loop: str) -> OrderResult:
        """Runs a loop now, without moving its schedule."""
        return orders.give(self.access, loop, "trigger")

    def reset(self, loop: str) -> OrderResult:
        """Makes a loop forget its record."""
        return orders.give(self.access, loop, "reset")

    def purge(self, job: str, *, dry_run: bool = False) -> Purged:
        """Drops the work that waits for a task. A dry run only counts it."""
        return purge.purge(self.access, job, is_dry_run=dry_run)
