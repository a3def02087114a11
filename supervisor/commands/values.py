"""Reads the values that are given on the command line: jobs' names, lists of words, counts and ids."""

from collections.abc import Collection, Iterable, Sequence

from actors.errors import UsageError, did_you_mean
from actors.protocol.specs import AppSpec, JobSpec
from supervisor.config import find_job

SHORTEST_PREFIX = 4  # the fewest characters to which an id may be shortened
PREFIX_HINT = f"the first {SHORTEST_PREFIX} or more characters will do"


def job_of_kind(name: str, app: AppSpec, *kinds: str, besides: Iterable[str] = ()) -> JobSpec:
    job = find_job(name, app, besides)
    if job.kind not in kinds:
        wanted = " or ".join(filter(None, (", ".join(kinds[:-1]), kinds[-1])))
        raise UsageError(f"{job.name} is a {job.kind}, and this command takes a {wanted}.")
    return job


def words_among(options: Iterable[str], known: Sequence[str], flag: str) -> list[str]:
    """Reads an option that may be repeated, and that takes words with commas between."""
    words = [word.strip().lower().replace("canceled", "cancelled") for option in options for word in option.split(",")]
    for word in words:
        if word not in known:
            raise UsageError(f"{flag} cannot be {word!r:.60}. {did_you_mean(word, known)}")
    return words


def count_of(count: int | None) -> int | None:
    if count is not None and not 1 <= count <= 10**9:
        raise UsageError("--count must be a whole number from 1 to 1,000,000,000.")
    return count


def complete_id(given: str, candidates: Collection[str], owners: str) -> str | None:
    """Returns the candidate that equals `given`, or else the one that begins with it, or else None.

    It raises if several begin with it. `owners` is a plural noun for that error's text, such as "runs".
    """
    if given in candidates:
        return given
    if len(given) < SHORTEST_PREFIX:
        return None
    fitting = sorted({id for id in candidates if id.startswith(given)})
    if len(fitting) > 1:
        raise UsageError(
            f"Several {owners}' ids begin with {given!r}, such as {fitting[0]} and {fitting[1]}. Give more of it."
        )
    return fitting[0] if fitting else None
