"""Ties a child process, and its own children, to the life of its parent."""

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
            return  # we closed it before we knew the pid, and the child exits when it sees that
        self._group = pid
        with contextlib.suppress(ProcessLookupError):
            linux.kill_on_hangup(self._ours.fileno(), pid)

    def guard(self, pid: int) -> None:
        """Has the kernel kill another program's group when our end closes. Our own children set that up themselves."""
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
