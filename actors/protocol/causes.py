"""Works out what kind of failure an error and its traceback show, so that dead letters can be grouped."""

import re
from typing import NamedTuple

from actors.messages.envelope import short_id

_FRAME = re.compile(r'^[ |]*File "(.*)", line ([0-9]+), in (.*)(?:\n[ |]{4,}(?![ |]|File ")(.*))?', re.MULTILINE)
_LIBRARY = re.compile(r"^<|.*/(?:site|dist)-packages/[^/]+|.*/lib(?:64)?/python3[^/]*/")
_OUR_FOLDER = __file__.removesuffix("protocol/causes.py")
_VARYING = re.compile(r"""(?<!\w)'[^']*'|"[^"]*"|[\w.-]*[0-9][\w.-]*""")
_LONGEST = 80


class Cause(NamedTuple):
    # It stays the same when a deploy moves the app to another folder, or the failing line within its function.
    id: str
    exception: str  # its class's name. For a failure without one, its words, such as "timed out after …"
    place: str  # such as "billing.py:42 in charge". Empty if there is no traceback


def cause_of(error: str, traceback: str) -> Cause:
    exception = error.partition(": ")[0][:_LONGEST]
    if not exception.isidentifier():
        exception = _VARYING.sub("…", exception)
    frames = _FRAME.findall(traceback.rpartition("Traceback (most recent call last):")[2])
    if not frames:
        return Cause(short_id(exception), exception, "")
    path, line, function, code = _last_in_users_code(frames)
    file = path.rpartition("/")[2]
    return Cause(short_id(exception, file, function, code), exception, f"{file}:{line} in {function}")


def _last_in_users_code(frames: list[tuple[str, str, str, str]]) -> tuple[str, str, str, str]:
    """A traceback begins in the handler. So if the app is installed like a library, its package is the first one."""
    own = (None, _library_of(frames[0][0]))
    users = [frame for frame in frames if _library_of(frame[0]) in own and not frame[0].startswith(_OUR_FOLDER)]
    return (users or frames)[-1]


def _library_of(path: str) -> str | None:
    found = _LIBRARY.match(path)
    return found[0] if found else None
