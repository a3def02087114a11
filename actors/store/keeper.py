"""The thread that looks after the store for one actor: it renews claims and prunes old keys."""

import logging
import random
import time
from typing import Any

from actors.errors import StoreUnavailable
from actors.jobs import SpareLine, Task
from actors.process.consumer import Actor
from actors.process.linux import uptime
from actors.protocol.actor_messages import LogEntry
from actors.store import keys
from actors.store.claims import Claims

_PRUNED_AT_ONCE = 2000
# An idle actor holds no connection. It connects this often, to check the store.
IDLE_CHECK = 30.0


class StoreKeeper:
    """Only this class sets `claims.problem`, so that every change to it is logged and reaches the jobs."""

    def __init__(self, actor: Actor, claims: Claims, tasks: list[Task[Any, Any]]) -> None:
        self._actor, self._claims, self._store, self._tasks = actor, claims, claims.store, tasks
        self._next_pruning = 0.0

    def run(self) -> None:
        claims, more, next_check = self._claims, False, 0.0
        while True:
            claims.nudge.clear()
            doubted = claims.take_failure() or bool(claims.problem)
            if doubted or more or claims.in_use or uptime() >= next_check:
                more = self._tend(doubted)
                next_check = uptime() + IDLE_CHECK * random.uniform(0.5, 1)  # so that actors do not connect all at once
            if not (more or claims.in_use):
                self._store.release()
            if claims.problem:
                time.sleep(0.5)
            else:
                claims.nudge.wait(0.05 if more else keys.RENEWAL)

    def _tend(self, doubted: bool) -> bool:
        """Says whether there is more to do at once."""
        try:
            self._actor.supervisor.use_store(self._store.identity())
            if doubted:
                self._store.try_writing()  # one that is read-only or full still answers
            self._claims.renew()
            more = self._prune()
        except StoreUnavailable as error:
            self._set_problem(str(error))
            return False
        self._set_problem("")
        return more

    def _set_problem(self, problem: str) -> None:
        claims, supervisor = self._claims, self._actor.supervisor
        if bool(problem) != bool(claims.problem):
            text = f"{problem}; work that needs it waits" if problem else "the store is back"
            supervisor.say(LogEntry("store", supervisor.pool, text, logging.ERROR if problem else logging.INFO))
        if problem != claims.problem:
            claims.problem = problem
            for consumer in self._actor.dispatcher.consumers:
                self._actor.dispatcher.post(consumer)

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
            self._next_pruning = uptime() + min([60, *(task.keep_keys for task in self._tasks)])
        return more
