"""Starts a template: the process that imports the app and forks its actors.

It gets a session of its own, and only the descriptors that are passed to it.
"""

import contextlib
import gc
import importlib
import itertools
import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol

_MAIN = "supervisor.processes.template_main"
# Our folder is appended to sys.path for a checkout that is not installed. It goes last, so that it cannot hide the
# standard library.
_BOOT = f"import sys; sys.path.append(sys.argv[1]); from {_MAIN} import main; main(sys.argv[2:])"
_FOR_THE_SUPERVISOR = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")


class Process(Protocol):
    @property
    def pid(self) -> int: ...
    def wait(self) -> int: ...


Start = Callable[[str, list[int], int], Process]  # given the app, the descriptors to pass, and where output goes


def command(target: str, descriptors: list[int]) -> list[str]:
    return [sys.executable, "-P", "-c", _BOOT, str(Path(__file__).parents[2]), target, *map(str, descriptors)]


def environment() -> dict[str, str]:
    """The environment for a child, which must not speak to systemd in the supervisor's place."""
    return {name: value for name, value in os.environ.items() if name not in _FOR_THE_SUPERVISOR}


def in_new_interpreter(folder: Path, target: str, descriptors: list[int], output: int) -> Process:
    """Starts the template in a new interpreter, which sees whatever a deploy has installed."""
    return subprocess.Popen(
        command(target, descriptors),
        cwd=folder,
        env=environment(),
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        pass_fds=descriptors,
        start_new_session=True,
    )


class _Forked(NamedTuple):
    pid: int

    def wait(self) -> int:
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


def keep_memory_shared() -> None:
    """Hides all existing objects from the garbage collector. Call it before a fork.

    The collector writes to pages all over the heap, and each such write would give the child its own copy of a page.
    Garbage is not collected first, since the child would reuse the freed space, and so copy those pages too.
    """
    gc.freeze()


def _held_by_libffi() -> list[int]:
    """Returns the descriptors that libffi holds, which must stay open after a fork.

    Once Python 3.15 has imported ctypes, libffi keeps its own file open, to map code for C callbacks from it. If that
    descriptor were closed and reused, libffi would map some other file, and the process would crash.
    """
    held = []
    for path in Path("/proc/self/fd").glob("*"):
        with contextlib.suppress(OSError):  # the descriptor that listed the folder has been closed
            if path.readlink().name.startswith("libffi"):
                held.append(int(path.name))
    return held


def by_fork(target: str, descriptors: list[int], output: int) -> Process:
    """Starts the template by forking the supervisor, so that the two share the modules that are already imported.

    This is safe only before the supervisor has started a thread.
    """
    importlib.import_module("actors.broker.publisher")
    keep_memory_shared()
    gc.enable()  # `__main__` has switched the garbage collector off
    pid = os.fork()
    if pid:
        return _Forked(pid)
    try:
        os.setsid()
        signal.set_wakeup_fd(-1)
        for standard, source in enumerate((os.open(os.devnull, os.O_RDONLY), output, output)):
            os.dup2(source, standard)
        kept = [2, *sorted([*descriptors, *_held_by_libffi()]), os.sysconf("SC_OPEN_MAX")]
        for below, above in itertools.pairwise(kept):
            os.closerange(below + 1, above)
        for name in _FOR_THE_SUPERVISOR:
            os.environ.pop(name, None)
        # Hide the command line, since error trackers upload it and --broker may hold a password.
        sys.argv = sys.orig_argv = ["-c", target]
        importlib.import_module(_MAIN).main([target, *map(str, descriptors)])
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
