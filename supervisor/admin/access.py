"""How each part of `Admin` reaches the app's jobs, its supervisors and its store."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Self

import msgspec

from actors.broker.notifying import send_wake_up
from actors.definitions import AppDefinition
from actors.errors import BrokerUnavailable, UsageError
from actors.protocol.actor_messages import UPKEEP
from actors.protocol.fleet_messages import HostReport
from actors.protocol.specs import AppSpec, JobSpec
from actors.settings import from_environment
from actors.store.database import Database
from supervisor.admin.errors import UnknownApp
from supervisor.admin.fleet import Fleet
from supervisor.admin.stores import Stores, stores_in
from supervisor.fleet import app_file


class Access:
    """One app's connections. It is thread-safe, and connects only when it is asked for something."""

    def __init__(
        self, app: AppDefinition, spec: AppSpec | None = None, on_progress: Callable[[str], None] = lambda _: None
    ) -> None:
        """Without a `spec`, the app's jobs are those that its supervisors report."""
        self.app = app
        self.on_progress = on_progress  # gets a line now and then while a call is slow
        self.fleet = Fleet(app)
        self.stores = Stores(app)
        self._given_spec = spec
        self._reported: tuple[list[HostReport], list[JobSpec]] = [], []  # the latest reports that had jobs, and those

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.fleet.close()
        self.stores.close()

    def follow(self, spec: AppSpec) -> None:
        """For a supervisor's own use: takes the jobs of the code that it has loaded."""
        self._given_spec = spec

    def spec(self) -> AppSpec:
        """The app and its jobs. If no supervisor answers, they are the jobs that were last known."""
        if self._given_spec:
            return self._given_spec
        name = self.app.name
        settings = self.app.settings
        if settings.broker is None and (saved := app_file.read(name, settings)) and saved.has_named_broker:
            raise UsageError(
                f"The supervisors of {name} do not use the private broker. Give their --broker or AMQP_URL."
            )
        # Until the jobs are known, ask often, since the first supervisor may be just starting.
        reports, trouble, _ = self.fleet.recent() if self._reported[1] else self.fleet.recent(within=1)
        if reports is not self._reported[0] and (jobs := _jobs_in(reports)):
            self._reported = reports, jobs
        jobs = self._reported[1] or self._saved_jobs(trouble or "no supervisor of it answers")
        return AppSpec(name=name, broker=None, store=settings.app_store, jobs=jobs, environment=from_environment())

    def _saved_jobs(self, trouble: str) -> list[JobSpec]:
        settings = self.app.settings
        if (saved := app_file.read(self.app.name, settings)) and saved.jobs:
            return saved.jobs
        others = f" It knows {', '.join(known[:10])}." if (known := app_file.names(settings)) else ""
        raise UnknownApp(
            f"There is no app {self.app.name!r} in the state folder {settings.state_folder()}.{others} Give the app's"
            f" file, or its supervisor's --state-dir ({trouble})."
        )

    def check_same_store(self) -> None:
        """Raises `OtherStore` if supervisors are running, and none uses the store that the settings name."""
        self.stores.check_same(stores_in(self.fleet.recent().reports))

    @contextlib.contextmanager
    def store(self) -> Iterator[Database]:
        """Lends a connection to the supervisors' store, or raises `NoStore` or `OtherStore`."""
        self.check_same_store()
        with self.stores.open() as db:
            yield db

    @contextlib.contextmanager
    def store_if_any(self) -> Iterator[Database | None]:
        """Like `store`, but gives None if the app has no store."""
        self.check_same_store()
        with self.stores.open_if_any() as db:
            yield db

    def wake(self, jobs: Iterable[str]) -> None:
        """Tells the supervisors that these jobs have work. If the broker is down, their poll finds it."""
        if not self.fleet.recent().trouble:
            with contextlib.suppress(BrokerUnavailable):
                send_wake_up(self.fleet.connection(), self.app.topology, {UPKEEP, *jobs}, timeout=0.5)


def _jobs_in(reports: list[HostReport]) -> list[JobSpec]:
    """The jobs that supervisors have reported. During a deploy, those of every running version."""
    jobs: dict[str, JobSpec] = {}
    for specs in dict.fromkeys(bytes(report.specs) for report in reports):
        with contextlib.suppress(msgspec.ValidationError):  # a later release may have more kinds of job
            jobs |= {job.name: job for job in msgspec.json.decode(specs, type=list[JobSpec])}
    return list(jobs.values())
