"""The simulation of tasks again, with a task that sleeps, and that shares room for one actor with a rival job."""

from unittest import mock

from actors.messages.topology import Topology
from actors.protocol.actor_messages import ActorUpdate, State
from supervisor.sleeping import awake_pools
from supervisor.sleeping.awake_pools import AwakePools, PoolActivity
from supervisor.sleeping.waker import Waker
from tests.proof import task_world
from tests.proof.loop_world import Client
from tests.proof.task_hosts import Actor, Connection, Supervisor
from tests.proof.task_world import LENGTH, TaskWorld, tell

__all__ = ["live", "tell"]


class WakerConnection(Client):
    current = None

    def connected(self):
        self.current = Connection(self.connection)

    def disconnected(self):
        self.current = None


class SleepingSupervisor(Supervisor):
    """It has the product's turns and waker. The rival is only a count of actors, and always has work in its spells."""

    def __init__(self, host):
        self.turns, self.waker = AwakePools(warm=()), Waker(Topology("app"), self._soon)
        self.turns.start_time = 0.01
        self.waker_connection, self._retiring, self._has_rival = WakerConnection(host), set(), False
        super().__init__(host)
        self.later(0.3, self._tick)

    def clients(self):
        return [*super().clients(), self.waker_connection]

    def spawn(self):
        """Actors come only by the turns."""

    def tell(self, id, update):
        if update.retire:
            self._retiring.update(self.actors)
        super().tell(id, update)

    def _soon(self, function):
        function()
        self.later(0, self._reconcile)

    def _tick(self):
        self._reconcile()
        self.later(0.1, self._tick)

    def _reconcile(self):
        world, now, turns = self.world, self.world.now, self.turns
        serving = [actor for actor in self.actors if actor not in self._retiring]
        states = [actor.reporter.state for actor in serving if actor.reporter.state]
        asleep = {"task": world.task.route} if turns.is_asleep("task") and not world.orders.paused else {}
        for job in self.waker.watch(now, self.waker_connection.current, asleep):
            turns.request_wake(job, now)
        if rival_works := world.rival_works:
            turns.request_wake("rival", now)
        task = PoolActivity(
            actors=len(self.actors),
            ready=any(each.state in (State.IDLE, State.PAUSED) for each in states),
            running=any(actor.runs.running() for actor in serving),
            last_run=max((actor.runs.last_start() for actor in serving), default=0),
            set_aside=any(each.set_aside for each in states),
        )
        rival = PoolActivity(self._has_rival, self._has_rival, running=rival_works, last_run=now if rival_works else 0)
        turns.step(now, {"task": task, "rival": rival}, room=1)
        is_taken = world.orders.paused or any(each.state == State.IDLE for each in states)
        self.waker.give_back(now, ["task"] * is_taken, ["task"] * turns.is_starting("task", now))
        self._has_rival = "rival" in turns.awake
        if "task" not in turns.awake and serving:
            self.tell(None, ActorUpdate(retire=True))
        elif "task" in turns.awake and not serving:
            self.actors.append(actor := Actor(self))
            actor.apply_update(ActorUpdate(unrun=self.waker.unrun))
            self.waker.unrun = {}
            world.wakes += 1
        if now > turns.waiting.get("task", now) + 40:  # its own last run may take 25 s
            world.faults_found.append(("starved", f"{self.host.name} has given the task no turn by {now:.1f}"))
        if self._has_rival and self.actors:
            world.faults_found.append(("ceiling passed", f"{self.host.name} has two actors at {now:.1f}"))


class SleepWorld(TaskWorld):
    supervisor = SleepingSupervisor

    def __init__(self, seed):
        self.wakes, self.rival_works, self._is_trickle = 0, seed % 5 < 2, seed % 5 == 4
        super().__init__(seed)
        self._returns = 0  # so that all returns are of this story
        self.after(LENGTH, setattr, self, "rival_works", False)

    def _send(self, kinds):
        if self._is_trickle:
            super()._send(["quick"], wait=0)
        elif self.chance.random() < 0.4:
            super()._send(kinds)

    def judge_calm_story(self):
        """With no faults and no bad messages, only sleep can have cost a delivery.

        Each host can give a message back twice: its waker does, and so does an actor that gets it as it falls asleep.
        """
        if set(self.kinds.values()) - {"quick"}:
            return
        if self.broker.most_returns > (1 if self._is_trickle else 2 * len(self.hosts)):
            self.faults_found.append(("deliveries spent", f"a message came back {self.broker.most_returns} times"))
        if self._is_trickle and awake_pools.IDLE > 2 and self.wakes > 1:
            self.faults_found.append(("needless wake", f"{self.wakes} for work that keeps one actor awake"))


def live(seed, story):
    with mock.patch.object(awake_pools, "IDLE", (0.5, 3)[seed % 2]):
        return task_world.live(seed, story, SleepWorld)
