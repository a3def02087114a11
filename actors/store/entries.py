"""What the store keeps of a long run: its steps, cursors, sleeps, waits and signals. Each is an `Entry`."""

from typing import Literal

from msgspec import Struct

from actors.errors import UsageError

MOST_ENTRIES = 10_000  # of one run, not counting its signals
MOST_SIZE = 8 * 2**20  # of all those entries' values together, in characters
MOST_SIGNALS = 1000  # for one run
LONGEST_NAME = 200

# A "wait" is a call of `receive`. A "signal" is what a sender has stored for it.
EntryKind = Literal["step", "cursor", "sleep", "wait", "signal"]
# open: a sleep or a wait that is not over. new: a signal of which its run has not been told yet.
EntryState = Literal["done", "open", "timed out", "new"]


class Entry(Struct, frozen=True):
    """One thing that a run has recorded, or a signal for it. No two of a run have the same kind and name."""

    kind: EntryKind
    name: str
    state: EntryState = "done"
    value: str | None = None  # encoded as a result is
    until: float | None = None  # when a sleep ends, or a wait times out


def checked_name(name: object, kind: str) -> str:
    if not (isinstance(name, str) and name.strip() and name.isprintable() and len(name) <= LONGEST_NAME):
        raise UsageError(
            f"{name!r:.60} cannot be a {kind}'s name. Give printable text of 1 to {LONGEST_NAME} characters."
        )
    return name
