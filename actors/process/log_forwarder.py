"""Sends the handlers' log records to the supervisor, with the job, id and attempt."""

import logging
import os
import sys

from actors.formats import LONGEST_LINE, LONGEST_TRACEBACK, clip
from actors.process.supervisor_pipe import SupervisorPipe
from actors.protocol.actor_messages import LogEntry
from actors.run import RUN


class LogForwarder(logging.Handler):
    def __init__(self, supervisor: SupervisorPipe) -> None:
        super().__init__()
        self._supervisor, self._pid = supervisor, os.getpid()

    def install(self) -> None:
        """Takes the place of the root logger's console handlers, whose lines would come twice."""
        root = logging.getLogger()
        if not root.handlers and root.level == logging.WARNING:
            root.setLevel(logging.INFO)
        for handler in list(root.handlers):
            if getattr(handler, "stream", None) in (sys.stdout, sys.stderr):
                root.removeHandler(handler)
        root.addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            if os.getpid() != self._pid:  # a handler's forked child has no heartbeats
                print(self.format(record), file=sys.stderr)
                return
            entry = LogEntry("log", self._supervisor.pool, clip(record.getMessage(), LONGEST_LINE), record.levelno)
            if record.exc_info:
                entry.traceback = clip(logging.Formatter().formatException(record.exc_info), LONGEST_TRACEBACK)
            if run := RUN.get():
                entry.job, entry.id, entry.attempt = run.name, run.id, run.attempt
            self._supervisor.say(entry)
        except Exception:
            self.handleError(record)
