"""The live view: takes over the terminal, reads keys, and leaves the terminal as it found it."""

import contextlib
import logging
import os
import re
import termios
import time
import tty
from collections import deque
from collections.abc import Callable
from typing import Self

from rich.console import Console, Group
from rich.live import Live

from actors.protocol.actor_messages import LogEntry
from actors.protocol.fleet_messages import JobStatus
from actors.protocol.orders import Order
from supervisor.monitoring.logs import LOGGER, log
from supervisor.monitoring.output_thread import NonBlockingOutput
from supervisor.monitoring.snapshot import Snapshot
from supervisor.terminal import screen

_KEY = re.compile(r"\x1b[\[O]([0-9;]*[A-Za-z~])|(.)", re.DOTALL)
_MOVES = {
    "[A": -1,
    "k": -1,
    "[B": 1,
    "j": 1,
    "[5~": -10,
    "[6~": 10,
    "[H": -(10**6),
    "[1~": -(10**6),
    "[F": 10**6,
    "[4~": 10**6,
}
_BETWEEN_FRAMES = 0.35
_ORDERS: dict[str, Order] = {"p": "pause", "r": "resume", "t": "trigger"}


class LiveView(logging.Handler):
    def __init__(
        self,
        output: NonBlockingOutput,
        watch: Callable[[int, Callable[[], None]], None],
        forget: Callable[[int], None],
        order: Callable[[str, Order], None],
        stop: Callable[[], None],
    ) -> None:
        """`watch` has the main loop call a function whenever a descriptor can be read, and `forget` undoes that."""
        super().__init__()
        self._watch = watch
        self._forget = forget
        self._order = order
        self._stop = stop
        self._output = output
        self._console = Console()
        self._live = Live(
            console=self._console, screen=True, auto_refresh=False, redirect_stdout=False, redirect_stderr=False
        )
        self._log_entries = deque[LogEntry](maxlen=200)
        self._jobs: list[JobStatus] = []
        self._selected = ""
        self._shows_error = False
        self._next_drawing = 0.0
        self._gone = False  # the terminal has been closed
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self._undo.callback(setattr, LOGGER, "handlers", LOGGER.handlers)
        LOGGER.handlers = [self]
        with contextlib.suppress(OSError):
            if os.tcgetpgrp(0) == os.getpgrp():  # a background job that touched the terminal would be suspended
                self._read_keys()
        self._undo.enter_context(self._live)
        return self

    def _read_keys(self) -> None:
        # Use TCSANOW. The other modes wait until all output has been written, which never happens on a stalled
        # terminal.
        self._undo.callback(termios.tcsetattr, 0, termios.TCSANOW, termios.tcgetattr(0))
        self._undo.callback(termios.tcflush, 0, termios.TCIFLUSH)
        tty.setcbreak(0, termios.TCSANOW)
        modes = termios.tcgetattr(0)
        modes[tty.IFLAG] &= ~termios.IXON  # Ctrl-S would freeze the view, and Ctrl-Z the supervisor
        modes[tty.CC][termios.VSUSP] = os.fpathconf(0, "PC_VDISABLE")
        termios.tcsetattr(0, termios.TCSANOW, modes)
        self._watch(0, self._on_keys)
        self._undo.callback(self._forget, 0)

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError, termios.error):
            self._undo.close()

    def emit(self, record: logging.LogRecord) -> None:
        entry: LogEntry = record.__dict__["event"]
        if entry.kind != "succeeded":  # the table counts successes, and their lines would crowd out all others
            self._log_entries.append(entry)

    def _on_keys(self) -> None:
        typed = b""
        with contextlib.suppress(OSError):
            typed = os.read(0, 1024)
        if not typed:
            self._lose_terminal()
        for sequence, letter in _KEY.findall(typed.decode(errors="ignore")):
            self._press(f"[{sequence}" if sequence else letter.lower())
        self._next_drawing = 0

    def _press(self, key: str) -> None:
        if not self._jobs:
            return
        index = next(index for index, job in enumerate(self._jobs) if job.name == self._selected)
        if key in _MOVES:
            self._selected = self._jobs[min(max(0, index + _MOVES[key]), len(self._jobs) - 1)].name
        elif key == "t" and self._jobs[index].kind != "loop":
            log(LogEntry("refused", self._selected, "only a loop can be triggered", logging.WARNING))
        elif key in _ORDERS:
            self._order(self._selected, _ORDERS[key])
        elif key in ("e", "\n", "\x1b"):
            self._shows_error = key != "\x1b" and not self._shows_error

    def _lose_terminal(self) -> None:
        self._forget(0)
        if not self._gone:
            self._gone = True
            self._stop()

    @property
    def due(self) -> bool:
        """Whether it is time for a frame. None is drawn until the terminal has read the previous one."""
        return not (self._gone or self._output.waiting) and time.monotonic() >= self._next_drawing

    def draw(self, snapshot: Snapshot) -> None:
        width, height = self._console.size
        self._jobs = screen.ordered(snapshot.jobs, height)
        selected = next((job for job in self._jobs if job.name == self._selected), self._jobs[0])
        self._selected = selected.name
        self._next_drawing = time.monotonic() + _BETWEEN_FRAMES
        lines = screen.render(snapshot, self._log_entries, selected, self._shows_error, width, height)
        self._live.update(Group(*lines), refresh=True)
        if self._output.broken:
            self._lose_terminal()
