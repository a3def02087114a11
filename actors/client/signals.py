"""Stores a signal for a tracked run. `actors/tracked/signals.py` then tells the run."""

from typing import Any

from actors.arguments.results import TooLarge, write_untyped
from actors.client import runs, tracking
from actors.client.writing import Write
from actors.definitions import TaskDefinition
from actors.errors import BadArguments, RunEnded, UnknownRun, UsageError
from actors.protocol.actor_messages import UPKEEP
from actors.store import tables
from actors.store.entries import MOST_SIGNALS, checked_name
from actors.store.sql import Script
from actors.store.status import ENDINGS


def signalling(task: TaskDefinition[Any, Any], id: object, name: str, value: object) -> Write[bool]:
    """Validates a call of `signal`, and returns its write."""
    run = tracking.clean_id(id)
    text = encoded(name, value, task.app.registered_types)

    def script() -> Script[bool]:
        try:
            return (yield from add(task.name, run, name, text))
        except UnknownRun:
            raise tracking.unknown(task, run) from None

    return Write(task.app, script, [UPKEEP])


def encoded(name: str, value: object, registry: Any) -> str:
    """Checks a signal's name, and returns its value as it is stored."""
    checked_name(name, "signal")
    try:
        return write_untyped(value, registry)
    except TooLarge as error:
        raise BadArguments(f"The signal {name!r} {error}.".replace("return a", "send a")) from None
    except BadArguments as error:
        raise BadArguments(f"The signal {name!r} cannot be stored: {error}") from None


def add(job: str, id: str, name: str, text: str) -> Script[bool]:
    """Adds a signal. Returns False if the run has one of that name already, or its wait for it has timed out."""
    found = yield tables.steps.RECEIVERS, {"job": job, "ids": [id, runs.as_ours(id)], "name": name}
    if not found:
        raise UnknownRun(f"{job} has no run {id!r:.60}.")
    id, state, signal, wait, count = min(found, key=lambda columns: columns[0] != id)
    values = {"job": job, "run": id, "name": name, "value": text}
    if state == "dead" and signal and wait == "open":  # the run could not read the signal, so let it be corrected
        return bool((yield tables.steps.REPLACE_SIGNAL, values))
    if state in ENDINGS:
        fix = "Send the task again" if state == "succeeded" else f"Start it again with `runs retry {id}` first"
        raise RunEnded(f"The run {id} of {job} takes no signal, since it has ended ({state}). {fix}.")
    if signal or wait == "timed out":
        return False
    if count >= MOST_SIGNALS:
        raise UsageError(f"The run {id} of {job} has {MOST_SIGNALS:,} signals, which is the limit. Use several runs.")
    return bool((yield tables.steps.ADD_SIGNAL, values))
