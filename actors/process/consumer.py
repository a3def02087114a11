"""The base class of every kind of job's consumer, and the parts of the actor that consumers share."""

import math

from msgspec import Struct

from actors.app import App
from actors.broker.connection import Connection
from actors.process.dispatcher import Dispatcher
from actors.process.lease_timer import LeaseTimer
from actors.process.reporter import Reporter
from actors.process.result_log import ResultLog
from actors.process.supervisor_pipe import Letters, SupervisorPipe
from actors.process.work_queue import JobQueue, WorkQueue
from actors.protocol.actor_messages import STARTING, ActorUpdate, JobState, State
from actors.protocol.exit_reports import ExitReports
from actors.protocol.orders import Orders
from actors.protocol.run_table import RunTable
from actors.protocol.specs import Assignment


class Actor(Struct):
    """What the parts of one actor share."""

    app: App
    assignment: Assignment
    work_queue: WorkQueue
    runs: RunTable
    lease_timer: LeaseTimer
    supervisor: SupervisorPipe
    reporter: Reporter
    letters: Letters
    exit_reports: ExitReports
    dispatcher: Dispatcher
    results: ResultLog | None = None  # only if the actor has a tracked task


class Consumer:
    """Brings one job's work to the work queue. Only the dispatcher calls its methods, one at a time."""

    def __init__(self, actor: Actor, job: str, limit: int) -> None:
        self.actor = actor
        self.name = job
        self.job_queue = JobQueue(job, actor.assignment.jobs.index(job), limit)
        self.orders = Orders()
        self.held: str | None = STARTING  # why the supervisor does not let this job start runs, if it does not
        self.leaving = False
        self.wake = math.inf  # the uptime of the dispatcher's next timer for this consumer
        self._shown: JobState | None = None

    def apply_update(self, update: ActorUpdate) -> bool:
        """Applies the supervisor's update, and returns whether it changed anything for this job."""
        before = self.orders, self.held, self.leaving
        if self.name in update.orders:
            self.orders = self.orders.merge(update.orders[self.name])
        if update.held is not None:
            self.held = update.held.get(self.name)
        self.leaving |= update.retire
        return before != (self.orders, self.held, self.leaving)

    def show(self, problem: str, *, is_ready: bool, warning: str = "", progress: str = "", set_aside: int = 0) -> None:
        """Reports the job's state. A `problem` keeps runs from starting. A `warning` only makes the job unhealthy."""
        state = State.PAUSED if self.orders.paused else State.IDLE
        if problem == STARTING or not (problem or is_ready):
            state = State.CONNECTING
            problem = ""
        elif problem:
            state = State.HELD
        else:
            problem = warning
        me = self.actor.assignment
        self.report(JobState(self.name, me.id, me.host, state, problem, set_aside=set_aside, progress=progress))

    def report(self, job_state: JobState) -> None:
        """Sends the job's state to the supervisor, if that state has changed."""
        if job_state != self._shown:
            self._shown = job_state
            self.actor.supervisor.job_state(job_state)

    def attach(self, connection: Connection) -> None:
        """Called with each new connection to the broker, so that the consumer can subscribe."""

    def detach(self) -> None:
        """Called when the connection has failed."""

    def step(self) -> float:
        """Does what is due, and gives the uptime at which to be called again."""
        raise NotImplementedError

    @property
    def finished(self) -> bool:
        """Whether the consumer was told to leave, and has nothing more to run or to tell the broker."""
        raise NotImplementedError
