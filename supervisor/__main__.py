import signal

# Until we know the command and have handlers, these would kill a supervisor. They wait, and then take effect.
HELD = {signal.SIGHUP, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, HELD)

import contextlib
import gc
import os
import sys
from pathlib import Path

gc.disable()  # our imports make little garbage, and looking for it slows the start

# pip merges two packages named `supervisor` into one folder, and supervisord then breaks.
if (Path(__file__).parent / "supervisord.py").exists():
    print(
        "error: supervisord's package and this one are both named `supervisor`, and have been installed over each"
        " other. Give this one a venv of its own, and reinstall supervisord.",
        file=sys.stderr,
    )
    sys.exit(2)

if os.getpid() == 1:
    from supervisor.init import stay_as_init

    stay_as_init()

from actors.errors import UsageError
from supervisor.cli import _parse, main

with contextlib.suppress(UsageError):  # `main` reports it
    if _parse(sys.argv[1:]).run != "serve.serve":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, HELD)
        gc.enable()
sys.exit(main(sys.argv[1:]))
