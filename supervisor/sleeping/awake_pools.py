"""Decides which pools of sleeping jobs have an actor.

A pool wakes when it has work, and sleeps once it is idle. If more pools have work than `--max-actors` allows, they take
turns: each stays awake for a while, and then makes room for the one that has waited longest.
"""

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from actors.protocol.specs import KEPT_AWAKE

# A pool sleeps once it has been idle for `IDLE` seconds, or for `_IDLE_STARTS` times an actor's start time if that is
# longer.
IDLE = 10.0
_IDLE_STARTS = 60
# While other pools wait, a pool stays awake for `TURN` seconds, or for `_TURN_STARTS` times an actor's start time if
# that is longer.
TURN = 2.0
_TURN_STARTS = 10
LONG_TURN = 60.0  # the turn of a pool that holds waiting messages, since requeuing them raises their delivery count
_BETWEEN_RUNS = 0.1  # a pool that has started nothing for this long has run out of work
_TO_CONNECT = 3.0
_TO_LEAVE = 1.0  # an actor that takes longer to exit is in a long run, so another pool must make room


class PoolActivity(NamedTuple):
    """How a pool is doing."""

    actors: int = 0  # including those that are leaving
    ready: bool = False  # its jobs are subscribed or paused
    stuck: bool = False  # its actor has died, or is held back
    running: bool = False
    last_run: float = 0  # when its latest run began
    set_aside: bool = False  # it holds unacknowledged messages that cannot run yet, as when their key is in use


@dataclass
class _Turn:
    began: float
    ready_at: float = math.inf
    used: float = 0  # when the pool was last busy


class AwakePools:
    def __init__(self, warm: Container[str]) -> None:
        """`warm` names the pools that may stay awake while idle.

        The most recently used of them do, if there is room.
        """
        self.awake: dict[str, _Turn] = {}
        self.waiting: dict[str, float] = {}  # the pools that have work and no actor, and since when. Oldest first
        self.spare = 0  # how many more actors fit under --max-actors. If negative, that many must leave first
        self.start_time = math.inf  # the shortest time in which an actor has got through `on_start`
        self._warm = warm
        self._leaving: dict[str, float] = {}  # the pools that were put to sleep and still have an actor, and since when

    def request_wake(self, pool: str, now: float) -> None:
        if pool not in self.awake:
            self.waiting.setdefault(pool, now)

    def wake(self, pool: str, now: float) -> None:
        self.waiting.pop(pool, None)
        self.awake[pool] = _Turn(now, used=now)

    @property
    def with_actors(self) -> list[str]:
        """The pools that are awake, or whose actor has not exited yet. `step` needs the activity of each."""
        return [*self.awake, *self._leaving]

    def is_asleep(self, pool: str) -> bool:
        return not (pool in self.awake or pool in self.waiting or pool in self._leaving)

    def is_starting(self, pool: str, now: float) -> bool:
        """Whether the pool was woken so recently that its actor may still be starting."""
        usual = 2 * self.start_time if self.start_time < math.inf else LONG_TURN
        return pool in self.awake and now < self.awake[pool].began + _TO_CONNECT + usual

    def by_last_use(self) -> list[str]:
        return sorted(self.awake, key=lambda pool: -self.awake[pool].used)

    def step(self, now: float, activity: Mapping[str, PoolActivity], room: int) -> None:
        """Puts idle pools to sleep, and wakes waiting ones. `room` is how many actors they may have together."""
        self._leaving = {pool: since for pool, since in self._leaving.items() if activity[pool].actors}
        for pool, turn in self.awake.items():
            each = activity[pool]
            if each.ready:
                turn.ready_at = min(turn.ready_at, now)
            is_busy = each.running or each.set_aside or not each.ready
            turn.used = now if is_busy else max(turn.used, turn.ready_at, each.last_run)
        self._put_idle_to_sleep(now)
        free = room - sum(max(1, activity[pool].actors) for pool in self.with_actors)
        # A pool does not wake until its previous actor has exited, or a job with one process could have two runs at
        # once.
        next_up = [pool for pool in self.waiting if pool not in self._leaving]
        while next_up and free > 0:
            self.wake(next_up.pop(0), now)
            free -= 1
        if next_up:
            self._make_room(now, activity, len(next_up), free)
        else:
            self.spare = 0 if self.waiting else max(0, free)

    def _make_room(self, now: float, activity: Mapping[str, PoolActivity], needed: int, free: int) -> None:
        """Puts pools that have had their turn to sleep, beginning with the one that has been idle longest."""
        free += sum(activity[pool].actors for pool, since in self._leaving.items() if now < since + _TO_LEAVE)
        done = [
            pool
            for pool in reversed(self.by_last_use())
            if pool in activity and self._has_had_turn(pool, activity, now)
        ]
        for pool in done[: max(0, needed - free)]:
            self._put_to_sleep(pool, now)
            free += 1
            if activity[pool].set_aside or not activity[pool].ready:
                # The pool still has work, so ask now to wake it again. The waker would find that out only by taking
                # a message and giving it back, which is a needless redelivery.
                self.request_wake(pool, now)
        self.spare = min(0, free - needed)

    def _put_idle_to_sleep(self, now: float) -> None:
        kept = [pool for pool in self.by_last_use() if pool in self._warm][:KEPT_AWAKE]
        idle = max(IDLE, _IDLE_STARTS * self.start_time)
        for pool in [pool for pool, turn in self.awake.items() if now >= turn.used + idle and pool not in kept]:
            self._put_to_sleep(pool, now)

    def _has_had_turn(self, pool: str, activity: Mapping[str, PoolActivity], now: float) -> bool:
        turn = self.awake[pool]
        each = activity[pool]
        length = max(TURN, _TURN_STARTS * self.start_time)
        if each.stuck:
            return now >= turn.began + TURN
        if each.set_aside or not each.ready:
            return now >= turn.began + max(LONG_TURN, length)
        has_run_out = each.last_run >= turn.began and now >= turn.used + _BETWEEN_RUNS
        return has_run_out or now >= turn.ready_at + length

    def _put_to_sleep(self, pool: str, now: float) -> None:
        del self.awake[pool]
        self._leaving[pool] = now
