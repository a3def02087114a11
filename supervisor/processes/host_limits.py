"""How many actors a host has room for: by `--max-actors` or its memory, and by the limit on open files."""

import contextlib
import os
import resource
from collections.abc import Iterable
from pathlib import Path

from actors.errors import UsageError
from actors.protocol.specs import KEPT_AWAKE, JobSpec

MEMORY_PER_ACTOR = 64 * 2**20  # what the default `--max-actors` allows for each actor and its runs
# Descriptors for the supervisor's connections, templates and files, and for starting an actor.
_FILES_FOR_SUPERVISOR = 100
_FILES_PER_ACTOR = 4  # descriptors for an actor's pipe, its output, its `Lifeline` socket and its shared memory
_USUAL_FILE_LIMIT = 65536  # actors inherit the limit, and some programs are slow under a huge one


def spare_actors(most: int | None, fixed: int, own_import: int, *, has_sleepers: bool) -> int:
    """How many actors a host may run besides the `fixed` ones that its jobs always keep.

    `most` is `--max-actors`, if that is set. `own_import` is the memory that each actor needs if it must import the app
    itself, or else 0. `has_sleepers` says whether any job has no actor while it is idle.
    """
    if most is None:
        return max(KEPT_AWAKE, host_memory() // (MEMORY_PER_ACTOR + own_import) - fixed)
    needed = fixed + has_sleepers
    if most < needed:
        raise UsageError(
            f"--max-actors is {most}, and these jobs need {needed}: one for each that never sleeps, or its processes=,"
            " and one for all that do. Raise it, or let tasks sleep with processes=(0, 1)."
        )
    return most - fixed


def host_memory(cgroups: Path = Path("/sys/fs/cgroup"), ours: Path = Path("/proc/self/cgroup")) -> int:
    """The machine's memory in bytes, or the lowest limit of the container or service that we are in."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for line in ours.read_text().splitlines() if ours.exists() else ():
        _, controllers, group = line.split(":", 2)
        root, name = (cgroups / controllers, "memory.limit_in_bytes") if controllers else (cgroups, "memory.max")
        path = Path(group.lstrip("/"))
        for folder in (path, *path.parents):
            with contextlib.suppress(OSError, ValueError):  # no such controller, or "max"
                limits.append(int((root / folder / name).read_text()))
    return min(limits)


def descriptors_needed(jobs: Iterable[JobSpec]) -> int:
    """The most open files that these jobs can need: at full scale, with old and new actors during a reload."""
    most: dict[str, int] = {}
    for job in jobs:
        most[job.pool] = max(job.most, most.get(job.pool, 0))
    return _descriptors(2 * sum(most.values()))


def _descriptors(actors: int) -> int:
    return _FILES_FOR_SUPERVISOR + _FILES_PER_ACTOR * actors


def raise_file_limit(wanted: int = _USUAL_FILE_LIMIT) -> int:
    """Raises the soft limit on open files towards `wanted`, as far as the hard limit allows. Returns the soft limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    with contextlib.suppress(ValueError, OSError):  # macOS has a further limit
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return wanted
    return soft


def allow_files_for(actors: int, jobs: Iterable[JobSpec]) -> None:
    """Increases the limit on open files to fit this many actors. Raises `UsageError` if the hard limit is too low."""
    needed = _descriptors(actors)
    limit = raise_file_limit(needed)
    if 0 <= limit < needed:  # a negative limit is RLIM_INFINITY
        raise UsageError(
            f"{actors:,} actors need {needed:,} open files, and the hard limit is {limit:,}. Raise it to"
            f" {max(needed, descriptors_needed(jobs)):,} or more (`ulimit -n`, LimitNOFILE= in systemd, --ulimit nofile"
            " in Docker), or let jobs share actors with group=."
        )
