"""The rules behind `/live` and `/ready`. Each gives the reasons why the answer is no, and so none if it is yes."""

from actors.durations import show
from supervisor.monitoring.snapshot import Snapshot

STUCK = 10.0  # the main loop takes a snapshot each second. After this many seconds without one, it counts as stuck


def why_not_live(silent_for: float) -> list[str]:
    """Only a stuck main loop counts, since a restart would not mend the broker, the store or a job."""
    return [f"the supervisor's main loop has been stuck for {show(silent_for)}"] if silent_for > STUCK else []


def why_not_ready(snapshot: Snapshot | None, silent_for: float) -> list[str]:
    """A host is ready if each of its jobs could take work now. An operator's pause does not count against it."""
    if stuck := why_not_live(silent_for):
        return stuck
    if snapshot is None:
        return ["the supervisor is starting"]
    if snapshot.is_stopping:
        return ["the supervisor is stopping"]
    if snapshot.broker_problem:
        return [f"the broker cannot be used: {snapshot.broker_problem}"]
    return [f"{job.name}: {job.state}" for job in snapshot.jobs if not (job.actors or job.on_demand)]
