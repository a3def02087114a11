"""Turns log entries into log records, and those into plain lines, journal lines or JSON."""

import logging
import os
import sys
import time
from datetime import UTC, datetime

import msgspec

from actors.durations import show
from actors.protocol.actor_messages import LogEntry
from supervisor.view.text import place_of, safe

LOGGER = logging.getLogger("perennial")
_PRIORITIES = ((logging.CRITICAL, 2), (logging.ERROR, 3), (logging.WARNING, 4), (logging.INFO, 6), (-1, 7))


def log(entry: LogEntry) -> None:
    entry.at = entry.at or time.time()
    if LOGGER.isEnabledFor(entry.level) or entry.kind == "log":  # the app's own loggers have chosen their levels
        extra = {"event": entry, "job": entry.job, "id": entry.id, "attempt": entry.attempt}
        LOGGER.handle(LOGGER.makeRecord(LOGGER.name, entry.level, "", 0, "%s", (entry.text,), None, extra=extra))


def sentence(entry: LogEntry) -> str:
    """What happened, without the job's name."""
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
        # A failure that is retried names its file and line. The whole traceback comes once, when it is final.
        trace = entry.traceback.splitlines() if entry.kind != "retried" else []
        return "\n".join([f"{start} {sentence(entry)}{run}", *(f"{start} | {safe(line)}" for line in trace)])


class Json(Lines):
    def format(self, record: logging.LogRecord) -> str:
        entry: LogEntry = record.__dict__["event"]
        fields = {
            "time": datetime.fromtimestamp(entry.at, UTC),
            "level": record.levelname,
            "event": entry.kind,
            "job": entry.job or None,
            "id": entry.id or None,
            "attempt": entry.attempt or None,
            "message": entry.text,
            "duration": entry.duration,
            "traceback": entry.traceback or None,
        }
        return (_priority(entry) if self._journal else "") + msgspec.json.encode(fields).decode()


def _priority(entry: LogEntry) -> str:
    return f"<{next(priority for level, priority in _PRIORITIES if entry.level >= level)}>"


class _Output(logging.StreamHandler):  # type: ignore[type-arg]
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk or a closed pipe must not stop the jobs, or fill standard error."""


def set_up(*, json: bool, level: str) -> None:
    output = os.fstat(sys.stdout.fileno())
    journal = os.environ.get("JOURNAL_STREAM") == f"{output.st_dev}:{output.st_ino}"
    handler = _Output(sys.stdout)
    handler.setFormatter(Json(journal=journal) if json else Lines(journal=journal))
    LOGGER.handlers, LOGGER.propagate = [handler], False
    LOGGER.setLevel(level.upper())
