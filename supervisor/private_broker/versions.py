"""Which RabbitMQ is installed, and what to do when it does not suit us or the node's data."""

import re
import shlex
from pathlib import Path

Version = tuple[int, int]

OLDEST: Version = (3, 10)  # older quorum queues have no message TTL, so no timer would fire


def parse(text: str) -> Version | None:
    found = re.search(r"(\d+)\.(\d+)", text)
    return (int(found[1]), int(found[2])) if found else None


def show(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def of_server(server: Path) -> Version | None:
    """Reads the version from the name of a library, since asking would start Erlang. None for a wrapper script."""
    libraries = server.resolve().parent.parent.glob("plugins/rabbit_common-*")
    return next((parse(library.name) for library in libraries), None)


def incompatible_data(data: Path, made_by: Version | None, installed: Version | None) -> str:
    """Explains that the installed RabbitMQ cannot open the node's data, and what the user can do."""
    old = f"RabbitMQ {show(made_by)}" if made_by else "an older RabbitMQ"
    new = f"RabbitMQ {show(installed)}" if installed else "the installed one"
    return (
        f"its data is from {old}, and {new} cannot open it. Nothing was deleted. To keep its tasks, timers and dead"
        " letters, install that version again. To go on without them, stop the supervisors and run"
        f" `mv {shlex.quote(str(data))} {shlex.quote(f'{data}.old')}`"
    )
