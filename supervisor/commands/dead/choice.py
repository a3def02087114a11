"""Chooses the letters that a `dead` command acts on, and defines the interface to the queue and the store."""

import contextlib
import dataclasses
import itertools
import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Protocol

from actors import App, DeadLetter
from actors.errors import PerennialError, UsageError, did_you_mean
from actors.messages.envelope import Envelope, digest
from actors.protocol.specs import AppSpec, JobSpec
from supervisor.commands import orders
from supervisor.commands.output import note
from supervisor.commands.values import PREFIX_HINT, SHORTEST_PREFIX, complete_id
from supervisor.config import find_job

_WHOLE_ID = re.compile("[0-9a-f]{16}|[0-9a-f]{32}")  # the id of a letter, or of a message that we sent


class Choice:
    """The letters that the command line names. `select` is the one filter for both the queue and the store."""

    def __init__(self, app: AppSpec, ids: list[str], job: str | None) -> None:
        self.ids = {id.strip().lower() for id in ids}
        self.job = job
        self._found: set[str] = set()
        self._jobs = {each.name for each in app.jobs}
        with contextlib.suppress(UsageError):  # a job that has been removed can still have letters
            self.job = job and find_job(job, app).name

    def complete_ids(self, places: Sequence["Letters"]) -> None:
        """Replaces each prefix in `ids` with the whole id, and raises if a prefix is ambiguous.

        Call it before acting on any letter, so that an ambiguous prefix changes nothing.
        """
        prefixes = [id for id in self.ids if len(id) >= SHORTEST_PREFIX and not _WHOLE_ID.fullmatch(id)]
        if not prefixes:
            return
        candidates: dict[str, set[str]] = {prefix: set() for prefix in prefixes}

        def see(letter: DeadLetter) -> None:
            if self.job in (None, letter.job):
                for prefix, id in itertools.product(prefixes, (letter.id, letter.message_id.lower())):
                    # Two matches are enough to show that a prefix is ambiguous.
                    if id == prefix or (id.startswith(prefix) and len(candidates[prefix]) < 2):
                        candidates[prefix].add(id)

        for place in places:
            place.look(self, see)
        for prefix in prefixes:
            if whole := complete_id(prefix, candidates[prefix], "letters"):
                self.ids.remove(prefix)
                self.ids.add(whole)

    def select(self, letter: DeadLetter) -> bool:
        """Returns whether the letter is among those named, and notes its job and ids as found, for `check`."""
        self._jobs.add(letter.job)
        named = self.ids & {letter.id, letter.message_id.lower()}
        is_selected = self.job in (None, letter.job) and bool(named or not self.ids)
        if is_selected:
            self._found |= named
        return is_selected

    @property
    def missing(self) -> list[str]:
        """The given ids that have matched no letter so far."""
        return sorted(self.ids - self._found)

    def check(self) -> None:
        """Raises if the job or an id has not turned up. Call it after all letters have been through `select`."""
        if self.job is not None and self.job not in self._jobs:
            raise UsageError(f"There is no job {self.job!r:.60}. {did_you_mean(self.job, self._jobs)}")
        if self.missing:
            raise PerennialError(
                f"There is no dead letter {', '.join(self.missing)}. `dead list` gives their ids, and {PREFIX_HINT}."
            )


@dataclasses.dataclass
class Tally:
    done: int = 0
    # By job: how many letters were kept because no job of the app can run them.
    kept: Counter[str] = dataclasses.field(default_factory=Counter)


class Letters(Protocol):
    """A place that holds dead letters: their queue, or the store."""

    def look(self, choice: Choice, see: Callable[[DeadLetter], None]) -> None:
        """Calls `see` with every letter that the choice may select, and perhaps with others.

        A letter may come twice, and may lack its traceback and body.
        """

    def whole(self, letter: DeadLetter) -> DeadLetter | None:
        """Fetches the complete form of a letter from `look`, with its traceback and body. None if it has gone."""

    def drop(self, choice: Choice, tally: Tally) -> None: ...

    def replay(self, choice: Choice, tally: Tally) -> None: ...


class Replays:
    """Finds the job that can replay a letter. For a loop's letters, it triggers the loop, but only once."""

    def __init__(self, app: App, spec: AppSpec) -> None:
        self._app = app
        self._jobs = {job.name: job for job in spec.jobs}
        self._triggered: set[str] = set()

    def job_for(self, letter: DeadLetter) -> JobSpec | None:
        """The job that can run the letter's work again, or None if the app has no such job."""
        job = self._jobs.get(letter.job)
        if job and letter.kind == "loop":
            return job if job.kind == "loop" and letter.attempts else None
        return job if job and job.kind in ("task", "subscriber") else None

    def trigger(self, loop: JobSpec) -> None:
        if loop.name not in self._triggered:
            note(orders.give(self._app, loop, "trigger").text)
            self._triggered.add(loop.name)


def death_of(letter: DeadLetter) -> str:
    """Identifies one failure. The id alone does not, since work that fails again gets a letter with the same id."""
    return f"{letter.id} {letter.died.timestamp()}"


def replay_of(letter: DeadLetter) -> Envelope:
    """Builds the message that runs the letter's work again.

    An earlier `dead replay` may have sent the same message, and been killed before it removed the letter. So the
    message is marked as a possible duplicate (`twin`), and its token depends only on the letter. Of two messages with
    the same token, only one runs.
    """
    again = Envelope(letter.body, letter.message_id, int(time.time()), twin=True, replayed=True)
    again.round = digest(death_of(letter))
    again.types = letter.types
    again.headers = letter.headers
    return again
