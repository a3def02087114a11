"""What the live view's keys do: which job is selected, what is filtered out, and which page is shown."""

import re
from collections.abc import Sequence
from typing import Literal

from actors.protocol.fleet_messages import JobStatus
from actors.protocol.orders import Order
from supervisor.fleet import health

_KEY = re.compile(r"\x1b[\[O]([0-9;]*[A-Za-z~])|(.)", re.DOTALL)
_FAR = 10**6
_MOVES = {
    "[A": -1,
    "k": -1,
    "[B": 1,
    "j": 1,
    "[5~": -10,
    "[6~": 10,
    "[H": -_FAR,
    "[1~": -_FAR,
    "[F": _FAR,
    "[4~": _FAR,
}
_ORDERS: dict[str, Order] = {"p": "pause", "r": "resume", "t": "trigger"}
_ENTER = "\n"
_ESCAPE = "\x1b"
_RIGHT = "[C"
_LEFT = "[D"
_BACKSPACES = ("\x7f", "\b")
_LONGEST_FILTER = 60


def keys_in(typed: bytes) -> list[str]:
    """Splits input into keys. A special key is `[` and the rest of its escape sequence, such as `[A` for Up."""
    found = _KEY.findall(typed.decode(errors="ignore"))
    return [f"[{sequence}" if sequence else letter.lower() for sequence, letter in found]


class Controls:
    def __init__(self) -> None:
        self.page: Literal["jobs", "last error", "job"] = "jobs"
        self.selected = ""  # a job's name, or empty if the filter matches none
        self.filter = ""
        self.is_typing = False  # letters go into the filter
        self.scroll = 0  # how many lines of a job's page are above the screen
        self._listed: list[str] = []

    def matches(self, job: JobStatus) -> bool:
        """Whether the job passes the filter."""
        if self.page != "jobs" and job.name == self.selected:  # its page stays open when its state changes
            return True
        return health.matches(job, self.filter)

    def follow(self, listed: Sequence[str]) -> None:
        """Takes the names in the table, in order. If the selected job has gone, the first one is selected."""
        self._listed = list(listed)
        if self.selected not in listed:
            self.selected = listed[0] if listed else ""
            self.page = "jobs"

    def limit_scroll(self, most: int) -> int:
        """Keeps a job's page from scrolling past its end, and returns the position."""
        self.scroll = max(0, min(self.scroll, most))
        return self.scroll

    def press(self, key: str) -> Order | None:
        """Acts on a key. Returns the order that it gives to the selected job, if any."""
        if self.is_typing and len(key) == 1:
            self._type(key)
        elif key in _MOVES:
            self._move(_MOVES[key])
        elif key == "/":
            self.page = "jobs"
            self.is_typing = True
        elif key == _ESCAPE and self.page == "jobs":
            self.filter = ""
        elif key in (_ESCAPE, _LEFT) or (key == _ENTER and self.page == "job"):
            self.page = "jobs"
        elif self.selected and not self.is_typing:
            return self._act_on_job(key)
        return None

    def _type(self, key: str) -> None:
        if key in (_ENTER, _ESCAPE):
            self.is_typing = False
            self.filter = self.filter if key == _ENTER else ""
        elif key in _BACKSPACES:
            self.filter = self.filter[:-1]
        elif key.isprintable():
            self.filter = (self.filter + key)[:_LONGEST_FILTER]

    def _move(self, lines: int) -> None:
        if self.page == "job":
            self.scroll = max(0, self.scroll + lines)
        elif self.selected:
            index = self._listed.index(self.selected) + lines
            self.selected = self._listed[min(max(0, index), len(self._listed) - 1)]

    def _act_on_job(self, key: str) -> Order | None:
        if key in (_ENTER, _RIGHT):
            self.page = "job"
            self.scroll = 0
        elif key == "e":
            self.page = "jobs" if self.page == "last error" else "last error"
        return _ORDERS.get(key)
