"""The calls that only Linux has. Elsewhere they do nothing, and `LACKING` says what that costs."""

import contextlib
import ctypes
import fcntl
import os
import resource
import signal
import struct
import sys
import time
from pathlib import Path

from actors.durations import Now

AVAILABLE = sys.platform == "linux"
LACKING = (
    "This is not Linux, so use it for development only: the kernel cannot kill a run that has outlived its lease,"
    " or the children of a process that was killed"
)
_CLOCK = time.CLOCK_BOOTTIME if AVAILABLE else time.CLOCK_MONOTONIC
if AVAILABLE:
    _library = ctypes.CDLL("librt.so.1", use_errno=True)
    _timer_create = _library.timer_create
    _timer_settime = _library.timer_settime


def uptime() -> float:
    """Seconds on a clock that all processes share, that never steps, and that counts a suspend."""
    return time.clock_gettime(_CLOCK)


def read_clocks() -> Now:
    return Now(time.time(), uptime())


def kill_on_hangup(descriptor: int, group: int) -> None:
    """Have the kernel kill a process group when the far end of this socket closes. Nothing may be written to it."""
    if AVAILABLE:
        fcntl.fcntl(descriptor, fcntl.F_SETOWN, -group)
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(descriptor, fcntl.F_SETFL, fcntl.fcntl(descriptor, fcntl.F_GETFL) | os.O_ASYNC)


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip() if AVAILABLE else ""


def thread_ids() -> set[int]:
    """All of this process's threads, including those that a C library has started."""
    return {int(path.name) for path in Path("/proc/self/task").iterdir()} if AVAILABLE else set()


def collect_suspensions() -> bool:
    """Takes the kernel's reports of suspended children, and gives whether there may be one. Call it at a SIGCHLD."""
    found = not AVAILABLE
    with contextlib.suppress(ChildProcessError):
        while AVAILABLE and os.waitid(os.P_ALL, 0, os.WSTOPPED | os.WNOHANG):
            found = True
    return found


def peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1024 if AVAILABLE else 1)


def shared_memory(size: int) -> int:
    """The descriptor of a file of zeros that another process can map. On Linux it needs no disk."""
    if AVAILABLE:
        # Not os.memfd_create, which a Python built for an old C library lacks, as conda's does. 1 is MFD_CLOEXEC.
        descriptor = _checked(_library.memfd_create(b"perennial", 1), "make shared memory")
    else:
        import tempfile

        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, size)
    return descriptor


class KillTimer:
    """Kills this process at a given uptime.

    Unlike a thread, it works while a handler holds the GIL, and before a frozen process can run again.
    """

    def __init__(self) -> None:
        self._timer = ctypes.c_void_p()
        if AVAILABLE:
            by_signal = struct.pack("Pii64x", 0, signal.SIGKILL, 0)  # struct sigevent
            _checked(_timer_create(_CLOCK, by_signal, ctypes.byref(self._timer)), "make a kernel timer")

    def set(self, at: float) -> None:
        """Zero disarms it."""
        if AVAILABLE:
            once = struct.pack("4l", 0, 0, int(at), int(at % 1 * 1e9))  # struct itimerspec
            _checked(_timer_settime(self._timer, 1, once, None), "set a kernel timer")  # 1 is TIMER_ABSTIME


def _checked(result: int, action: str) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"cannot {action}: {os.strerror(ctypes.get_errno())}")
    return result
