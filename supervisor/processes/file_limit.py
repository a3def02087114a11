"""How many descriptors a supervisor needs for its actors, and the limit on open files that must allow for them."""

import contextlib
import resource
from collections.abc import Iterable

from actors.errors import UsageError
from actors.protocol.specs import JobSpec

_FOR_ITSELF = 100  # its connections, templates and files, and what it holds for a moment as it starts an actor
_FOR_AN_ACTOR = 4  # its pipe, its output, its lifeline and its run table
_USUAL = 65536  # actors inherit the limit, and some programs are slow under a huge one


def descriptors_needed(jobs: Iterable[JobSpec]) -> int:
    """With every job at its most actors, during a reload, when the old and the new ones run side by side."""
    most: dict[str, int] = {}
    for job in jobs:
        most[job.pool] = max(job.most, most.get(job.pool, 0))
    return _descriptors(2 * sum(most.values()))


def _descriptors(actors: int) -> int:
    return _FOR_ITSELF + _FOR_AN_ACTOR * actors


def raise_limit(wanted: int = _USUAL) -> int:
    """Raises the soft limit as far towards `wanted` as the hard one lets it, and gives it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    with contextlib.suppress(ValueError, OSError):  # macOS has a further limit
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return wanted
    return soft


def make_room(actors: int, jobs: Iterable[JobSpec]) -> None:
    """Raises the limit so that this many actors fit, or says why they cannot."""
    if 0 <= (limit := raise_limit(needed := _descriptors(actors))) < needed:
        raise UsageError(
            f"{actors:,} actors need {needed:,} open files, and the hard limit is {limit:,}. Raise it to"
            f" {max(needed, descriptors_needed(jobs)):,} or more (`ulimit -n`, LimitNOFILE= in systemd, --ulimit nofile"
            " in Docker), or let jobs share actors with group=."
        )
