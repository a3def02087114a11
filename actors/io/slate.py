"""Memory that an actor shares with its supervisor: which runs are under way, and which have just finished.

Writing costs no system call, and it can be read while the actor is stuck or after it has died.
"""

import mmap
import os
import struct
from typing import NamedTuple

UNACKNOWLEDGED_FOR = 15.0  # how long a silent link can swallow acknowledgements before it is found out

_FENCE = struct.Struct("d")
_FINISHED = struct.Struct("qd")  # token, uptime
_LANE = struct.Struct("qdddH256p")  # token, start, timeout, deadline, job, id
_TOKEN = struct.Struct("q")
_RING = 4096  # more than an actor can hold unacknowledged
_RING_AT, _LANES_AT = _FENCE.size, _FENCE.size + _RING * _FINISHED.size


class Running(NamedTuple):
    token: int
    started: float
    timeout: float
    deadline: float
    job: int
    id: bytes


class Slate:
    def __init__(self, descriptor: int, lanes: int) -> None:
        size = _LANES_AT + lanes * _LANE.size
        if os.fstat(descriptor).st_size < size:
            os.ftruncate(descriptor, size)
        self._memory = mmap.mmap(descriptor, size)
        self._next = 0

    def begin(self, lane: int, token: int, started: float, timeout: float, leeway: float, job: int, id: str) -> None:
        offset = _LANES_AT + lane * _LANE.size
        _LANE.pack_into(
            self._memory, offset, 0, started, timeout, timeout and started + timeout + leeway, job, id.encode()
        )
        _TOKEN.pack_into(self._memory, offset, token)  # last, so that a reader never sees half a run

    def end(self, lane: int) -> None:
        _TOKEN.pack_into(self._memory, _LANES_AT + lane * _LANE.size, 0)

    def returned(self, token: int, uptime: float) -> None:
        self._next = place = (self._next + 1) % _RING
        _FINISHED.pack_into(self._memory, _RING_AT + place * _FINISHED.size, token, uptime)

    def forget_returned(self) -> None:
        self._memory[_RING_AT:_LANES_AT] = bytes(_LANES_AT - _RING_AT)

    def set_fence(self, uptime: float) -> None:
        _FENCE.pack_into(self._memory, 0, uptime)

    def fence(self) -> float:
        return float(_FENCE.unpack_from(self._memory)[0])

    def running(self) -> list[Running]:
        return [Running(*lane) for lane in _LANE.iter_unpack(self._memory[_LANES_AT:]) if lane[0]]

    def lately_returned(self) -> list[int]:
        """The runs that succeeded in the last seconds before the latest one did."""
        entries = [entry for entry in _FINISHED.iter_unpack(self._memory[_RING_AT:_LANES_AT]) if entry[0]]
        latest = max((uptime for _, uptime in entries), default=0)
        return [token for token, uptime in entries if uptime >= latest - UNACKNOWLEDGED_FOR]

    def close(self) -> None:
        self._memory.close()
