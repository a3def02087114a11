"""Shared memory that an actor writes and its supervisor reads: which runs are under way, and which have just finished.

A write costs no system call, and the table can be read while the actor is stuck or after it has died.
"""

import itertools
import mmap
import struct
from enum import IntEnum
from typing import NamedTuple

Memory = mmap.mmap | bytearray

_WORD = 8
# A row has the fields of `Running`, in the same order.
_ROW = struct.Struct("qqddqq256p256p")
_DETAILS = struct.Struct("qddqq256pB")
_DETAILS_AT = _WORD
_KEY = struct.Struct("256p")
_KEY_AT = _ROW.size - 256


class Stage(IntEnum):
    """Whose code a run is in, which decides whether it can time out or be blamed."""

    OURS = 0  # our own code runs, so the run can neither time out nor be blamed for a death
    PLAIN = 1
    ASYNC = 2
    READING = 3  # a spare line is scanning the user's table for work, so there is no attempt to charge


class Running(NamedTuple):
    """One row of the run table, as the supervisor reads it."""

    token: int
    stage: int
    started: float
    timeout: float  # 0 for none
    job: int  # the job's index among the actor's jobs
    attempt: int
    id: bytes
    key: bytes


def finished_kept(workers: int) -> int:
    """How many finished messages to remember: more than an actor can finish before the broker has their acks."""
    return 4096 + 2 * workers


class Ring:
    """A ring buffer of the latest tokens. Any thread may add to it."""

    def __init__(self, words: memoryview) -> None:
        self._words = words
        self._count = itertools.count()
        self._size = len(words)

    def add(self, token: int) -> None:
        self._words[next(self._count) % self._size] = token

    def tokens(self) -> set[int]:
        return set(self._words.tolist()) - {0}


class Row:
    """One worker's current run. Only that worker writes it."""

    def __init__(self, memory: Memory, words: memoryview, offset: int) -> None:
        self._memory = memory
        self._words = words
        self._offset = offset
        self._token = offset // _WORD

    def enter(self, token: int, stage: int, started: float, timeout: float, job: int, attempt: int, id: str) -> None:
        """Records that a run has started."""
        place = self._offset + _DETAILS_AT
        _DETAILS.pack_into(self._memory, place, stage, started, timeout, job, attempt, id.encode(), 0)
        self._words[self._token] = token  # written last, so that a reader never sees half a run

    def pause(self) -> None:
        """Marks the run as being in our own code, where it cannot time out or be blamed."""
        self._words[self._token + 1] = Stage.OURS

    def resume(self, stage: int, started: float, key: str) -> None:
        """Marks the run as being in the user's code again, with its timeout counting from `started`."""
        _KEY.pack_into(self._memory, self._offset + _KEY_AT, key.encode())
        self._words[self._token + 2] = struct.unpack("q", struct.pack("d", started))[0]
        self._words[self._token + 1] = stage

    def leave(self) -> None:
        self._words[self._token] = 0


class RunTable:
    """Holds the end of the actor's earliest lease, two rings of tokens, and a row for each worker."""

    def __init__(self, memory: Memory, workers: int) -> None:
        """`memory` has `RunTable.size(workers)` bytes, or more."""
        self._memory = memory
        self._words = memoryview(memory).cast("q")
        self._end = self.size(workers)
        middle, self._rows_at = self._layout(workers)
        self.finished = Ring(self._words[1:middle])  # messages for which nothing is left to do but the ack
        # The runs of loops, and of tasks with keys, whose handlers have returned. The broker or store may not know yet.
        self.returned = Ring(self._words[middle : self._rows_at // _WORD])

    @staticmethod
    def _layout(workers: int) -> tuple[int, int]:
        """Where the second ring begins, in words, and where the rows begin, in bytes."""
        middle = 1 + finished_kept(workers)
        return middle, (middle + 64 + 2 * workers) * _WORD

    @classmethod
    def size(cls, workers: int) -> int:
        return cls._layout(workers)[1] + workers * _ROW.size

    def row(self, worker: int) -> Row:
        return Row(self._memory, self._words, self._rows_at + worker * _ROW.size)

    def running(self) -> list[Running]:
        return [Running(*row) for row in _ROW.iter_unpack(self._memory[self._rows_at : self._end]) if row[0]]

    def last_start(self) -> float:
        """When the latest run began, even if it is over."""
        return max(Running(*row).started for row in _ROW.iter_unpack(self._memory[self._rows_at : self._end]))

    def set_lease_end(self, uptime: float) -> None:
        struct.pack_into("d", self._memory, 0, uptime)

    def lease_end(self) -> float:
        return float(struct.unpack_from("d", self._memory)[0])
