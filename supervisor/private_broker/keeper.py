"""The detached process that owns the private node, and stops it when no supervisor is left."""

import os
import signal
import sys
import time
from pathlib import Path

from actors.errors import PerennialError
from supervisor.locks import is_at, is_held, open_lock
from supervisor.private_broker.files import CAUSE, KEEPER_LOCK, USERS_LOCK, write_private
from supervisor.private_broker.node import Node
from supervisor.private_broker.programs import find_programs


def keep(folder: Path, lock: int) -> str | None:
    """Run the node once. Returns why it ended, unless that was on purpose."""
    users = open_lock(folder / USERS_LOCK)
    unfinished = folder / "data" / "never-booted"
    node = Node(folder, find_programs())
    try:
        if not unfinished.parent.exists():
            unfinished.parent.mkdir()
            unfinished.touch()
        server = node.start(inherit=[lock])
        first_boot = unfinished.exists()
        while server.status is None:
            if first_boot and node.port.answers():
                unfinished.unlink(missing_ok=True)
                first_boot = False
            if not is_at(lock, folder / KEEPER_LOCK):
                return None  # the folder was deleted, and a clean stop would write into any new one at its path
            if not is_held(users):
                node.stop()
                return None
            time.sleep(0.1)
        if first_boot and server.status > 0:
            node.erase()  # a first boot that was cut short can leave data that fails every later one
        return node.cause_of_death()
    finally:
        node.close()


def main(folder: Path, lock: int) -> None:
    # A signal to all our processes must leave the broker up while runs finish. We go when the supervisors have.
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    os.umask(0o077)
    try:
        cause = keep(folder, lock)
    except (PerennialError, OSError) as error:
        cause = str(error)
    if not is_at(lock, folder / KEEPER_LOCK):
        return
    if cause:
        write_private(folder / CAUSE, cause)
    else:
        (folder / CAUSE).unlink(missing_ok=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
