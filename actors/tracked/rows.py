"""A run's row in the store, as an actor claims it, and the change with which the actor gives it back."""

from typing import Literal

import msgspec
from msgspec import Struct

from actors.broker.messages import DeadLetter, Envelope, digest
from actors.protocol.orders import Orders
from actors.protocol.queries import Ending
from actors.tracked.status import RunState

KEEP_OTHERS = 7 * 86400.0  # how long a row is kept that has ended otherwise than in success, unless it is dead


class Details(Struct, omit_defaults=True):
    """What travels with the arguments. It is stored as JSON, or as null if there is nothing."""

    expires: float = 0
    types: str | None = None
    headers: dict[str, str] | None = None
    replayed: bool = False
    after: Literal["", "success", "any"] = ""  # which endings of other runs it waits for

    @staticmethod
    def of(envelope: Envelope) -> "Details":
        return Details(envelope.expires, envelope.types, envelope.headers, envelope.replayed)

    def write(self) -> str | None:
        return None if self == _NO_DETAILS else write(self)

    @staticmethod
    def read(text: str | None) -> "Details":
        return _DETAILS.decode(text) if text else _NO_DETAILS


_NO_DETAILS, _DETAILS, _ENDINGS = Details(), msgspec.json.Decoder(Details), msgspec.json.Decoder(Ending)


class Row(Struct):
    """Its fields are the columns that a claim returns, in this order."""

    due: float
    seq: int  # orders the rows that are due at the same time
    id: str
    body: bytes
    details: str | None
    sent: float
    attempt: int
    turn: int  # new at each retry, snooze, replay and slot
    alone: int
    lost: int  # how often its host has vanished with it
    ending: str | None  # if its last holder died after its run had ended, or by that run's fault
    claims: int  # how often it has been claimed
    key: str | None  # under a limit or a debounce. None until it has been worked out
    # Only a schedule's row has these.
    rule: str | None
    record: str | None
    switch: int
    paused: int
    triggers: int

    @property
    def token(self) -> int:
        return token_of(self.id, self.seq, self.turn)

    @property
    def orders(self) -> Orders:
        return Orders(self.switch, bool(self.paused), self.triggers)

    def envelope(self) -> Envelope:
        envelope = Envelope(self.body, self.id, int(self.sent), self.attempt, alone=bool(self.alone))
        if self.details:
            details = Details.read(self.details)
            envelope.expires, envelope.types = details.expires, details.types
            envelope.headers, envelope.replayed = details.headers, details.replayed
        return envelope

    def known_ending(self) -> Ending | None:
        return _ENDINGS.decode(self.ending) if self.ending else None

    def unchanged(self) -> "Change":
        """Gives the row back as it was."""
        revision = self.switch + self.triggers
        return Change(
            self.id,
            "waiting",
            self.due,
            self.key,
            self.attempt,
            self.turn,
            self.alone,
            self.ending,
            self.record,
            revision,
            self.claims,
        )


COLUMNS = ", ".join(Row.__struct_fields__)

TAKE = "update perennial_runs set state = 'running', owner = ?, started = NOW, claims = claims + 1"
# A claim can reach the store after its actor has died and its rows have been freed. Nobody would free those that it
# took then, so it takes none without a lease. Its values are the app and the owner.
HAS_LEASE = "exists (select 1 from perennial_holders where app = ? and owner = ? KEEP_FOUND)"


def token_of(id: str, seq: int, turn: int) -> int:
    return digest(id, seq, turn)


class Change(Struct):
    """What an actor writes to a row that it holds. Unless the state stays "running", it then holds it no more."""

    id: str
    state: RunState
    due: float | None
    key: str | None
    attempt: int
    turn: int
    alone: int
    ending: str | None
    record: str | None
    revision: int  # of a schedule's rule and orders. If that has moved on, the row is looked at again at once
    claims: int  # so that a write which the network has held up cannot touch a later claim of the same actor
    again: float = 0  # a retry's time, where `due` must stay since it is the row's place in its key's order
    details: str | None = None  # None leaves them as they are
    result: str | None = None
    error: str | None = None
    progress: str | None = None
    keep: float | None = None  # for how many seconds
    letter: DeadLetter | None = None


def write(value: object) -> str:
    return msgspec.json.encode(value).decode()
