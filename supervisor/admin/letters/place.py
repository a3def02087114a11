"""The interface to the two places that hold dead letters, the queue and the store, and what both need for it."""

import dataclasses
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Protocol

from actors import DeadLetter
from actors.messages.envelope import Envelope, digest
from actors.protocol.specs import JobSpec
from supervisor.admin import orders
from supervisor.admin.access import Access
from supervisor.admin.letters.choice import Choice, Found
from supervisor.admin.pages import Changed

Position = tuple[float, str]  # when a letter died, and its id


@dataclasses.dataclass
class Counted:
    """The chosen letters of one group."""

    count: int
    first: datetime
    latest: Found


class Place(Protocol):
    def oldest(self, choice: Choice) -> Iterator[Found]:
        """Yields the chosen letters, from the oldest."""

    def newest(self, choice: Choice, before: Position, most: int) -> list[Found]: ...

    def groups(self, choice: Choice) -> list[Counted]: ...

    def whole(self, found: Found) -> DeadLetter | None:
        """Fetches the complete letter, with its traceback and body. None if it has gone."""

    def traceback(self, found: Found) -> str: ...

    def ids_beginning(self, prefix: str, job: str | None) -> set[str]:
        """Enough of the letters' and their messages' ids with this prefix to tell whether it is ambiguous."""

    def all_groups(self) -> Iterable[tuple[str, str]]:
        """The job and the cause of every group."""

    def drop(self, choice: Choice, changed: Changed) -> None: ...

    def replay(self, choice: Choice, replays: "Replays") -> None: ...


def count_groups(letters: Iterable[Found]) -> list[Counted]:
    """Groups letters that come from the oldest."""
    groups: dict[tuple[str, str], Counted] = {}
    for found in letters:
        group = groups.setdefault((found.letter.job, found.cause), Counted(0, found.letter.died, found))
        group.count += 1
        group.latest = found
    return list(groups.values())


class Replays:
    """Finds the job that can replay a letter. For a loop's letters, it triggers the loop, but only once."""

    def __init__(self, access: Access, changed: Changed) -> None:
        self.changed = changed
        self.kept = Counter[str]()  # by job: how many letters were kept because no job of the app can run them
        self._access = access
        self._jobs = {job.name: job for job in access.spec().jobs}
        self._triggered: set[str] = set()

    def job_for(self, letter: DeadLetter) -> JobSpec | None:
        """The job that can run the letter's work again, or None if the app has no such job."""
        job = self._jobs.get(letter.job)
        if job and letter.kind == "loop":
            return job if job.kind == "loop" and letter.attempts else None
        return job if job and job.kind in ("task", "subscriber") else None

    def trigger(self, loop: JobSpec) -> None:
        if loop.name not in self._triggered:
            self.changed.notes.append(orders.give(self._access, loop.name, "trigger").text)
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
