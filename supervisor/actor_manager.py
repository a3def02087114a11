"""Handles each actor's start, heartbeats and end, and passes them on to the supervisor's other parts."""

import logging
import math
import os
import time

from msgspec.structs import replace

from actors.errors import UsageError
from actors.linux import uptime
from actors.protocol.actor_messages import STARTING, Heartbeat, LogEntry
from actors.protocol.exit_reports import ExitReport
from actors.protocol.specs import Assignment
from actors.settings import Settings
from supervisor.processes import host_limits
from supervisor.processes.actor_process import ActorProcess
from supervisor.processes.pool import ActorPool
from supervisor.processes.releases import Release
from supervisor.processes.template_messages import ID_SIZE
from supervisor.wiring import Parts

_MOST_PENDING_FORKS = 16
_REPEAT_ERROR_AFTER = 60.0


class ActorManager:
    def __init__(self, parts: Parts) -> None:
        self.hold_reasons: set[str] = set()  # why jobs are held back now. Empty if none is
        self._parts = parts
        self._file_limit_logged_at = -math.inf

    # Starting

    def start_actor(self, release: Release, pool: ActorPool) -> bool:
        """Starts one actor in the pool. Returns False, without starting it, if no more can start for now."""
        parts = self._parts
        pending_forks = sum(not actor.pid for actor in release.actors())
        parts.waits_for_forks = pending_forks >= _MOST_PENDING_FORKS
        if parts.waits_for_forks:
            return False
        try:
            host_limits.allow_files_for(len(parts.actors) + 1, release.jobs)
        except UsageError as error:
            self._log_file_limit(error)
            return False
        actor = self._fork(release, pool)
        parts.actors.add(actor, pool)
        self.write_actor_list()
        parts.gossip.welcome(actor)
        parts.actors.update_for(actor).unrun = parts.sleeping_jobs.take_unrun(actor.job_names)
        return True

    def _fork(self, release: Release, pool: ActorPool) -> ActorProcess:
        parts = self._parts
        assignment = Assignment(
            id=os.urandom(ID_SIZE // 2).hex(),
            flags=release.flags,
            host=parts.host_name,
            pool=pool.name,
            jobs=[job.name for job in pool.jobs],
            store=Settings.of(release.app).store() if pool.keyed else "",
            concurrency=pool.concurrency,
        )

        def on_line(line: str) -> None:
            self._log(actor, LogEntry("print", pool.name, line))

        actor = ActorProcess(
            assignment,
            pool.jobs,
            release.template,
            parts.poller,
            parts.redelivery.query_table_descriptor,
            parts.lender.start_for(release.app),
            parts.config.grace,
            self._on_heartbeat,
            on_line,
        )
        return actor

    def _log_file_limit(self, error: UsageError) -> None:
        if uptime() > self._file_limit_logged_at + _REPEAT_ERROR_AFTER:
            self._file_limit_logged_at = uptime()
            self._parts.say(LogEntry("refused", text=f"no more actors can start: {error}", level=logging.ERROR))

    # Holding jobs back: their actors run, but take no work yet

    def reasons_to_hold(self, now: float) -> dict[str, str]:
        """Maps the name of each job that may not take work yet to the reason."""
        parts = self._parts
        live = parts.releases.live
        connection = parts.connection
        # A job that needs the store (`keyed`) waits until an actor has reported which store this host uses. A sleeping
        # job has no actor and would wait for ever, so it is exempt from that wait.
        jobs = [
            replace(job, keyed=False)
            if job.keyed and not (parts.startup_wait.store or live.pools[job.pool].is_awake)
            else job
            for job in live.jobs
        ]
        return parts.startup_wait.reasons(
            jobs,
            now,
            broker_is_down=bool(connection.trouble and not connection.current),
            has_peers=bool(connection.has_peers),
            orders_unread=connection.had_orders and not parts.gossip.has_heard_orders,
        )

    def hold_jobs(self, reasons: dict[str, str]) -> None:
        """Tells each actor which of its jobs must not take work yet.

        During a reload, the actors of the new code (`releases.trial`) take no work until the reload has succeeded.
        """
        releases = self._parts.releases
        for actor in releases.live.actors():
            self._hold(actor, {job.name: reasons[job.name] for job in actor.jobs if job.name in reasons})
        for actor in releases.trial.actors() if releases.trial else ():
            self._hold(actor, {job.name: STARTING for job in actor.jobs})
        for reason in set(reasons.values()) - self.hold_reasons - {STARTING}:
            self._parts.say(LogEntry("store", text=f"keyed jobs wait: {reason}", level=logging.ERROR))
        self.hold_reasons = set(reasons.values())

    def _hold(self, actor: ActorProcess, reasons: dict[str, str]) -> None:
        if reasons != actor.held:
            actor.held = reasons
            self._parts.actors.update_for(actor).held = reasons

    # Heartbeats

    def _on_heartbeat(self, actor: ActorProcess, heartbeat: Heartbeat | None) -> None:
        """Passes on what an actor's heartbeat reports. `heartbeat` is None if the actor's pipe has closed."""
        parts = self._parts
        if heartbeat is None or parts.releases.trial or actor.held:
            parts.timing.reconcile_now()
        if heartbeat is None:
            return
        if heartbeat.leaving and actor.deadline is None:
            self._retire_signalled(actor)
        if parts.startup_wait.note_store(heartbeat.store, time.time(), uptime()):
            parts.gossip.request_report()
        for job_state in heartbeat.job_states:
            parts.gossip.note_job_state(job_state, own=True)
        if heartbeat.job_states:
            parts.sleeping_jobs.give_back(uptime())
        parts.redelivery.on_heartbeat(actor, heartbeat)
        if heartbeat.run_details:
            parts.run_listing.hear(actor.id, heartbeat.run_details)
        if heartbeat.wake:
            parts.stored_work.wake_everywhere(heartbeat.wake)
        if heartbeat.settled:
            parts.stored_work.settle(heartbeat.settled)
        for ping in heartbeat.monitor_pings:
            parts.pinger.send(ping)
        parts.history.collect(actor)
        for job, counters in heartbeat.counters.items():
            parts.stats.add(job, counters, uptime())
        for entry in heartbeat.log_entries:
            self._log(actor, entry)

    def _retire_signalled(self, actor: ActorProcess) -> None:
        text = f"actor {actor.pid} was signalled, and leaves after its runs"
        self._parts.say(LogEntry("retiring", actor.jobs[0].pool, text))
        actor.stop(self._parts.config.grace)
        self._parts.timing.reconcile_now()

    def _log(self, actor: ActorProcess, entry: LogEntry) -> None:
        if entry.kind in ("log", "print"):
            actor.last_lines.append(entry)
        if entry.kind == "crashed":
            actor.start_error = entry.text
        if entry.kind == "reconnecting" and self._parts.connection.problem:
            return  # the supervisor has logged the outage, so each actor need not
        self._parts.say(entry)

    # Ending

    def actor_ended(self, actor: ActorProcess, exit_report: ExitReport, *, unexpected: bool) -> None:
        parts = self._parts
        parts.redelivery.forget_actor(actor.id)
        parts.gossip.note_exit_report(exit_report, own=True)
        parts.stored_work.release(actor, exit_report)
        parts.history.actor_ended(actor, exit_report, unexpected=unexpected)
        self.write_actor_list()
        for job in actor.jobs:
            parts.stats.by_job[job.name].restarts += unexpected
            parts.stats.by_job[job.name].retired_for_memory += actor.has_outgrown

    def report_orphans(self) -> None:
        """Announces the deaths of actors whose supervisor was killed, so that nobody waits for their leases to end."""
        orphans = self._parts.actor_list.take_orphans()
        for id in orphans:
            exit_report = ExitReport(id=id, at=time.time(), cause="its supervisor was killed")
            self._parts.gossip.note_exit_report(exit_report, own=True)
            self._parts.stored_work.release_orphan(id)
        if orphans:
            text = "an earlier supervisor on this host was killed, so history may lack its last entries"
            self._parts.history.note(LogEntry("died", text=text, at=time.time()))
            self.write_actor_list()

    def write_actor_list(self) -> None:
        """Saves the list of this host's actors in the state folder.

        A dead actor stays listed until its rows in the store are free, so that the next supervisor can free them.
        """
        alive = [actor.id for actor in self._parts.actors]
        self._parts.actor_list.write([*alive, *self._parts.stored_work.unreleased])
