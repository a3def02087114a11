"""Keeps dead letters and the rows of their tracked runs in step."""

import functools
from collections.abc import Iterator

from actors import App, DeadLetter
from actors.protocol.specs import AppSpec
from supervisor.commands.dead_queue import Held, go_through
from supervisor.commands.run_rows import Filter, RunRows, by_job
from supervisor.commands.stored import NoStore, open_store


class LetterRows:
    """It opens the store only for a letter that may have a row: one of a tracked task, or of a job that has gone."""

    def __init__(self, app: App, spec: AppSpec) -> None:
        self._app, self._spec = app, spec
        self._tracked = {job.name: job.is_tracked for job in spec.jobs}

    @functools.cached_property
    def _rows(self) -> RunRows | NoStore:
        try:
            return RunRows(open_store(self._app), self._spec)
        except NoStore as error:
            return error

    def _by_job(self, letters: list[DeadLetter]) -> Iterator[tuple[RunRows, str, list[str]]]:
        ids: dict[str, list[str]] = {}
        for letter in letters:
            if letter.job and letter.kind == "task" and self._tracked.get(letter.job, True):
                ids.setdefault(letter.job, []).append(letter.message_id)
        for job in ids:
            if isinstance(self._rows, RunRows):
                yield self._rows, job, [id for id in ids[job] if id.isprintable()]
            elif job in self._tracked:
                raise NoStore(f"The letters of {job} have rows in the store. {self._rows}")

    def forget(self, letters: list[DeadLetter]) -> None:
        """For letters that are being dropped."""
        for rows, job, ids in self._by_job(letters):
            rows.forget_dead(job, ids)
            rows.forget_letters(job, ids)

    def forget_all(self) -> None:
        if any(self._tracked.values()) and isinstance(rows := self._rows, RunRows):
            for page in rows.pages(Filter(["dead"])):
                for job, ids in by_job(page).items():
                    rows.drop(job, ids)

    def take_outdated(self, letters: list[DeadLetter]) -> set[str]:
        """Gives the ids of the letters whose runs have been started afresh. The caller removes those."""
        revived = set[tuple[str, str]]()
        for rows, job, ids in self._by_job(letters):
            rows.forget_letters(job, found := list(rows.revived(job, ids)))
            revived.update((job, id) for id in found)
        return {letter.id for letter in letters if (letter.job, letter.message_id) in revived}

    def remove_outdated(self) -> None:
        def visit(batch: list[Held]) -> None:
            outdated = self.take_outdated([held.letter for held in batch])
            for held in batch:
                held.remove = held.letter.id in outdated

        go_through(self._app, visit)
