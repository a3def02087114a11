"""Steps, cursors, sleeps and signals, on the hosts of `stored_fleet.py`."""

import contextlib
from unittest import mock

from actors import App, Limit, RetryPolicy, RunEnded
from actors.client import signals
from actors.protocol.actor_messages import UPKEEP
from actors.tracked import passes
from tests.proof.long_handler import SIGNALS, do_long_work
from tests.proof.stored_fleet import ATTEMPTS, DURATIONS, FAULTS, Fleet
from tests.proof.stories import scattered_faults
from tests.proof.threads import Event, sleep, this_process

_KINDS = (*FAULTS, "reload", "kill amid a write", "delay writes", "lose answers")


def handler(key: int = 0, alias: str = "") -> None:
    world = this_process().world

    def pause():
        sleep(world.chance.choice((0.01, 0.01, 0.3, 1)))
        if world.chance.random() < 0.03:
            raise ValueError("on purpose")

    do_long_work(world.mark, pause, lambda: next(world.names))


def _make_app(per):
    app = App("app")
    retry = RetryPolicy(ATTEMPTS, first=1, longest=2)
    app.task(handler, name="long", track=True, concurrency=2, retry=retry)
    app.task(handler, name="limited", limit=Limit("limited", running=1, per=per), concurrency=2, retry=retry)
    return app


def _result_of(reply):
    answered = Event()
    reply.add_done_callback(lambda _: answered.set())
    answered.wait()
    return reply.result()


class StepsWorld(Fleet):
    releases = _make_app("key"), _make_app("alias")

    @classmethod
    def live(cls, seed, story):
        with mock.patch.object(passes, "_result_of", _result_of):
            return super().live(seed, story)

    def use(self):
        to_signal = []
        for round in range(self.length):
            if round % 3 == 0:
                job = self.chance.choice(list(self.app.jobs))
                with self.db.transaction():
                    id = self.send(job, key=round)
                self._sends.clear()  # the checker would expect one call of the handler for each attempt
                self.mark("long work", job=job, id=id)
                times = sorted(self.now + self.chance.uniform(0, 12) for _ in range(3))
                to_signal += [(at, job, id, name) for at, name in zip(times, [*SIGNALS, SIGNALS[0]], strict=True)]
            self.conclude()
            self._signal(to_signal)
        while to_signal:
            self._signal(to_signal)

    def _signal(self, planned):
        """Takes a second, in which it sends the signals whose time has come. The third of a run repeats a name."""
        for _ in range(4):
            sleep(0.25)
            for each in [each for each in planned if each[0] <= self.now]:
                planned.remove(each)
                _, job, id, name = each
                value = next(self.names)
                with contextlib.suppress(RunEnded), self.db.transaction():
                    if self.db.play(signals.add(job, id, name, signals.encoded(name, value, {}))):
                        self.mark("signalled", job=job, id=id, name=name, value=value)
                self.server.on_send()
                self.wake([UPKEEP])

    def has_work(self, calm_since):
        return any(thread.process is self._user for thread in self.threads) or super().has_work(calm_since)


def tell(seed):
    return scattered_faults(seed, StepsWorld.length, _KINDS, DURATIONS)


live = StepsWorld.live
