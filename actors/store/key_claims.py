"""Claims the `once_per=` keys of an actor's untracked runs. Workers ask for keys, and the store's thread gets them."""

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
# A pending request for a key. Its result is None if we got the key. Otherwise it is the outcome to give the run:
# postponed, or a duplicate.
Asked = Future[Outcome | None]


class Failure(NamedTuple):
    """A run with a once key that has failed for good."""

    key: str
    died: float
    since: float  # if the key got a dead letter after this time, this failure gets no second one


def note_failures(db: Database, job: str, failures: Sequence[Failure]) -> set[str]:
    """Records the failures, and returns the keys that should get a dead letter. Call it in a transaction."""
    batch = [{"failing": each.key, "died": each.died, "since": each.since} for each in failures]
    db.queue(tables.keys.ADD_MISSING, job=job, batch=batch)  # a key's row may have been pruned by now
    return {key for (key,) in db.execute(tables.keys.FAIL, job=job, batch=batch, keys=[each.key for each in failures])}


class LetGo(NamedTuple):
    """A request to complete or free a key. `then` is called once that has been stored."""

    job: str
    key: str
    is_complete: bool
    then: Callable[[], object] | None = None
    letter: DeadLetter | None = None
    letter_since: float = 0


class KeyClaims:
    """One actor's requests to claim and release keys.

    Any thread may call `claim` and `let_go`. The other methods are for the store's thread.
    """

    def __init__(self, lease: Lease, nudge: Callable[[], object], on_letter: Callable[[], object]) -> None:
        self._lease = lease
        self._db = lease.db
        self._nudge = nudge
        self._on_letter = on_letter
        self._lock = threading.Lock()
        self._held: set[tuple[str, str]] = set()  # job and key, including those that are only asked for
        self._asked: dict[tuple[str, str], Asked] = {}
        self._letting_go: list[LetGo] = []
        self._has_tried = False  # a claim of the keys in `_asked` has been sent, and has had no answer

    def claim(self, job: str, key: str) -> Asked:
        """Asks for a key, without waiting. If this actor has the key already, the run is postponed."""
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
        """Completes or frees a key, without waiting. The store's thread calls `then` once that is stored."""
        with self._lock:
            self._held.remove((job, key))
            self._letting_go.append(LetGo(job, key, is_complete, then, letter, letter_since))
        self._nudge()

    @property
    def is_holding(self) -> bool:
        return len(self._held) > len(self._asked)

    def tend(self) -> float:
        """Serves all pending requests. It releases keys first, since the next run may want one of them."""
        with self._lock:
            letting_go = self._letting_go.copy()
            asked = self._asked.copy()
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
        """Lets keys go and claims others, in one transaction. Returns the answer for each key that was wanted."""
        db = self._db
        values = self._lease.values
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
        """Records the keys' failures, and stores their dead letters.

        It is safe to repeat, since a key's failure is recorded only once, and a letter has the same id each time.
        """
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
        """Postpones the runs that wait for keys, since the store is unavailable.

        A claim that got no answer may have taken those keys, so they are freed when the store is back.
        """
        with self._lock:
            wanted = list(self._asked)
            if self._has_tried:
                self._letting_go += [LetGo(job, key, is_complete=False) for job, key in wanted]
        self._has_tried = False
        self._answer(dict.fromkeys(wanted, POSTPONED))
