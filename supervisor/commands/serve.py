"""Runs the supervisor, which is what happens if the command line gives no command."""

import os
import sys
from argparse import Namespace

from setproctitle import setproctitle

from actors import settings
from actors.durations import seconds
from actors.errors import UsageError
from actors.protocol.specs import Flags
from actors.settings import Settings, state_folder
from supervisor.config import Config, address, max_actors, store_connections, working_folder
from supervisor.main import run
from supervisor.monitoring import logs


def configure(arguments: Namespace) -> Config:
    only = arguments.only and [name for names in arguments.only for name in names.split(",") if name.strip()]
    if only == []:
        raise UsageError("--only names no job. Give names with commas between.")
    if arguments.read_only and arguments.web is None:
        raise UsageError("--read-only is an option of the web view. Add --web PORT, or leave it out.")
    terminal = sys.stdout.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")
    return Config(
        target=arguments.app,
        folder=working_folder(),
        grace=seconds(arguments.grace, "--grace", least=0),
        only=only,
        reload=arguments.reload,
        metrics=None if arguments.metrics is None else address(arguments.metrics, "--metrics"),
        web=None if arguments.web is None else address(arguments.web, "--web"),
        is_web_read_only=arguments.read_only,
        live_view=terminal and not (arguments.log or arguments.json),
        max_actors=max_actors(arguments.max_actors),
        store_connections=store_connections(arguments.store_connections),
    )


def serve(arguments: Namespace) -> int:
    config = configure(arguments)
    # Make the paths absolute now. A handler may change the working directory, and a deploy may replace it.
    store = None if settings.flags.store is None else Settings().store()
    settings.use(Flags(settings.flags.broker, store, str(state_folder())))
    os.environ["SPT_NOENV"] = "1"  # keeps `setproctitle` from overwriting the environment
    setproctitle(f"perennial supervisor {config.target}")  # this also hides a password in --broker from `ps`
    logs.set_up(json=arguments.log == "json" or arguments.json, level=arguments.log_level)
    return run(config)
