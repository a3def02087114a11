"""Two actors and a supervisor take turns at a few rows, and any request that one has sent may arrive again, later.

The worlds with hosts have such requests too, but seldom at just the moment when they would do harm. See
`admission_cases.py` for `tell` and `live`.
"""

import copy
import random
from functools import partial
from types import SimpleNamespace

from actors import App
from actors.client import runs
from actors.messages.envelope import Envelope
from actors.protocol.queries import Findings
from actors.store.lease import Lease
from actors.store.rows import Write
from actors.tracked import endings, terms
from actors.tracked.claimer import Claimer
from actors.tracked.release import Death, release
from tests.proof.history import Violation
from tests.proof.stored_server import empty_database

_STEPS = 20
_TASK = App("app").task(lambda: None, name="job", track=True)


class _Actor:
    def __init__(self, db, name):
        self.lease = Lease(db, name, SimpleNamespace(set=lambda *_: None), lambda: 0)
        self.lease.keep()
        self.rows = []

    def renew(self):
        self.lease.doubt()
        self.lease.keep()

    # Each step gives the request that may arrive later.

    def claim(self):
        self.rows += [claim.row for claim in Claimer(_TASK, self.lease).claim(1).runs]

    def give_up_on_a_claim(self):
        late = partial(Claimer(_TASK, copy.copy(self.lease)).claim, 1)
        self.renew()
        return late

    def give_back(self):
        writes, self.rows = [Write.giving_back(row) for row in self.rows], []
        request = partial(endings.store, self.lease.db, _TASK.terms, self.lease.owner, writes)
        request()
        return request

    def be_taken_for_dead(self):
        """It renews its lease just as a supervisor has seen that lapse."""
        death = Death(self.lease.owner, lambda _: Findings(), vanished=True, lapsed_at=self.lease.values["beat"])
        self.renew()
        return partial(release, self.lease.db, death)


def tell(seed):
    return []


def live(seed, story):
    chance, db, late = random.Random(seed), empty_database(), []
    terms.set_for_release(db, [_TASK.terms], 0)
    db.play(runs.add(_TASK.name, [runs.NewRun(Envelope(b"{}", id, 0)) for id in ("first", "second")]))
    actors = [_Actor(db, name) for name in "ab"]
    for step in range(_STEPS):
        actor = chance.choice(actors)
        if late and chance.random() < 0.3:
            late.pop(chance.randrange(len(late)))()
        elif request := chance.choice(
            (actor.claim, actor.claim, actor.give_back, actor.give_up_on_a_claim, actor.be_taken_for_dead)
        )():
            late.append(request)
        believed = {(row.id, each.lease.owner) for each in actors for row in each.rows}
        stored = set(db.execute("select id, owner from $runs where owner is not null"))
        if believed != stored:
            kind = "row taken from its holder" if believed - stored else "row held by an actor that does not know"
            return [Violation(kind, f"the store has {stored}, and the actors {believed}")], SimpleNamespace(steps=step)
    return [], SimpleNamespace(steps=_STEPS)
