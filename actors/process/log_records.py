"""Makes a log entry of bounded size from one of the app's log records."""

import json
import logging
import re

from actors.formats import LONGEST_LINE, LONGEST_TRACEBACK, clip
from actors.process.python_private import format_of
from actors.protocol.actor_messages import LogEntry

_LONGEST_NAME = 200
_LONGEST_FIELD = 2000
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_BARE = logging.Formatter()
# A format that adds only the time, the level or the logger's name, which an entry has anyway.
_ADDS_NOTHING = re.compile(
    r"(%\((asctime|levelname|name|message)\)-?\d*s|\{(asctime|levelname|name|message)(:[<>^]?\d*)?\}|[][\s:|-])*"
)
_TRACEBACK = re.compile(r"\n(?=(?:Traceback|Stack|  \+ Exception Group Traceback) \(most recent call last\):\n)")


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
    """A value that is too long, or that JSON cannot hold, becomes text."""
    try:
        if len(encoded := json.dumps(value, ensure_ascii=False, allow_nan=False, default=str)) <= _LONGEST_FIELD:
            return encoded
    except Exception:
        pass
    try:
        return json.dumps(clip(str(value), _LONGEST_FIELD), ensure_ascii=False)
    except Exception:
        return '"(it cannot be printed)"'
