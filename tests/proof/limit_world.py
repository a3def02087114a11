"""Limits, orders, debouncing and the keys of tracked runs, on the hosts of `stored_fleet.py`.

The app has two releases, which make each key from another argument. So a reload changes every job's terms, while the
history is held to the same limits throughout.
"""

from actors import App, Debounce, Limit, RetryPolicy
from tests.proof.stored_fleet import ATTEMPTS, FAULTS, Fleet, handler
from tests.proof.stories import scattered_faults
from tests.proof.threads import sleep

_KINDS = (*FAULTS, *["reload"] * 4)
_LIMITS = {
    "shared": (["push", "pull"], {"running": 2}),
    "ordered": (["post", "undo"], {"ordered": True}),
    "spaced": (["ping"], {"rate": "1/s", "burst": 2}),
}
_PAUSE = 3


def _make_app(per):
    app, options = App("app"), {"retry": RetryPolicy(ATTEMPTS, first=1, longest=2), "concurrency": 3}
    for name, (jobs, terms) in _LIMITS.items():
        for job in jobs:
            limit = Limit(name, per=None if name == "spaced" else per, **terms)
            app.task(handler, name=job, limit=limit, **options | ({"concurrency": 1} if name == "spaced" else {}))
    app.task(handler, name="index", debounce=Debounce(_PAUSE, per=per), **options)
    app.task(handler, name="welcome", track=True, once_per="key", **options)
    return app


class LimitWorld(Fleet):
    releases = _make_app("key"), _make_app("alias")
    length = 30

    def use(self):
        for name, (jobs, _) in _LIMITS.items():
            limit = self.app.jobs[jobs[0]].limit
            terms = {term: getattr(limit, term) for term in ("running", "interval", "burst", "ordered")}
            self.mark("limit", name=name, jobs=jobs, workers=3, **terms)
            for job in jobs:
                self.declare(job)
        self.declare("index", debounce=_PAUSE, longest=float("inf"))
        self.mark("limit", name="debounce", jobs=["index"], running=1, ordered=True)
        self.declare("welcome", keyed=True)
        for round in range(self.length // 2):
            with self.db.transaction():
                self._send_some(round)
            self.conclude()
            sleep(2)

    def _send_some(self, round):
        choice = self.chance.choice
        self.send(choice(("post", "undo")), key=choice((0, 0, 1)), seconds=choice((0, 1, 5)))
        for _ in range(5 * (round % 5 == 0)):
            self.send(choice(("push", "pull")), key=choice((0, 0, 0, 1)), seconds=choice((2, 6)))
        for _ in range(10 * (round == 4)):
            self.send("ping")
        if self.chance.random() < 0.5:
            self.send("index", seconds=choice((0, 6)))
        for _ in range(choice((0, 0, 1, 2))):
            self.send("welcome", key=round // 4, seconds=3)


def tell(seed):
    return scattered_faults(seed, LimitWorld.length, _KINDS, durations=(0.1, 2, 8))


live = LimitWorld.live
