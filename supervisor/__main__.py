import signal

# Block these signals until the supervisor has installed its handlers, since they would kill it before then.
signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGHUP, signal.SIGTERM, signal.SIGINT))

import gc
import os
import sys
from pathlib import Path

gc.disable()  # garbage collection would slow the start, and our imports make little garbage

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

from supervisor.cli import main

sys.exit(main(sys.argv[1:]))
