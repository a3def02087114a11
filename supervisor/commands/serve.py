"""Runs the supervisor, which is what happens if the command line gives no command."""

import os
import re
import sys
from argparse import Namespace

from setproctitle import setproctitle

from actors import settings
from actors.durations import seconds
from actors.errors import UsageError
from actors.protocol.specs import Flags
from actors.settings import Settings, state_folder
from supervisor.config import Config, max_actors, store_connections, working_folder
from supervisor.main import run
from supervisor.monitoring import logs


def configure(arguments: Namespace) -> Config:
    only = arguments.only and [name for names in arguments.only for name in names.split(",") if name.strip()]
    if only == []:
        raise UsageError("--only names no job. Give names with commas between.")
    terminal = sys.stdout.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")
    return Config(
        target=arguments.app,
        folder=working_folder(),
        grace=seconds(arguments.grace, "--grace", least=0),
        only=only,
        reload=arguments.reload,
        metrics=None if arguments.metrics is None else _address(arguments.metrics),
        live_view=terminal and not (arguments.log or arguments.json),
        max_actors=max_actors(arguments.max_actors),
        store_connections=store_connections(arguments.store_connections),
    )


def _address(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[?([\w.:-]*?)\]?:)?([0-9]{1,5})", text.strip())
    if not found or not 0 < int(found[2]) < 65536:
        raise UsageError(f"--metrics {text!r:.60} is not a port. Give PORT or HOST:PORT, such as 9187 or 0.0.0.0:9187.")
    return found[1] or "127.0.0.1", int(found[2])


def serve(arguments: Namespace) -> int:
    config = configure(arguments)
    # Make the paths absolute now. A handler may change the working directory, and a deploy may replace it.
    store = None if settings.flags.store is None else Settings().store()
    settings.use(Flags(settings.flags.broker, store, str(state_folder())))
    os.environ["SPT_NOENV"] = "1"  # keeps `setproctitle` from overwriting the environment
    setproctitle(f"perennial supervisor {config.target}")  # this also hides a password in --broker from `ps`
    logs.set_up(json=arguments.log == "json" or arguments.json, level=arguments.log_level)
    return run(config)
