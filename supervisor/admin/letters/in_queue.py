"""The dead letters of an app that has no store. They stay in their queue, so each search reads them all."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator

import msgspec

from actors import DeadLetter
from actors.errors import BrokerUnavailable
from supervisor.admin.access import Access
from supervisor.admin.broker import Alarm
from supervisor.admin.letters.choice import Choice, Found
from supervisor.admin.letters.place import Counted, Position, Replays, count_groups, death_of, replay_of
from supervisor.admin.letters.queue_reader import Held, Visit, go_through, purge
from supervisor.admin.letters.spool import Spool
from supervisor.admin.pages import Changed


class QueuedLetters:
    """It serves one request. Its searches share one reading of the queue, which they keep in a temporary file."""

    def __init__(self, access: Access, spool: Spool) -> None:
        self._access = access
        self._spool = spool

    def _go_through(self, visit: Visit) -> None:
        go_through(self._access.app, visit, self._access.on_progress)

    @functools.cached_property
    def _copies(self) -> Spool:
        def visit(batch: list[Held]) -> None:
            for held in batch:
                self._spool.add(held.letter.id, msgspec.msgpack.encode(held.letter), held.letter.died.timestamp())

        self._go_through(visit)
        return self._spool

    def oldest(self, choice: Choice) -> Iterator[Found]:
        return filter(choice.select, map(_unpack, self._copies))

    def newest(self, choice: Choice, before: Position, most: int) -> list[Found]:
        earlier = (found for found in map(_unpack, reversed(self._copies)) if found.position < before)
        return list(itertools.islice(filter(choice.select, earlier), most))

    def groups(self, choice: Choice) -> list[Counted]:
        return count_groups(self.oldest(choice))

    def whole(self, found: Found) -> DeadLetter:
        return found.letter

    def traceback(self, found: Found) -> str:
        return found.letter.traceback

    def ids_beginning(self, prefix: str, job: str | None) -> set[str]:
        letters = (found.letter for found in map(_unpack, self._copies) if job in (None, found.letter.job))
        return {id for letter in letters for id in (letter.id, letter.message_id.lower()) if id.startswith(prefix)}

    def all_groups(self) -> Iterable[tuple[str, str]]:
        return {(found.letter.job, found.cause) for found in map(_unpack, self._copies)}

    def _chosen(self, batch: list[Held], choice: Choice, later: Spool) -> list[Held]:
        """The chosen letters of the batch. Those that are only too new are added to `later`."""
        chosen = []
        for held in batch:
            found = Found.of(held.letter)
            if choice.select(found):
                chosen.append(held)
            elif choice.fits(found):
                later.add(held.letter.id)
        return chosen

    def drop(self, choice: Choice, changed: Changed) -> None:
        def visit(batch: list[Held]) -> None:
            for held in self._chosen(batch, choice, later):
                held.remove = True
                changed.done += done.add(held.letter.id)

        with Spool() as done, Spool() as later:
            try:
                self._go_through(visit)
            except Alarm:  # the letters may be what has filled the disk, so dropping them all must still work
                is_all = not (choice.ids or choice.is_filtered or choice.until < math.inf)
                if not is_all or (purged := purge(self._access.app)) is None:
                    raise
                changed.done += purged
            changed.later += len(later)

    def replay(self, choice: Choice, replays: Replays) -> None:
        def visit(batch: list[Held]) -> None:
            chosen = self._chosen(batch, choice, later)
            new = {held.letter.id: held.letter for held in chosen if held.letter.id not in done}
            try:
                self._send(list(new.values()), replays, done)
            finally:
                replays.changed.done += sum(id in done for id in new)
                for held in chosen:
                    if held.letter.id in new and held.letter.id in done:
                        deaths.add(death_of(held.letter))
                # Work we have replayed may have failed again by now. Its new letter has the same id, and must stay.
                for held in chosen:
                    held.remove = death_of(held.letter) in deaths
            for letter in new.values():
                if letter.id not in done and kept.add(letter.id):
                    replays.kept[letter.job] += 1

        with Spool() as done, Spool() as deaths, Spool() as kept, Spool() as later:
            self._go_through(visit)
            replays.changed.later += len(later)

    def _send(self, letters: list[DeadLetter], replays: Replays, done: Spool) -> None:
        """Replays the letters. Each id is added to `done` once its message is confirmed or its loop is triggered."""
        messages = []
        sent = []
        for letter in letters:
            job = replays.job_for(letter)
            if job and job.kind == "loop":
                replays.trigger(job)
                done.add(letter.id)
            elif job:
                messages.append((self._access.app.topology.task(job.name, job.event), replay_of(letter).pack()))
                sent.append(letter.id)
        try:
            self._access.fleet.send(messages)
        except BrokerUnavailable as error:
            for id in sent[: error.confirmed]:
                done.add(id)
            raise
        for id in sent:
            done.add(id)


def _unpack(packed: bytes) -> Found:
    return Found.of(msgspec.msgpack.decode(packed, type=DeadLetter))
