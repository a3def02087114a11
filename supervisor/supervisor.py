"""One supervisor: each turn of its loop takes in what has happened, then compares what runs with what should."""

import logging
import math
import os
import socket
import time
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial

import msgspec
from msgspec.structs import replace

from actors.broker.connector import Connector
from actors.broker.messages import short_id
from actors.broker.topology import Topology
from actors.errors import UsageError
from actors.process.linux import uptime
from actors.protocol.actor_messages import STARTING, Heartbeat, JobState, LogEntry
from actors.protocol.exit_reports import ExitReport
from actors.protocol.fleet_messages import HostReport, JobStatus, StatusRequest, Wake
from actors.protocol.orders import Order, Orders
from actors.protocol.pipe import Wakeup
from actors.protocol.queries import Done, Query, Reply
from actors.protocol.specs import Assignment
from actors.settings import Settings, state_folder
from supervisor.broker_watch.watch import BrokerWatch
from supervisor.config import Config
from supervisor.fleet import app_file
from supervisor.fleet.connection import FleetConnection, Heard
from supervisor.fleet.feed import EVENT_KINDS
from supervisor.fleet.gossip import Gossip
from supervisor.fleet.peers import REPORT_EVERY, SILENT
from supervisor.fleet.startup_wait import StartupWait
from supervisor.fleet.state_file import StateFile
from supervisor.monitoring.logs import log
from supervisor.monitoring.snapshot import Snapshot
from supervisor.monitoring.stats import HostStats
from supervisor.processes import file_limit, launch
from supervisor.processes.actor_index import ActorIndex
from supervisor.processes.actor_list import ActorList
from supervisor.processes.actor_process import ActorProcess
from supervisor.processes.lender import Lender
from supervisor.processes.liveness import Kill
from supervisor.processes.poller import Poller
from supervisor.processes.pool import ActorPool
from supervisor.processes.releases import Release, Releases, Watcher
from supervisor.processes.template import Template
from supervisor.processes.template_messages import ID_SIZE, Exited, Forked, Suspended
from supervisor.redelivery.service import RedeliveryService
from supervisor.sleeping_jobs import SleepingJobs
from supervisor.store_watch.errors import RecentErrors
from supervisor.store_watch.service import StoredWork

TICK, CALM_TICK = 0.1, 1.0
_CALM = 4.0  # while nothing happens, actors are watched at each tick, and all else this often
_BATCHING = 0.05
_FORKS_AHEAD = 16
_LAST_CONFIRMS = 5.0  # how long a stop waits for them. Another holder or host makes up for what is not confirmed


class Supervisor:
    def __init__(
        self, config: Config, id: str, template: Template, poller: Poller, wakeup: Wakeup, actor_list: ActorList
    ) -> None:
        self._config, self._id, self._poller, self._wakeup, self._actor_list = config, id, poller, wakeup, actor_list
        self.host, self.max_actors = socket.gethostname(), config.max_actors
        self._inbox = deque[Heard | Callable[[], None]]()
        self.actors = ActorIndex()
        self._next_look = math.inf  # at the inbox, while loops' heartbeats keep coming. They need not wake us meanwhile
        self._urgent = True  # something has happened that should not wait for the next tick
        self._ticked = self._reported = uptime()
        self._awaits_forks = False  # before it asks for more
        self._held: set[str] = set()
        self._pace, self._lacked_files = TICK, -math.inf
        self._calm_until, self._paused, self._with_actors = 0.0, set[str](), list[ActorPool]()
        self._emptied_at = math.inf  # when a stop saw the last actor go
        self.stats = HostStats()
        self._store_errors = RecentErrors()

        first = self._adopt(template)
        first.form_pools(config.only, self)
        self.app, app_settings = first.app.name, Settings.of(first.app)
        self._topology = Topology(self.app)
        self._instance = short_id(self.host, str(state_folder()), config.only)
        self._state_file = StateFile(state_folder(), self.app, self._post)
        private = None
        if app_settings.broker is None:
            from supervisor.private_broker.broker import PrivateBroker

            private = PrivateBroker(state_folder())
        connector = Connector(app_settings)
        connector.name = f"{self.app} supervisor on {self.host}, pid {os.getpid()}"
        self.connection = FleetConnection(connector, self._topology, id, self.host, self._post)
        self.broker = BrokerWatch(self.connection, private, self.say)
        saved = state_folder() / "runs" / f"{short_id(self.app, config.only)}.json"
        self._queries = RedeliveryService(id, self._topology, self.connection, self.actors, saved, self._post, self.say)
        self._gossip = Gossip(
            id, self._topology, self._state_file, self.connection, self.stats, self._queries, self.actors, self.say
        )
        self._holds = StartupWait(self._gossip.peers)
        self._stored = StoredWork(self.connection, self.actors, self._queries.log, self._post, self._call_sleeper)
        watcher = Watcher() if config.reload else None
        self.releases = Releases(first, config.only, self, self._load, self._stored.objection_to, watcher)
        for_waker = Connector(app_settings)
        for_waker.name = f"{self.app} waker on {self.host}, pid {os.getpid()}"
        self._sleepers = SleepingJobs(self.releases, self._topology, for_waker, self._post_urgently, self.say)
        self._stored.follow(first.app, first.jobs)
        self._lender = Lender(config.store_connections, self._post)
        self._saved_app = first.app
        app_file.save(first.app)
        self._report_orphans()

    # What happens

    def _post(self, item: Heard | Callable[[], None]) -> None:
        """Hands an item to the main loop, from any thread."""
        self._inbox.append(item)
        if not (isinstance(item, JobState) and self._next_look < math.inf):
            self._wakeup.ring()

    def _post_urgently(self, function: Callable[[], None]) -> None:
        def call() -> None:
            function()
            self._urgent = True

        self._post(call)

    def _call_sleeper(self, job: str) -> None:
        self._sleepers.call(job, uptime())
        self._urgent = True

    def say(self, entry: LogEntry) -> None:
        entry.at = entry.at or time.time()
        log(entry)
        self.stats.note(entry)
        if entry.kind == "store" and entry.level >= logging.WARNING:
            self._store_errors.add(f"{entry.job}: {entry.text}" if entry.job else entry.text, uptime())
        if entry.kind in EVENT_KINDS:
            self.connection.feed(entry)

    def _load(self) -> Release:
        def on_line(line: str) -> None:
            self.say(LogEntry("print", text=line))

        start = partial(launch.afresh, self._config.folder)
        return self._adopt(Template(start, self._config.target, self._actor_list.descriptor, self._poller, on_line))

    def _adopt(self, template: Template) -> Release:
        def on_news(news: Forked | Exited | Suspended | None) -> None:
            self._urgent |= not isinstance(news, Forked) or self._awaits_forks
            if isinstance(news, Suspended):
                for each in self.actors:
                    each.ping()
            if not isinstance(news, Forked | Exited) or not (actor := self.actors.get(news.id)):
                return
            if isinstance(news, Forked):
                actor.forked(news.pid)
            else:
                actor.exited, actor.status = True, news.status

        template.on_news = on_news
        return Release(template, uptime())

    def _start_actor(self, release: Release, pool: ActorPool) -> bool:
        self._awaits_forks = sum(not actor.pid for actor in release.actors()) >= _FORKS_AHEAD
        if self._awaits_forks or not self._has_files(release):
            return False
        assignment = Assignment(
            id=os.urandom(ID_SIZE // 2).hex(),
            flags=release.flags,
            host=self.host,
            pool=pool.name,
            jobs=[job.name for job in pool.jobs],
            store=Settings.of(release.app).store() if pool.keyed else "",
            concurrency=pool.concurrency,
        )

        def on_line(line: str) -> None:
            self.say(LogEntry("print", pool.name, line))

        actor = ActorProcess(
            assignment,
            pool.jobs,
            release.template,
            self._poller,
            self._queries.memory,
            self._lender.descriptor_for(release.app),
            self._config.grace,
            self._on_heartbeat,
            on_line,
        )
        self.actors.add(actor, pool)
        self._list_actors()
        self._gossip.welcome(actor)
        unrun = self._sleepers.waker.unrun
        self.actors.update_for(actor).unrun = {job: unrun.pop(job) for job in assignment.jobs if job in unrun}
        return True

    def _has_files(self, release: Release) -> bool:
        try:
            file_limit.make_room(len(self.actors) + 1, release.jobs)
        except UsageError as error:
            if uptime() > self._lacked_files + 60:
                self._lacked_files = uptime()
                self.say(LogEntry("refused", text=f"no more actors can start: {error}", level=logging.ERROR))
            return False
        return True

    def _on_heartbeat(self, actor: ActorProcess, heartbeat: Heartbeat | None) -> None:
        self._urgent |= heartbeat is None or bool(self.releases.trial or actor.held)
        if heartbeat is None:
            return
        if heartbeat.leaving and actor.deadline is None:
            text = f"actor {actor.pid} was signalled, and leaves after its runs"
            self.say(LogEntry("retiring", actor.jobs[0].pool, text))
            actor.stop(self._config.grace)
            self._urgent = True
        if self._holds.note_store(heartbeat.store, time.time(), uptime()):
            self._gossip.requests.append("")  # a status request with no id makes us report at once
        for job_state in heartbeat.job_states:
            self._gossip.note_job_state(job_state, own=True)
        if heartbeat.job_states:
            self._sleepers.give_back(uptime())
        self._queries.on_heartbeat(actor, heartbeat)
        if heartbeat.wake:
            self._stored.wake_everywhere(heartbeat.wake)
        if heartbeat.settled:
            self._stored.settle(heartbeat.settled)
        for job, counters in heartbeat.counters.items():
            self.stats.add(job, counters, uptime())
        for entry in heartbeat.log_entries:
            if entry.kind == "crashed":
                actor.start_error = entry.text
            # An outage is reported once, by the supervisor, and not by each actor.
            if entry.kind != "reconnecting" or not self.connection.problem:
                self.say(entry)

    def actor_ended(self, actor: ActorProcess, exit_report: ExitReport, *, unexpected: bool) -> None:
        self._queries.inquiries.drop(actor.id)
        self._gossip.note_exit_report(exit_report, own=True)
        self._stored.release(actor, exit_report)
        self._list_actors()
        for job in actor.jobs:
            self.stats.by_job[job.name].restarts += unexpected

    def _report_orphans(self) -> None:
        orphans = self._actor_list.orphans()
        for id in orphans:
            self._gossip.note_exit_report(
                ExitReport(id=id, at=time.time(), cause="its supervisor was killed"), own=True
            )
            self._stored.release_orphan(id)
        if orphans:
            self._list_actors()

    def _list_actors(self) -> None:
        self._actor_list.write([*(actor.id for actor in self.actors), *self._stored.unreleased])

    # Orders and signals from operators

    def order(self, job: str, what: Order) -> None:
        orders = self._state_file.orders.get(job, Orders()).then(what, time.time())
        self._gossip.note_orders(job, orders)
        self.connection.tell(StatusRequest("", {job: orders}))

    def reload(self) -> None:
        self.releases.wanted = self._urgent = True

    def stop(self, *, at_once: bool) -> None:
        self.releases.stop(self._config.grace)
        if at_once:
            for actor in self.actors:
                actor.kill(Kill("shutdown", "stopped at once"))
        self._urgent = True

    def has_stopped(self) -> bool:
        if not self.releases.stopping or self.actors:
            return False
        self._stored.leave()
        self._emptied_at = min(self._emptied_at, uptime())
        storing_letters = self._queries.postings.in_flight and not self.connection.problem
        return (self._stored.is_settled and not storing_letters) or uptime() > self._emptied_at + _LAST_CONFIRMS

    # The loop

    def turn(self, longest_wait: float) -> None:
        starting = self._held and not self.broker.ever_connected and not self.connection.trouble
        next_tick = min(
            self._ticked + min(self._pace, longest_wait), max(self._ticked + TICK, self._gossip.next_reseed())
        )
        must_report = self._gossip.requests and not self.connection.problem
        wait = 0 if self._urgent else 0.01 if must_report or starting else 1
        until = min(next_tick, self._next_look, self._queries.wake, self.actors.next_batch)
        self._poller.wait(min(wait, until - uptime()))
        self._read_inbox()
        now = uptime()
        if tick := now >= next_tick:
            self._tick(now)
        paused = {job for job, orders in self._state_file.orders.items() if orders.paused}
        is_due = tick and (now >= self._calm_until or bool(self.connection.problem))
        if is_due or self._urgent or paused != self._paused or (self._held and not self.broker.ever_connected):
            self._urgent, self._paused = False, paused
            self._reconcile(now)
        if now >= self._reported + (0.05 if self._gossip.requests else REPORT_EVERY) and not self.connection.problem:
            self._report(now)
        self._gossip.flush()
        self._queries.step()
        self.actors.send_updates(now)

    def _read_inbox(self) -> None:
        self._next_look = math.inf
        while self._inbox:
            item = self._inbox.popleft()
            if isinstance(item, LogEntry):
                self.say(item)
            elif isinstance(item, Query | Reply | Done):
                self._queries.hear(item)
            elif isinstance(item, Wake):
                self._stored.wake(item.jobs)
            elif callable(item):
                item()
            else:
                self._gossip.hear(item)
                if isinstance(item, JobState):
                    self._next_look = uptime() + _BATCHING
                elif isinstance(item, HostReport) and item.id != self._id:  # it may name another store
                    self._calm_until = 0

    def _tick(self, now: float) -> None:
        if now > self._ticked + CALM_TICK + 1:
            for actor in self.actors:
                actor.forgive_silence(now)
        self._gossip.reseed(now)
        if int(now) != int(self._ticked):
            self._report_orphans()
        self._ticked = now
        for pool in self._with_actors:
            pool.watch(now)
        if any(actor.retiring for actor in self.actors):
            self._calm_until = now
        self.releases.watch_files()
        if self._stored.follow_peers(self._gossip.peers, now):
            self._gossip.requests.append("")
        if not self.releases.stopping:
            self.broker.tend()

    def _reconcile(self, now: float) -> None:
        """Compares what runs with what should."""
        releases, connection = self.releases, self.connection
        self.broker.follow(now)
        releases.reconcile(now)
        reasons = self._reasons_to_hold(now)
        self._sleepers.step(now, self._paused, reasons)
        releases.start_or_retire(now, self._backlogs(), self._start_actor)
        self._hold_jobs(reasons)
        self._with_actors = [pool for release in releases.all() for pool in release.pools.values() if pool.actors]
        self._state_file.note_queues(job.queue for release in releases.all() for job in release.jobs if job.queue)
        connection.to_count = self._queues_to_count()
        self._stored.follow(releases.live.app, releases.live.jobs)
        if self._saved_app is not releases.live.app:
            self._saved_app = releases.live.app
            app_file.save(self._saved_app)
        connection.tasks = {job.queue: job.name for job in releases.live.jobs if job.queue and job.kind != "loop"}
        calm = not (self._held or connection.problem or self._config.reload) and releases.are_calm
        if calm and self._sleepers.are_calm:
            self._pace, self._calm_until = CALM_TICK, min(now + _CALM, self._sleepers.waker.wake)
        else:
            self._pace, self._calm_until = TICK, now

    def _queues_to_count(self) -> list[str]:
        """Only the queues whose backlog is shown here or scales a job. The `status` command does its own counting."""
        shown = bool(self._config.live_view or self._config.metrics)
        jobs = (job for pool in self.releases.live.pools.values() if shown or pool.scales for job in pool.jobs)
        return [job.queue for job in jobs if job.queue and job.kind != "loop"] + [self._topology.dead.key] * shown

    def _backlogs(self) -> Mapping[str, int]:
        return self._stored.backlogs(self.releases.live.jobs, self.connection.counts)

    def _reasons_to_hold(self, now: float) -> dict[str, str]:
        live, connection = self.releases.live, self.connection
        # Only an actor can tell us which store it uses, so a job that has none cannot wait for that.
        jobs = [
            replace(job, keyed=False) if job.keyed and not (self._holds.store or live.pools[job.pool].is_awake) else job
            for job in live.jobs
        ]
        return self._holds.reasons(
            jobs,
            now,
            connected=bool(connection.current),
            broker_is_down=bool(connection.trouble and not connection.current),
            has_peers=bool(connection.has_peers),
            orders_unread=connection.had_orders and not self._gossip.has_heard_orders,
        )

    def _hold_jobs(self, reasons: dict[str, str]) -> None:
        live, trial = self.releases.live, self.releases.trial
        for actor in live.actors():
            self._hold(actor, {job.name: reasons[job.name] for job in actor.jobs if job.name in reasons})
        for actor in trial.actors() if trial else ():
            self._hold(actor, dict.fromkeys((job.name for job in actor.jobs), STARTING))
        for reason in set(reasons.values()) - self._held - {STARTING}:
            self.say(LogEntry("store", text=f"keyed jobs wait: {reason}", level=logging.ERROR))
        self._held = set(reasons.values())

    def _hold(self, actor: ActorProcess, reasons: dict[str, str]) -> None:
        if reasons != actor.held:
            actor.held = self.actors.update_for(actor).held = reasons

    # What it shows

    def _statuses(self, now: float) -> list[JobStatus]:
        live, found, backlogs = self.releases.live, dict[str, JobStatus](), self._backlogs()
        for name, pool in live.pools.items():
            old = [
                actor for release in self.releases.old if name in release.pools for actor in release.pools[name].actors
            ]
            for status in self.stats.statuses(pool, old, now, self._state_file.records, backlogs):
                self._sleepers.describe(status, now)
                found[status.name] = status
        for job in live.jobs:
            self._stored.describe(job, found[job.name])
        return [found[job.name] for job in live.jobs]

    def _warnings(self) -> list[str]:
        return self.connection.warnings + self._stored.warnings + self._queries.runs_that_stops_kill()

    def _report(self, now: float, *, leaving: bool = False) -> None:
        requests, self._gossip.requests, self._reported = self._gossip.requests, [], now
        queues = [job.queue for job in self.releases.live.app.jobs if job.queue]
        report = HostReport(
            id=self._id,
            instance=self._instance,
            host=self.host,
            pid=os.getpid(),
            leaving=leaving,
            store=self._holds.store,
            letter_store=self._stored.letter_store,
            orders=self._state_file.orders,
            answers=requests,
            warnings=self._warnings(),
        )
        if requests or leaving:
            report.jobs, report.records = self._statuses(now), self._state_file.records
            report.queues, report.former = queues, sorted(self._state_file.queues.difference(queues))
            report.census = replace(census, jobs={}) if (census := self._stored.census) else None
            report.specs = msgspec.Raw(msgspec.json.encode(self.releases.live.app.jobs))
            report.store_errors = self._store_errors.shown(now)
            report.probes = self.connection.probes
            report.peers = self._gossip.peers.known(now, self._instance)
            error = self.releases.error and f"the last reload failed: {self.releases.error}"
            report.problem = self.releases.delay or error
        self.connection.tell(report)

    def snapshot(self) -> Snapshot:
        now, releases = uptime(), self.releases
        jobs, by_job = self._statuses(now), self.stats.by_job
        notice = "stopping" if releases.stopping else "reloading" if releases.trial else releases.delay
        return Snapshot(
            app=self.app,
            broker=self.broker.label,
            broker_problem=self.broker.problem,
            hosts=1 + sum(peer.silent_for <= SILENT for peer in self._gossip.peers.known(now, self._instance)),
            dead_letters=self._stored.dead_letters(self.connection.counts.get(self._topology.dead.key)),
            notice=notice or (releases.error and f"reload failed: {releases.error}"),
            stalled=self.connection.stalled,
            census=self._stored.census,
            warnings=self._warnings(),
            jobs=jobs,
            counters={job.name: by_job[job.name].counters for job in jobs},
            recent={job.name: by_job[job.name].recent for job in jobs},
            tracebacks={job.name: by_job[job.name].traceback for job in jobs},
        )

    def close(self) -> None:
        self.stop(at_once=True)
        self._gossip.flush()
        self._queries.close()
        # The next supervisor frees their rows, and finds in the saved run log which runs had ended.
        self._list_actors()
        self._report(uptime(), leaving=True)
        self._state_file.flush()
        self._sleepers.close()
        self.connection.close()
        for release in self.releases.all():
            release.template.close()
        if self.broker.private:
            self.broker.private.leave()
