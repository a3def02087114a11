"""The windows in which the manual lets work in the store repeat."""

import math

from tests.proof.history_runs import began
from tests.proof.history_windows import (
    ACK,
    ACTOR_HIT,
    ACTOR_STOPPED,
    ANY,
    CONNECTION_LOST,
    RECONNECT,
    SUPERVISOR_KILLED,
)

ENDING_NOT_STORED = "ending not stored"
LEASE = 60.0  # after which the rows of an actor that has not reached the store are given away
OF_THE_STORE = {"store_outage", "store_read_only", "kill_store"}
_WRITES_WAIT = OF_THE_STORE | {"freeze_actor", "freeze_host", "freeze_supervisor"}
_RELAY_IN_DOUBT = CONNECTION_LOST | OF_THE_STORE | {"alarm", "restart"}


def ending_not_stored(first, again, windows, *, has_result):
    """Whether all who knew that a tracked run had returned can have gone before the store had its ending."""
    waits = windows.spans(_WRITES_WAIT, first.host, first.job, before=ACK, after=RECONNECT)
    stored = max([first.last + ACK, *(end for _, end in waits.touching(first.last, first.last))])
    if any(end - start >= LEASE for start, end in waits.touching(first.last, first.last)):
        return windows.causes(_WRITES_WAIT, first, first.last, stored, after=RECONNECT)
    # A supervisor keeps no results, and one that stops does not wait for a store that is down.
    forgetting = ACTOR_HIT if has_result else SUPERVISOR_KILLED
    if windows.spans(OF_THE_STORE, first.host, after=RECONNECT).touching(first.last, stored):
        forgetting = forgetting | (ACTOR_STOPPED if has_result else {"restart"})
    return windows.causes(forgetting, first, first.last, min(stored, again.start))


def outbox_copies(message, windows):
    """How often a host can have taken a message from the outbox, and have failed to delete it there."""
    sent, runs = message.sent, message.runs
    if not (sent and sent.get("relayed")):
        return []
    relayed_by = (runs[0].start if runs else math.inf) + ACK
    return windows.causes(_RELAY_IN_DOUBT, ANY, began(sent), relayed_by, after=RECONNECT)
