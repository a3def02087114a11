"""The status of a tracked run or of a schedule, as users see it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, Generic, Literal, TypeVar

import msgspec

from actors.errors import PerennialError, UsageError
from actors.formats import clip
from actors.store.rows import NEVER
from actors.store.sql import as_datetime, from_json

RunState = Literal["waiting", "running", "succeeded", "dead", "cancelled", "expired"]
ENDINGS = ("succeeded", "dead", "cancelled", "expired")
T_co = TypeVar("T_co", covariant=True)
_LONGEST_TEXT = 200


class Progress(msgspec.Struct, frozen=True, omit_defaults=True):
    done: int | float
    of: int | float | None = None
    text: str = ""

    @staticmethod
    def checked(done: float | Decimal, of: float | Decimal | None, text: str) -> "Progress":
        if not all(_is_finite(each) for each in (done, 0 if of is None else of)):
            raise UsageError(f"progress({done!r:.30}, of={of!r:.30}) takes numbers. Give words as text=.")
        return Progress(
            _plain(done), None if of is None else _plain(of), clip(str(text), _LONGEST_TEXT) if text else ""
        )

    def __str__(self) -> str:
        amount = f"{self.done:,.10g}" if self.of is None else f"{self.done:,.10g}/{self.of:,.10g}"
        return f"{amount} {self.text}".rstrip()


def _is_finite(value: object) -> bool:
    try:
        return isinstance(value, Real | Decimal) and math.isfinite(value)
    except (ValueError, OverflowError):  # a signalling NaN, or an int beyond any float
        return False


def _plain(number: float | Decimal) -> int | float:
    is_whole = isinstance(number, Integral) or (isinstance(number, Decimal) and number == int(number))
    return int(number) if is_whole else float(number)


@dataclass(frozen=True)
class RunStatus(Generic[T_co]):
    """A run at one moment. Its times are by the store's clock, in UTC."""

    id: str
    job: str
    state: RunState
    attempt: int  # the number of its latest attempt, or of the attempt that it waits for
    progress: Progress | None
    result: T_co | None  # once it has succeeded
    error: str  # the error of its latest failure, or ""
    sent: datetime
    due: datetime | None  # None while it waits for other runs or with no timeout for a signal, and once it has ended
    started: datetime | None  # when its latest attempt started
    ended: datetime | None

    @property
    def has_ended(self) -> bool:
        return self.state in ENDINGS


@dataclass(frozen=True)
class ScheduleStatus:
    """A schedule at one moment."""

    name: str
    job: str
    rule: str  # in words, such as "every 15m"
    arguments: dict[str, Any]  # as the task gets them, or as plain JSON if they no longer fit
    state: str  # waiting, running, retrying, paused or stopped
    next_run: datetime | None
    last_slot: datetime | None
    outcome: str  # of the latest run
    error: str
    streak: int  # how many scheduled runs have failed in a row
    scope: str = ""  # the value of the header that `App(scope=)` names


class RunFailed(PerennialError):
    """The run that was waited for did not succeed, or it succeeded without the result that its task declares."""

    def __init__(self, status: RunStatus[Any]) -> None:
        super().__init__(status)
        self.status = status

    def __str__(self) -> str:
        status = self.status
        if status.state == "succeeded":
            return f"the run {status.id} of {status.job} has no result, since it raised Stop or its key was complete"
        return f"the run {status.id} of {status.job} is {status.state}{': ' * bool(status.error)}{status.error}"


def read(row: Sequence[Any]) -> RunStatus[str]:
    """Makes a status from the columns in `tables.runs.STATUS`. Its `result` is still the stored text."""
    id, job, state, attempt, progress, result, error, sent, due, started, ended = row
    progress = from_json(progress, Progress)
    if state == "parked" or (state == "waiting" and due >= NEVER):
        state, due = "waiting", None
    times = _time(None if ended else due), _time(started), _time(ended)
    return RunStatus(id, job, state, attempt, progress, result, error or "", as_datetime(sent), *times)


def _time(at: float | None) -> datetime | None:
    return None if at is None else as_datetime(at)
