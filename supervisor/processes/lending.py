"""Which of a host's actors may hold a connection to the store. `lender.py` does the I/O.

A loan is the right to hold one connection. Each borrower keeps its loan for as long as nobody waits. Actors that wait
are served in order, and for each of them the oldest loan is recalled.
"""

import math
from typing import Generic, NamedTuple, TypeVar

from msgspec import Struct

K = TypeVar("K")
SHORTEST_LOAN = 0.25  # connecting costs the server several milliseconds, so loans must not change hands too often
# Once an actor has waited this many seconds, even new loans are recalled, before its lease in the store can expire.
LONG_WAIT = 5.0
RETURN_TIME = 0.1  # if a recalled loan is still in use after this, another is recalled too
REPEAT = 1.0  # how often a recall is repeated, to see that the borrower is alive
FROZEN = 5.0  # a borrower that has not answered for this long loses its loan
_NEVER = math.inf


class _Loan(Struct):
    granted: float
    recalled: float = _NEVER  # when it was first recalled
    next_repeat: float = _NEVER
    unanswered_since: float = _NEVER


class Actions(NamedTuple, Generic[K]):
    revoke: list[K]
    grant: dict[K, float]  # the borrowers that get a loan, and how many seconds each has waited
    recall: list[K]


class Lending(Generic[K]):
    def __init__(self, most: int) -> None:
        self._most = most
        # When each borrower asked. This dict and `_loans` are both ordered oldest first.
        self.waiting: dict[K, float] = {}
        self._loans: dict[K, _Loan] = {}

    def asked(self, borrower: K, at: float) -> None:
        self.waiting[borrower] = at

    def answered(self, borrower: K) -> None:
        if loan := self._loans.get(borrower):
            loan.unanswered_since = _NEVER

    def ended(self, borrower: K) -> None:
        """The borrower has given its loan back, stopped waiting or died."""
        self.waiting.pop(borrower, None)
        self._loans.pop(borrower, None)

    def step(self, now: float) -> Actions[K]:
        """Decides which loans to revoke, grant and recall. Call it after each event, and often while anyone waits."""
        actions = Actions[K]([], {}, [])
        for borrower, asked in list(self.waiting.items()):
            if len(self._loans) == self._most:
                frozen = [each for each, loan in self._loans.items() if now >= loan.unanswered_since + FROZEN]
                if not frozen:
                    break
                del self._loans[frozen[0]]
                actions.revoke.append(frozen[0])
            del self.waiting[borrower]
            self._loans[borrower] = _Loan(now)
            actions.grant[borrower] = now - asked
        if self.waiting:
            actions.recall.extend(self._recall(now))
        return actions

    def _recall(self, now: float) -> list[K]:
        shortest = 0 if now >= min(self.waiting.values()) + LONG_WAIT else SHORTEST_LOAN
        coming_back = sum(loan.recalled <= now < loan.recalled + RETURN_TIME for loan in self._loans.values())
        wanted = len(self.waiting) - coming_back
        recalled = []
        for borrower, loan in self._loans.items():
            if loan.recalled == _NEVER and wanted > 0 and now > loan.granted + shortest:
                loan.recalled = loan.next_repeat = now
                wanted -= 1
            if now >= loan.next_repeat and loan.unanswered_since == _NEVER:
                loan.next_repeat = now + REPEAT
                loan.unanswered_since = now
                recalled.append(borrower)
        return recalled
