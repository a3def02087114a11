"""One supervisor: each turn of its loop takes in what has happened, then compares what runs with what should."""

import logging
import os
import socket
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from actors.broker.connector import Line
from actors.broker.messages import short_id
from actors.broker.topology import Topology
from actors.process.linux import uptime
from actors.protocol.actor_messages import STARTING, Beat, Event
from actors.protocol.exit_reports import Verdict
from actors.protocol.fleet_messages import Ask, JobStatus, Report
from actors.protocol.orders import Order, Orders
from actors.protocol.pipe import Bell
from actors.protocol.queries import Done, Query, Reply
from actors.protocol.specs import Assignment
from actors.settings import Settings, state_folder
from supervisor.config import Config
from supervisor.fleet.broker_watch import BrokerWatch
from supervisor.fleet.connection import Heard, Wire
from supervisor.fleet.feed import FED
from supervisor.fleet.gossip import Hub
from supervisor.fleet.peers import REPORT_EVERY, SILENT
from supervisor.fleet.query_service import QueryService
from supervisor.fleet.state_file import Ledger
from supervisor.private_broker.broker import PrivateBroker
from supervisor.processes import launch
from supervisor.processes.actor_list import Roster
from supervisor.processes.actor_process import ActorProcess
from supervisor.processes.children import Poller
from supervisor.processes.liveness import Kill
from supervisor.processes.pool import Crew
from supervisor.processes.releases import Release, Releases, Watcher
from supervisor.processes.template import Template
from supervisor.processes.template_messages import ID_SIZE, Exited, Forked
from supervisor.stats import Board
from supervisor.view.logs import log
from supervisor.view.snapshot import Snapshot

TICK, CALM_TICK = 0.1, 1.0
_FORKS_AHEAD = 16


class Supervisor:
    def __init__(self, config: Config, id: str, template: Template, poller: Poller, bell: Bell, roster: Roster) -> None:
        self._config, self._id, self._poller, self._bell, self._roster = config, id, poller, bell, roster
        self.host = socket.gethostname()
        self._inbox = deque[Heard | Callable[[], None]]()
        self._actors: dict[str, ActorProcess] = {}
        self._unsettled = True  # something has happened that should not wait for the next tick
        self._ticked = self._reported = uptime()
        self._held: set[str] = set()
        self._pace = TICK
        self.board = Board()

        first = self._adopt(template)
        first.form_crews(config.only, self)
        self.app, settings = first.app.name, Settings(first.app.broker, first.app.store)
        self._topology = Topology(self.app)
        self._seat = short_id(self.host, str(state_folder()), config.only)
        self._ledger = Ledger(state_folder(), self.app, self._post)
        private = PrivateBroker(state_folder()) if settings.broker is None else None
        line = Line(settings)
        line.name = f"{self.app} supervisor on {self.host}, pid {os.getpid()}"
        self.wire = Wire(line, self._topology, id, self.host, self._post)
        self.broker = BrokerWatch(self.wire, private, self.say)
        self._queries = QueryService(id, self._topology, self.wire, self._actors, self._post, self.say)
        self._hub = Hub(id, self._topology, self._ledger, self.wire, self.board, self._queries, self.say)
        self.releases = Releases(first, config.only, self, self._load, Watcher() if config.reload else None)
        self._bury_orphans()

    # What happens

    def _post(self, item: Heard | Callable[[], None]) -> None:
        """From other threads."""
        self._inbox.append(item)
        if len(self._inbox) <= 1 or not len(self._inbox) % 100:
            self._bell.ring()

    def say(self, event: Event) -> None:
        event.at = event.at or time.time()
        log(event)
        self.board.note(event)
        if event.event in FED:
            self.wire.feed(event)

    def _load(self) -> Release:
        def on_line(line: str) -> None:
            self.say(Event("print", text=line))

        start = partial(launch.afresh, self._config.folder)
        return self._adopt(Template(start, self._config.target, self._roster.descriptor, self._poller, on_line))

    def _adopt(self, template: Template) -> Release:
        def on_news(news: Forked | Exited | None) -> None:
            self._unsettled = True
            if isinstance(news, Forked) and news.id in self._actors:
                self._actors[news.id].forked(news.pid)
            elif isinstance(news, Exited) and news.id in self._actors:
                self._actors[news.id].exited, self._actors[news.id].status = True, news.status

        template.on_news = on_news
        return Release(template, uptime())

    def _start_actor(self, release: Release, crew: Crew) -> bool:
        if sum(not actor.pid for actor in release.actors()) >= _FORKS_AHEAD:
            return False
        assignment = Assignment(
            id=os.urandom(ID_SIZE // 2).hex(),
            host=self.host,
            crew=crew.name,
            jobs=[job.name for job in crew.jobs],
            store=Settings(release.app.broker, release.app.store).store() if crew.keyed else "",
            lanes=crew.lanes,
        )

        def on_line(line: str) -> None:
            self.say(Event("print", crew.name, line))

        actor = ActorProcess(
            assignment,
            crew.jobs,
            release.template,
            self._poller,
            self._queries.memory,
            self._config.grace,
            self._on_beat,
            on_line,
        )
        crew.actors.append(actor)
        self._actors[actor.id] = actor
        self._hub.enlist(actor)
        self._roster.write(self._actors)
        return True

    def _on_beat(self, actor: ActorProcess, beat: Beat | None) -> None:
        self._unsettled |= beat is None or bool(self.releases.trial or actor.held)
        if beat is None:
            return
        if beat.leaving and actor.deadline is None:
            self.say(
                Event("retiring", actor.jobs[0].crew, f"actor {actor.pid} was signalled, and leaves after its runs")
            )
            actor.retire(self._config.grace)
            self._unsettled = True
        self._hub.note_store(beat.store)
        for pulse in beat.pulses:
            self._hub.note_pulse(pulse, own=True)
        self._queries.on_beat(actor, beat)
        for job, tally in beat.tallies.items():
            self.board.add(job, tally, uptime())
        for event in beat.events:
            if event.event == "crashed":
                actor.last_words = event.text
            if event.event != "reconnecting" or not self.wire.problem:  # an outage is reported once, not by each actor
                self.say(event)

    def actor_ended(self, actor: ActorProcess, verdict: Verdict, *, unasked: bool) -> None:
        del self._actors[actor.id]
        self._hub.discharge(actor)
        self._hub.note_verdict(verdict, own=True)
        self._roster.write(self._actors)
        for job in actor.jobs:
            self.board.entries[job.name].restarts += unasked

    def _bury_orphans(self) -> None:
        for id in self._roster.orphans():
            self._hub.note_verdict(Verdict(id=id, at=time.time(), cause="its supervisor was killed"), own=True)

    # What operators ask

    def order(self, job: str, what: Order) -> None:
        orders = self._ledger.orders.get(job, Orders()).then(what, time.time())
        self._hub.note_orders(job, orders)
        self.wire.tell(Ask("", {job: orders}))

    def reload(self) -> None:
        self.releases.wanted = self._unsettled = True

    def stop(self, *, at_once: bool) -> None:
        self.releases.stop(self._config.grace)
        if at_once:
            for actor in self._actors.values():
                actor.kill(Kill("shutdown", "stopped at once"))
        self._unsettled = True

    @property
    def has_stopped(self) -> bool:
        storing_letters = self._queries.postings.in_flight and not self.wire.problem
        return self.releases.stopping and not (self._actors or storing_letters)

    # The loop

    def turn(self, longest_wait: float) -> None:
        starting = self._held and not self.broker.ever_connected and not self.wire.trouble
        next_tick = min(self._ticked + min(self._pace, longest_wait), max(self._ticked + TICK, self._hub.next_reseed()))
        wait = 0 if self._unsettled else 0.01 if (self._hub.asks and not self.wire.problem) or starting else 1
        self._poller.wait(min(wait, min(next_tick, self._queries.wake) - uptime()))
        while self._inbox:
            item = self._inbox.popleft()
            if isinstance(item, Event):
                self.say(item)
            elif isinstance(item, Query | Reply | Done):
                self._queries.hear(item)
            elif callable(item):
                item()
            else:
                self._hub.hear(item)
        now = uptime()
        if tick := now >= next_tick:
            self._tick(now)
        if tick or self._unsettled or (self._held and not self.broker.ever_connected):
            self._unsettled = False
            self.broker.follow(now)
            self.releases.reconcile(now, self.wire.counts, self._start_actor)
            self._hold_jobs(now)
            calm = not (self._held or self.wire.problem or self._config.reload) and self.releases.are_calm
            self._pace = CALM_TICK if calm else TICK
        if now >= self._reported + (0.05 if self._hub.asks else REPORT_EVERY) and not self.wire.problem:
            self._report(now)
        self._hub.flush()
        self._queries.step()

    def _tick(self, now: float) -> None:
        if now > self._ticked + CALM_TICK + 1:
            for actor in self._actors.values():
                actor.excuse(now)
        self._hub.reseed(now)
        if int(now) != int(self._ticked):
            self._bury_orphans()
        self._ticked = now
        for release in self.releases.all():
            self._ledger.note_queues(job.queue for job in release.jobs if job.queue)
            for crew in release.crews.values():
                crew.watch(now)
        self.releases.watch_files()
        self.wire.to_count = self._queues_to_count()
        if not self.releases.stopping:
            self.broker.tend()

    def _queues_to_count(self) -> list[str]:
        """Only those whose backlog is shown here or scales a job. `status` counts for itself."""
        shown = bool(self._config.live_view or self._config.metrics)
        jobs = (job for crew in self.releases.live.crews.values() if shown or crew.scales for job in crew.jobs)
        return [job.queue for job in jobs if job.queue and job.kind != "loop"] + [self._topology.dead.key] * shown

    def _hold_jobs(self, now: float) -> None:
        live, trial = self.releases.live, self.releases.trial
        reasons = self._hub.reasons_to_hold(live.jobs, now)
        for actor in live.actors():
            self._hub.hold(actor, {job.name: reasons[job.name] for job in actor.jobs if job.name in reasons})
        for actor in trial.actors() if trial else ():
            self._hub.hold(actor, dict.fromkeys((job.name for job in actor.jobs), STARTING))
        for reason in set(reasons.values()) - self._held - {STARTING}:
            self.say(Event("store", text=f"keyed jobs wait: {reason}", level=logging.ERROR))
        self._held = set(reasons.values())

    # What it shows

    def _statuses(self, now: float) -> list[JobStatus]:
        live, found = self.releases.live, dict[str, JobStatus]()
        for name, crew in live.crews.items():
            old = [
                actor for release in self.releases.old if name in release.crews for actor in release.crews[name].actors
            ]
            for status in self.board.statuses(crew, old, now, self._ledger.records, self.wire.counts):
                found[status.name] = status
        return [found[job.name] for job in live.jobs]

    def _report(self, now: float, *, leaving: bool = False) -> None:
        asks, self._hub.asks, self._reported = self._hub.asks, [], now
        queues = [job.queue for job in self.releases.live.app.jobs if job.queue]
        report = Report(
            id=self._id,
            seat=self._seat,
            host=self.host,
            pid=os.getpid(),
            leaving=leaving,
            store=self._hub.store,
            orders=self._ledger.orders,
            answers=asks,
            stalled=self.wire.stalled,
        )
        if asks or leaving:
            report.jobs, report.records = self._statuses(now), self._ledger.records
            report.queues, report.former = queues, sorted(self._ledger.queues.difference(queues))
            report.peers = self._hub.peers.known(now, self._seat)
            report.problem = self.releases.error and f"the last reload failed: {self.releases.error}"
        self.wire.tell(report)

    def snapshot(self) -> Snapshot:
        now, releases = uptime(), self.releases
        jobs, entries = self._statuses(now), self.board.entries
        notice = "stopping" if releases.stopping else "reloading" if releases.trial else ""
        return Snapshot(
            app=self.app,
            broker=self.broker.label,
            broker_problem=self.broker.problem,
            hosts=1 + sum(peer.silent_for <= SILENT for peer in self._hub.peers.known(now, self._seat)),
            dead_letters=self.wire.counts.get(self._topology.dead.key),
            notice=notice or (releases.error and f"reload failed: {releases.error}"),
            stalled=self.wire.stalled,
            jobs=jobs,
            tallies={job.name: entries[job.name].tally for job in jobs},
            recent={job.name: entries[job.name].recent for job in jobs},
            tracebacks={job.name: entries[job.name].traceback for job in jobs},
        )

    def close(self) -> None:
        self.stop(at_once=True)
        self._hub.flush()
        self._queries.close()
        self._report(uptime(), leaving=True)
        self._ledger.flush()
        self.wire.close()
        for release in self.releases.all():
            release.template.close()
        if self.broker.private:
            self.broker.private.leave()
