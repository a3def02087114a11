"""Gives the chaos run's servers and network a fair share of the CPU, as if they had machines of their own.

Linux may share the CPU equally between sessions (see "autogroup" in `man 7 sched`), and each actor is a session. All of
PostgreSQL would then get as much as one of a hundred actors, and so would the process that relays all the traffic. When
actors start in a crowd, both would be away for seconds: a fault that the history would not have.

Only root may raise a share. Others need more cores.
"""

import contextlib
import os
import threading
from pathlib import Path

_NICE = -12  # the share of about 15 sessions


def _set_nice(pid, nice):
    with contextlib.suppress(OSError):
        Path(f"/proc/{pid}/autogroup").write_text(str(nice))


@contextlib.contextmanager
def for_servers(servers):
    """Each has a `pid`. One that is started again is a new session, so this goes on until the block ends."""
    stop = threading.Event()

    def keep_up():
        seen = set()
        while not stop.wait(0.1):
            for pid in {server.pid for server in servers if server.running} - seen:
                _set_nice(pid, _NICE)
                seen.add(pid)

    threading.Thread(target=keep_up, daemon=True).start()
    try:
        yield
    finally:
        stop.set()


@contextlib.contextmanager
def for_the_relays():
    """They are threads of this process."""
    _set_nice(os.getpid(), _NICE)
    try:
        yield
    finally:
        _set_nice(os.getpid(), 0)
