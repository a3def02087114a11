"""The windows in which the manual lets work in the store repeat. Each function gives the causes that open one."""

from tests.proof.history_runs import began
from tests.proof.history_spans import Spans
from tests.proof.history_windows import (
    ACK,
    ANY,
    CONNECTION_LOST,
    LAST_WORDS,
    RECONNECT,
    SUPERVISOR_KILLED,
)

ENDING_NOT_STORED = "ending not stored"
LEASE = 60.0  # after which the rows of an actor that has not reached the store are given away
OF_THE_STORE = {"store_outage", "store_read_only", "kill_store"}
ACTOR_FROZEN = {"freeze_actor", "freeze_host"}
FREEZES = ACTOR_FROZEN | {"freeze_supervisor"}
DELAYS = OF_THE_STORE | FREEZES  # what passes between an actor and the store waits for these
_UNNOTICED = {"silence_links", "silence_one_way", "partition", "alarm"}  # a host may go on relaying during these
_INTERRUPTIONS = (CONNECTION_LOST | OF_THE_STORE) - _UNNOTICED  # these only as they begin


def lost_ending_causes(run, until, windows):
    """What took away all who knew how a run had ended, before the store had its ending or its key, and by `until`.

    An actor's death is not enough, since its supervisor then reads the ending and the result from its memory.
    """
    if windows.was_written(run, until):
        return []
    delays = windows.spans(DELAYS, run.host, run.job, before=ACK, after=RECONNECT)
    held = windows.schedule_held(run)
    waits = (Spans([*delays, *held]) if held else delays).touching(run.last, run.last)
    stored = max([run.last + ACK, *(end for _, end in waits)])
    latest = min(stored, until)
    causes = windows.causes(SUPERVISOR_KILLED, run.host, run.last, latest, after=LAST_WORDS, end="hit")
    if Spans([*windows.spans(OF_THE_STORE, run.host, after=RECONNECT), *held]).touching(run.last, stored):
        # Whoever is told to stop does not wait for a store that is down, or for a user's transaction.
        causes += windows.causes({"restart"}, run.host, run.last, latest)
    causes += [
        f"a whole lease without the store on {run.host}, from {start + ACK:.6f}"
        for start, end in delays.touching(run.last, stored)
        if end - start >= LEASE and until >= start + LEASE - RECONNECT - ACK
    ]
    return causes


def outbox_copies(message, windows):
    """What interrupted a host between taking a message from the outbox and deleting it there.

    The relay marks each later copy as a twin, so without the delivery of a twin there was no copy.
    """
    sent, runs = message.sent, message.runs
    twins = [delivery["t"] for delivery in message.deliveries if delivery["twin"]]
    if not (sent and sent.get("relayed") and twins):
        return []
    # The copy that ran first had left the outbox by then, and its row is deleted as soon as the broker confirms it.
    deleted_by = min(twins[-1], runs[0].start + ACK) if runs else twins[-1]
    causes = []
    # The last relay left no copy behind. A history that does not name the relays' hosts leaves them all in doubt.
    relays = [(each["host"], each["t"]) for each in message.relayings[:-1]]
    for host, since in relays if message.relayings else [(ANY, began(sent))]:
        causes += windows.causes(_UNNOTICED, host, since, deleted_by, after=RECONNECT)
        causes += windows.causes(_INTERRUPTIONS, host, since, deleted_by, after=LAST_WORDS, end="t")
        causes += windows.causes({"restart"}, host, since, deleted_by)
    return causes[: len(twins)]
