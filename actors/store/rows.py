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

KEEP_OTHERS = 7 * 86400.0  # how long a row is kept that has ended otherwise than in success, unless it is dead
NEVER = 1e11  # the expiry of a run that has been replayed, or that a stop or a reload has interrupted
# The limit key of a run whose keys could not be made. It runs under that only to fail. No real key looks like it.
NO_KEY = "!"
SUSPECT_AFTER = 10  # vanished hosts, after which a run is kept apart from the others that were lost with it

# spare: a row that a spare line has found. removed: a schedule that was removed while an actor held it.
Kind = Literal["run", "spare", "schedule", "removed"]
# parked: it has no time, since it waits for other runs, or is a schedule that is paused or stopped.
RowState = Literal["waiting", "parked", "running", "succeeded", "dead", "cancelled", "expired"]


class Details(Struct, omit_defaults=True):
    """What travels with the arguments. It is stored as JSON, or as null if there is nothing."""

    types: str | None = None
    headers: dict[str, str] | None = None
    replayed: bool = False
    after: Literal["", "success", "any"] = ""  # which endings of other runs it waits for

    def write(self) -> str | None:
        return None if self == _NO_DETAILS else as_json(self)

    @staticmethod
    def read(text: str | None) -> "Details":
        """Raises `Unreadable`."""
        return decode(_DETAILS, text) if text else _NO_DETAILS


_NO_DETAILS, _DETAILS, _ENDINGS = Details(), msgspec.json.Decoder(Details), msgspec.json.Decoder(Ending)


def deadline(expires: float | None, lifetime: float | None, may_start: float) -> float | None:
    """When a run expires. A lifetime counts from when it may start."""
    return expires or (may_start + lifetime if lifetime else None)


class Row(Struct):
    """Its fields are the columns that a claim returns, in this order."""

    place: float  # in its job's or its key's order. An order, a debounce or a busy once key moves it from `due`
    seq: int  # orders the rows that have the same place
    id: str
    kind: Kind
    state: RowState  # `waiting` if it is held only to have its keys made
    sent: float
    due: float
    expires: float | None
    lifetime: float | None  # from its send, if `expires` is not known yet
    attempt: int
    turn: int  # new at each retry, snooze, replay and slot
    alone: int
    lost: int  # how often its host has vanished with it
    ending: str | None  # if its last holder died after its run had ended, or by that run's fault
    first_failure: float | None  # from which its policy's `give_up_after` counts, unless this is attempt 1
    claims: int  # how often it has been claimed
    keyed_by: str  # the `Terms.keyed_by` under which the next two were made
    limit_key: str
    once_key: str | None
    # Only a schedule's row has these.
    rule: str | None
    record: str | None
    switch: int
    paused: int
    triggers: int
    # Some statements leave these out.
    details: str | None = None
    body: bytes = b""

    @property
    def is_schedule(self) -> bool:
        return self.kind in ("schedule", "removed")

    @property
    def token(self) -> int:
        """With a time, since SQLite may give a new row the `seq` of one that has been deleted.

        A schedule's `sent` can change while a slot runs, so its time is the slot's, in its record.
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
        """Gives the row back as it was."""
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
    """What is written to a row that an actor holds. Unless the state stays "running", it then holds it no more."""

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
    error: str | None = None  # None leaves it as it is, and so for the progress
    progress: str | None = None
    keep: float | None = None  # for how many seconds, once it has ended


class Booking(NamedTuple):
    """How a start has moved its key's latest start under a rate, so that it can be given back if it is not used."""

    limit_key: str
    before: float
    after: float


class Write(Struct):
    """All that is to be stored about a row that an actor gives back."""

    row: Row
    change: Change | None  # None for a success with nothing more to store
    letter: DeadLetter | None = None
    letter_goes_with_row: bool = False  # if so, the letter has no body of its own
    letter_since: float = NEVER  # if its once key got a letter after this time, that one covers this run too
    unused: Booking | None = None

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
    revision: int  # of a schedule's rule and orders
    now: float


def reconciled(write: Write, meanwhile: Meanwhile) -> Write:
    """A cancel ends a run that would otherwise go on. A schedule that has been changed is planned again."""
    row, change = write.row, write.change
    if change is None or change.state in ("succeeded", "running"):
        return write
    if meanwhile.cancelled:
        return replace(write, change=replace(change, state="cancelled", keep=KEEP_OTHERS), letter=None)
    if row.is_schedule and meanwhile.revision != row.switch + row.triggers:
        due = meanwhile.now
        return replace(write, change=replace(change, state="waiting", due=due, place=due, keyed_by="", limit_key=""))
    return write


def after_death(row: Row, known: Findings, result: str | None, keep_runs: float, *, vanished: bool) -> Change:
    """What a dead actor's row becomes, given what its supervisor knows. The next holder finds that in the row.

    The actor has `vanished` if its death is not being reported by its own supervisor.
    """
    change, token = row.unchanged(), row.token
    has_returned = row.state == "running" and (token in known.finished or result is not None)
    if has_returned and not row.is_schedule:
        return replace(change, state="succeeded", ending=None, result=result, error="", keep=keep_runs)
    if has_returned:
        return replace(change, ending=as_json(Ending(SUCCEEDED, row.due, row.id, logged=True)))
    if token in known.ended:
        change.ending = as_json(known.ended[token])
        if row.state == "waiting":  # making its keys has killed the actor
            change.keyed_by, change.limit_key = NO_KEY, NO_KEY
    elif token in known.alone:  # it was killed beside other runs
        change.alone = 1
    change.lost += vanished
    if vanished and change.lost >= SUSPECT_AFTER:
        change.alone = 1
        change.place += 0 if row.keyed_by else token % 1000 / 100
    return change
