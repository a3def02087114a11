"""The `dead` commands for an app that has a store. A letter is replayed and deleted in one transaction."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from actors import App, DeadLetter
from actors.client import runs
from actors.protocol.specs import AppSpec, JobSpec
from actors.store import letters, once, outbox, sql, tables
from actors.store.database import Database
from actors.tracked import moving, pruning
from supervisor.commands.dead.choice import Choice, Replays, Tally, replay_of
from supervisor.commands.dead.spool import Spool
from supervisor.commands.failed_parts import FailedParts
from supervisor.commands.run_rows import RunRows, short_id
from supervisor.commands.store_access import wake
from supervisor.commands.values import SHORTEST_PREFIX

_PAGE = 500


class StoredLetters:
    def __init__(self, app: App, spec: AppSpec, db: Database) -> None:
        self._app = app
        self._db = db
        self._replays = Replays(app, spec)
        self._keep_keys = {job.name: job.keep_keys for job in spec.jobs}
        self._parts = FailedParts(db)

    def look(self, choice: Choice, see: Callable[[DeadLetter], None]) -> None:
        for letter, _ in self._outlines(choice):
            see(letter)

    def whole(self, letter: DeadLetter) -> DeadLetter | None:
        return next(map(letters.read, self._db.execute(tables.letters.FIND, ids=[letter.id])), None)

    def why_no_letter(self, choice: Choice, id: str) -> str:
        """If the id names a run that is dead only because a run that it waited for has failed, explains that.

        Such a run has no letter of its own. For any other id, the result is empty.
        """
        found = RunRows(self._db).named(id, by_prefix=len(id) >= SHORTEST_PREFIX) if id.isprintable() else []
        if len(found) != 1 or (run := found[0]).state != "dead" or choice.job not in (None, run.job):
            return ""
        parts = FailedParts(self._db)
        parts.add_joins_among(run.job, [run.id])
        advice = parts.advice()
        return advice and f"The run {short_id(run.id)} of {run.job} is dead, but has no letter of its own. {advice}"

    def _outlines(self, choice: Choice) -> Iterator[tuple[DeadLetter, int]]:
        """Yields the letters without their bodies, oldest first, each with its body's size.

        If every chosen id is found by an index lookup, it yields only those letters. Otherwise it reads all letters, or
        all of the chosen job's, a page at a time.
        """
        ids = [id for id in sorted(choice.ids) if id.isprintable()]
        named = list(map(_outline, self._db.execute(tables.letters.NAMED, ids=ids))) if ids else []
        found = {id for letter, _ in named if choice.job in (None, letter.job) for id in (letter.id, letter.message_id)}
        if choice.ids and choice.ids <= found:
            yield from sorted(named, key=lambda each: each[0].died)
            return
        # Letters that come meanwhile are left out, or a job that keeps failing would make this loop endless.
        ((latest,),) = self._db.execute(tables.letters.LATEST) or [(0,)]
        values = {"job": choice.job, "until": latest + 0.001, "most": _PAGE}
        after: dict[str, object] = {"died": -1e18, "id": ""}
        while page := self._db.execute(tables.letters.PAGE, **values, **after):
            yield from map(_outline, page)
            after = {"died": page[-1][8], "id": page[-1][0]}

    def _batches(self, choice: Choice) -> Iterator[dict[str, list[DeadLetter]]]:
        """Yields the chosen letters in batches, each grouped by job.

        A letter is yielded only once, even if it is replayed and fails again while we are still reading.
        """
        with Spool() as seen:
            chosen = (each for each in self._outlines(choice) if choice.select(each[0]) and seen.add(each[0].id))
            for batch in sql.in_batches(chosen, lambda each: each[1]):
                by_job = defaultdict[str, list[DeadLetter]](list)
                for letter, _ in batch:
                    by_job[letter.job].append(letter)
                yield by_job

    def _lock_and_find(self, chosen: list[DeadLetter]) -> tuple[list[str], dict[str, str]]:
        """Takes a lock against other commands, and then finds which of the letters are still there.

        Returns the ids of the tracked runs that own some of them, and a map from letter id to message id for the rest.
        """
        self._db.lock(tables.waits.LOCK)
        found = self._db.execute(tables.letters.LOCATE, ids=[letter.id for letter in chosen])
        of_runs = [message_id for _, _, message_id, has_row in found if has_row]
        return of_runs, {id: message_id for id, _, message_id, has_row in found if not has_row}

    def drop(self, choice: Choice, tally: Tally) -> None:
        db = self._db
        has_dropped_runs = False
        for batch in self._batches(choice):
            for job, chosen in batch.items():
                with db.transaction():
                    of_runs, others = self._lock_and_find(chosen)
                    once.settle(db, job, list(others.values()), self._keep_keys.get(job))
                    db.queue(tables.letters.DELETE, ids=list(others))
                runs.drop(db, job, of_runs)
                db.execute(tables.letters.DELETE_WITHOUT_RUNS, job=job, ids=of_runs)
                tally.done += len(of_runs) + len(others)
                has_dropped_runs |= bool(of_runs)
        while has_dropped_runs and pruning.prune_runs(db):
            pass

    def replay(self, choice: Choice, tally: Tally) -> None:
        woken = set[str]()
        for batch in self._batches(choice):
            for name, chosen in batch.items():
                fitting = [letter for letter in chosen if self._replays.job_for(letter)]
                tally.kept.update(name for _ in range(len(chosen) - len(fitting)))
                if fitting and (job := self._replays.job_for(fitting[0])):
                    tally.done += self._replay(job, fitting)
                    woken.add(name)
        if woken:
            wake(self._app, woken)
        self._parts.warn()

    def _replay(self, job: JobSpec, chosen: list[DeadLetter]) -> int:
        db = self._db
        route = self._app.topology.task(job.name, job.event)
        if job.kind == "loop":
            self._replays.trigger(job)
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


def _outline(columns: tuple[Any, ...]) -> tuple[DeadLetter, int]:
    return letters.read(columns[:-1]), columns[-1] or 0
