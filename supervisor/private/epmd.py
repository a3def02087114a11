"""A port mapper of our own. The one that Erlang would start listens on every interface and never exits."""

import time
from pathlib import Path

from actors.errors import BrokerUnavailable
from supervisor.private.child import Child
from supervisor.private.files import read
from supervisor.private.ports import LOOPBACK, Port


def start_epmd(program: Path, port: Port, folder: Path) -> Child:
    """Returns once it listens."""
    log = folder / "epmd.log"
    epmd = Child([program, "-address", LOOPBACK, "-port", str(port.number)], log, env={}, cwd=folder)
    deadline = time.monotonic() + 30
    while not port.answers():
        if epmd.status is not None or time.monotonic() > deadline:
            epmd.kill()
            raise BrokerUnavailable(f"{program} did not start: {read(log) or 'it printed nothing'}")
        time.sleep(0.005)
    return epmd
