"""How many actors a host may have beyond those that its jobs always keep."""

import contextlib
import os
from pathlib import Path

from actors.errors import UsageError
from actors.protocol.specs import KEPT_AWAKE

FOR_AN_ACTOR = 64 * 2**20  # what the default allows each one, for itself and its runs


def room(most: int | None, fixed: int, own_import: int, *, has_sleepers: bool) -> int:
    """`most` is what the user set, if anything. `own_import` is the memory that each actor needs for the app."""
    if most is None:
        return max(KEPT_AWAKE, host_memory() // (FOR_AN_ACTOR + own_import) - fixed)
    if most < (needed := fixed + has_sleepers):
        raise UsageError(
            f"--max-actors is {most}, and these jobs need {needed}: one for each that never sleeps, or its processes=,"
            " and one for all that do. Raise it, or let tasks sleep with processes=(0, 1)."
        )
    return most - fixed


def host_memory(cgroups: Path = Path("/sys/fs/cgroup"), ours: Path = Path("/proc/self/cgroup")) -> int:
    """The machine's, or the lowest limit of the container or service that we are in."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for line in ours.read_text().splitlines() if ours.exists() else ():
        _, controllers, group = line.split(":", 2)
        root, name = (cgroups / controllers, "memory.limit_in_bytes") if controllers else (cgroups, "memory.max")
        for folder in (path := Path(group.lstrip("/")), *path.parents):
            with contextlib.suppress(OSError, ValueError):  # no such controller, or "max"
                limits.append(int((root / folder / name).read_text()))
    return min(limits)
