"""A child process that cannot outlive us."""

import contextlib
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from supervisor.files import open_private
from supervisor.processes.lifeline import Lifeline


class Child:
    """Runs in a process group of its own, which the kernel kills when we die.

    Its output goes to `log`: a file, or a descriptor, which this closes. `options` go to `Popen`.
    """

    def __init__(
        self, argv: Sequence[str | Path], log: Path | int, inherit: Sequence[int] = (), **options: Any
    ) -> None:
        self._lifeline = Lifeline()
        with self._lifeline.theirs as theirs, open(log, "wb", opener=open_private) as output:
            self._process = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=(theirs.fileno(), *inherit),
                start_new_session=True,
                **options,
            )
            self.pid = self._process.pid
            self._lifeline.guard(self.pid)

    @property
    def status(self) -> int | None:
        """The exit status, negative for a signal, or None while it runs."""
        return self._process.poll()

    def send(self, number: int) -> None:
        self._process.send_signal(number)

    def stop(self, patience: float, number: int = signal.SIGTERM) -> None:
        """Signals the process until it exits, and kills it after `patience` seconds.

        The signal is repeated each second, because a server that is still booting may miss it.
        """
        deadline = time.monotonic() + patience
        while self.status is None and time.monotonic() < deadline:
            self.send(number)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
        self.kill()

    def kill(self) -> None:
        if self.status is None:  # once it has been waited for, another process may have its pid
            self._lifeline.kill()
            self._process.wait()
        self._lifeline.close()
