"""Shared memory through which an actor passes entries of history to its supervisor.

A write costs no system call, and wakes nobody. The supervisor reads at each heartbeat and after the actor's death, so
the runs just before a crash are not lost.
"""

import msgspec

from actors.protocol.history import ROUTINE, Entry

_CAPACITY = 2**20
_WORDS = 24
SIZE = _WORDS + _CAPACITY
# The memory begins with three positions, which only grow. An entry lies at its position modulo the capacity.
_WRITTEN = 0  # where the actor's next entry goes
_READ = 1  # how far the supervisor has read
_START = 2  # the actor has written nothing between `_READ` and this
_ENCODER = msgspec.json.Encoder()
_DECODER = msgspec.json.Decoder(Entry)


class HistoryRing:
    """A ring buffer with one writer and one reader."""

    def __init__(self, memory: memoryview) -> None:
        self._positions = memory[:_WORDS].cast("q")
        self._data = memory[_WORDS:SIZE]

    def add(self, entry: Entry) -> bool:
        """Returns False if there is no room. Routine entries may fill only half, so that failures still fit."""
        positions = self._positions
        line = _ENCODER.encode(entry) + b"\n"
        position = positions[_WRITTEN]
        if position == positions[_READ]:
            # It is empty, so go back to its beginning. Pages that are never written to take no memory.
            position = positions[_START] = position + -position % _CAPACITY
        used = position - max(positions[_READ], positions[_START])
        if used + len(line) > (_CAPACITY // 2 if entry.outcome in ROUTINE and not entry.gap else _CAPACITY):
            return False
        offset = position % _CAPACITY
        first = min(len(line), _CAPACITY - offset)
        self._data[offset : offset + first] = line[:first]
        self._data[: len(line) - first] = line[first:]
        positions[_WRITTEN] = position + len(line)  # last, so that the reader never sees half an entry
        return True

    def take(self) -> list[Entry]:
        """Removes and returns all the entries."""
        positions = self._positions
        end = positions[_WRITTEN]
        start = max(positions[_READ], positions[_START])
        if start >= end:
            return []
        offset = start % _CAPACITY
        lines = bytes(self._data[offset : offset + end - start])
        lines += self._data[: end - start - len(lines)]
        positions[_READ] = end
        try:
            return _DECODER.decode_lines(lines)
        except (msgspec.DecodeError, UnicodeError):  # native code in the actor has overwritten the memory
            return []
