"""Runs a supervisor as a process: its start, its signals, systemd, the live view and the metrics."""

import contextlib
import logging
import os
import signal
import threading
import traceback
from typing import TYPE_CHECKING

from msgspec.structs import replace

from actors import linux
from actors.durations import show
from actors.errors import PerennialError, UsageError
from actors.linux import uptime
from actors.protocol.actor_messages import LogEntry
from actors.protocol.pipe import Wakeup
from actors.settings import state_folder
from supervisor.config import Config, chosen_by_only
from supervisor.monitoring import logs, output_thread
from supervisor.monitoring.logs import log
from supervisor.monitoring.systemd import Notifier
from supervisor.processes import host_limits, launch
from supervisor.processes.actor_list import ActorList
from supervisor.processes.poller import Poller
from supervisor.processes.template import Template
from supervisor.text import plural

if TYPE_CHECKING:
    from supervisor.admin.admin import Admin
    from supervisor.monitoring.server import MonitoringServer
    from supervisor.supervisor import Supervisor
    from supervisor.terminal.live import LiveView
    from supervisor.web.child import WebChild

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_ONE_SIGNAL = 0.05  # stop signals within this many seconds count as one, since `timeout` and `sudo` can send two


class Signals:
    """Records requests to stop or reload. The handlers only wake the main loop, which then reads which signals came."""

    def __init__(self, poller: Poller) -> None:
        self.wakeup = Wakeup()
        self.stops = 0  # how often we have been asked to stop
        self.reload = False
        self._last_stop = 0.0
        signal.set_wakeup_fd(self.wakeup.writer.fileno(), warn_on_full_buffer=False)
        for number in _SIGNALS:
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)  # `__main__` has blocked them until now
        poller.watch(self.wakeup, self._read)

    def close(self) -> None:
        """Ignores the signals from now on. Python removes its handlers as it exits, and a late signal would kill us."""
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)

    def _read(self) -> None:
        for number in self.wakeup.take_signals():
            if number == signal.SIGHUP:
                self.reload = True
            elif uptime() > self._last_stop + _ONE_SIGNAL:
                self.stop()

    def stop(self) -> None:
        self.stops += 1
        self._last_stop = uptime()


def _exit_if_a_thread_fails(poller: Poller) -> None:
    """Makes the main loop raise if a thread dies of an exception, so that the supervisor can be restarted.

    Without that thread, the supervisor would look alive but do only part of its work.
    """
    wakeup = Wakeup()
    failures: list[str] = []

    def on_failure(failure: threading.ExceptHookArgs) -> None:
        name = failure.thread.name if failure.thread else ""
        trace = traceback.format_exception(failure.exc_value)
        text = f"the supervisor's {name} thread failed with {failure.exc_value!r}"
        log(LogEntry("crashed", text=text, level=logging.CRITICAL, traceback="".join(trace)))
        if not name.startswith("pika"):  # pika's threads end with their connection, which is then replaced
            failures.append(text)
            wakeup.wake()

    def end() -> None:
        raise PerennialError(f"Stopped, because {failures[0]}. Start it again, and please report this.")

    threading.excepthook = on_failure
    poller.watch(wakeup, end)


def run(config: Config) -> int:
    host_limits.raise_file_limit()
    poller = Poller()
    signals = Signals(poller)
    with contextlib.ExitStack() as stack:
        stack.callback(signals.close)
        id = os.urandom(8).hex()
        actor_list, template = _fork_template(config, id, poller, stack)
        output = output_thread.install()
        _exit_if_a_thread_fails(poller)

        # This import is slow. After the fork, it runs while the template imports the app, and the actors do not inherit
        # it.
        from supervisor.supervisor import Supervisor

        while not (template.loaded or template.failed or signals.stops):
            poller.wait(1)
        if template.failed:
            raise UsageError(template.failed.error)
        if not template.loaded:
            return 0
        if config.only is not None:
            config = replace(config, only=chosen_by_only(config.only, template.loaded.app))
        supervisor = Supervisor(config, id, template, poller, signals.wakeup, actor_list)
        stack.callback(supervisor.close)
        admin = server = view = web = None
        if config.web:
            from supervisor.web.child import WebChild  # needed only with --web
            from supervisor.web.options import WebOptions

            web = WebChild(WebOptions(*config.web, config.is_web_read_only), template.loaded.app, poller)
            stack.callback(web.close)
        if config.metrics or config.live_view:
            from supervisor.admin.admin import Admin  # heavy, and needed only by these two

            admin = stack.enter_context(Admin(template.loaded.app))
        if admin and config.metrics:
            from supervisor.monitoring.server import MonitoringServer  # heavy: prometheus_client

            server = MonitoringServer(*config.metrics, admin.status)
        if admin and config.live_view:
            from supervisor.terminal.live import LiveView  # heavy: rich

            view = LiveView(output, poller.watch, poller.forget, supervisor.order, signals.stop, admin)
            stack.enter_context(view)
        jobs = plural(len(supervisor.parts.releases.live.jobs), "job")
        supervisor.say(LogEntry("starting", text=f"{supervisor.parts.app}, with {jobs}, as pid {os.getpid()}"))
        if not linux.AVAILABLE:
            supervisor.say(LogEntry("starting", text=linux.LACKING, level=logging.WARNING))
        _serve(supervisor, config, signals, admin, server, view, web)
    log(LogEntry("stopped", text=supervisor.parts.app))
    return 0


def _fork_template(config: Config, id: str, poller: Poller, stack: contextlib.ExitStack) -> tuple[ActorList, Template]:
    """Forks the template process, which imports the app and later forks the actors.

    Call it before any thread is started, since a fork would copy the locks that the thread holds.
    """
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
    return actor_list, template


def _serve(
    supervisor: "Supervisor",
    config: Config,
    signals: Signals,
    admin: "Admin | None",
    server: "MonitoringServer | None",
    view: "LiveView | None",
    web: "WebChild | None",
) -> None:
    notifier = Notifier()
    stops = 0
    shown_at = 0.0
    while not supervisor.has_stopped:
        supervisor.step(longest_wait=0.2 if view else 1)
        logs.OUTPUT.report_dropped()
        if signals.reload:
            signals.reload = False
            supervisor.reload()
        if stops != signals.stops:
            stops = signals.stops
            gently = f"runs have {show(config.grace)} to finish; signal again to stop at once"
            supervisor.say(LogEntry("stopping", text="at once" if stops > 1 else gently))
            supervisor.stop(at_once=stops > 1)
        if stops:
            notifier.enter("STOPPING")
        elif supervisor.parts.broker.has_answered:
            notifier.enter("RELOADING" if supervisor.parts.releases.trial else "READY")
        if admin:
            admin.access.follow(supervisor.parts.releases.live.app)
        if (notifier.wanted or server) and uptime() >= shown_at + 0.9:
            snapshot = supervisor.reports.snapshot()
            shown_at = uptime()
            notifier.send(WATCHDOG=1, STATUS=snapshot.summary())
            if server:
                server.show(snapshot)
        if web and not stops:
            web.keep_running()
        if view and view.due:
            snapshot = supervisor.reports.snapshot()
            view.draw(replace(snapshot, notice=snapshot.notice or f"web view: {web.link()}") if web else snapshot)
