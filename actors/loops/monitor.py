"""Tells a loop's `monitor=` that a slot has started or ended."""

import logging
from typing import Any

from actors.jobs import Loop
from actors.process.supervisor_pipe import SupervisorPipe
from actors.protocol.actor_messages import LogEntry, MonitorPing
from actors.scheduling.monitors import SentryMonitor, SlotEvent, UrlMonitor
from actors.telemetry.runs import check_in
from actors.telemetry.sdks import sentry_is_set_up


class SlotMonitor:
    def __init__(self, loop: Loop[Any, Any], supervisor: SupervisorPipe) -> None:
        self._loop = loop
        self._supervisor = supervisor
        self._has_warned = False

    def tell(self, event: SlotEvent, run_id: str) -> None:
        """`run_id` is the same for all of a slot's attempts, on every host."""
        name = self._loop.name
        match self._loop.monitor:
            case UrlMonitor() as monitor:
                self._supervisor.ping_monitor(MonitorPing(name, monitor.url_for(event)))
            case SentryMonitor() as monitor if sentry_is_set_up():
                check_in(monitor, event, run_id)
            case SentryMonitor() if not self._has_warned:
                self._has_warned = True
                text = "has monitor='sentry', but Sentry is not set up. Call sentry_sdk.init() in the app"
                self._supervisor.say(LogEntry("monitor", name, text, logging.WARNING))
