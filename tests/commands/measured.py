"""Runs a command in a process of its own, which reports its time and its peak of memory."""

import re
import subprocess
import sys
import time
from pathlib import Path

from supervisor.cli import main


def dead_in_bounded_memory(site, *words, most_mib):
    """Gives the output of `dead WORDS`."""
    command = [sys.executable, "-m", __name__, "jobs.py", "dead", *words]
    done = subprocess.run(command, cwd=site.folder, env=site.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    seconds, kilobytes = done.stderr.splitlines()[-1].split()
    print(f"dead {' '.join(words)}: {seconds} s, {int(kilobytes) // 1024} MiB")
    assert int(kilobytes) < most_mib * 1024
    return done.stdout


if __name__ == "__main__":
    began = time.monotonic()
    status = main(sys.argv[1:])
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    print(f"{time.monotonic() - began:.1f} {peak}", file=sys.stderr)
    sys.exit(status)
