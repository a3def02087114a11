"""A run's row in the store, as an actor claims it, and the change with which the row is given back."""

from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from actors.formats import decode
from actors.messages.envelope import DeadLetter, Envelope, digest
from actors.protocol.orders import Orders
from actors.protocol.queries import Ending, Findings
from actors.retry import SUCCEEDED
from actors.store.sql import as_json

KEEP_OTHERS = 7 * 86400.0  # seconds for which a cancelled or expired run's row is kept
# A time that never comes. It is the expiry of a run that was replayed, or that a stop or a reload interrupted.
NEVER = 1e11
# The limit key of a run whose keys could not be made. Such a run is started only so that it can fail in the usual way.
# No real key looks like this.
NO_KEY = "!"
# Once this many hosts have vanished while they held a run, it may be the cause, so it runs alone.
SUSPECT_AFTER = 10

# "spare": a run that a spare line has found in the user's table. "removed": a schedule that was removed while an actor
# held it.
Kind = Literal["run", "spare", "schedule", "removed"]
# parked: it has no due time, since it waits for other runs, or is a schedule that is paused or stopped.
RowState = Literal["waiting", "parked", "running", "succeeded", "dead", "cancelled", "expired"]


class Details(Struct, omit_defaults=True):
    """A run's metadata, such as its headers. It is stored as JSON, or as null if every field has its default."""

    types: str | None = None
    headers: dict[str, str] | None = None
    replayed: bool = False
    after: Literal["", "success", "any"] = ""  # whether the runs that it waits for must succeed, or only end

    def write(self) -> str | None:
        return None if self == _NO_DETAILS else as_json(self)

    @staticmethod
    def read(text: str | None) -> "Details":
        """Raises `Unreadable`."""
        return decode(_DETAILS, text) if text else _NO_DETAILS


_NO_DETAILS, _DETAILS, _ENDINGS = Details(), msgspec.json.Decoder(Details), msgspec.json.Decoder(Ending)


def deadline(expires: float | None, lifetime: float | None, may_start: float) -> float | None:
    """When a run expires: at `expires` if it has one, or else `lifetime` after it may start, or else never (None)."""
    return expires or (may_start + lifetime if lifetime else None)


class Row(Struct):
    """A claimed row. Its fields are the columns that a claim returns, in this order."""

    # The time by which waiting rows are sorted. It equals `due`, except under an ordered limit or a debounce, or after
    # waiting for a busy `once_per=` key.
    place: float
    seq: int  # orders the rows that have the same place
    id: str
    kind: Kind
    state: RowState  # "running", or "waiting" if the row was claimed only to compute its keys
    sent: float
    due: float
    expires: float | None
    lifetime: float | None  # seconds from when the run may start until it expires, if `expires` is not known yet
    attempt: int
    turn: int  # goes up at each retry, snooze, replay and scheduled run, so that each attempt has its own `token`
    alone: int  # 1 if it must run with nothing beside it, since it may have killed an actor
    lost: int  # how many hosts have vanished while they held it
    # How the last attempt ended (an `Ending` as JSON), if its actor died before storing that, or was killed by it.
    ending: str | None
    first_failure: float | None  # `give_up_after` counts from this time. It is ignored at attempt 1
    claims: int  # how often it has been claimed
    keyed_by: str  # identifies the options under which the row's keys were computed, or "" if it has no keys
    limit_key: str
    once_key: str | None
    # Only a schedule's row has these.
    rule: str | None
    record: str | None
    switch: int  # counts the changes of its rule and its pauses and resumes
    paused: int
    triggers: int  # counts the runs that operators have asked for. In a run's row, it counts signals
    progressed: int = -1  # the last `turn` of a retry that recorded something new, such as a step
    # Some statements leave these out.
    details: str | None = None
    body: bytes = b""

    @property
    def is_schedule(self) -> bool:
        return self.kind in ("schedule", "removed")

    @property
    def token(self) -> int:
        """A hash that identifies this attempt to supervisors, which track what each actor is running.

        The hash includes the time of the send, since SQLite may give a new row the `seq` of a deleted one. A schedule's
        `sent` can change during a run, so a schedule uses its `record` instead, which has the scheduled time.
        """
        return digest(self.id, self.seq, self.turn, self.record if self.is_schedule else self.sent)

    @property
    def orders(self) -> Orders:
        return Orders(self.switch, bool(self.paused), self.triggers)

    def envelope(self) -> Envelope:
        """Raises `Unreadable`."""
        envelope = Envelope(self.body, self.id, int(self.sent), self.attempt, alone=bool(self.alone))
        envelope.first_failure = self.first_failure or 0
        if self.details:
            details = Details.read(self.details)
            envelope.types, envelope.headers, envelope.replayed = details.types, details.headers, details.replayed
        return envelope

    def known_ending(self) -> Ending | None:
        """Raises `Unreadable`."""
        return decode(_ENDINGS, self.ending) if self.ending else None

    def unchanged(self) -> "Change":
        """The `Change` that releases the row, and leaves it waiting as before the claim. Others are built on it."""
        return Change(
            id=self.id,
            state="waiting",
            place=self.place,
            due=self.due,
            expires=self.expires,
            keyed_by=self.keyed_by,
            limit_key=self.limit_key,
            once_key=self.once_key,
            attempt=self.attempt,
            turn=self.turn,
            alone=self.alone,
            lost=self.lost,
            ending=self.ending,
            first_failure=self.first_failure,
            record=self.record,
            failing=int('"streak"' in (self.record or "")),
        )


class Change(Struct, kw_only=True):
    """What is written to a row that an actor holds. The actor gives the row up, unless the state stays "running"."""

    id: str
    state: RowState
    place: float
    due: float
    expires: float | None
    keyed_by: str
    limit_key: str
    once_key: str | None
    attempt: int
    turn: int
    alone: int
    lost: int
    ending: str | None
    first_failure: float | None
    record: str | None
    failing: int  # whether a schedule's last slot failed
    result: str | None = None
    error: str | None = None  # None leaves the stored error as it is. The same goes for `progress`
    progress: str | None = None
    keep: float | None = None  # seconds to keep the row once it has ended. None keeps it until it is dropped


class Booking(NamedTuple):
    """A start reserved under a rate limit, as the key's last start time before and after, so that it can be undone."""

    limit_key: str
    before: float
    after: float


class Write(Struct):
    """All that is to be stored about a row that an actor gives back."""

    row: Row
    change: Change | None  # None for a success with nothing more to store
    letter: DeadLetter | None = None
    letter_goes_with_row: bool = False  # if true, the dead letter is stored without a body, since the row keeps it
    letter_since: float = NEVER  # `letter` is skipped if the run's `once_per=` key got a dead letter after this time
    unused: Booking | None = None  # a reserved start to give back to the rate limit, if the handler was not called
    awaits_signal: bool = False  # the run is suspended in `receive`
    # `row` was read some time after its claim, so it cannot show whether a schedule has been changed since the claim.
    was_read_late: bool = False

    @staticmethod
    def giving_back(row: Row, unused: Booking | None = None) -> "Write":
        return Write(row, row.unchanged(), unused=unused)

    @property
    def has_succeeded(self) -> bool:
        return self.change is None or self.change.state == "succeeded"


class Meanwhile(NamedTuple):
    """What others have done to a row since it was claimed, and the time now."""

    kind: Kind
    cancelled: int
    revision: int  # `switch + triggers`, which goes up with each change to a schedule, and each signal for a run
    now: float


def reconciled(write: Write, meanwhile: Meanwhile) -> Write:
    """Adjusts a write to what has happened to its row since the claim.

    A run that was cancelled ends as cancelled, unless it has succeeded. A schedule that was changed is planned again.
    A run that waits for a signal is due at once if any has come.
    """
    row = write.row
    change = write.change
    if change is None or change.state in ("succeeded", "running"):
        return write
    if meanwhile.cancelled:
        return replace(write, change=replace(change, state="cancelled", keep=KEEP_OTHERS), letter=None)
    if meanwhile.revision == row.switch + row.triggers:
        if row.is_schedule and write.was_read_late:
            return replace(write, change=_in_case_it_changed(row, change, meanwhile.now))
        return write
    due = meanwhile.now
    if row.is_schedule:
        return replace(write, change=replace(change, state="waiting", due=due, place=due, keyed_by="", limit_key=""))
    if write.awaits_signal or row.state == "waiting":  # a row that is held for its keys counts only an awaited signal
        return replace(write, change=replace(change, due=due, place=min(change.place, due)))
    return write


def _in_case_it_changed(schedule: Row, change: Change, now: float) -> Change:
    """Has a schedule's keys computed again, and its next run planned again, since both may be out of date.

    A schedule that was running is due already, and keeps its place in its key's order.
    """
    if change.limit_key != NO_KEY:
        change = replace(change, keyed_by="", limit_key="")
    if schedule.state == "waiting" and change.due > now:
        change = replace(change, due=now, place=now)
    return change


def after_death(row: Row, known: Findings, result: str | None, keep_runs: float, *, vanished: bool) -> Change:
    """The change that frees a dead actor's row, and records what a supervisor knows of the attempt's outcome.

    `vanished` says that the death was not reported by the actor's own supervisor.
    """
    change = row.unchanged()
    token = row.token
    has_returned = row.state == "running" and (token in known.finished or result is not None)
    if has_returned and not row.is_schedule:
        return replace(change, state="succeeded", ending=None, result=result, error="", keep=keep_runs)
    if has_returned:
        return replace(change, ending=as_json(Ending(SUCCEEDED, row.due, row.id, logged=True)))
    if token in known.ended:
        change.ending = as_json(known.ended[token])
        if row.state == "waiting":  # making its keys has killed the actor
            change.keyed_by, change.limit_key = NO_KEY, NO_KEY
    elif token in known.alone:  # the actor died while running this and other runs, so any of them may be the cause
        change.alone = 1
    change.lost += vanished
    if vanished and change.lost >= SUSPECT_AFTER:
        change.alone = 1
        # Delay each such run by up to 10 s, so that they are not claimed together again. Rows with keys are not
        # delayed, since their order may matter.
        change.place += 0 if row.keyed_by else token % 1000 / 100
    return change
