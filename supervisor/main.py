"""Runs a supervisor as a process: its start, its signals, systemd, the live view and the metrics."""

import contextlib
import logging
import os
import resource
import signal
from typing import TYPE_CHECKING

from msgspec.structs import replace

from actors.durations import show
from actors.errors import UsageError
from actors.process import linux
from actors.process.linux import uptime
from actors.protocol.actor_messages import LogEntry
from actors.protocol.pipe import Wakeup
from actors.settings import state_folder
from supervisor.config import Config, find_job
from supervisor.processes import launch
from supervisor.processes.actor_list import ActorList
from supervisor.processes.poller import Poller
from supervisor.processes.template import Template
from supervisor.systemd import Notifier
from supervisor.view.logs import log
from supervisor.view.text import plural

if TYPE_CHECKING:
    from supervisor.supervisor import Supervisor
    from supervisor.view.live import LiveView
    from supervisor.view.metrics import Metrics

_ONE_SIGNAL = 0.05  # signals this close count as one, since `timeout` and `sudo` can deliver one twice


class Signals:
    """Signal handlers only wake the main loop, which then reads which signals came."""

    def __init__(self, poller: Poller) -> None:
        self.wakeup, self.stops, self.reload, self._last = Wakeup(), 0, False, 0.0
        signal.set_wakeup_fd(self.wakeup.writer.fileno(), warn_on_full_buffer=False)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)
        poller.watch(self.wakeup, self._read)

    def _read(self) -> None:
        for number in self.wakeup.signals():
            if number == signal.SIGHUP:
                self.reload = True
            elif uptime() > self._last + _ONE_SIGNAL:
                self.stop()

    def stop(self) -> None:
        self.stops, self._last = self.stops + 1, uptime()


def run(config: Config) -> int:
    with contextlib.suppress(ValueError, OSError):  # each actor takes a few descriptors
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(65536, hard)), hard))
    poller = Poller()
    signals = Signals(poller)
    with contextlib.ExitStack() as stack:
        if not (supervisor := _start(config, poller, signals, stack)):
            return 0
        metrics = view = None
        if config.metrics:
            from supervisor.view.metrics import Metrics

            metrics = Metrics(*config.metrics)
        if config.live_view:
            from supervisor.view.live import LiveView

            view = stack.enter_context(LiveView(poller.watch, poller.forget, supervisor.order, signals.stop))
        jobs = plural(len(supervisor.releases.live.jobs), "job")
        supervisor.say(LogEntry("starting", text=f"{supervisor.app}, with {jobs}, as pid {os.getpid()}"))
        if not linux.AVAILABLE:
            supervisor.say(LogEntry("starting", text=linux.LACKING, level=logging.WARNING))
        _serve(supervisor, config, signals, metrics, view)
    log(LogEntry("stopped", text=supervisor.app))
    return 0


def _start(config: Config, poller: Poller, signals: Signals, stack: contextlib.ExitStack) -> "Supervisor | None":
    """Loads the app in a template process. Gives None if a signal comes first."""
    id = os.urandom(8).hex()
    try:
        state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        actor_list = ActorList(state_folder() / "actors", id)
    except OSError as error:
        raise UsageError(
            f"Cannot write in the state folder {state_folder()}: {error.strerror}. Name another with --state-dir."
        ) from None
    stack.callback(actor_list.close)
    template = Template(
        launch.by_fork, config.target, actor_list.descriptor, poller, lambda line: log(LogEntry("print", text=line))
    )
    stack.callback(template.close)

    from supervisor.supervisor import Supervisor  # imported while the template imports the app

    while not (template.loaded or template.failed or signals.stops):
        poller.wait(1)
    if template.failed:
        raise UsageError(template.failed.error)
    if not template.loaded:
        return None
    if config.only is not None:
        config = replace(config, only=[find_job(name, template.loaded.app).name for name in config.only])
    supervisor = Supervisor(config, id, template, poller, signals.wakeup, actor_list)
    stack.callback(supervisor.close)
    return supervisor


def _serve(
    supervisor: "Supervisor", config: Config, signals: Signals, metrics: "Metrics | None", view: "LiveView | None"
) -> None:
    notifier, stops, shown = Notifier(), 0, 0.0
    while not supervisor.has_stopped:
        supervisor.turn(0.2 if view else 1)
        if signals.reload:
            signals.reload = False
            supervisor.reload()
        if stops != signals.stops:
            stops = signals.stops
            gently = f"runs have {show(config.grace)} to finish; signal again to stop at once"
            supervisor.say(LogEntry("stopping", text="at once" if stops > 1 else gently))
            supervisor.stop(at_once=stops > 1)
        if stops or supervisor.broker.has_answered:
            notifier.enter("STOPPING" if stops else "RELOADING" if supervisor.releases.trial else "READY")
        if (notifier.wanted or metrics) and uptime() >= shown + 0.9:
            snapshot, shown = supervisor.snapshot(), uptime()
            notifier.send(WATCHDOG=1, STATUS=snapshot.summary())
            if metrics:
                metrics.snapshot = snapshot
        if view and view.due:
            view.draw(supervisor.snapshot())
