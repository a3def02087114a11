"""What a supervisor says of itself: reports for other hosts and commands, and snapshots for the view and metrics."""

import os

import msgspec
from msgspec.structs import replace

from actors.linux import uptime
from actors.messages.envelope import short_id
from actors.protocol.fleet_messages import HostReport, JobStatus, Peer
from actors.protocol.runs_under_way import HostRuns
from actors.settings import state_folder
from supervisor.fleet.peers import REPORT_EVERY, SILENT
from supervisor.monitoring.snapshot import Snapshot
from supervisor.wiring import Parts

_BETWEEN_ANSWERS = 0.05  # status requests that come faster than this share one report


class Reports:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._sent_at = uptime()
        # Unlike the supervisor's id, this stays the same after a restart.
        self._instance = short_id(parts.host_name, str(state_folder()), parts.config.only)

    def is_due(self, now: float) -> bool:
        is_urgent = self._parts.gossip.is_report_requested or self._parts.history.has_much_to_share
        interval = _BETWEEN_ANSWERS if is_urgent else REPORT_EVERY
        return now >= self._sent_at + interval and not self._parts.connection.problem

    def send(self, now: float, *, leaving: bool = False) -> None:
        """Sends this host's report to all supervisors and commands that listen.

        Details, such as each job's status, are added only if someone has asked for them, or if we are `leaving`.
        """
        self._sent_at = now
        report = self._report(self._parts.gossip.take_requests())
        report.leaving = leaving
        if report.answers or leaving:
            self._add_details(report, now)
        self._parts.connection.tell(report)

    def send_runs(self, request: str, runs: HostRuns) -> None:
        """Answers a request for the runs under way."""
        report = self._report([request])
        report.runs = runs
        report.peers = self._peers(uptime())
        self._parts.connection.tell(report)

    def _report(self, answers: list[str]) -> HostReport:
        parts = self._parts
        return HostReport(
            id=parts.id,
            instance=self._instance,
            host=parts.host_name,
            pid=os.getpid(),
            store=parts.startup_wait.store,
            letter_store=parts.stored_work.letter_store,
            orders=parts.state_file.orders,
            answers=answers,
            warnings=self._warnings(),
            history=parts.history.take_shared(),
        )

    def _peers(self, now: float) -> list[Peer]:
        self._parts.gossip.peers.forget_gone(now, self._instance)
        return self._parts.gossip.peers.known(now)

    def _add_details(self, report: HostReport, now: float) -> None:
        parts = self._parts
        releases = self._parts.releases
        report.jobs = self._job_statuses(now)
        report.records = parts.state_file.records
        report.queues = [job.queue for job in releases.live.app.jobs if job.queue]
        report.former = sorted(parts.state_file.queues.difference(report.queues))
        if counts := parts.stored_work.counts:
            report.store_counts = replace(counts, jobs={})  # each job's counts are in its status already
        report.specs = msgspec.Raw(msgspec.json.encode(releases.live.app.jobs))
        report.store_errors = parts.stats.store_errors.shown(now)
        report.probes = parts.broker_checks.probes_in_flight
        report.peers = self._peers(now)
        if releases.delay:
            report.problem = releases.delay
        elif releases.error:
            report.problem = f"the last reload failed: {releases.error}"

    def snapshot(self) -> Snapshot:
        parts = self._parts
        now = uptime()
        jobs = self._job_statuses(now)
        stats = {job.name: parts.stats.by_job[job.name] for job in jobs}
        live_peers = sum(peer.silent_for <= SILENT for peer in self._peers(now))
        letters_in_queue = parts.broker_checks.queue_lengths.get(parts.topology.dead.key)
        return Snapshot(
            app=parts.app,
            broker=parts.broker.label,
            broker_problem=parts.broker.problem,
            hosts=1 + live_peers,
            dead_letters=parts.stored_work.dead_letters(letters_in_queue),
            is_stopping=parts.releases.stopping,
            notice=self._notice(),
            stalled=parts.broker_checks.stalled_queues,
            store_counts=parts.stored_work.counts,
            warnings=self._warnings(),
            declared=parts.releases.live.app.jobs,
            jobs=jobs,
            counters={name: each.counters for name, each in stats.items()},
            recent={name: each.recent for name, each in stats.items()},
            tracebacks={name: each.traceback for name, each in stats.items()},
        )

    def _notice(self) -> str:
        releases = self._parts.releases
        if releases.stopping:
            return "stopping"
        if releases.trial:
            return "reloading"
        if releases.delay:
            return releases.delay
        return f"reload failed: {releases.error}" if releases.error else ""

    def _job_statuses(self, now: float) -> list[JobStatus]:
        """Returns each job's status, in the order in which the app declares the jobs."""
        parts = self._parts
        releases = self._parts.releases
        backlogs = parts.stored_work.backlogs(releases.live.jobs, parts.broker_checks.queue_lengths)
        statuses: dict[str, JobStatus] = {}
        for name, pool in releases.live.pools.items():
            old_pools = [release.pools[name] for release in releases.old if name in release.pools]
            old_actors = [actor for old_pool in old_pools for actor in old_pool.actors]
            for status in parts.stats.statuses(pool, old_actors, now, parts.state_file.records, backlogs):
                parts.sleeping_jobs.complete_status(status, now)
                statuses[status.name] = status
        for job in releases.live.jobs:
            parts.stored_work.complete_status(job, statuses[job.name])
        return [statuses[job.name] for job in releases.live.jobs]

    def _warnings(self) -> list[str]:
        parts = self._parts
        of_history = [warning] if (warning := parts.history.writer.warning) and not parts.stored_work.is_away else []
        return [*parts.broker_checks.warnings, *parts.stored_work.warnings, *parts.redelivery.warnings, *of_history]
