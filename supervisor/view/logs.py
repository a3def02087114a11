"""Events as log records, and log records as plain lines, journal lines or JSON."""

import logging
import os
import sys
import time
from datetime import UTC, datetime

import msgspec

from actors.durations import show
from actors.protocol.actor_messages import Event
from supervisor.view.text import place_of, safe

LOGGER = logging.getLogger("perennial")
_PRIORITIES = ((logging.CRITICAL, 2), (logging.ERROR, 3), (logging.WARNING, 4), (logging.INFO, 6), (-1, 7))


def log(event: Event) -> None:
    event.at = event.at or time.time()
    if LOGGER.isEnabledFor(event.level) or event.event == "log":  # the app's own loggers have chosen their levels
        extra = {"event": event, "job": event.job, "id": event.id, "attempt": event.attempt}
        LOGGER.handle(LOGGER.makeRecord(LOGGER.name, event.level, "", 0, "%s", (event.text,), None, extra=extra))


def sentence(event: Event) -> str:
    """What happened, without the job's name."""
    if event.event in ("log", "print"):
        return safe(event.text)
    took = f" in {show(event.duration)}" if event.duration is not None and event.event == "succeeded" else ""
    place = f" ({found})" if (found := place_of(event.traceback)) else ""
    return safe(f"{event.event}{took}{': ' if event.text else ''}{event.text}{place}")


class Lines(logging.Formatter):
    def __init__(self, *, journal: bool) -> None:
        super().__init__()
        self._journal = journal

    def format(self, record: logging.LogRecord) -> str:
        event: Event = record.__dict__["event"]
        if self._journal:
            start = f"{_priority(event)}[{safe(event.job or 'supervisor')}]"
        else:
            when = datetime.fromtimestamp(event.at).astimezone().isoformat(timespec="milliseconds")
            start = f"{when} {record.levelname:<7} [{safe(event.job or 'supervisor')}]"
        run = f" id={safe(event.id)} attempt={event.attempt}" if event.id else ""
        # A failure that is retried names its file and line. The whole traceback comes once, when it is final.
        trace = event.traceback.splitlines() if event.event != "retried" else []
        return "\n".join([f"{start} {sentence(event)}{run}", *(f"{start} | {safe(line)}" for line in trace)])


class Json(Lines):
    def format(self, record: logging.LogRecord) -> str:
        event: Event = record.__dict__["event"]
        fields = {
            "time": datetime.fromtimestamp(event.at, UTC),
            "level": record.levelname,
            "event": event.event,
            "job": event.job or None,
            "id": event.id or None,
            "attempt": event.attempt or None,
            "message": event.text,
            "duration": event.duration,
            "traceback": event.traceback or None,
        }
        return (_priority(event) if self._journal else "") + msgspec.json.encode(fields).decode()


def _priority(event: Event) -> str:
    return f"<{next(priority for level, priority in _PRIORITIES if event.level >= level)}>"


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
