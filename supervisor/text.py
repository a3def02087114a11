"""Users' text made safe for a terminal or a log line, and numbers and tracebacks made short."""

import re

from actors.protocol.causes import cause_of

_CONTROLS = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


def safe(text: str) -> str:
    """Escapes control characters, so that the text cannot move the cursor or pass for another log line."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], _COLOURS.sub("", text)).expandtabs(4)


def count(number: float) -> str:
    for limit, size, letter in ((10_000, 1, ""), (999_500, 1e3, "k"), (999_500_000, 1e6, "M")):
        if number < limit:
            return f"{number / size:.0f}{letter}"
    return f"{number / 1e9:.0f}G"


def size(number: int) -> str:
    return f"{number / 2**20:.0f}M" if number < 1000 * 2**20 else f"{number / 2**30:.1f}G"


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def without_passwords(text: str) -> str:
    return re.sub(r"(://[^/:@\s]*:)\S*@", r"\1***@", text)


_FRAME = re.compile(r'^[ |]*File "([^"\n]+)", line (\d+).*\n?(?:[ |]{4,}(?![ |]*File ").*\n?)*', re.MULTILINE)
_LIBRARY = re.compile(r"/(?:site|dist)-packages/|/lib(?:64)?/python3|^<")


def place_of(traceback: str) -> str:
    """The file and line of the traceback's innermost frame in the user's code, or else of its innermost frame."""
    return cause_of("", traceback).place.partition(" in ")[0]


def without_libraries(traceback: str) -> str:
    shorter = _FRAME.sub(lambda frame: "\0" if _LIBRARY.search(frame[1]) else frame[0], traceback)
    return (
        re.sub("\0+", "  … frames of libraries\n", shorter) if _FRAME.search(shorter.replace("\0", "")) else traceback
    )
