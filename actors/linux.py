"""System calls that only Linux has. On other systems, the functions do nothing or use a fallback.

`LACKING` is the warning that is shown there.
"""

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
_MFD_CLOEXEC = 1
_TIMER_ABSTIME = 1
if AVAILABLE:
    _library = ctypes.CDLL("librt.so.1", use_errno=True)
    _timer_create = _library.timer_create
    _timer_settime = _library.timer_settime


def uptime() -> float:
    """Seconds on a monotonic clock that all processes share, and that goes on counting while the host is suspended."""
    return time.clock_gettime(_CLOCK)


def read_clocks() -> Now:
    return Now(time.time(), uptime())


def status_of_zombie(pid: int) -> int | None:
    """The exit status of a process that has ended, but that its parent has not waited for yet. Otherwise None.

    It is negative for a signal.
    """
    with contextlib.suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()  # from the 3rd field, the state
        if fields[0] == b"Z":
            return os.waitstatus_to_exitcode(int(fields[52 - 3]))
    return None


def kill_on_hangup(descriptor: int, group: int) -> None:
    """Has the kernel kill a process group when the other end of this socket closes.

    Nothing may be written to the socket, since incoming data would trigger the same signal.
    """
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
    """Returns whether a child process may have been suspended, as by SIGSTOP. Call it on SIGCHLD.

    It consumes the kernel's reports, so each suspension is seen once. On other systems it always returns True.
    """
    found = not AVAILABLE
    with contextlib.suppress(ChildProcessError):
        while AVAILABLE and os.waitid(os.P_ALL, 0, os.WSTOPPED | os.WNOHANG):
            found = True
    return found


def peak_memory() -> int:
    """The largest resident size that this process has had, in bytes."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1024 if AVAILABLE else 1)


def shared_memory(size: int) -> int:
    """Creates a zero-filled file that other processes can map, and returns its descriptor. On Linux it is in RAM."""
    if AVAILABLE:
        # `os.memfd_create` is missing from a Python that was built for an old C library, as conda's is.
        descriptor = _checked(_library.memfd_create(b"perennial", _MFD_CLOEXEC), "make shared memory")
    else:
        import tempfile

        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, size)
    return descriptor


class KillTimer:
    """A kernel timer that kills this process at a given uptime.

    Unlike a watchdog thread, it works while a handler holds the GIL, and fires before a frozen process can resume.
    """

    def __init__(self) -> None:
        self._timer = ctypes.c_void_p()
        if AVAILABLE:
            by_signal = struct.pack("Pii64x", 0, signal.SIGKILL, 0)  # struct sigevent
            _checked(_timer_create(_CLOCK, by_signal, ctypes.byref(self._timer)), "make a kernel timer")

    def set(self, at: float) -> None:
        """Arms the timer for the uptime `at`. As in `timer_settime`, zero disarms it."""
        if AVAILABLE:
            once = struct.pack("4l", 0, 0, int(at), int(at % 1 * 1e9))  # struct itimerspec
            _checked(_timer_settime(self._timer, _TIMER_ABSTIME, once, None), "set a kernel timer")


def _checked(result: int, action: str) -> int:
    """Returns a C call's result, or raises its `errno` as an `OSError`."""
    if result < 0:
        raise OSError(ctypes.get_errno(), f"cannot {action}: {os.strerror(ctypes.get_errno())}")
    return result
