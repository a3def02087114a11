"""What a supervisor knows of an actor's last runs, so that only the guilty one spends an attempt."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Literal

import msgspec

from actors.broker.messages import new_id
from actors.formats import Time, Token
from actors.protocol.queries import Ending
from actors.retry import Outcome

# returned: the handler finished. died: its fault. suspect: one of several that ran at once. lost: frozen or cut off.
# interrupted: a bystander, or a shutdown. overdue: part of the format, and treated as interrupted.
Fate = Literal["returned", "died", "suspect", "lost", "interrupted", "overdue"]
MOST_KEPT = 1000
MOST_RUNS_KEPT = 50_000


class Verdict(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag="verdict"):
    id: str  # of the actor, when it is dead
    dead: bool = True  # with all its children; if not, it only lost its connection
    at: Time
    cause: str = ""
    traceback: str = ""
    fates: dict[int, Fate] = {}  # by token; a run that is not named was interrupted
    ids: dict[int, str] = {}  # the id that a guilty run had
    keys: dict[int, str] = {}  # and its key, if it had got that far
    finished: list[Token] = []  # its last messages, whose acks may not have reached the broker

    def ending(self, token: int) -> Ending | None:
        """Of a run that is to blame."""
        if self.fates.get(token) not in ("died", "lost"):
            return None
        outcome = Outcome("failed", self.cause, self.traceback)
        return Ending(outcome, self.at, self.ids.get(token) or new_id(), self.keys.get(token), died=True)


class Verdicts:
    """The latest verdicts."""

    def __init__(self) -> None:
        self._verdicts = OrderedDict[str, Verdict]()
        self._by_token: dict[int, Verdict] = {}

    def add(self, verdict: Verdict) -> bool:
        if verdict.id in self._verdicts:
            return False
        self._verdicts[verdict.id] = verdict
        self._by_token.update(dict.fromkeys(verdict.fates, verdict))
        while len(self._verdicts) > MOST_KEPT or len(self._by_token) > MOST_RUNS_KEPT:
            _, oldest = self._verdicts.popitem(last=False)
            for token in oldest.fates:
                if self._by_token.get(token) is oldest:
                    del self._by_token[token]
        return True

    def of_actor(self, actor: str) -> Verdict | None:
        verdict = self._verdicts.get(actor)
        return verdict if verdict and verdict.dead else None

    def of_run(self, token: int) -> Verdict | None:
        return self._by_token.get(token)

    def __iter__(self) -> Iterator[Verdict]:
        return iter(self._verdicts.values())
