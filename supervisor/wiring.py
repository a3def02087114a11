"""Makes the parts of a supervisor, and connects them to each other. Add a new feature's object here."""

import os
import socket
from collections.abc import Callable
from functools import partial
from pathlib import Path

from actors.broker.connector import Connector
from actors.linux import uptime
from actors.messages.envelope import short_id
from actors.messages.topology import Topology
from actors.protocol.actor_messages import LogEntry
from actors.protocol.pipe import Wakeup
from actors.settings import Settings, state_folder
from supervisor.broker_watch.checks import BrokerChecks
from supervisor.broker_watch.watch import BrokerWatch
from supervisor.config import Config
from supervisor.fleet.connection import FleetConnection
from supervisor.fleet.gossip import Gossip
from supervisor.fleet.startup_wait import StartupWait
from supervisor.fleet.state_file import StateFile
from supervisor.history.service import History
from supervisor.inbox import Inbox
from supervisor.monitoring.pings import Pinger
from supervisor.monitoring.stats import HostStats
from supervisor.processes import launch
from supervisor.processes.actor_list import ActorList
from supervisor.processes.lender import Lender
from supervisor.processes.poller import Poller
from supervisor.processes.pool import Host
from supervisor.processes.releases import Release, Releases, Watcher
from supervisor.processes.template import Template
from supervisor.processes.template_messages import Exited, Forked, Suspended
from supervisor.redelivery.service import RedeliveryService
from supervisor.run_listing import RunListing
from supervisor.sleeping_jobs import SleepingJobs
from supervisor.store_watch.service import StoredWork
from supervisor.timing import Timing


class Parts:
    """Holds the object of each of the supervisor's features. Making it starts their threads.

    `template` must have loaded the app already.
    """

    def __init__(
        self,
        config: Config,
        id: str,
        template: Template,
        poller: Poller,
        wakeup: Wakeup,
        actor_list: ActorList,
        stats: HostStats,
        host: Host,
    ) -> None:
        self.config = config
        self.id = id
        self.poller = poller
        self.actor_list = actor_list
        self.stats = stats
        self.actors = host.actors
        self.say = host.say
        self.host_name = socket.gethostname()
        self.timing = Timing(uptime())
        self.inbox = Inbox(wakeup)
        self.waits_for_forks = False  # true while too many forks are pending to ask the template for another

        # `form_pools` refuses bad settings, so it comes before anything that writes a file or connects.
        first = self._release_of(template)
        first.form_pools(config.only, host)

        post = self.inbox.post
        self.app = first.app.name
        self.topology = Topology(self.app)
        self._settings = Settings.of(first.app)
        self.state_file = StateFile(state_folder(), self.app, post)
        private_broker = None
        if self._settings.broker is None:
            from supervisor.private_broker.broker import PrivateBroker  # optional: production never loads it

            private_broker = PrivateBroker(state_folder())
        self.connection = FleetConnection(self._connector("supervisor"), self.topology, id, self.host_name, post)
        self.broker_checks = BrokerChecks(self.connection, self.topology, id, self.host_name, post)
        self.broker = BrokerWatch(self.connection, self.broker_checks, private_broker, self.say)
        self.connection.start(self.broker_checks)
        self.broker_checks.start()

        self.redelivery = RedeliveryService(
            id, self.topology, self.connection, self.actors, self._run_log_path(), post, self.say
        )
        run_log = self.redelivery.run_log
        self.gossip = Gossip(
            id, self.topology, self.state_file, self.connection, stats, self.actors, run_log.note_exit, self.say
        )
        self.startup_wait = StartupWait(self.gossip.peers)
        self.history = History(first.app, state_folder(), config.only, self.host_name, post)
        self.stored_work = StoredWork(
            self.connection, self.actors, run_log, post, self._wake_sleeping_job, self.history.writer
        )
        watcher = Watcher() if config.reload else None
        self.releases = Releases(first, config.only, host, self._load_release, self.stored_work.objection_to, watcher)
        self.sleeping_jobs = SleepingJobs(
            self.releases, self.topology, self._connector("waker"), self._call_and_reconcile, self.say
        )
        self.stored_work.follow(first.app, first.jobs)
        self.pinger = Pinger(post)
        self.run_listing = RunListing(self.host_name, self.actors)
        self.lender = Lender(config.store_connections, post)

    def _connector(self, role: str) -> Connector:
        connector = Connector(self._settings)
        connector.name = f"{self.app} {role} on {self.host_name}, pid {os.getpid()}"
        return connector

    def _run_log_path(self) -> Path:
        return state_folder() / "runs" / f"{short_id(self.app, self.config.only)}.json"

    def _call_and_reconcile(self, function: Callable[[], None]) -> None:
        """Has the main loop call the function, and then reconcile. Any thread may call this."""

        def call() -> None:
            function()
            self.timing.reconcile_now()

        self.inbox.post(call)

    def _wake_sleeping_job(self, job: str) -> None:
        self.sleeping_jobs.request_wake(job, uptime())
        self.timing.reconcile_now()

    def _load_release(self) -> Release:
        """Starts a template process that imports the app's code as it is now."""

        def on_line(line: str) -> None:
            self.say(LogEntry("print", text=line))

        start = partial(launch.in_new_interpreter, self.config.folder)
        return self._release_of(Template(start, self.config.target, self.actor_list.descriptor, self.poller, on_line))

    def _release_of(self, template: Template) -> Release:
        template.on_news = self._on_template_news
        return Release(template, uptime())

    def _on_template_news(self, news: Forked | Exited | Suspended | None) -> None:
        """Handles a message from a template process. `news` is None if it has loaded the app, failed to, or died."""
        if self.waits_for_forks or not isinstance(news, Forked):
            self.timing.reconcile_now()
        if isinstance(news, Suspended):
            for each in self.actors:
                each.ping()
        elif isinstance(news, Forked) and (actor := self.actors.get(news.id)):
            actor.forked(news.pid)
        elif isinstance(news, Exited) and (actor := self.actors.get(news.id)):
            actor.exited = True
            actor.status = news.status
