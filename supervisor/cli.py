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
from supervisor.text import safe, without_passwords


def main(words: list[str]) -> int:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        arguments = parse(words)
        # `__main__` has disabled the garbage collector and blocked signals. Undo both now, unless we are to run the
        # supervisor, which does so itself when it is ready.
        if arguments.run != "serve.serve":
            gc.enable()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGHUP, signal.SIGTERM, signal.SIGINT))
        settings.use(Flags(*(getattr(arguments, name, None) for name in ("broker", "store", "state_dir"))))
        # Only this command's module is imported, so that it starts quickly.
        module, _, function = arguments.run.partition(".")
        status: int = getattr(importlib.import_module(f"supervisor.commands.{module}"), function)(arguments)
        sys.stdout.flush()
    except PerennialError as error:
        print(f"error: {safe(without_passwords(str(error)))}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 1
    return status
