"""The dead letters of an app that has a store. A letter is replayed and deleted in one transaction."""

import functools
import itertools
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from actors import DeadLetter
from actors.client import runs
from actors.protocol.specs import JobSpec
from actors.store import letters, once, outbox, sql, tables
from actors.store.database import Database
from actors.tracked import moving, pruning
from supervisor.admin.access import Access
from supervisor.admin.filters import SHORTEST_PREFIX
from supervisor.admin.letters.choice import Choice, Found, group_id
from supervisor.admin.letters.place import Counted, Position, Replays, count_groups, replay_of
from supervisor.admin.letters.spool import Spool
from supervisor.admin.pages import Changed
from supervisor.admin.runs.failed_parts import FailedParts
from supervisor.admin.runs.rows import short_id

_PAGE = 500
_FAR = 1e18  # a time that is later than any real one
_Group = tuple[str, str]  # a job and a cause


class StoredLetters:
    """It serves one request."""

    def __init__(self, access: Access, db: Database) -> None:
        self._access = access
        self._db = db
        self._parts = FailedParts(db)

    def oldest(self, choice: Choice) -> Iterator[Found]:
        until = min(choice.until, self._began)
        return filter(choice.select, self._candidates(choice, self._group(choice), (-_FAR, ""), until))

    def newest(self, choice: Choice, before: Position, most: int) -> list[Found]:
        candidates = self._candidates(
            choice, self._group(choice), before, choice.until, backwards=True, page=min(most, _PAGE)
        )
        return list(itertools.islice(filter(choice.select, candidates), most))

    def groups(self, choice: Choice) -> list[Counted]:
        if choice.where or choice.ids:  # only Python can tell for sure which letters these choose
            return count_groups(self.oldest(choice))
        groups = []
        for job, cause, count, first, last in (
            self._search_groups(choice) if choice.error else self._count_groups(choice)
        ):
            latest = next(self._candidates(choice, (job, cause), (_FAR, ""), last, backwards=True, page=1), None)
            if latest and choice.select(latest):
                groups.append(Counted(count, sql.as_datetime(first), latest))
        return groups

    def _count_groups(self, choice: Choice) -> Iterator[tuple[Any, ...]]:
        """Like `_search_groups`, but reads only an index."""
        for group in self.all_groups():
            if choice.job in (None, group[0]) and choice.group in (None, group_id(*group)):
                test, values = _test(choice, group, choice.since, min(choice.until, choice.older_until))
                ((count, first, last),) = self._db.execute(tables.letters.summary(test), **values)
                if count:
                    yield *group, count, first, last

    def _search_groups(self, choice: Choice) -> sql.Rows:
        """Each group's job and cause, and how many chosen letters it has, with their first and last time."""
        test, values = _test(choice, self._group(choice), choice.since, min(choice.until, choice.older_until))
        return self._db.execute(tables.letters.groups(test), **values)

    def whole(self, found: Found) -> DeadLetter | None:
        return next(map(letters.read, self._db.execute(tables.letters.FIND, ids=[found.letter.id])), None)

    def traceback(self, found: Found) -> str:
        return "".join(text for (text,) in self._db.execute(tables.letters.TRACEBACK, id=found.letter.id))

    def ids_beginning(self, prefix: str, job: str | None) -> set[str]:
        if not prefix.isprintable():
            return set()
        # Another producer's ids may be in capitals.
        searches = ({"id": id, "last": f"{id}zzzz", "length": len(id)} for id in {prefix, prefix.upper()})
        found = (self._db.execute(tables.letters.IDS_BEGINNING, job=job, **values) for values in searches)
        return {id.lower() for rows in found for (id,) in rows}

    def all_groups(self) -> Iterator[_Group]:
        job = cause = ""
        while found := (
            self._db.execute(tables.letters.NEXT_CAUSE, job=job, cause=cause)
            or self._db.execute(tables.letters.NEXT_JOB, job=job)
        ):
            job, cause = found[0]
            yield job, cause

    def _group(self, choice: Choice) -> _Group | None:
        if not choice.group:
            return None
        return next((group for group in self.all_groups() if group_id(*group) == choice.group), ("", ""))

    @functools.cached_property
    def _began(self) -> float:
        """When the latest letter had died, at the first use. Going further would never end, if a job keeps failing."""
        ((latest,),) = self._db.execute(tables.letters.LATEST) or [(0,)]
        return float(latest) + 1e-6

    def _candidates(
        self,
        choice: Choice,
        group: _Group | None,
        start: Position,
        until: float,
        *,
        backwards: bool = False,
        page: int = _PAGE,
    ) -> Iterator[Found]:
        """Yields the letters past `start` that the choice may select, in the order of their deaths."""
        if (named := self._named(choice)) is not None:
            past = [found for found in named if (found.position < start) == backwards]
            yield from sorted(past, key=lambda found: found.position, reverse=backwards)
            return
        statement = tables.letters.newest if backwards else tables.letters.oldest
        since = choice.since
        until = min(until, choice.older_until)
        while True:
            since, until = (since, min(until, start[0])) if backwards else (max(since, start[0]), until)
            test, values = _test(choice, group, since, until)
            rows = self._db.execute(statement(test), died=start[0], id=start[1], most=page, **values)
            yield from (self._read(row, choice) for row in rows)
            if len(rows) < page:
                return
            start = rows[-1][8], rows[-1][0]
            page = min(_PAGE, 4 * page)

    def _named(self, choice: Choice) -> list[Found] | None:
        """Looks up the chosen ids. Gives None if there are none, or if only a scan can tell which letters they name."""
        if not choice.ids:
            return None
        ids = sorted({spelling for id in choice.ids if id.isprintable() for spelling in (id, id.upper())})
        named = {row[0]: self._read(row, choice) for row in self._db.execute(tables.letters.NAMED, ids=ids)}
        known = {id for found in named.values() for id in (found.letter.id, found.letter.message_id.lower())}
        # Another producer's id may be in mixed letter case. Ours are hexadecimal.
        is_sure = all(id in known or set(id) <= set("0123456789abcdef-") for id in choice.ids)
        return list(named.values()) if is_sure else None

    def _read(self, row: tuple[Any, ...], choice: Choice) -> Found:
        found = Found(letters.read(row[:-2]), *row[-2:])
        if choice.where and found.size > len(found.letter.body):
            return found._replace(letter=self.whole(found) or found.letter)
        return found

    def _count_later(self, choice: Choice) -> int:
        """How many letters pass the choice's filters, but died after it was made."""
        if choice.ids:
            return 0
        start = min(choice.until, self._began), ""
        return sum(map(choice.fits, self._candidates(choice, self._group(choice), start, time.time())))

    def why_no_letter(self, choice: Choice, id: str) -> str:
        """If the id names a run that is dead only because a run that it waited for has failed, explains that.

        Such a run has no letter of its own. For any other id, the result is empty.
        """
        found = runs.named(self._db, id, by_prefix=len(id) >= SHORTEST_PREFIX) if id.isprintable() else []
        if len(found) != 1 or (run := found[0]).state != "dead" or choice.job not in (None, run.job):
            return ""
        parts = FailedParts(self._db)
        parts.add_joins_among(run.job, [run.id])
        advice = parts.advice()
        return advice and f"The run {short_id(run.id)} of {run.job} is dead, but has no letter of its own. {advice}"

    def _batches(self, choice: Choice) -> Iterator[dict[str, list[DeadLetter]]]:
        """Yields the chosen letters in batches, each grouped by job.

        A letter is yielded only once, even if it is replayed and fails again while we are still reading.
        """
        with Spool() as seen:
            chosen = (found for found in self.oldest(choice) if seen.add(found.letter.id))
            for batch in sql.in_batches(chosen, lambda found: found.size):
                by_job = defaultdict[str, list[DeadLetter]](list)
                for found in batch:
                    by_job[found.letter.job].append(found.letter)
                yield by_job

    def _lock_and_find(self, chosen: list[DeadLetter]) -> tuple[list[str], dict[str, str]]:
        """Takes a lock against other commands, and then finds which of the letters are still there.

        Returns the ids of the tracked runs that own some of them, and a map from letter id to message id for the rest.
        """
        self._db.lock(tables.waits.LOCK)
        found = self._db.execute(tables.letters.LOCATE, ids=[letter.id for letter in chosen])
        of_runs = [message_id for _, _, message_id, has_row in found if has_row]
        return of_runs, {id: message_id for id, _, message_id, has_row in found if not has_row}

    def drop(self, choice: Choice, changed: Changed) -> None:
        db = self._db
        keep_keys = {job.name: job.keep_keys for job in self._access.spec().jobs}
        has_dropped_runs = False
        for batch in self._batches(choice):
            for job, chosen in batch.items():
                with db.transaction():
                    of_runs, others = self._lock_and_find(chosen)
                    once.settle(db, job, list(others.values()), keep_keys.get(job))
                    db.queue(tables.letters.DELETE, ids=list(others))
                runs.drop(db, job, of_runs)
                db.execute(tables.letters.DELETE_WITHOUT_RUNS, job=job, ids=of_runs)
                changed.done += len(of_runs) + len(others)
                has_dropped_runs |= bool(of_runs)
        while has_dropped_runs and pruning.prune_runs(db):
            pass
        changed.later += self._count_later(choice)

    def replay(self, choice: Choice, replays: Replays) -> None:
        woken = set[str]()
        for batch in self._batches(choice):
            for name, chosen in batch.items():
                fitting = [letter for letter in chosen if replays.job_for(letter)]
                replays.kept.update(name for _ in range(len(chosen) - len(fitting)))
                if fitting and (job := replays.job_for(fitting[0])):
                    replays.changed.done += self._replay(job, fitting, replays)
                    woken.add(name)
        if woken:
            self._access.wake(woken)
        replays.changed.later += self._count_later(choice)
        replays.changed.notes += self._parts.warnings()

    def _replay(self, job: JobSpec, chosen: list[DeadLetter], replays: Replays) -> int:
        db = self._db
        route = self._access.app.topology.task(job.name, job.event)
        if job.kind == "loop":
            replays.trigger(job)
        with db.transaction():
            of_runs, others = self._lock_and_find(chosen)
            if of_runs and job.is_tracked:
                self._parts.add_joins_among(job.name, runs.retry(db, job.name, of_runs, ["dead"]))
            elif of_runs:
                moving.send_as_messages(db, job.name, of_runs, route)
            if others and job.kind != "loop":
                whole = map(letters.read, db.execute(tables.letters.FIND, ids=list(others)))
                db.play(outbox.add(route, [replay_of(each) for each in sorted(whole, key=lambda each: each.died)]))
            db.queue(tables.letters.DELETE, ids=[letter.id for letter in chosen])
        return len(of_runs) + len(others)


def _test(choice: Choice, group: _Group | None, since: float, until: float) -> tuple[str, dict[str, object]]:
    """A test in SQL that passes the chosen letters of a span of time, and a few others, with its parameters."""
    tests = ["app = :app and died >= :since and died <= :until"]
    values: dict[str, object] = {"since": max(since, -_FAR), "until": min(until, _FAR)}
    if group:
        tests.append("job = :job and cause = :cause")
        values |= {"job": group[0], "cause": group[1]}
    elif choice.job is not None:
        tests.append("job = :job")
        values["job"] = choice.job
    if choice.error:
        tests.append("lower(error) like lower(:error) escape '!'")
        values["error"] = sql.containing(choice.error)
    if choice.where:
        test, patterns = choice.where.condition(tables.letters.BODY)
        tests.append(test)
        values |= patterns
    return " and ".join(tests), values
