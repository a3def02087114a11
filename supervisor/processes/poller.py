"""Waits for descriptors in the main loop, and reads the output of child processes."""

import contextlib
import os
import selectors
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from actors.formats import LONGEST_LINE

_AT_ONCE = 0.0003  # a wait that ends within this many seconds has hardly waited
_FLOOD = 30  # this many such waits in a row are a flood
_GATHERING = 0.002  # in a flood, each wait lasts this long, so that one step of the main loop handles many messages


class Poller:
    """Calls a function when a descriptor can be read."""

    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._short_waits = 0

    def watch(self, source: Any, callback: Callable[[], object]) -> None:
        self._selector.register(source, selectors.EVENT_READ, callback)

    def forget(self, source: Any) -> None:
        with contextlib.suppress(KeyError, ValueError):
            self._selector.unregister(source)

    def wait(self, timeout: float) -> None:
        if self._short_waits >= _FLOOD and timeout > _GATHERING:
            time.sleep(_GATHERING)
            timeout -= _GATHERING
        began = time.monotonic()
        ready = self._selector.select(max(0, timeout))
        self._short_waits = self._short_waits + 1 if ready and time.monotonic() < began + _AT_ONCE else 0
        for key, _ in ready:
            if self._selector.get_map().get(key.fd) is key:  # an earlier callback may have removed it
                key.data()


class Output:
    """A child's standard output and error, line by line."""

    def __init__(self, poller: Poller, on_line: Callable[[str], None]) -> None:
        self._reader, self.writer = os.pipe()
        os.set_blocking(self._reader, False)
        self._poller = poller
        self._on_line = on_line
        self._partial = b""
        self.tail = deque[str](maxlen=40)
        poller.watch(self._reader, self._read)

    def _read(self) -> bool:
        """Reads what is waiting, and passes on each whole line. Returns whether there was anything."""
        try:
            data = os.read(self._reader, 65536)
        except BlockingIOError:
            return False
        *lines, self._partial = (self._partial + data).split(b"\n")
        if self._partial and (not data or len(self._partial) > LONGEST_LINE):
            lines = [*lines, self._partial]
            self._partial = b""
        for line in lines:
            text = line.decode(errors="replace").rstrip()
            for start in range(0, len(text), LONGEST_LINE):
                self.tail.append(text[start : start + LONGEST_LINE])
                self._on_line(self.tail[-1])
        if not data:
            self._poller.forget(self._reader)
        return bool(data)

    def drain(self) -> None:
        for _ in range(4):  # a child that has left the process group could write for ever
            if not self._read():
                break

    def close(self) -> None:
        self.drain()
        self._poller.forget(self._reader)
        os.close(self._reader)
        # The function may refer to the child's object. That cycle would keep its shared memory open until a collection.
        self._on_line = lambda _: None
