"""Reloads the app's code. Each version is a release: the live one, a new one being tried, or an old one ending."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from actors.errors import UsageError
from actors.protocol.actor_messages import LogEntry
from actors.protocol.specs import KEPT_AWAKE, AppSpec, Flags, JobSpec
from actors.settings import Settings
from supervisor.config import check_settings
from supervisor.processes import host_limits
from supervisor.processes.actor_process import ActorProcess
from supervisor.processes.pool import ActorPool, Host
from supervisor.processes.pool_rules import Backoff
from supervisor.processes.template import Template
from supervisor.sleeping.awake_pools import AwakePools

TRIAL = 120.0  # seconds that new code has to load, and for its actors to finish their on_start hooks
MOST_OLD = 3  # while this many old releases are finishing their runs, a reload waits


def _stamp(file: str) -> tuple[int, int] | None:
    try:
        found = Path(file).stat()
    except OSError:
        return None
    return found.st_mtime_ns, found.st_size


class Watcher:
    """Notices changes to the app's source files, for a reload."""

    def __init__(self) -> None:
        self._stamps: dict[str, tuple[int, int] | None] = {}
        self._folders: set[str] = set()

    def add(self, files: Sequence[str], *, failed: bool) -> None:
        """Adds files to watch. If the code `failed` to load, it also watches their folders, for a missing module."""
        folders = {str(Path(file).parent) for file in files} if failed else set()
        for folder in self._folders - folders:
            del self._stamps[folder]
        self._folders = folders
        for file in [*files, *folders]:
            if file not in self._stamps:
                self._stamps[file] = _stamp(file)

    def take_changes(self) -> bool:
        """Returns whether any file has changed since the last call."""
        before = self._stamps
        self._stamps = {file: _stamp(file) for file in before}
        return before != self._stamps


class Release:
    """One version of the app's code: its template process, and the pools of actors that are forked from that."""

    def __init__(self, template: Template, began: float) -> None:
        self.template = template
        self.began = began
        self.pools: dict[str, ActorPool] = {}
        self.jobs: list[JobSpec] = []
        self.flags = Flags()  # the broker, store and state folder to pass to this release's actors
        self.awake_pools = AwakePools(())
        self.room = 0  # how many actors may run besides each job's minimum: for sleeping jobs, and for scaling up

    @property
    def app(self) -> AppSpec:
        assert self.template.loaded
        return self.template.loaded.app

    def form_pools(self, only: list[str] | None, host: Host, recent: Sequence[str] = ()) -> None:
        """Makes a pool for each job or group.

        `recent` names the pools that may sleep but have an actor in the previous release, most recently used first.
        """
        self.jobs = [job for job in self.app.jobs if only is None or job.name in only or job.pool in only]
        if not self.jobs:
            raise UsageError("none of the jobs in --only is left")
        check_settings(self.app, self.jobs)
        self.flags = Settings.of(self.app).as_flags()
        by_pool = defaultdict[str, list[JobSpec]](list)
        for job in self.jobs:
            by_pool[job.pool].append(job)
        self.awake_pools = AwakePools(warm={job.pool for job in self.jobs if job.warm})
        self.pools = {name: ActorPool(name, jobs, host, self.awake_pools) for name, jobs in by_pool.items()}
        sleeping = [name for name, pool in self.pools.items() if pool.sleeps]
        fixed = sum(pool.least for pool in self.pools.values())
        loaded = self.template.loaded
        assert loaded
        self.room = host_limits.spare_actors(
            host.max_actors, fixed, loaded.size if loaded.fork_problem else 0, has_sleepers=bool(sleeping)
        )
        first = [name for name in recent if name in sleeping][: min(KEPT_AWAKE, self.room)]
        if sleeping and not (first or fixed):
            first = sleeping[:1]  # start at least one actor, to prove that the code gets through `on_start`
        for name in first:
            self.awake_pools.wake(name, self.began)
        self.awake_pools.spare = self.room - len(self.awake_pools.awake)
        host_limits.allow_files_for(len(host.actors) + fixed + len(self.awake_pools.awake), self.jobs)
        if loaded.fork_problem:
            advice = "to share memory, use @app.on_start"
            text = f"importing the app {loaded.fork_problem}, so each actor imports it anew; {advice}"
            host.say(LogEntry("loaded", text=text))

    def actors(self) -> Iterator[ActorProcess]:
        return (actor for pool in self.pools.values() for actor in pool.actors)


class Releases:
    """Carries out reloads. New code is on trial until its actors are ready, and only then replaces the live code."""

    def __init__(
        self,
        first: Release,
        only: list[str] | None,
        host: Host,
        load: Callable[[], Release],
        objection_to: Callable[[AppSpec], str | None],
        watcher: Watcher | None,
    ) -> None:
        """`objection_to` returns why the store forbids new code, "" if it does not, or None while that is unknown."""
        self._objection_to = objection_to
        self.live = first
        self.old = list[Release]()
        self.trial: Release | None = None
        self.error = ""  # why the last reload failed
        self.wanted = False  # a reload has been asked for, and has not begun
        self.stopping = False
        self.delay = ""  # why a reload that is wanted has to wait
        self._only = only
        self._host = host
        self._load = load
        self._watcher = watcher
        self._retries = Backoff()
        self._watch(first)

    def all(self) -> list[Release]:
        return [*self.old, self.live, *([self.trial] if self.trial else [])]

    def actors(self) -> Iterator[ActorProcess]:
        return (actor for release in self.all() for actor in release.actors())

    def reconcile(self, now: float) -> None:
        """Reaps dead actors, closes old releases that have none left, and takes a reload one step further."""
        for release in self.all():
            for pool in release.pools.values():
                pool.reap(now, replaced=release is self.live and not self.stopping)
        for release in [release for release in self.old if not any(release.actors())]:
            release.template.close()
            self.old.remove(release)
        if self.stopping:
            return
        if self.trial:
            self._advance_trial(self.trial, now)
        self._note_delay()
        must_replace = not self.live.template.alive and now >= self._retries.not_before
        if not self.trial and (must_replace or (self.wanted and not self.delay)):
            self._begin(now)

    def start_or_retire(
        self, now: float, backlogs: Mapping[str, int], start: Callable[[Release, ActorPool], bool]
    ) -> None:
        for release in [self.live, *([self.trial] if self.trial else [])]:
            if release.template.alive and not self.stopping:
                for pool in release.pools.values():
                    pool.start_or_retire(now, backlogs, lambda pool, release=release: start(release, pool))  # type: ignore[misc]

    def extra_actors(self) -> int:
        """Counts the actors above their pool's minimum, in old releases and in live pools that never sleep.

        These take up part of `Release.room`, the number of further actors that the host may run.
        """
        pools = [pool for release in self.old for pool in release.pools.values()]
        pools += [pool for pool in self.live.pools.values() if not pool.sleeps]
        return sum(max(0, len(pool.actors) - pool.least) for pool in pools)

    def _note_delay(self) -> None:
        if not self.wanted or len(self.old) < MOST_OLD:
            self.delay = ""
        elif not self.delay:
            jobs = ", ".join(sorted({actor.jobs[0].pool for release in self.old for actor in release.actors()})[:5])
            self.delay = f"the reload waits until one of {MOST_OLD} older releases has finished its runs, of {jobs}"
            self._host.say(LogEntry("reloading", text=self.delay, level=logging.WARNING))

    @property
    def are_steady(self) -> bool:
        """Whether it is enough to check on the actors once a second."""
        is_changing = self.trial or self.old or self.stopping or not self.live.template.alive
        return not is_changing and all(pool.is_steady for pool in self.live.pools.values())

    def watch_files(self) -> None:
        self.wanted |= bool(self._watcher and self._watcher.take_changes())

    def _watch(self, release: Release) -> None:
        if self._watcher and (news := release.template.loaded or release.template.failed):
            self._watcher.add(news.files, failed=not release.template.loaded)

    def _begin(self, now: float) -> None:
        why = "loading the new code" if self.wanted else "the template process died, so the code is loaded again"
        self._host.say(LogEntry("reloading", text=why, level=logging.INFO if self.wanted else logging.WARNING))
        self.wanted = False
        try:
            self.trial = self._load()
        except UsageError as error:
            self._fail(str(error), now)

    def _advance_trial(self, trial: Release, now: float) -> None:
        """Makes the new code live once its actors are ready, or drops it if it has failed or taken too long."""
        self._watch(trial)
        try:
            if trial.template.failed:
                raise UsageError(trial.template.failed.error)
            if trial.template.loaded and not trial.pools:
                self._form_pools(trial)
            # Do not wait for a pool that was already crashing under the old code. It must not block a reload that fixes
            # other jobs.
            required = [pool for pool in trial.pools.values() if not self._was_failing(pool)]
            for pool in required:
                if pool.backoff.cause:
                    raise UsageError(f"{pool.name} died as it started: {pool.backoff.cause}")
            if trial.pools and all(pool.ready for pool in required):
                self._promote(trial)
            elif not trial.template.alive or now > trial.began + TRIAL:
                raise UsageError(f"the new code was not ready within {TRIAL:.0f} s, or its template process died")
        except UsageError as error:
            self._fail(str(error), now)

    def _form_pools(self, trial: Release) -> None:
        old = Settings.of(self.live.app)
        new = Settings.of(trial.app)
        is_renamed = self.live.app.name != trial.app.name
        if is_renamed or old.broker != new.broker or old.named_store not in (None, new.named_store):
            raise UsageError("the app's name, broker or store has changed, which needs a restart")
        objection = self._objection_to(trial.app)
        if objection:
            raise UsageError(objection)
        if objection is None:  # the store has not answered yet
            return
        trial.form_pools(self._only, self._host, self.live.awake_pools.by_last_use())
        for name, pool in trial.pools.items():
            if name in self.live.pools:
                pool.take_over_scale(self.live.pools[name])

    def _was_failing(self, pool: ActorPool) -> bool:
        old = self.live.pools.get(pool.name)
        return old is not None and old.backoff.crash_loop

    def _promote(self, trial: Release) -> None:
        before, after = ({job.name for job in release.jobs} for release in (self.live, trial))
        self._retire(self.live, None)
        for name, since in self.live.awake_pools.waiting.items():
            if name in trial.pools and trial.pools[name].sleeps:
                trial.awake_pools.request_wake(name, since)
        self.live = trial
        self.trial = None
        self.error = ""
        self._retries = Backoff()
        changes = {"added": after - before, "removed": before - after}
        text = "".join(f"; {word} {', '.join(sorted(names))}" for word, names in changes.items() if names)
        self._host.say(LogEntry("reloaded", text=f"the new code is running{text}"))

    def _fail(self, error: str, now: float) -> None:
        if self.trial:
            self._retire(self.trial, 0)
        self.trial = None
        self.error = error
        self._retries.died(now, 0, error, of_a_run=False)
        self._host.say(LogEntry("reload failed", text=f"{error} (the old code goes on)", level=logging.ERROR))

    def _retire(self, release: Release, grace: float | None) -> None:
        for actor in release.actors():
            actor.stop(grace)
        self.old.append(release)

    def stop(self, grace: float) -> None:
        self.stopping = True
        for actor in self.actors():
            actor.stop(grace)
