"""The live view: takes over the terminal, reads keys, and leaves the terminal as it found it."""

import contextlib
import logging
import os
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
from supervisor.admin.admin import Admin
from supervisor.monitoring.logs import LOGGER, log
from supervisor.monitoring.output_thread import NonBlockingOutput
from supervisor.monitoring.snapshot import Snapshot
from supervisor.terminal import screen
from supervisor.terminal.controls import Controls, keys_in
from supervisor.terminal.job_questions import JobQuestions

_BETWEEN_FRAMES = 0.35


class LiveView(logging.Handler):
    def __init__(
        self,
        output: NonBlockingOutput,
        watch: Callable[[int, Callable[[], None]], None],
        forget: Callable[[int], None],
        order: Callable[[str, Order], None],
        stop: Callable[[], None],
        admin: Admin,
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
        self._admin = admin
        self._controls = Controls()
        self._questions: JobQuestions | None = None
        self._snapshot: Snapshot | None = None  # the one that is on the screen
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
        self._undo.callback(self._ask_about, None)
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
        for key in keys_in(typed):
            self._press(key)
        self._next_drawing = 0

    def _press(self, key: str) -> None:
        if not self._snapshot:
            return
        order = self._controls.press(key)
        jobs = self._follow(self._snapshot)  # the next key may come before a frame, and must act on the filtered list
        job = self._controls.selected
        if order == "trigger" and any(each.name == job and each.kind != "loop" for each in jobs):
            log(LogEntry("refused", job, "only a loop can be triggered", logging.WARNING))
        elif order:
            self._order(job, order)

    def _follow(self, snapshot: Snapshot) -> list[JobStatus]:
        """Returns the jobs in the table, and keeps the selection among them."""
        jobs = screen.listed(snapshot, self._controls, self._console.size.height)
        self._controls.follow([job.name for job in jobs])
        return jobs

    def _ask_about(self, job: str | None) -> None:
        """Keeps asking about the job whose page is open, and about no other."""
        if self._questions and self._questions.job != job:
            self._questions.close()
            self._questions = None
        if job and not self._questions:
            self._questions = JobQuestions(self._admin, job)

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
        controls = self._controls
        self._snapshot = snapshot
        jobs = self._follow(snapshot)
        self._ask_about(controls.selected if controls.page == "job" else None)
        self._next_drawing = time.monotonic() + _BETWEEN_FRAMES
        lines = screen.render(snapshot, jobs, self._log_entries, controls, self._questions, self._console.size)
        self._live.update(Group(*lines), refresh=True)
        if self._output.broken:
            self._lose_terminal()
