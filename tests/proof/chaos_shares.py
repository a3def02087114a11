"""Keeps the chaos run's store and network from starving, since in production they would not share the hosts' cores.

Linux may share the CPU equally between sessions (see "autogroup" in `man 7 sched`), and each actor is a session. All of
PostgreSQL would then get as much as one of a hundred actors, and so would the process that relays all the traffic. When
actors connect in a crowd, the store would be away for seconds: a fault that the history would not have.

Only root may raise a share. Others need more cores.
"""

import contextlib
import os
import threading
from pathlib import Path

# A session's share grows by a quarter with each step below 0. Larger shares than these starve the hosts instead.
_STORE, _RELAYS = -8, -4


def _set_nice(pid, nice):
    with contextlib.suppress(OSError):
        Path(f"/proc/{pid}/autogroup").write_text(str(nice))


@contextlib.contextmanager
def for_the_store(postgres):
    """A server that is started again is a new session, so this goes on until the block ends."""
    stop = threading.Event()

    def keep_up():
        raised = None
        while not stop.wait(0.1):
            if postgres.pid != raised:
                _set_nice(raised := postgres.pid, _STORE)

    threading.Thread(target=keep_up, daemon=True).start()
    try:
        yield
    finally:
        stop.set()


@contextlib.contextmanager
def for_the_relays():
    """They are threads of this process."""
    _set_nice(os.getpid(), _RELAYS)
    try:
        yield
    finally:
        _set_nice(os.getpid(), 0)
