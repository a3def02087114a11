"""A supervisor's report of an actor's death, so that only the run that caused it is charged an attempt."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Literal

import msgspec

from actors.formats import Time, Token
from actors.messages.envelope import new_id
from actors.protocol.queries import Ending
from actors.retry import INTERRUPTED, Outcome

# What a run had to do with its actor's death:
# returned: the handler finished.
# died: this run killed the actor.
# suspect: it was one of several that ran at once.
# lost: the actor was frozen or cut off.
# interrupted: the run was not the cause.
# stopped: a stop killed it, at the end of the grace period.
# A report may hold any other text, since a later release may have more kinds. Such a run is not blamed.
Blame = Literal["returned", "died", "suspect", "lost", "interrupted", "stopped"]
MOST_KEPT = 1000
MOST_RUNS_KEPT = 50_000


class ExitReport(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag="verdict"):
    """Why an actor died or lost its connection, and the blame of each run that it had under way."""

    id: str  # the actor's id, if the actor is dead
    dead: bool = True  # true if the actor and all its children are dead; false if it only lost its connection
    at: Time
    cause: str = ""
    traceback: str = ""
    # Each run's `Blame`, by token. A run that is missing counts as "interrupted".
    blames: dict[int, str] = msgspec.field(default_factory=dict, name="fates")
    ids: dict[int, str] = {}  # by token, the id of each run that is to blame
    keys: dict[int, str] = {}  # by token, the idempotency key of each run that is to blame, if it had one yet
    stopped: list[Token] = []  # a digest of the job and the id of each run that was killed at a stop
    finished: list[Token] = []  # the tokens of the actor's last messages, whose acks may not have reached the broker

    @property
    def returned(self) -> list[int]:
        """The tokens of the runs whose handlers had returned. Only loops and tasks with keys record this."""
        return [token for token, blame in self.blames.items() if blame == "returned"]

    def ending(self, token: int) -> Ending | None:
        """The ending to record for a run: a failure if it is to blame, or an interruption if a stop killed it.

        Returns None for any other run.
        """
        blame = self.blames.get(token)
        if blame not in ("died", "lost", "stopped"):
            return None
        id = self.ids.get(token) or new_id()
        key = self.keys.get(token)
        if blame == "stopped":
            return Ending(INTERRUPTED, self.at, id, key, logged=True)
        return Ending(Outcome("failed", self.cause, self.traceback), self.at, id, key, died=True)


class ExitReports:
    """The latest exit reports, which can be looked up by actor."""

    def __init__(self) -> None:
        self._exit_reports = OrderedDict[str, ExitReport]()
        self._runs = 0

    def add(self, exit_report: ExitReport) -> bool:
        """Adds a report, and forgets the oldest beyond the limits. Returns whether the report was new."""
        if exit_report.id in self._exit_reports:
            return False
        self._exit_reports[exit_report.id] = exit_report
        self._runs += len(exit_report.blames)
        while len(self._exit_reports) > MOST_KEPT or self._runs > MOST_RUNS_KEPT:
            _, oldest = self._exit_reports.popitem(last=False)
            self._runs -= len(oldest.blames)
        return True

    def of_actor(self, actor: str) -> ExitReport | None:
        """The report of this actor's death, if there is one."""
        exit_report = self._exit_reports.get(actor)
        return exit_report if exit_report and exit_report.dead else None

    def __iter__(self) -> Iterator[ExitReport]:
        return iter(self._exit_reports.values())
