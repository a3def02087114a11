"""Reads tracebacks: which frames are the user's, and what kind of failure they show, by which letters are grouped."""

import re
from typing import NamedTuple

from actors.messages.envelope import short_id

_FRAME = re.compile(r'^[ |]*File "(.*)", line ([0-9]+), in (.*)(?:\n[ |]{4,}(?![ |]|File ")(.*))?', re.MULTILINE)
# A frame with all of its lines, such as those that underline a part of the code.
_WHOLE_FRAME = re.compile(r'^[ |]*File "([^"\n]+)", line \d+.*\n?(?:[ |]{4,}(?![ |]*File ").*\n?)*', re.MULTILINE)
_LIBRARY = re.compile(r"^<|.*/(?:site|dist)-packages/[^/]+|.*/lib(?:64)?/python3[^/]*/")
_OUR_FOLDER = __file__.removesuffix("protocol/causes.py")
_VARYING = re.compile(r"""(?<!\w)'[^']*'|"[^"]*"|[\w.-]*[0-9][\w.-]*""")
_LONGEST = 80


class Cause(NamedTuple):
    # It stays the same when a deploy moves the app to another folder, or the failing line within its function.
    id: str
    exception: str  # its class's name. For a failure without one, its words, such as "timed out after …"
    place: str  # such as "billing.py:42 in charge". Empty if there is no traceback


class Frame(NamedTuple):
    place: str  # such as "billing.py:42"
    function: str
    source: str  # the line of code, or "" if it is not known
    is_library: bool


def frames_in(traceback: str) -> list[Frame]:
    """The frames of the last error in a traceback, or of a stack, from the outermost.

    If all of them are in libraries, the app is installed like one. Its package is then the first, where the handler
    is, or the first after Celery, which calls an adopted task's.
    """
    frames = _FRAME.findall(traceback.rpartition("Traceback (most recent call last):")[2])
    libraries = [_library_of(path) for path, *_ in frames if not path.startswith(_OUR_FOLDER)]
    own = None if None in libraries else next((each for each in libraries if not str(each).endswith("/celery")), None)
    return [
        Frame(
            f"{path.rpartition('/')[2]}:{line}",
            function,
            source,
            is_library=_library_of(path) != own or path.startswith(_OUR_FOLDER),
        )
        for path, line, function, source in frames
    ]


def cause_of(error: str, traceback: str) -> Cause:
    exception = error.partition(": ")[0][:_LONGEST]
    if not exception.isidentifier():
        exception = _VARYING.sub("…", exception)
    frames = frames_in(traceback)
    if not frames:
        return Cause(short_id(exception), exception, "")
    last = ([frame for frame in frames if not frame.is_library] or frames)[-1]
    file = last.place.rpartition(":")[0]
    return Cause(short_id(exception, file, last.function, last.source), exception, f"{last.place} in {last.function}")


def place_of(traceback: str) -> str:
    """The file and line of the traceback's innermost frame in the user's code, or else of its innermost frame."""
    return cause_of("", traceback).place.partition(" in ")[0]


def without_libraries(traceback: str) -> str:
    """Puts one line in place of each series of libraries' frames, unless there are no other frames."""
    marked = _WHOLE_FRAME.sub(lambda frame: "\0" if _library_of(frame[1]) else frame[0], traceback)
    if not _WHOLE_FRAME.search(marked.replace("\0", "")):
        return traceback
    return re.sub("\0+", "  … frames of libraries\n", marked)


def _library_of(path: str) -> str | None:
    found = _LIBRARY.match(path)
    return found[0] if found else None
