"""The keys that an actor's untracked runs hold. Workers ask here, and the store's thread serves them in batches."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import NamedTuple

from actors.messages.envelope import DeadLetter
from actors.retry import Outcome
from actors.store import letters, tables
from actors.store.database import Database
from actors.store.errors import Refused, store_all_that_fit
from actors.store.lease import Lease

POSTPONED = Outcome("postponed", wait=1)
Asked = Future[Outcome | None]  # None if the key is ours now, or else the outcome of the run that wanted it


class Failure(NamedTuple):
    key: str
    died: float
    since: float  # if the key got a dead letter after this time, that one covers this failure too


def note_failures(db: Database, job: str, failures: Sequence[Failure]) -> set[str]:
    """For a transaction. Gives the keys that are to get a letter."""
    batch = [{"failing": each.key, "died": each.died, "since": each.since} for each in failures]
    db.queue(tables.keys.ADD_MISSING, job=job, batch=batch)  # the key of a run that killed its actor may be pruned
    return {key for (key,) in db.execute(tables.keys.FAIL, job=job, batch=batch, keys=[each.key for each in failures])}


class LetGo(NamedTuple):
    job: str
    key: str
    is_complete: bool
    then: Callable[[], object] | None = None
    letter: DeadLetter | None = None
    letter_since: float = 0


class KeyClaims:
    """Any thread may call `claim` and `let_go`. The other methods are for the store's thread."""

    def __init__(self, lease: Lease, nudge: Callable[[], object], on_letter: Callable[[], object]) -> None:
        self._lease, self._db, self._nudge, self._on_letter = lease, lease.db, nudge, on_letter
        self._lock = threading.Lock()
        self._held: set[tuple[str, str]] = set()  # with those that have been asked for
        self._asked: dict[tuple[str, str], Asked] = {}
        self._letting_go: list[LetGo] = []
        self._has_tried = False  # to claim the keys that are asked for, without an answer

    def claim(self, job: str, key: str) -> Asked:
        asked: Asked = Future()
        with self._lock:
            if (job, key) in self._held:
                asked.set_result(POSTPONED)
                return asked
            self._held.add((job, key))
            self._asked[job, key] = asked
        self._nudge()
        return asked

    def let_go(
        self,
        job: str,
        key: str,
        *,
        is_complete: bool,
        then: Callable[[], object],
        letter: DeadLetter | None,
        letter_since: float,
    ) -> None:
        """It does not wait. The store's thread calls `then` once this is stored."""
        with self._lock:
            self._held.remove((job, key))
            self._letting_go.append(LetGo(job, key, is_complete, then, letter, letter_since))
        self._nudge()

    @property
    def is_holding(self) -> bool:
        return len(self._held) > len(self._asked)

    def tend(self) -> float:
        """One transaction serves all. Keys are let go first, since the next run may want the same."""
        with self._lock:
            letting_go, asked = self._letting_go.copy(), self._asked.copy()
        if not (letting_go or asked):
            return math.inf
        self._lease.keep()
        if failures := [each for each in letting_go if each.letter]:
            store_all_that_fit(failures, self._store_letters, self._store_escaped_letter)
            self._on_letter()
        self._has_tried = True
        outcomes = self._exchange(letting_go, list(asked))
        self._has_tried = False
        if None in outcomes.values():
            self._lease.enforce(True)
        with self._lock:
            del self._letting_go[: len(letting_go)]
        self._answer(outcomes)
        for each in letting_go:
            if each.then:
                each.then()
        return math.inf

    def _exchange(
        self, letting_go: list[LetGo], wanted: list[tuple[str, str]]
    ) -> dict[tuple[str, str], Outcome | None]:
        db, values = self._db, self._lease.values
        done, free, to_claim = (defaultdict[str, list[str]](list) for _ in range(3))
        for each in letting_go:
            (done if each.is_complete else free)[each.job].append(each.key)
        for job, key in sorted(wanted):
            to_claim[job].append(key)
        with db.transaction():
            for job, keys in done.items():
                db.queue(tables.keys.COMPLETE, job=job, keys=keys)
            for job, keys in free.items():
                db.queue(tables.keys.FREE_UNDER_LEASE, job=job, keys=keys, **values)
            answers = {
                job: (
                    db.queue(tables.keys.CLAIM, job=job, batch=[{"key": key} for key in keys], **values),
                    db.queue(tables.keys.FIND, job=job, keys=keys),
                )
                for job, keys in to_claim.items()
            }
        outcomes: dict[tuple[str, str], Outcome | None] = dict.fromkeys(wanted, POSTPONED)
        for job, (claimed, found) in answers.items():
            outcomes.update({(job, key): None for (key,) in claimed.rows})
            complete = [key for key, state, _ in found.rows if state == "done"]
            outcomes.update({(job, key): Outcome("duplicate", f"key {key} is complete") for key in complete})
        return outcomes

    def _answer(self, outcomes: dict[tuple[str, str], Outcome | None]) -> None:
        with self._lock:
            self._held.difference_update(key for key, outcome in outcomes.items() if outcome)
            answers = [(self._asked.pop(key), outcome) for key, outcome in outcomes.items()]
        for asked, outcome in answers:
            asked.set_result(outcome)

    def _store_letters(self, failures: Sequence[LetGo]) -> None:
        """It can be repeated: a key's failure is noted once, and a letter has the same id each time."""
        with self._db.transaction():
            for job in {each.job for each in failures}:
                dead = {
                    each.key: (each.letter, each.letter_since) for each in failures if each.job == job and each.letter
                }
                noted = [Failure(key, letter.died.timestamp(), since) for key, (letter, since) in dead.items()]
                letters.add(self._db, [(dead[key][0], False) for key in note_failures(self._db, job, noted)])

    def _store_escaped_letter(self, failure: LetGo, _: Refused) -> None:
        assert failure.letter
        self._store_letters([failure._replace(letter=letters.escaped(failure.letter))])

    def on_store_away(self) -> None:
        """Postpones the runs that wait for keys. The store may have given us those, so they are let go."""
        with self._lock:
            wanted = list(self._asked)
            if self._has_tried:
                self._letting_go += [LetGo(job, key, is_complete=False) for job, key in wanted]
        self._has_tried = False
        self._answer(dict.fromkeys(wanted, POSTPONED))
