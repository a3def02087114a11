"""Which letters a `dead` command acts on, and what it needs of the place that has them."""

import contextlib
import dataclasses
import itertools
import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Protocol

from actors import App, DeadLetter
from actors.broker.messages import Envelope, digest
from actors.errors import PerennialError, UsageError, did_you_mean
from actors.protocol.specs import AppSpec, JobSpec
from supervisor.commands import orders
from supervisor.commands.common import SHORTEST_PREFIX, note
from supervisor.config import find_job

_WHOLE_ID = re.compile("[0-9a-f]{16}|[0-9a-f]{32}")  # a letter's, or that of one of our messages


class Choice:
    """The letters that the command line names."""

    def __init__(self, app: AppSpec, ids: list[str], job: str | None) -> None:
        self.ids, self.job = {id.strip().lower() for id in ids}, job
        self._found: set[str] = set()
        self._jobs = {each.name for each in app.jobs}
        with contextlib.suppress(UsageError):  # a job that has been removed can still have letters
            self.job = job and find_job(job, app).name

    def complete_ids(self, places: Sequence["Letters"]) -> None:
        """Goes through the letters once more if an id may be a prefix, since one that fits several must change none."""
        short = [id for id in self.ids if len(id) >= SHORTEST_PREFIX and not _WHOLE_ID.fullmatch(id)]
        fits: dict[str, set[str]] = {id: set() for id in short}

        def see(letter: DeadLetter) -> None:
            if self.job in (None, letter.job):
                for prefix, id in itertools.product(short, (letter.id, letter.message_id.lower())):
                    if id == prefix or (id.startswith(prefix) and len(fits[prefix]) < 2):
                        fits[prefix].add(id)

        for place in places if short else ():
            place.look(self, see)
        for prefix, ids in fits.items():
            if len(ids) > 1 and prefix not in ids:
                some = " and ".join(sorted(ids))
                raise UsageError(f"Several letters' ids begin with {prefix!r}, such as {some}. Give more of it.")
            if ids and prefix not in ids:
                self.ids = self.ids - {prefix} | ids

    def takes(self, letter: DeadLetter) -> bool:
        self._jobs.add(letter.job)
        named = self.ids & {letter.id, letter.message_id.lower()}
        if taken := self.job in (None, letter.job) and bool(named or not self.ids):
            self._found |= named
        return taken

    @property
    def missing(self) -> list[str]:
        """The ids that no letter has had so far."""
        return sorted(self.ids - self._found)

    def check(self) -> None:
        if self.job is not None and self.job not in self._jobs:
            raise UsageError(f"There is no job {self.job!r:.60}. {did_you_mean(self.job, self._jobs)}")
        if self.missing:
            raise PerennialError(
                f"There is no dead letter {', '.join(self.missing)}. `dead list` gives their ids, and the first"
                f" {SHORTEST_PREFIX} or more characters will do."
            )


@dataclasses.dataclass
class Tally:
    done: int = 0
    kept: Counter[str] = dataclasses.field(default_factory=Counter)  # by job: those that no job of the app can run


class Letters(Protocol):
    def look(self, choice: Choice, see: Callable[[DeadLetter], None]) -> None:
        """Shows at least the letters that may be chosen, some perhaps twice, and perhaps with no traceback or body."""

    def whole(self, letter: DeadLetter) -> DeadLetter | None:
        """Gives all of a letter that `look` has shown, unless it has gone since."""

    def drop(self, choice: Choice, tally: Tally) -> None: ...

    def replay(self, choice: Choice, tally: Tally) -> None: ...


class Replays:
    """How letters run again: a task's as a message, and a loop's by one trigger."""

    def __init__(self, app: App, spec: AppSpec) -> None:
        self._app, self._jobs, self._triggered = app, {job.name: job for job in spec.jobs}, set[str]()

    def job_for(self, letter: DeadLetter) -> JobSpec | None:
        """None if no job of the app can run it."""
        job = self._jobs.get(letter.job)
        if job and letter.kind == "loop":
            return job if job.kind == "loop" and letter.attempts else None
        return job if job and job.kind in ("task", "subscriber") else None

    def trigger(self, loop: JobSpec) -> None:
        if loop.name not in self._triggered:
            note(orders.give(self._app, loop, "trigger")[1])
            self._triggered.add(loop.name)


def death_of(letter: DeadLetter) -> str:
    """Work that dies again gets a letter with the same id, which this tells from the first."""
    return f"{letter.id} {letter.died.timestamp()}"


def replay_of(letter: DeadLetter) -> Envelope:
    """A replay that was killed may have sent it already. As twins, with the same round, only one will run."""
    again = Envelope(letter.body, letter.message_id, int(time.time()), twin=True, replayed=True)
    again.round, again.types, again.headers = digest(death_of(letter)), letter.types, letter.headers
    return again
