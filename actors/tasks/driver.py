"""What drives a task's state machine, whether its work comes from a queue or from rows."""

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, cast

from actors.jobs import Queued
from actors.process.consumer import Actor, Consumer
from actors.process.linux import read_clocks, uptime
from actors.process.work_queue import Work
from actors.protocol.actor_messages import STARTING, JobState
from actors.protocol.states import State
from actors.tasks.machine import Action, Delivery, Start, TaskMachine

if TYPE_CHECKING:
    from actors.store.claims import Claims

_BATCHING = 0.005  # while more work waits, the machine hears of finished runs this often


class _Delivered(Protocol):
    delivery: Delivery


class Driver(Consumer):
    def __init__(self, actor: Actor, job: Queued[Any, Any], claims: "Claims | None") -> None:
        Consumer.__init__(self, actor, job.name, job.concurrency)
        self.job, self.claims, self.host = job, claims, actor.assignment.host
        self.machine = TaskMachine(actor.assignment.id, job.name, job.concurrency)
        self._events: deque[tuple[Callable[..., None], tuple[Any, ...]]] = deque()
        self._posted, self._stepped = False, 0.0
        self._shown: object = None

    def attempt_at(self, delivery: Delivery) -> Work:
        raise NotImplementedError

    def perform(self, action: Action) -> None:
        """Any action that does not concern the work queue."""
        raise NotImplementedError

    def tell(self, event: Callable[..., None], *details: object, urgent: bool = True) -> None:
        """Has the dispatcher call a method of the machine, with the time as last argument. Any thread may call this."""
        self._events.append((event, details))
        if not self._posted and (urgent or uptime() > self._stepped + _BATCHING):
            self._posted = True
            self.actor.dispatcher.post(self)

    def tell_of_work(self, event: Callable[..., None], *details: object) -> None:
        """Like `tell`. After a quiet spell the work starts at once. Otherwise it is batched with what else comes."""
        if self._posted or uptime() < self._stepped + _BATCHING:
            self.tell(event, *details)
        else:
            self._events.append((event, details))
            self.actor.dispatcher.step_at_once(self)

    @property
    def problem(self) -> str:
        """Why it may start nothing, apart from orders."""
        return (self.claims and self.claims.problem) or self.held or ""

    def step_machine(self) -> float:
        machine, events, work_queue = self.machine, self._events, self.actor.work_queue
        self._posted = False
        count, now = len(events), read_clocks()
        self._stepped = now.uptime
        for _ in range(count):
            event, details = events.popleft()
            event(*details, now)
        machine.accepting = not (self.leaving or self.orders.paused or self.problem)
        for action in machine.step(now):
            if isinstance(action, Start):
                work_queue.put(self.job_queue, list(map(self.attempt_at, action.deliveries)))
            elif action != "withdraw":
                self.perform(action)
            elif withdrawn := work_queue.withdraw(self.job_queue):
                self.tell(machine.withdrawn, [cast(_Delivered, work).delivery for work in withdrawn])
        return machine.wake

    def show(self, problem: str, *, is_ready: bool, warning: str = "", progress: str = "") -> None:
        """A `problem` holds the job back. A `warning` does not, but makes it unhealthy too."""
        state = State.PAUSED if self.orders.paused else State.IDLE
        if problem == STARTING or not (problem or is_ready):
            state, problem = State.CONNECTING, ""
        elif problem:
            state = State.HELD
        else:
            problem = warning
        if (shown := (state, problem, self.machine.set_aside, progress)) != self._shown:
            self._shown, me = shown, self.actor.assignment.id
            self.actor.supervisor.job_state(
                JobState(self.name, me, self.host, state, problem, set_aside=self.machine.set_aside, progress=progress)
            )

    @property
    def finished(self) -> bool:
        return self.leaving and not self.machine.accepting and self.machine.is_idle
