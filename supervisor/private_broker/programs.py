"""Finds the programs of an installed RabbitMQ."""

import os
import shutil
from pathlib import Path
from typing import NamedTuple

from actors.errors import UsageError

# Debian's /usr/sbin/rabbitmq-server is a wrapper that switches to the system's user and folders.
PACKAGED = Path("/usr/lib/rabbitmq/bin")


class Programs(NamedTuple):
    server: Path
    ctl: Path
    epmd: Path


def find_programs(server: str | None = None) -> Programs:
    """The given `rabbitmq-server`, or else the system's, with the tools that belong to it."""
    path = os.environ.get("PATH", os.defpath)
    found = shutil.which(server) if server else shutil.which("rabbitmq-server", path=f"{PACKAGED}:{path}")
    if not found and server:
        raise UsageError(f"{server} is not a program. Give the path of a rabbitmq-server")
    if not found:
        raise UsageError(
            "RabbitMQ is not installed, so there can be no private broker. Install it (apt install rabbitmq-server,"
            " or brew install rabbitmq), or name a broker with --broker or AMQP_URL"
        )
    folder = Path(found).absolute().parent
    kegs = sorted(folder.parent.glob("opt/erlang*/bin"), reverse=True)  # Homebrew may keep its Erlang off PATH
    epmd = shutil.which("epmd", path=":".join(map(str, [folder, path, *kegs, os.defpath])))
    if not epmd:
        raise UsageError(f"{found} needs Erlang, whose epmd is not on PATH. Install Erlang, or add its bin to PATH")
    return Programs(folder / Path(found).name, folder / "rabbitmqctl", Path(epmd).absolute())
