"""Reads the values by which an operator chooses work: jobs' names, lists of words, ages, scopes, counts and ids.

`where.py` has the filter by arguments.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from uuid import UUID

import msgspec

from actors.durations import seconds
from actors.errors import UsageError, did_you_mean
from actors.protocol.specs import AppSpec, JobSpec
from actors.store import tables
from actors.store.database import Database
from supervisor.config import find_job

Age = float | str | timedelta | None
Scope = str | int | UUID | None
SHORTEST_PREFIX = 4  # the fewest characters to which an id may be shortened
_LONGEST_TEXT = 1000
PREFIX_HINT = f"the first {SHORTEST_PREFIX} or more characters will do"


def stored_job(name: str, app: AppSpec, db: Database, has_rows: Callable[[str], bool]) -> str:
    """Resolves a tracked task's name. It also takes a job that is gone or no longer tracked, if that has rows."""
    name = name.strip()
    if any(job.name == name and job.is_tracked for job in app.jobs) or (name.isprintable() and has_rows(name)):
        return name

    def jobs_in_store() -> Iterator[str]:  # a generator, so that the query runs only to suggest a name
        yield from (job for (job,) in db.execute(tables.listings.JOBS_WITH_WORK))

    job = find_job(name, app, jobs_in_store())
    if not job.is_tracked and not has_rows(job.name):
        raise UsageError(f"{job.name} is not a tracked task, so the store has nothing of it.")
    return job.name


def job_named(name: str, app: AppSpec, has_rows: Callable[[str], bool], besides: Iterable[str] = ()) -> str:
    """Resolves a job's name. It also takes a job that has been removed, if `has_rows` says that it has left some."""
    name = name.strip()
    if any(job.name == name for job in app.jobs) or (name.isprintable() and has_rows(name)):
        return name
    return find_job(name, app, besides).name


def secrets_of(job: str, app: AppSpec) -> tuple[str, ...]:
    """The names in the job's `secret=`."""
    return next((each.secret for each in app.jobs if each.name == job), ())


def jobs_meant(job: str | None, app: AppSpec) -> list[JobSpec]:
    """The job of this name, or all jobs if it is None. A job that has been removed gives none."""
    return [each for each in app.jobs if job in (None, each.name)]


def job_of_kind(name: str, app: AppSpec, *kinds: str, besides: Iterable[str] = ()) -> JobSpec:
    job = find_job(name, app, besides)
    if job.kind not in kinds:
        wanted = " or ".join(filter(None, (", ".join(kinds[:-1]), kinds[-1])))
        raise UsageError(f"{job.name} is a {job.kind}, and this command takes a {wanted}.")
    return job


def words_among(options: Iterable[str] | None, known: Sequence[str], flag: str) -> list[str]:
    """Reads an option that may be repeated, and that takes words with commas between."""
    options = several(options or ())
    words = [word.strip().lower().replace("canceled", "cancelled") for option in options for word in option.split(",")]
    for word in words:
        if word not in known:
            raise UsageError(f"{flag} cannot be {word!r:.60}. {did_you_mean(word, known)}")
    return words


def check_names(given: Mapping[str, object], known: type) -> None:
    """Raises if a filter is not among the fields of `known`. Ignoring a mistyped one would choose too much."""
    for name in given.keys() - known.__annotations__.keys():
        raise UsageError(f"There is no filter {name!r:.60}. {did_you_mean(name, known.__annotations__)}")


def several(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def text(given: str | None, flag: str) -> str | None:
    """Reads text to search for. Empty text is refused, since a script's unset variable must not choose everything."""
    if given is not None and not (given.strip() and len(given) <= _LONGEST_TEXT and given.strip().isprintable()):
        raise UsageError(f"{flag} takes 1 to {_LONGEST_TEXT:,} printable characters, and not {given!r:.60}.")
    return given and given.strip()


def age(given: Age, flag: str) -> float | None:
    return None if given is None else seconds(given, flag, least=0)


def scope_header(app: AppSpec) -> str:
    """The header that `App(scope=)` names, or "" if the app has no scope."""
    return next((job.scope for job in app.jobs if job.scope), "")


def count_of(count: int | None) -> int | None:
    if count is not None and not (isinstance(count, int) and 1 <= count <= 10**9):
        raise UsageError("--count must be a whole number from 1 to 1,000,000,000.")
    return count


def id_prefix(given: str | None) -> str:
    """Reads a filter by the beginning of a run's id. With None, it gives the prefix that every id has."""
    if given is None:
        return ""
    id = str(given).strip()
    if not (SHORTEST_PREFIX <= len(id) <= 1000 and id.isprintable()):
        raise UsageError(f"{given!r:.60} is no run's id. Give one that a command has listed: {PREFIX_HINT}.")
    return id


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


def signal_value(typed: str) -> object:
    try:
        return msgspec.json.decode(typed)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UsageError(
            f"The signal's value is not JSON ({error}). Give one such as true, 7, '\"some text\"' or '{{\"by\": 7}}'."
        ) from None
