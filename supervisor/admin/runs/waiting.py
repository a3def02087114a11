"""Works out why a run has not started."""

import shlex
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from actors.durations import show
from actors.protocol.actor_messages import State
from actors.protocol.fleet_messages import JobStatus
from actors.protocol.specs import JobSpec
from actors.store.status import RunStatus
from supervisor.admin.runs.steps import Step, describe_awaited
from supervisor.text import plural

_MOST_COUNTED = 1000
_AT_WORK = (State.IDLE, State.RUNNING, State.WAITING, State.RETRYING, State.ASLEEP, State.WAKING, State.STARTING)


class Wait(msgspec.Struct, frozen=True):
    cause: Literal["time", "other runs", "signal", "pause", "limit", "no actor", "turn"]
    text: str


class LimitState(NamedTuple):
    """The state of the run's key under its limit. A job with no limit has one key."""

    limit_name: str = ""
    terms: str = ""  # the options of the limit or the debounce, in words. Empty if there is neither
    running: int = 0
    held_until: float = 0
    ahead: int = 0


class Facts(NamedTuple):
    run: RunStatus[str]
    now: float
    spec: JobSpec | None  # None if the app no longer has a tracked task of this name
    job: JobStatus | None  # over all hosts. None if the broker could not be asked
    awaited: Sequence[RunStatus[str]] = ()
    limit_state: LimitState = LimitState()
    steps: Sequence[Step] = ()


def causes(facts: Facts) -> list[Wait]:
    """All that keeps a waiting run from starting. What needs an operator comes first."""
    if facts.run.state != "waiting":
        return []
    found = [wait for wait in (_of_job(facts), _of_suspension(facts) or _of_run(facts) or _of_limit(facts)) if wait]
    return found or [_its_turn(facts)]


def _of_job(facts: Facts) -> Wait | None:
    name = facts.run.job
    job = facts.job
    if not facts.spec:
        return Wait("no actor", f"{name} is no tracked task now. Bring it back, or use `runs move`")
    if not job:
        return None
    if job.state in (State.PAUSED, State.PAUSING):
        return Wait("pause", f"{name} is paused. It goes on after `resume {name}`")
    if job.state == State.NO_ACTOR and not job.problem:
        return Wait("no actor", f"no supervisor runs {name}")
    if job.state not in _AT_WORK and not job.actors:
        return Wait("no actor", f"{name} has no working actor: {job.problem or job.state}")
    return None


def _ending_first(run: RunStatus[str], steps: Sequence[Step], now: float) -> Step | None:
    """The sleep or wait at whose end a suspended run is due. None if the run is not suspended, or is due already."""
    if run.state != "waiting" or not run.started or (run.due and run.due.timestamp() <= now):
        return None
    return next((step for step in steps if step.state == "open" and step.until == run.due), None)


def awaited_signals(run: RunStatus[str], steps: Sequence[Step], now: float) -> list[str]:
    """The names of the signals that would wake a suspended run."""
    if not _ending_first(run, steps, now):
        return []
    return [step.name for step in steps if (step.kind, step.state) == ("wait", "open")]


def _of_suspension(facts: Facts) -> Wait | None:
    run = facts.run
    if not (first := _ending_first(run, facts.steps, facts.now)):
        return None
    duration = show(max(1, round(run.due.timestamp() - facts.now))) if run.due else ""
    names = awaited_signals(run, facts.steps, facts.now)
    if not names:
        return Wait("time", f"it sleeps in {first.name!r} for {duration} more")
    if came := [step.name for step in facts.steps if step.kind == "signal" and step.name in names]:
        return Wait("signal", f"the signal {came[0]!r} has come, and a supervisor has yet to see that")
    limit = f", for up to {duration} more" if duration and first.kind == "wait" else ""
    command = f"runs signal {run.id} {shlex.quote(names[0])} VALUE"
    return Wait("signal", f"it {describe_awaited(names)}{limit}. Send it with `{command}`")


def _of_run(facts: Facts) -> Wait | None:
    run = facts.run
    if not run.due:
        unfinished = [each for each in facts.awaited if not each.has_ended]
        if not unfinished:
            return Wait("other runs", "the runs that it waited for have ended, and a supervisor has yet to see that")
        first = unfinished[0]
        return Wait("other runs", f"{plural(len(unfinished), 'other run')} must end, such as {first.id} of {first.job}")
    if (wait := run.due.timestamp() - facts.now) > 0:
        what = f"attempt {run.attempt}" if run.attempt > 1 else "it"
        return Wait("time", f"{what} is due in {show(max(1, round(wait)))}")
    return None


def _of_limit(facts: Facts) -> Wait | None:
    key = facts.limit_state
    if not (key.terms and facts.spec):
        return None
    if facts.spec.is_debounced:
        return Wait("limit", f"its debounce ({key.terms}) holds it back")
    parts = [f"{plural(key.running, 'run')} under way"] if key.running else []
    parts += [f"{_number(key.ahead)} before it"] if key.ahead else []
    if key.held_until > facts.now:
        parts.append(f"held back by a handler for {show(max(1, round(key.held_until - facts.now)))} more")
    return Wait("limit", f"the limit {key.limit_name} ({key.terms}){': ' * bool(parts)}{', '.join(parts)}")


def _its_turn(facts: Facts) -> Wait:
    if not facts.job:
        return Wait("no actor", "it is due, but the broker cannot be reached, so its actors' state is not known")
    ahead = f", and {_number(facts.limit_state.ahead)} before it" if facts.limit_state.ahead else ""
    if facts.job.state == State.RUNNING:
        return Wait("no actor", f"no actor is free{ahead}. See `running`, or raise concurrency= or processes=")
    return Wait("turn", f"it is due, and an actor should take it in a moment{ahead}")


def _number(ahead: int) -> str:
    return f"{'at least ' * (ahead >= _MOST_COUNTED)}{plural(ahead, 'run')} {'waits' if ahead == 1 else 'wait'}"
