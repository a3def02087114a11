"""Sends the supervisor what the app's log handlers would write to the console, with the job, id and attempt."""

import logging
import os
import sys
from typing import Any

from actors.process.log_records import entry_for
from actors.process.python_private import replace_stream_handler_emit
from actors.process.supervisor_pipe import SupervisorPipe
from actors.run import RUN


def set_default_levels() -> None:
    root = logging.getLogger()
    if not root.handlers and root.level == logging.WARNING:
        root.setLevel(logging.INFO)
    if logging.lastResort:  # the console handler that Python uses for a record that finds no other
        logging.lastResort.setLevel(logging.NOTSET)


class LogForwarder:
    def __init__(self, supervisor: SupervisorPipe) -> None:
        self._supervisor = supervisor
        self._pid = os.getpid()

    def install(self) -> None:
        """Takes over only the writing of each console handler, so its level, filters and formatter still apply."""
        write = logging.StreamHandler.emit
        set_default_levels()

        def emit(handler: "logging.StreamHandler[Any]", record: logging.LogRecord) -> None:
            if _writes_to_console(handler) and os.getpid() == self._pid:  # a forked child has no heartbeats
                self._forward(handler, record)
            else:
                write(handler, record)

        replace_stream_handler_emit(emit)

    def _forward(self, handler: logging.Handler, record: logging.LogRecord) -> None:
        try:
            entry = entry_for(record, handler, self._supervisor.pool)
            if run := RUN.get():
                entry.job = run.name
                entry.id = run.id
                entry.attempt = run.attempt
            self._supervisor.say(entry)
        except Exception:
            handler.handleError(record)


def _writes_to_console(handler: logging.Handler) -> bool:
    return getattr(handler, "stream", None) in (sys.__stdout__, sys.__stderr__)


def filtered(text: str, level: int) -> str:
    """Our own text about a run, as the filters of the root logger's console handlers rewrite it.

    An error's text may hold a secret that they hide. They cannot drop it, or a failure would leave no sign.
    """
    for handler in logging.getLogger().handlers:
        if text and handler.filters and _writes_to_console(handler):
            record = logging.LogRecord("perennial", level, "", 0, text, (), None)
            try:
                result: object = handler.filter(record)  # since Python 3.12 it may give a new record
                text = (result if isinstance(result, logging.LogRecord) else record).getMessage()
            except Exception:
                continue  # it may count on a field that only the app's own records have
    return text
