"""Finds the programs of an installed RabbitMQ."""

import os
import shutil
from pathlib import Path
from typing import NamedTuple

from actors.errors import UsageError
from supervisor.private_broker import versions

# Debian's /usr/sbin/rabbitmq-server is a wrapper that switches to the system's user and folders.
PACKAGED = Path("/usr/lib/rabbitmq/bin")


class Programs(NamedTuple):
    server: Path
    ctl: Path
    epmd: Path
    version: versions.Version | None


def find_programs(server: str | None = None) -> Programs:
    """The given `rabbitmq-server`, or else the system's, with the tools that belong to it."""
    path = os.environ.get("PATH", os.defpath)
    found = shutil.which(server) if server else _installed(f"{PACKAGED}:{path}")
    if not found and server:
        raise UsageError(f"{server} is not a program. Give the path of a rabbitmq-server")
    if not found:
        raise UsageError(
            "RabbitMQ is not installed, so there can be no private broker. Install it (apt install rabbitmq-server,"
            " or brew install rabbitmq), or name a broker with --broker or AMQP_URL"
        )
    version = versions.of_server(Path(found))
    if version and version < versions.OLDEST:
        raise UsageError(
            f"{found} is RabbitMQ {versions.show(version)}, and timers need {versions.show(versions.OLDEST)} or later."
            " Install a newer one as https://www.rabbitmq.com/docs/install-debian shows, or put one on PATH, such as"
            " conda-forge's rabbitmq-server. Or name another broker with --broker or AMQP_URL"
        )
    folder = Path(found).absolute().parent
    homebrew = sorted(folder.parent.glob("opt/erlang*/bin"), reverse=True)  # Homebrew may keep its Erlang off PATH
    epmd = shutil.which("epmd", path=":".join(map(str, [folder, path, *homebrew, os.defpath])))
    if not epmd:
        raise UsageError(f"{found} needs Erlang, whose epmd is not on PATH. Install Erlang, or add its bin to PATH")
    return Programs(folder / Path(found).name, folder / "rabbitmqctl", Path(epmd).absolute(), version)


def _installed(path: str) -> str | None:
    """Finds the first `rabbitmq-server` on `path` that is known to be new enough, or else the first of any version."""
    servers = [server for folder in path.split(":") if (server := shutil.which("rabbitmq-server", path=folder))]
    new_enough = [server for server in servers if (versions.of_server(Path(server)) or (0, 0)) >= versions.OLDEST]
    return next(iter(new_enough or servers), None)
