"""Finds the user's own code in a traceback's text."""

import re

_FRAME = re.compile(r'^[ |]*File "([^"\n]+)", line (\d+).*\n?(?:[ |]{4,}(?![ |]*File ").*\n?)*', re.MULTILINE)
_LIBRARY = re.compile(r"/(?:site|dist)-packages/|/lib(?:64)?/python3|^<")


def place(traceback: str) -> str:
    """The file and line of the innermost frame that is the user's or, if there is none, of the innermost."""
    frames = _FRAME.findall(traceback)
    frames = [frame for frame in frames if not _LIBRARY.search(frame[0])] or frames
    return f"{frames[-1][0].rpartition('/')[2]}:{frames[-1][1]}" if frames else ""


def without_libraries(traceback: str) -> str:
    shorter = _FRAME.sub(lambda frame: "\0" if _LIBRARY.search(frame[1]) else frame[0], traceback)
    return (
        re.sub("\0+", "  … frames of libraries\n", shorter) if _FRAME.search(shorter.replace("\0", "")) else traceback
    )
