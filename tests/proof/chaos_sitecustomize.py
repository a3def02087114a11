"""The `sitecustomize` of each host. It gives all its processes a wall clock that can be stepped, and taps its relay."""

import mmap
import os
import signal
import struct
import sys
import time
from pathlib import Path

if "CHAOS_CLOCK" in os.environ:
    with Path(os.environ["CHAOS_CLOCK"]).open("rb") as _file:
        _offset = mmap.mmap(_file.fileno(), 8, access=mmap.ACCESS_READ)
    time.time = lambda real=time.time: real() + struct.unpack("d", _offset)[0]

if "CHAOS_CLOCK" in os.environ and sys.orig_argv[1:3] == ["-m", "supervisor"]:
    # As the supervisor itself does first of all, since the imports take a while and a signal would kill it.
    signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGHUP, signal.SIGTERM, signal.SIGINT))
    from tests.proof import chaos_taps

    chaos_taps.install_in_a_supervisor()
