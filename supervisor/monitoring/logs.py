"""Turns log entries into log records, and those into plain lines, journal lines or JSON."""

import contextlib
import logging
import os
import re
import sys
import time
from datetime import UTC, datetime
from typing import Any

import msgspec

from actors.durations import show
from actors.protocol.actor_messages import LogEntry
from actors.protocol.causes import place_of
from supervisor.text import plural, safe

LOGGER = logging.getLogger("perennial")
_PRIORITIES = ((logging.CRITICAL, 2), (logging.ERROR, 3), (logging.WARNING, 4), (logging.INFO, 6), (-1, 7))
# Control characters that JSON leaves unescaped, but that a terminal would act on.
_RAW_CONTROLS = re.compile(r"[\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def log(entry: LogEntry) -> None:
    entry.at = entry.at or time.time()
    if LOGGER.isEnabledFor(entry.level) or entry.kind == "log":  # the app's loggers have applied their own levels
        LOGGER.handle(_record(entry))


def _record(entry: LogEntry) -> logging.LogRecord:
    extra = {"event": entry, "job": entry.job, "id": entry.id, "attempt": entry.attempt}
    return LOGGER.makeRecord(LOGGER.name, entry.level, "", 0, "%s", (entry.text,), None, extra=extra)


def sentence(entry: LogEntry) -> str:
    """Describes the entry in one line, without the job's name."""
    if entry.kind in ("log", "print"):
        return safe(entry.text)
    took = f" in {show(entry.duration)}" if entry.duration is not None and entry.kind == "succeeded" else ""
    place = f" ({found})" if (found := place_of(entry.traceback)) else ""
    return safe(f"{entry.kind}{took}{': ' if entry.text else ''}{entry.text}{place}")


class Lines(logging.Formatter):
    def __init__(self, *, journal: bool) -> None:
        super().__init__()
        self._journal = journal

    def format(self, record: logging.LogRecord) -> str:
        entry: LogEntry = record.__dict__["event"]
        if self._journal:
            start = f"{_priority(entry)}[{safe(entry.job or 'supervisor')}]"
        else:
            when = datetime.fromtimestamp(entry.at).astimezone().isoformat(timespec="milliseconds")
            start = f"{when} {record.levelname:<7} [{safe(entry.job or 'supervisor')}]"
        run = f" id={safe(entry.id)} attempt={entry.attempt}" if entry.id else ""
        # For a failure that is retried, log only its file and line. The final failure gets the whole traceback.
        trace = entry.traceback.splitlines() if entry.kind != "retried" else []
        return "\n".join([f"{start} {sentence(entry)}{run}", *(f"{start} | {safe(line)}" for line in trace)])


class Json(Lines):
    def format(self, record: logging.LogRecord) -> str:
        entry: LogEntry = record.__dict__["event"]
        own = _object_in(entry.text) if entry.kind in ("log", "print") else None
        line = {
            "time": datetime.fromtimestamp(entry.at, UTC),
            "level": record.levelname,
            "event": entry.kind,
            "job": entry.job or None,
            "id": entry.id or None,
            "attempt": entry.attempt or None,
            "message": entry.text if own is None else _message_in(own),
            "duration": entry.duration,
            "traceback": entry.traceback or None,
            "logger": entry.logger or None,
            "fields": (_object_in(entry.fields) or {}) | (own or {}) or None,
        }
        text = _RAW_CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", msgspec.json.encode(line).decode())
        return (_priority(entry) if self._journal else "") + text


def _object_in(text: str) -> dict[str, Any] | None:
    """Parses the text as a JSON object. Returns None if it is not one."""
    if text.startswith("{"):
        with contextlib.suppress(msgspec.DecodeError, ValueError, RecursionError):
            found: dict[str, Any] = msgspec.json.decode(text)
            msgspec.json.encode([[[found]]])  # raises if the object is nested too deeply to go inside our own JSON line
            return found
    return None


def _message_in(fields: dict[str, Any]) -> str:
    """Finds the message in a line from the app's JSON logger. It is always text, since log stores need one type."""
    record = fields.get("record")  # loguru's
    places = record if isinstance(record, dict) and "message" in record else fields
    return next((text for name in ("message", "event", "msg") if isinstance(text := places.get(name), str)), "")


def _priority(entry: LogEntry) -> str:
    """The prefix by which journald learns a line's level."""
    return f"<{next(priority for level, priority in _PRIORITIES if entry.level >= level)}>"


class _Output(logging.Handler):
    """Writes to `sys.stdout`, which is a `NonBlockingOutput`, and counts the lines that it has no room for."""

    dropped = 0
    _reported = 0

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(Exception):  # a failure to log must not stop the supervisor
            self.report_dropped()
            # After dropped lines, the next line must be the one that says so.
            is_gap_reported = self.dropped == self._reported
            if not (is_gap_reported and sys.stdout.write(self.format(record) + "\n")):
                self.dropped += 1

    def report_dropped(self) -> None:
        """Logs how many lines were dropped, if there is room for that by now."""
        if self.dropped > self._reported:
            text = f"{plural(self.dropped - self._reported, 'line')} of this log, as its reader did not keep up"
            entry = LogEntry("dropped", text=text, level=logging.WARNING, at=time.time())
            if sys.stdout.write(self.format(_record(entry)) + "\n"):
                self._reported = self.dropped


OUTPUT = _Output()


def set_up(*, json: bool, level: str) -> None:
    output = os.fstat(sys.stdout.fileno())
    journal = os.environ.get("JOURNAL_STREAM") == f"{output.st_dev}:{output.st_ino}"
    OUTPUT.setFormatter(Json(journal=journal) if json else Lines(journal=journal))
    LOGGER.handlers = [OUTPUT]
    LOGGER.propagate = False
    LOGGER.setLevel(level.upper())
