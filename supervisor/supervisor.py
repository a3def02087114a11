"""The main loop. Each step takes in what has happened, and then compares the actors that run with those that should."""

import math
import time

from actors.linux import uptime
from actors.protocol.actor_messages import LogEntry
from actors.protocol.exit_reports import ExitReport
from actors.protocol.fleet_messages import HostReport, StatusRequest, Wake
from actors.protocol.orders import Order
from actors.protocol.pipe import Wakeup
from actors.protocol.queries import Done, Query, Reply
from supervisor.actor_manager import ActorManager
from supervisor.config import Config
from supervisor.fleet import app_file
from supervisor.fleet.feed import EVENT_KINDS
from supervisor.inbox import Item
from supervisor.monitoring.logs import log
from supervisor.monitoring.stats import HostStats
from supervisor.processes.actor_index import ActorIndex
from supervisor.processes.actor_list import ActorList
from supervisor.processes.actor_process import ActorProcess
from supervisor.processes.liveness import Kill
from supervisor.processes.poller import Poller
from supervisor.processes.pool import ActorPool
from supervisor.processes.template import Template
from supervisor.reports import Reports
from supervisor.wiring import Parts

# After its last actor has gone, a stop waits this long for dead letters and store writes to be confirmed. Whatever is
# not confirmed by then is done again later, by this host or by another.
_WAIT_FOR_LAST_WRITES = 5.0


class Supervisor:
    def __init__(
        self, config: Config, id: str, template: Template, poller: Poller, wakeup: Wakeup, actor_list: ActorList
    ) -> None:
        self.actors = ActorIndex()
        self.max_actors = config.max_actors
        self._stats = HostStats()
        self.parts = Parts(config, id, template, poller, wakeup, actor_list, self._stats, host=self)
        self.reports = Reports(self.parts)
        self._manager = ActorManager(self.parts)
        self._paused_jobs: set[str] = set()
        self._pools_with_actors: list[ActorPool] = []
        self._last_actor_left_at = math.inf  # when the last actor exited, during a stop
        self._saved_app = self.parts.releases.live.app
        app_file.save(self._saved_app)
        self._manager.report_orphans()

    # Called by the objects in `Parts`

    def say(self, entry: LogEntry) -> None:
        """Logs the entry, notes it for `status`, and publishes it in the lifecycle feed if it belongs there."""
        entry.at = entry.at or time.time()
        log(entry)
        self._stats.note(entry, uptime())
        if entry.for_history:
            self.parts.history.note(entry)
        if entry.kind in EVENT_KINDS:
            self.parts.connection.publish_to_feed(entry)

    def actor_ended(self, actor: ActorProcess, exit_report: ExitReport, *, unexpected: bool) -> None:
        self._manager.actor_ended(actor, exit_report, unexpected=unexpected)

    # For operators: signals, and the keys of the live view

    def order(self, job: str, what: Order) -> None:
        self.parts.gossip.give_order(job, what, time.time())

    def reload(self) -> None:
        self.parts.releases.wanted = True
        self.parts.timing.reconcile_now()

    def stop(self, *, at_once: bool) -> None:
        self.parts.releases.stop(self.parts.config.grace)
        if at_once:
            for actor in self.actors:
                actor.kill(Kill("shutdown", "stopped at once"))
        self.parts.timing.reconcile_now()

    @property
    def has_stopped(self) -> bool:
        if self._last_actor_left_at == math.inf:
            return False
        parts = self.parts
        is_publishing_letters = parts.redelivery.has_unconfirmed_letters and not parts.connection.problem
        is_writing_history = not (parts.history.writer.is_settled or parts.stored_work.is_away)
        is_done = parts.stored_work.is_settled and not (is_publishing_letters or is_writing_history)
        return is_done or uptime() > self._last_actor_left_at + _WAIT_FOR_LAST_WRITES

    # The loop

    def step(self, longest_wait: float) -> None:
        parts = self.parts
        next_tick = parts.timing.next_tick(longest_wait, parts.gossip.next_reseed())
        self._wait(next_tick)
        for item in parts.inbox.take_all():
            self._handle(item)
        now = uptime()
        has_ticked = now >= next_tick
        if has_ticked:
            self._tick(now)
        self._follow_pauses()
        if self._is_starting_up or parts.timing.must_reconcile(now, has_ticked=has_ticked):
            self._reconcile(now)
        if self.reports.is_due(now):
            self.reports.send(now)
        parts.run_listing.answer(now, self.reports.send_runs)
        parts.gossip.flush()
        parts.redelivery.step()
        self.actors.send_updates(now)
        if parts.releases.stopping and not self.actors:
            parts.history.leave()
            parts.stored_work.leave()
            self._last_actor_left_at = min(self._last_actor_left_at, uptime())

    @property
    def _is_starting_up(self) -> bool:
        """Whether jobs are held back, and the broker has never answered yet."""
        return bool(self._manager.hold_reasons) and not self.parts.broker.ever_connected

    def _wait(self, next_tick: float) -> None:
        """Sleeps until something is due. The poller reads what arrives meanwhile, such as actors' heartbeats."""
        parts = self.parts
        expects_connection = self._is_starting_up and not parts.connection.trouble
        owes_report = parts.gossip.is_report_requested and not parts.connection.problem
        deadline = min(
            next_tick, parts.inbox.next_batch, parts.redelivery.wake, parts.run_listing.wake, self.actors.next_batch
        )
        parts.poller.wait(parts.timing.wait(uptime(), deadline, is_polling=expects_connection or owes_report))

    def _handle(self, item: Item) -> None:
        parts = self.parts
        if isinstance(item, LogEntry):
            self.say(item)
        elif isinstance(item, Query | Reply | Done):
            parts.redelivery.hear(item)
        elif isinstance(item, Wake):
            parts.stored_work.wake(item.jobs)
        elif isinstance(item, StatusRequest) and item.runs:
            parts.run_listing.begin(item.id, item.runs, uptime())
        elif callable(item):
            item()
        else:
            parts.gossip.hear(item)
            if isinstance(item, HostReport) and item.id != parts.id:
                parts.redelivery.hear_of_peer(item)
                parts.history.hear(item.history)
                parts.timing.reconcile_at_next_tick()  # if that host uses another store, our jobs may have to wait

    def _follow_pauses(self) -> None:
        paused = {job for job, orders in self.parts.state_file.orders.items() if orders.paused}
        if paused != self._paused_jobs:
            self._paused_jobs = paused
            self.parts.timing.reconcile_now()

    def _tick(self, now: float) -> None:
        """Runs the checks that depend on time passing: timeouts, silent actors, overdue timers and changed files."""
        parts = self.parts
        timing = self.parts.timing
        if timing.was_paused(now):
            for actor in self.actors:
                actor.forgive_silence(now)
        parts.gossip.reseed(now)
        is_new_second = int(now) != int(timing.last_tick)
        if is_new_second:
            self._manager.report_orphans()
        timing.last_tick = now
        for pool in self._pools_with_actors:
            pool.watch(now)
        if parts.connection.problem or any(actor.retiring for actor in self.actors):
            timing.reconcile_at_next_tick()
        parts.releases.watch_files()
        if parts.stored_work.follow_peers(parts.gossip.peers, now):
            parts.gossip.request_report()
        if not parts.releases.stopping:
            parts.broker.keep_private_broker_running()

    def _reconcile(self, now: float) -> None:
        """Reaps dead actors, advances a reload, wakes sleeping jobs, and starts or retires actors."""
        parts = self.parts
        releases = self.parts.releases
        parts.timing.begin_reconciling()
        parts.broker.log_changes(now)
        releases.reconcile(now)
        if parts.connection.current:
            parts.startup_wait.note_connected(now)
        reasons = self._manager.reasons_to_hold(now)
        parts.sleeping_jobs.step(now, self._paused_jobs, reasons)
        backlogs = parts.stored_work.backlogs(releases.live.jobs, parts.broker_checks.queue_lengths)
        releases.start_or_retire(now, backlogs, self._manager.start_actor)
        self._manager.hold_jobs(reasons)
        self._pools_with_actors = [pool for release in releases.all() for pool in release.pools.values() if pool.actors]
        self._follow_releases()
        is_waiting = self._manager.hold_reasons or parts.connection.problem or parts.config.reload
        is_steady = not is_waiting and releases.are_steady and parts.sleeping_jobs.is_steady
        parts.timing.end_reconciling(now, is_steady=is_steady, deadline=parts.sleeping_jobs.wake)

    def _follow_releases(self) -> None:
        """Tells the parts which jobs and queues the app has, since a reload can change them."""
        parts = self.parts
        live = self.parts.releases.live
        parts.state_file.note_queues(job.queue for release in parts.releases.all() for job in release.jobs if job.queue)
        parts.broker_checks.queues_to_count = self._queues_to_count()
        parts.broker_checks.task_queues = {job.queue: job.name for job in live.jobs if job.queue and job.kind != "loop"}
        parts.stored_work.follow(live.app, live.jobs)
        parts.history.follow(live.app, has_store=parts.stored_work.has_store)
        if self._saved_app is not live.app:
            self._saved_app = live.app
            app_file.save(live.app)

    def _queues_to_count(self) -> list[str]:
        """The queues whose length this host needs, for the live view, for metrics or to scale a pool.

        The `status` command does its own counting.
        """
        parts = self.parts
        is_shown = bool(parts.config.live_view or parts.config.metrics)
        pools = [pool for pool in parts.releases.live.pools.values() if is_shown or pool.scales]
        queues = [job.queue for pool in pools for job in pool.jobs if job.queue and job.kind != "loop"]
        return [*queues, parts.topology.dead.key] if is_shown else queues

    def close(self) -> None:
        parts = self.parts
        self.stop(at_once=True)
        parts.gossip.flush()
        parts.redelivery.close()
        parts.history.close()
        self._manager.write_actor_list()
        self.reports.send(uptime(), leaving=True)
        parts.state_file.flush()
        parts.sleeping_jobs.close()
        parts.connection.close()
        for release in parts.releases.all():
            release.template.close()
        parts.pinger.close()
        parts.broker.leave_private_broker()
