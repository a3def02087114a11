"""Results that are not in the store yet, in memory that the supervisor can read even after the actor has died.

The memory has two halves. New results go into one half. The other is emptied for reuse once all its results are in the
store. Pages that are never written to take no memory.
"""

import mmap
import struct
import threading

_HALF = 4 * 2**20
SIZE = 2 * _HALF
_ENOUGH = 64 * 2**10  # once a half holds this many bytes, we switch to the other if that is free
_WORD = 8  # a half begins with how many of its bytes are used
_HEAD = struct.Struct("qq")  # written before each result: its run's token, and its length in bytes


class ResultLog:
    """Holds the return values of tracked runs in shared memory until they are stored, so that a crash loses none.

    Any thread of the actor may add one. If the actor dies, its supervisor reads them and stores them.
    """

    def __init__(self, memory: memoryview) -> None:
        self._halves = memory[:_HALF], memory[_HALF:SIZE]
        self._used = [half[:_WORD].cast("q") for half in self._halves]
        self._unstored = [0, 0]  # for each half, how many of its results are not in the store yet
        self._current = 0
        self._freed = threading.Condition()

    @staticmethod
    def after(memory: mmap.mmap, start: int) -> "ResultLog | None":
        """The log at offset `start` of an actor's shared memory, or None if the actor has no tracked tasks."""
        return ResultLog(memoryview(memory)[start:]) if len(memory) >= start + SIZE else None

    def add(self, token: int, result: str) -> int:
        """Adds a result, and returns which half it is in, for `release`. With no room, it waits for the store."""
        data = result.encode()
        entry = _HEAD.pack(token, len(data)) + data
        with self._freed:
            while not self._make_room(len(entry)):
                self._freed.wait()
            half = self._current
            start = _WORD + self._used[half][0]
            self._halves[half][start : start + len(entry)] = entry
            self._used[half][0] += len(entry)  # last, so that a reader never sees half a result
            self._unstored[half] += 1
        return half

    def _make_room(self, size: int) -> bool:
        """Switches to the other half if it is time to, and returns whether `size` more bytes then fit."""
        other = 1 - self._current
        if self._used[self._current][0] + size > _ENOUGH and not self._unstored[other]:
            self._used[other][0] = 0
            self._current = other
        return _WORD + self._used[self._current][0] + size <= _HALF

    def release(self, halves: list[int]) -> None:
        """Notes that some results are now in the store. `halves` has what `add` returned for each of them."""
        with self._freed:
            for half in halves:
                self._unstored[half] -= 1
            self._freed.notify_all()

    def read(self) -> dict[int, str]:
        """Returns the results by their runs' tokens. Some may be in the store already."""
        results = {}
        for half, used in zip(self._halves, self._used, strict=True):
            place = _WORD
            while place + _HEAD.size <= min(_WORD + used[0], _HALF):
                token, size = _HEAD.unpack_from(half, place)
                start = place + _HEAD.size
                place = start + max(0, size)
                results[token] = bytes(half[start:place]).decode(errors="replace")
        return results
