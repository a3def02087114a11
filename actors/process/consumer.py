"""What every kind of job's consumer has in common, and the parts of the actor that they share."""

import math

from msgspec import Struct

from actors.app import App
from actors.broker.connection import Link
from actors.process.dispatcher import Pump
from actors.process.lease_timer import Fence
from actors.process.reporter import Letters, Reporter
from actors.process.work_queue import Desk, Tray
from actors.protocol.actor_messages import STARTING, Briefing
from actors.protocol.exit_reports import Verdicts
from actors.protocol.orders import Orders
from actors.protocol.run_table import RunTable
from actors.protocol.specs import Assignment


class Actor(Struct):
    """What the parts of one actor share."""

    app: App
    assignment: Assignment
    desk: Desk
    runs: RunTable
    fence: Fence
    reporter: Reporter
    letters: Letters
    verdicts: Verdicts
    pump: "Pump"


class Source:
    """Brings one job's work to the desk. Its methods are called on the pump's thread."""

    def __init__(self, actor: Actor, job: str, limit: int) -> None:
        self.actor, self.name = actor, job
        self.tray = Tray(job, actor.assignment.jobs.index(job), limit)
        self.orders = Orders()
        self.held: str | None = STARTING
        self.leaving = False
        self.wake = math.inf

    def brief(self, briefing: Briefing) -> bool:
        """Says whether the briefing held anything for this job."""
        before = self.orders, self.held, self.leaving
        if self.name in briefing.orders:
            self.orders = self.orders.merge(briefing.orders[self.name])
        if briefing.held is not None:
            self.held = briefing.held.get(self.name)
        self.leaving |= briefing.retire
        return before != (self.orders, self.held, self.leaving)

    def attach(self, link: Link) -> None:
        """Subscribes."""

    def detach(self, problem: str) -> None:
        """The link has failed."""

    def step(self) -> float:
        """Does what is due, and gives the uptime at which to be called again."""
        raise NotImplementedError

    @property
    def finished(self) -> bool:
        """Whether it has left, with nothing more to run or to tell the broker."""
        raise NotImplementedError
