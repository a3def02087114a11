"""Sends the app's console logging to the supervisor, with the current run's job, id and attempt."""

import json
import logging
import os
import re
import sys
from typing import Any

from actors.formats import LONGEST_LINE, LONGEST_TRACEBACK, clip
from actors.process.python_private import format_of, replace_stream_handler_emit
from actors.process.supervisor_pipe import SupervisorPipe
from actors.protocol.actor_messages import LogEntry
from actors.run import RUN

_LONGEST_NAME = 200
_LONGEST_FIELD = 2000
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_BARE = logging.Formatter()
# Matches a log format that adds only the time, the level or the logger's name, which a `LogEntry` has anyway.
_ADDS_NOTHING = re.compile(
    r"(%\((asctime|levelname|name|message)\)-?\d*s|\{(asctime|levelname|name|message)(:[<>^]?\d*)?\}|[][\s:|-])*"
)
_TRACEBACK = re.compile(r"\n(?=(?:Traceback|Stack|  \+ Exception Group Traceback) \(most recent call last\):\n)")


def set_default_levels() -> None:
    """Sets the log levels so that INFO records are shown, if the app has not set up logging itself."""
    root = logging.getLogger()
    if not root.handlers and root.level == logging.WARNING:
        root.setLevel(logging.INFO)
        # This would log each run's start and end at INFO. We log those for every job, at DEBUG.
        django_tasks = logging.getLogger("django_tasks")
        django_tasks.setLevel(django_tasks.level or logging.WARNING)
    if logging.lastResort:  # the console handler that Python uses for a record that finds no other
        logging.lastResort.setLevel(logging.NOTSET)


class LogForwarder:
    def __init__(self, supervisor: SupervisorPipe) -> None:
        self._supervisor = supervisor
        self._pid = os.getpid()

    def install(self) -> None:
        """Redirects every console handler's output to the supervisor. Levels, filters and formatters still apply."""
        write = logging.StreamHandler.emit
        set_default_levels()

        def emit(handler: "logging.StreamHandler[Any]", record: logging.LogRecord) -> None:
            if _writes_to_console(handler) and os.getpid() == self._pid:  # a forked child cannot use our pipe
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
                if run.mask.has_secrets:  # a formatter or `extra=` can add to the message, which is masked already
                    entry.text = run.mask.text(entry.text)
                    entry.traceback = run.mask.text(entry.traceback)
                    entry.fields = entry.fields and run.mask.json(entry.fields.encode())
                run.note_log_line(entry.level, entry.text)
            self._supervisor.say(entry)
        except Exception:
            handler.handleError(record)


def _writes_to_console(handler: logging.Handler) -> bool:
    return getattr(handler, "stream", None) in (sys.__stdout__, sys.__stderr__)


def filtered(text: str, level: int) -> str:
    """Passes our own text about a run through the filters of the root logger's console handlers.

    An error's text may hold a secret that those filters hide. They may rewrite the text but not drop it, since a
    failure would then leave no trace.
    """
    for handler in logging.getLogger().handlers:
        if text and handler.filters and _writes_to_console(handler):
            record = logging.LogRecord("perennial", level, "", 0, text, (), None)
            try:
                result: object = handler.filter(record)  # since Python 3.12 it may give a new record
                text = (result if isinstance(result, logging.LogRecord) else record).getMessage()
            except Exception:
                continue  # the filter may rely on a field that only the app's own records have
    return text


def entry_for(record: logging.LogRecord, handler: logging.Handler, job: str) -> LogEntry:
    formatter = handler.formatter or _BARE
    is_standard = type(formatter) is logging.Formatter and type(handler).format is logging.Handler.format
    written = (_BARE if is_standard and _ADDS_NOTHING.fullmatch(format_of(formatter)) else handler).format(record)
    text, *trace = _TRACEBACK.split(written.rstrip("\n"), maxsplit=1)
    return LogEntry(
        "log",
        job,
        clip(text, LONGEST_LINE),
        record.levelno,
        traceback=clip("".join(trace).rstrip(), LONGEST_TRACEBACK),
        logger=clip(str(record.name), _LONGEST_NAME),
        fields=_extra_fields(record) if is_standard else "",  # the app's own formatter may be there to hide them
    )


def _extra_fields(record: logging.LogRecord) -> str:
    """What `extra=` or a filter has added, as a JSON object. Fields that no longer fit are left out."""
    members = []
    room = LONGEST_LINE - 1
    for key, value in vars(record).items():
        if key not in _STANDARD and not (name := str(key)).startswith("_"):
            member = f"{_as_json(clip(name, _LONGEST_NAME))}:{_as_json(value)}"
            if len(member) < room:
                members.append(member)
                room -= len(member) + 1
    return clip(f"{{{','.join(members)}}}", LONGEST_LINE) if members else ""


def _as_json(value: object) -> str:
    """Encodes a value as JSON. One that is too long, or that JSON cannot hold, is encoded as a clipped string."""
    try:
        if len(encoded := json.dumps(value, ensure_ascii=False, allow_nan=False, default=str)) <= _LONGEST_FIELD:
            return encoded
    except Exception:
        pass
    try:
        return json.dumps(clip(str(value), _LONGEST_FIELD), ensure_ascii=False)
    except Exception:
        return '"(it cannot be printed)"'
