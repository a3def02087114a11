"""`Admin.letters`: finds, groups, replays and drops dead letters."""

import contextlib
import heapq
import math
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Unpack

import msgspec

from actors import DeadLetter
from actors.errors import UsageError, did_you_mean
from actors.protocol.causes import cause_of
from actors.protocol.letters import masked
from supervisor.admin import filters
from supervisor.admin.access import Access
from supervisor.admin.errors import NotFound
from supervisor.admin.filters import PREFIX_HINT, complete_id
from supervisor.admin.letters.choice import Choice, Found, LetterFilters, group_id
from supervisor.admin.letters.in_store import StoredLetters
from supervisor.admin.letters.place import Counted, Place, Position, Replays
from supervisor.admin.letters.places import open_places
from supervisor.admin.pages import PAGE, Changed, Page, preview, read_position, write_position
from supervisor.text import plural


class Letter(msgspec.Struct, frozen=True):
    """A dead letter in a list. `Letters.get` gives the whole of it."""

    id: str
    job: str
    kind: str
    message_id: str
    error: str
    attempts: int
    sent: datetime
    died: datetime
    host: str
    group: str
    arguments: str  # the start of their JSON, or their size if they are long


class Group(msgspec.Struct, frozen=True):
    """The letters of one job that failed with the same exception, at the same place in the code."""

    id: str
    job: str
    exception: str
    place: str
    count: int
    first: datetime
    last: datetime
    error: str  # of the latest letter
    latest: str  # that letter's id


class Letters:
    def __init__(self, access: Access) -> None:
        self._access = access

    def groups(self, **given: Unpack[LetterFilters]) -> Page[Group]:
        """The groups of the letters that pass the filters, from the largest."""
        notes: list[str] = []
        groups: dict[str, Group] = {}
        with self._search((), given, notes) as (choice, places):
            for place in places:
                for counted in place.groups(choice):
                    group = _group(counted, place, choice)
                    groups[group.id] = _merged(group, groups[group.id]) if group.id in groups else group
        return Page(sorted(groups.values(), key=lambda group: (-group.count, group.job, group.id)), None, notes)

    def find(self, *, count: int = PAGE, after: str | None = None, **given: Unpack[LetterFilters]) -> Page[Letter]:
        """A page of the letters that pass the filters, from the newest."""
        filters.count_of(count)
        before: Position = read_position(after, tuple[float, str]) if after else (1e18, "")
        notes: list[str] = []
        with self._search((), given, notes) as (choice, places):
            found = [each for place in places for each in place.newest(choice, before, count + 1)]
        found.sort(key=lambda each: each.position, reverse=True)
        next_page = write_position(found[count - 1].position) if len(found) > count else None
        return Page([_letter(each, choice) for each in found[:count]], next_page, notes)

    def each(self, **given: Unpack[LetterFilters]) -> Iterator[Letter]:
        """Yields all letters that pass the filters, from the oldest, in bounded memory. Notes go to `on_progress`."""
        notes: list[str] = []
        with self._search((), given, notes) as (choice, places):
            self._tell(notes)
            for found in heapq.merge(*(place.oldest(choice) for place in places), key=lambda each: each.position):
                yield _letter(found, choice)

    def get(self, id: str) -> DeadLetter:
        """The letter with this id, or the latest letter of the message with this id. The id's start will do."""
        notes: list[str] = []
        with self._search([id], {}, notes) as (choice, places):
            self._tell(notes)
            latest = [place.whole(found) for place in places for found in place.newest(choice, (math.inf, ""), 1)]
        if not (letter := max(filter(None, latest), key=lambda each: each.died, default=None)):
            raise NotFound("That letter has just been replayed or dropped.")
        return masked(letter, choice.secrets_of(letter))

    def group_of(self, letter: DeadLetter) -> str:
        """The id of the letter's group."""
        return Found.of(letter).group

    def replay(
        self, ids: Iterable[str] = (), *, all: bool = False, into: Changed | None = None, **given: Unpack[LetterFilters]
    ) -> Changed:
        """Runs the letters' work again. Letters that come meanwhile are left, and counted.

        Give ids, filters or `all=True`. The counts are kept in `into` as the work goes on, so they outlast an error.
        """
        changed = Changed() if into is None else into
        replays = Replays(self._access, changed)
        with self._change("replay", ids, given, all, changed) as (choice, places):
            for place in places:
                place.replay(choice, replays)
        changed.left += replays.kept.total()
        changed.notes += [
            f"Kept {plural(number, 'letter')} of {job!r}: no job of this app can run them. Bring it back, or drop them."
            for job, number in replays.kept.items()
        ]
        return changed

    def drop(
        self, ids: Iterable[str] = (), *, all: bool = False, into: Changed | None = None, **given: Unpack[LetterFilters]
    ) -> Changed:
        """Deletes the letters. They are chosen and counted as for `replay`."""
        changed = Changed() if into is None else into
        with self._change("drop", ids, given, all, changed) as (choice, places):
            for place in places:
                place.drop(choice, changed)
        return changed

    def _tell(self, notes: list[str]) -> None:
        for text in notes:
            self._access.on_progress(text)

    @contextlib.contextmanager
    def _change(
        self, verb: str, ids: Iterable[str], given: LetterFilters, is_all: bool, changed: Changed
    ) -> Iterator[tuple[Choice, list[Place]]]:
        choice = Choice(self._access.spec(), ids, given)
        if not (choice.ids or choice.is_filtered or is_all) or (is_all and choice.ids):
            raise UsageError(f"Say which letters to {verb}: their ids, filters such as --job JOB, or --all.")
        with self._search(choice.ids, given, changed.notes) as search:
            yield search
        if changed.later:
            changed.notes.append(f"Left {plural(changed.later, 'letter')} that came meanwhile.")

    @contextlib.contextmanager
    def _search(
        self, ids: Iterable[str], given: LetterFilters, notes: list[str]
    ) -> Iterator[tuple[Choice, list[Place]]]:
        """Opens the letters' places. After the block, it raises if a job, an argument or an id has not turned up."""
        app = self._access.spec()
        choice = Choice(app, ids, given)
        with open_places(self._access, notes) as places:
            _complete_ids(choice, places)
            yield choice, places
            if not choice.has_matched:
                _check_job(choice, places, [job.name for job in app.jobs])
                choice.where.check_names(filters.jobs_meant(choice.job, app))
            _check_ids(choice, places)


def _complete_ids(choice: Choice, places: list[Place]) -> None:
    """Replaces each shortened id with the whole id. It raises before anything is changed, if one is ambiguous."""
    for prefix in choice.prefixes:
        candidates = {id for place in places for id in place.ids_beginning(prefix, choice.job)}
        if whole := complete_id(prefix, candidates, "letters"):
            choice.ids.remove(prefix)
            choice.ids.add(whole)
    if choice.group:
        known = {group_id(*group) for place in places for group in place.all_groups()}
        if not (whole := complete_id(choice.group, known, "groups")):
            raise NotFound(
                f"There is no group {choice.group!r:.60}, or its letters are gone. `dead groups` gives their ids, and"
                f" {PREFIX_HINT}."
            )
        choice.group = whole


def _check_job(choice: Choice, places: list[Place], jobs: list[str]) -> None:
    if choice.job is not None and choice.job not in jobs:
        known = {*jobs, *(job for place in places for job, _ in place.all_groups())}
        if choice.job not in known:
            raise UsageError(f"There is no job {choice.job!r:.60}. {did_you_mean(choice.job, known)}")


def _check_ids(choice: Choice, places: list[Place]) -> None:
    for place in places:
        for id in choice.missing:
            if isinstance(place, StoredLetters) and (why := place.why_no_letter(choice, id)):
                raise NotFound(why)
    if choice.missing:
        raise NotFound(
            f"There is no dead letter {', '.join(choice.missing):.500}. `dead list` gives their ids, and {PREFIX_HINT}."
        )


def _letter(found: Found, choice: Choice) -> Letter:
    letter = found.letter
    mask = choice.mask(letter)
    return Letter(
        id=letter.id,
        job=letter.job,
        kind=letter.kind,
        message_id=letter.message_id,
        error=mask.text(letter.error),
        attempts=letter.attempts,
        sent=letter.sent,
        died=letter.died,
        host=letter.host,
        group=found.group,
        arguments=preview(mask, found.size),
    )


def _group(counted: Counted, place: Place, choice: Choice) -> Group:
    letter = counted.latest.letter
    error = choice.mask(letter).text(letter.error)
    cause = cause_of(error, place.traceback(counted.latest))
    return Group(
        id=counted.latest.group,
        job=letter.job,
        exception=cause.exception,
        place=cause.place,
        count=counted.count,
        first=counted.first,
        last=letter.died,
        error=error,
        latest=letter.id,
    )


def _merged(one: Group, other: Group) -> Group:
    later = max(one, other, key=lambda group: group.last)
    return msgspec.structs.replace(later, count=one.count + other.count, first=min(one.first, other.first))
