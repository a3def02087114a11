"""Keeps the chaos run's servers, network and supervisors from starving, since in production they would share no cores.

Linux may share the CPU equally between sessions (see "autogroup" in `man 7 sched`), and each actor is a session. The
whole broker would then get as much as one of a hundred actors, and so would the process that relays all the traffic.
When actors start in a crowd, a server would be away for seconds: a fault that the history would not have.

Only root may raise a share. Others need more cores.
"""

import contextlib
import os
import threading
import time
from pathlib import Path

# A session's share grows by a quarter with each step below 0. On average a broker needs two fifths of a core, which
# this leaves it beside a crowd of actors. Much larger shares would starve the hosts instead.
_SERVER, _NODE_OF_A_CLUSTER, _SUPERVISOR = -10, -5, -5
# The faults after which a crowd of actors starts or connects, with how many hosts' worth of work that is.
_CROWDS = {"reload": 1, "kill_template": 1, "restart": 1, "kill_supervisor": 1, "erase_host": 1}
_CROWDS |= {"kill_broker": 2, "wipe_broker": 2}
_SECONDS_FOR_A_CROWD = 14  # of one core, which leaves it time for the steady work too


class Crowds:
    """Allows one crowd at a time for each core. With more, a host can take longer to connect than the manual allows."""

    def __init__(self):
        self._cores = os.cpu_count()
        self._over_at = 0.0  # when the crowds so far would be over, if they took turns

    def has_room(self, kind):
        return kind not in _CROWDS or self._over_at <= time.monotonic() + self._length(self._cores - 1)

    def add(self, kind):
        self._over_at = max(self._over_at, time.monotonic()) + self._length(_CROWDS.get(kind, 0))

    def _length(self, crowds):
        return crowds * _SECONDS_FOR_A_CROWD / self._cores


def _set_nice(pid, nice):
    with contextlib.suppress(OSError):
        Path(f"/proc/{pid}/autogroup").write_text(str(nice))


def for_a_supervisor(pid):
    """On a host of its own, it would compete with a third as many actors. So it gets three times an actor's share."""
    _set_nice(pid, _SUPERVISOR)


@contextlib.contextmanager
def for_the_servers(postgres, brokers):
    """A server that is started again is a new session, so this goes on until the block ends."""
    stop = threading.Event()

    def keep_up():
        while not stop.wait(0.2):
            _set_nice(postgres.pid, _SERVER)
            for broker in brokers:
                if server := broker.node.server:
                    _set_nice(server.pid, _SERVER if len(brokers) == 1 else _NODE_OF_A_CLUSTER)

    threading.Thread(target=keep_up, daemon=True).start()
    try:
        yield
    finally:
        stop.set()


@contextlib.contextmanager
def for_the_relays():
    """They are threads of this process. So the producers and commands that it starts need sessions of their own."""
    _set_nice(os.getpid(), _SERVER)
    try:
        yield
    finally:
        _set_nice(os.getpid(), 0)
