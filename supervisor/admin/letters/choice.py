"""Chooses the letters that an operator means, by their ids or by filters."""

import math
import re
import time
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple, TypedDict

from actors import DeadLetter
from actors.errors import UsageError
from actors.masking import Mask
from actors.messages.envelope import short_id
from actors.protocol.causes import cause_of
from actors.protocol.specs import AppSpec
from supervisor.admin import filters
from supervisor.admin.filters import SHORTEST_PREFIX, Age
from supervisor.admin.where import Where, WhereGiven
from supervisor.config import find_job

_WHOLE_ID = re.compile("[0-9a-f]{16}|[0-9a-f]{32}")  # the id of a letter, or of a message that we sent
_GROUP_DIGITS = 10


class LetterFilters(TypedDict, total=False):
    """A letter must pass all that are given."""

    job: str | None
    group: str | None  # a group's id, or its first digits
    error: str | None  # text that the error contains, in any letter case
    where: WhereGiven
    newer_than: Age  # since it died
    older_than: Age
    until: datetime | None  # leaves out those that died later, such as after a group's `last`


class Found(NamedTuple):
    """A letter as a search finds it. It may lack its traceback, and its body if that is long."""

    letter: DeadLetter
    size: int  # of its body
    cause: str  # the id of its `Cause`

    @staticmethod
    def of(letter: DeadLetter) -> "Found":
        return Found(letter, len(letter.body), cause_of(letter.error, letter.traceback).id)

    @property
    def group(self) -> str:
        return group_id(self.letter.job, self.cause)

    @property
    def position(self) -> tuple[float, str]:
        return self.letter.died.timestamp(), self.letter.id


def group_id(job: str, cause: str) -> str:
    return short_id(job, cause)[:_GROUP_DIGITS]


class Choice:
    """The letters that are meant. `select` is the one filter for both the queue and the store."""

    def __init__(self, app: AppSpec, ids: Iterable[str], given: LetterFilters) -> None:
        filters.check_names(given, LetterFilters)
        self.ids = {id.strip().lower() for id in filters.several(ids)}
        self.job = given.get("job")
        if self.job is not None:
            try:
                self.job = find_job(self.job, app).name
            except UsageError:  # a job that has been removed can still have letters
                self.job = filters.text(self.job, "--job")
        self.group = filters.text(given.get("group"), "--group")
        self.group = self.group and self.group.lower()
        self.error = filters.text(given.get("error"), "--error")
        self.where = Where.read(given.get("where"), filters.jobs_meant(self.job, app))
        newer = filters.age(given.get("newer_than"), "--newer-than")
        older = filters.age(given.get("older_than"), "--older-than")
        self.since = -math.inf if newer is None else time.time() - newer
        self.older_until = math.inf if older is None else time.time() - older
        # Stored times have more digits than a `datetime`.
        self.until = until.timestamp() + 1e-6 if (until := given.get("until")) else math.inf
        self.is_filtered = any(given.get(name) not in (None, [], {}) for name in given if name != "until")
        self.has_matched = False
        self._found: set[str] = set()
        self._secrets = {job.name: job.secret for job in app.jobs}

    @property
    def prefixes(self) -> list[str]:
        """The given ids that may have been shortened."""
        return [id for id in self.ids if len(id) >= SHORTEST_PREFIX and not _WHOLE_ID.fullmatch(id)]

    def secrets_of(self, letter: DeadLetter) -> tuple[str, ...]:
        return self._secrets.get(letter.job, ())

    def mask(self, letter: DeadLetter) -> Mask:
        return Mask(letter.body, letter.headers, self.secrets_of(letter))

    def select(self, found: Found) -> bool:
        """Returns whether the letter is chosen, and notes its ids as found."""
        if not (self.fits(found) and found.letter.died.timestamp() <= self.until):
            return False
        self._found |= self.ids & {found.letter.id, found.letter.message_id.lower()}
        self.has_matched = True
        return True

    def fits(self, found: Found) -> bool:
        """Whether the letter passes all filters but `until`.

        Searches see only what is shown, or they would let someone guess a secret.
        """
        letter = found.letter
        return (
            self.job in (None, letter.job)
            and (not self.ids or letter.id in self.ids or letter.message_id.lower() in self.ids)
            and self.since <= letter.died.timestamp() <= self.older_until
            and (not self.group or self.group == found.group)
            and (not self.error or self.error.lower() in self.mask(letter).text(letter.error).lower())
            and (not self.where or self.where.matches(self.mask(letter).body))
        )

    @property
    def missing(self) -> list[str]:
        """The given ids that have matched no letter so far."""
        return sorted(self.ids - self._found)
