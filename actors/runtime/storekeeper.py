"""The thread that looks after the store for one actor: it renews claims, forwards dead letters and prunes old keys."""

import logging
import time
from typing import Any

from actors.declare.jobs import SpareLine, Task
from actors.errors import StoreUnavailable
from actors.io.linux import uptime
from actors.rules import keys
from actors.rules.heartbeats import Event
from actors.runtime.claims import Claims
from actors.runtime.pump import Actor

_PRUNED_AT_ONCE = 2000


class Storekeeper:
    def __init__(self, actor: Actor, claims: Claims, tasks: list[Task[Any, Any]]) -> None:
        self._actor, self._claims, self._store, self._tasks = actor, claims, claims.store, tasks
        self._next_pruning = 0.0
        self._posted: list[str] = []

    def run(self) -> None:
        claims, reporter, told = self._claims, self._actor.reporter, None
        while True:
            claims.nudge.clear()
            seen = claims.problem
            try:
                reporter.store = self._store.identity()
                claims.renew()
                more = self._forward_letters() | self._prune()
                claims.problem = ""
            except StoreUnavailable as error:
                claims.problem, more = str(error), False
            if told != claims.problem or seen:
                if bool(told) != bool(claims.problem):
                    text = f"{claims.problem}; keyed work waits" if claims.problem else "the store is back"
                    reporter.say(Event("store", reporter.crew, text, logging.ERROR if claims.problem else logging.INFO))
                told = claims.problem
                reporter.hurry()
                for source in self._actor.pump.sources:
                    self._actor.pump.post(source)
            if claims.problem:
                time.sleep(0.5)
            else:
                claims.nudge.wait(0.05 if more else keys.RENEWAL)

    def _forward_letters(self) -> bool:
        if posted := self._posted[:]:
            self._store.forget_letters(posted)
            del self._posted[: len(posted)]
        link = self._actor.pump.link
        if not link or link.blocked:
            return False
        letters = self._store.take_letters(time.time())
        for letter in letters:
            link.publish_or_fail(self._actor.app.burial(letter), lambda id=letter.id: self._has_arrived(id))  # type: ignore[misc]
        return bool(letters)

    def _has_arrived(self, letter: str) -> None:
        self._posted.append(letter)
        self._claims.nudge.set()

    def _prune(self) -> bool:
        if uptime() < self._next_pruning:
            return False
        more = False
        for task in self._tasks:
            lines = [job for job in task.app.jobs.values() if isinstance(job, SpareLine) and job.handler is task]
            horizons = [cursor.horizon if (cursor := self._store.cursor(line.name)) else 0 for line in lines]
            before = keys.prune_before(time.time(), task.keep_keys, horizons)
            more |= self._store.prune(task.name, before, _PRUNED_AT_ONCE) == _PRUNED_AT_ONCE
        if not more:
            self._next_pruning = uptime() + min(60, *(task.keep_keys for task in self._tasks))
        return more
