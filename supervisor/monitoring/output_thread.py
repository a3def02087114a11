"""Writes the supervisor's standard output and error on a thread, so that a stalled reader cannot block it."""

import atexit
import io
import os
import sys
import threading
import time

from actors.protocol.pipe import wait_for

MOST_WAITING = 8 * 2**20  # bytes
_AT_ONCE = 4096
# At exit, we wait for the buffer to be written. We give up after `_PATIENCE` seconds without progress, or
# `_LONGEST_DRAIN` seconds in all.
_PATIENCE = 1.0
_LONGEST_DRAIN = 10.0


class NonBlockingOutput(io.TextIOBase):
    """A text stream whose `write` never waits. What does not fit in its buffer is dropped, a whole write at a time."""

    def __init__(self, descriptor: int, encoding: str) -> None:
        self.broken = False  # whether the last write failed, as to a closed pipe or a full disk
        self._descriptor = descriptor
        self._encoding = encoding
        self._waiting = bytearray()
        self._changed = threading.Condition()
        threading.Thread(target=self._keep_writing, name="output", daemon=True).start()
        atexit.register(self._drain)

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self._encoding

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def write(self, text: str) -> int:
        """Adds the text to the buffer, and returns its length. If the buffer is full, drops it and returns 0."""
        with self._changed:
            if len(self._waiting) >= MOST_WAITING:
                return 0
            self._waiting += text.encode(self._encoding, "backslashreplace")
            self._changed.notify_all()
        return len(text)

    def _keep_writing(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                # A small write to a pipe is atomic, so our lines do not mix with another writer's. A backlog is written
                # in larger pieces, since this thread has to wait for the GIL after each write.
                size = max(_AT_ONCE, len(self._waiting) // 8)
                data = self._waiting[: self._waiting.rfind(b"\n", 0, size) + 1 or size]
            try:
                written = os.write(self._descriptor, data)
                self.broken = False
            except BlockingIOError:  # another program that shares the descriptor has made it non-blocking
                wait_for([], [self._descriptor], None)
                continue
            except OSError:
                written = len(data)  # drop the data that could not be written
                self.broken = True
            with self._changed:
                del self._waiting[:written]
                self._changed.notify_all()

    def _drain(self) -> None:
        deadline = time.monotonic() + _LONGEST_DRAIN
        with self._changed:
            while self._waiting and time.monotonic() < deadline and self._changed.wait(_PATIENCE):
                pass


def install() -> NonBlockingOutput:
    """Replaces `sys.stdout` and `sys.stderr`, and returns the new stdout.

    It starts threads, so do not fork after it.
    """
    sys.stdout.flush()
    output = NonBlockingOutput(1, sys.stdout.encoding)
    errors = output if os.path.sameopenfile(1, 2) else NonBlockingOutput(2, sys.stderr.encoding)
    vars(sys).update(stdout=output, stderr=errors)
    return output
