"""Gives a supervisor and all its children a wall clock that the chaos run can step. Installed as `sitecustomize`."""

import mmap
import os
import struct
import time
from pathlib import Path

if "CHAOS_CLOCK" in os.environ:
    with Path(os.environ["CHAOS_CLOCK"]).open("rb") as _file:
        _offset = mmap.mmap(_file.fileno(), 8, access=mmap.ACCESS_READ)
    time.time = lambda real=time.time: real() + struct.unpack("d", _offset)[0]
