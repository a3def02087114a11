"""The detached process that owns the private node, and stops it when no supervisor is left."""

import contextlib
import os
import signal
import sys
import time
from pathlib import Path

from actors.errors import PerennialError
from supervisor.locks import is_at, is_held, open_lock
from supervisor.private_broker import versions
from supervisor.private_broker.files import CAUSE, DATA_VERSION, KEEPER_LOCK, USERS_LOCK, read, write_private
from supervisor.private_broker.node import Node
from supervisor.private_broker.programs import find_programs


def keep(folder: Path, lock: int) -> str | None:
    """Starts the node, and waits until it ends. Returns the cause, or None if it was stopped on purpose."""
    users = open_lock(folder / USERS_LOCK)
    unfinished = folder / "data" / "never-booted"
    programs = find_programs()
    made_by = versions.parse(read(folder / DATA_VERSION))
    installed = programs.version
    if made_by and installed and installed < made_by:  # an older RabbitMQ may damage a newer one's data
        return versions.incompatible_data(folder / "data", made_by, installed)
    node = Node(folder, programs)
    try:
        if not unfinished.parent.exists():
            unfinished.parent.mkdir()
            unfinished.touch()
        server = node.start(inherit=[lock])
        booted = False
        while server.status is None:
            if not booted and node.port.answers():
                booted = True
                unfinished.unlink(missing_ok=True)
                with contextlib.suppress(OSError):  # a full disk is no reason to end a node that runs
                    write_private(folder / DATA_VERSION, versions.show(installed) if installed else "")
            if not is_at(lock, folder / KEEPER_LOCK):
                # The node's folder has been deleted, and another may be at the same path by now. Skip `node.stop()`,
                # since a node that shuts down cleanly would write its data there.
                return None
            if not is_held(users):
                node.stop()
                return None
            time.sleep(0.1)
        if unfinished.exists() and server.status > 0:
            node.erase()  # a first boot that was cut short can leave data that fails every later one
        cause = node.cause_of_death()
        if "disabled_required_feature_flag" in cause:  # how RabbitMQ refuses data that is several releases old
            return versions.incompatible_data(folder / "data", made_by, installed)
        return cause
    finally:
        node.close()


def main(folder: Path, lock: int) -> None:
    # Ignore stop signals. One may be sent to all our processes at once, and the broker must stay up while runs finish.
    # The keeper exits when the last supervisor has gone.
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
