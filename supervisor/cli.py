"""Runs the command that the command line names, and turns errors into one message and an exit status."""

import gc
import importlib
import os
import signal
import sys

from actors import settings
from actors.errors import PerennialError, UsageError
from actors.protocol.specs import Flags
from supervisor.command_line import parse


def main(words: list[str]) -> int:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        arguments = parse(words)
        if arguments.run != "serve.serve":  # which undoes what `__main__` has done once it is ready
            gc.enable()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGHUP, signal.SIGTERM, signal.SIGINT))
        settings.use(Flags(*(getattr(arguments, name, None) for name in ("broker", "store", "state_dir"))))
        module, _, function = arguments.run.partition(".")
        status: int = getattr(importlib.import_module(f"supervisor.commands.{module}"), function)(arguments)
        sys.stdout.flush()
    except PerennialError as error:
        from supervisor.text import safe, without_passwords

        print(f"error: {safe(without_passwords(str(error)))}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 1
    return status
