"""Makes the kernel kill a child process, and that child's own children, when the supervisor dies."""

import contextlib
import os
import signal
import socket

from actors import linux


class Lifeline:
    """A socket pair. When either the supervisor or the child dies, the kernel kills the child's process group."""

    def __init__(self) -> None:
        self._ours, self.theirs = socket.socketpair()
        self._group: int | None = None

    def attach(self, pid: int) -> None:
        """Has the kernel kill this child's process group when the child's end of the socket closes."""
        if self._ours.fileno() < 0:
            return  # our end was closed before the pid was known. The child exits when it sees that
        self._group = pid
        with contextlib.suppress(ProcessLookupError):
            linux.kill_on_hangup(self._ours.fileno(), pid)

    def guard(self, pid: int) -> None:
        """Has the kernel kill this process group when our end of the socket closes.

        It is for other programs, such as RabbitMQ. Templates and actors set that up for themselves.
        """
        linux.kill_on_hangup(self.theirs.fileno(), pid)
        self._group = pid

    def kill(self) -> None:
        if self._group:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._group, signal.SIGKILL)
        self.close()

    def close(self) -> None:
        self._ours.close()
        self._group = None
