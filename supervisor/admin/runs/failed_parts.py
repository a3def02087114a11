"""Finds the failed runs that keep a join dead, so that a command can say which to retry.

A join is a run that was sent to start after other runs, which are its parts.
"""

import contextlib
from collections import defaultdict
from collections.abc import Sequence

from actors.formats import Unreadable
from actors.store import tables
from actors.store.database import Database
from actors.store.rows import Details
from actors.store.sql import MOST_ROWS
from supervisor.admin.runs.rows import short_id

_MOST_NAMED = 5


class FailedParts:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._joins = defaultdict[str, list[str]](list)  # their ids, by job

    def add_joins_among(self, job: str, ids: Sequence[str]) -> None:
        """Remembers which of these runs are joins that can start only if their parts succeed."""
        for id, details in self._db.execute(tables.listings.UNMET_JOINS, job=job, ids=list(ids)):
            with contextlib.suppress(Unreadable):  # an unreadable run becomes a dead letter that says so
                if Details.read(details).after != "any":
                    self._joins[job].append(id)

    def warnings(self) -> list[str]:
        """Warns if a retried join will die again at once, because one of its parts is still failed.

        Call it after all retries, since the command may retry the parts too.
        """
        advice = self.advice()
        return [f"A run that was started again will be dead again at once. {advice}"] if advice else []

    def advice(self) -> str:
        """A text that names the failed parts and the command that retries them. Empty if no part has failed."""
        if not (parts := self._find()):
            return ""
        named = parts[:_MOST_NAMED]
        more = len(parts) - _MOST_NAMED
        listed = "; ".join(f"{short_id(id)} of {job}, which is {state}" for job, id, state in named)
        rest = f"; and {more:,} more, which `runs show` lists" if more > 0 else ""
        ids = " ".join(dict.fromkeys(short_id(id) for _, id, _ in named))
        return f"It waits for {listed}{rest}. It goes on after `runs retry {ids}{' …' if rest else ''}`."

    def _find(self) -> list[tuple[str, str, str]]:
        """The job, id and state of each failed part. A part that is itself a dead join is replaced by its own parts."""
        found: list[tuple[str, str, str]] = []
        seen: set[tuple[str, str]] = set()
        pending = {job: list(ids) for job, ids in self._joins.items()}
        while pending:
            of_job, ids = pending.popitem()
            for start in range(0, len(ids), MOST_ROWS):
                parts = self._db.execute(tables.listings.FAILED_PARTS, job=of_job, ids=ids[start : start + MOST_ROWS])
                for job, id, state, is_blocked in parts:
                    if (job, id) in seen:
                        continue
                    seen.add((job, id))
                    if is_blocked:
                        pending.setdefault(job, []).append(id)
                    else:
                        found.append((job, id, state))
        return sorted(found)
