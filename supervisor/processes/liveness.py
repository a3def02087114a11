"""When an actor must be interrupted or killed, and whose fault its death was."""

import signal
from collections.abc import Container, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from actors.durations import show
from actors.protocol.exit_reports import Blame
from actors.protocol.run_table import Running, Stage

PING_BUSY = 0.9  # a busy actor that has said nothing for this many seconds is asked for a heartbeat
PING_IDLE = 5.0  # an idle actor is asked after this many seconds
_TO_ANSWER = 1.5  # seconds that an actor has to answer a ping
SILENT = 2.5  # seconds without a heartbeat, after which an actor counts as silent
FROZEN = 10.0  # seconds with neither a heartbeat nor CPU use, after which an actor is killed
PROGRESS = 0.3  # CPU seconds that count as progress. Not 0, since threads that only wait for the GIL use a little
STUCK = 120.0  # seconds without a heartbeat, after which an actor that is running no handler is killed
MEMORY_HEADROOM = 1.5  # an actor is killed during a run only at this multiple of its `memory=`


class Kill(NamedTuple):
    reason: Literal["timeout", "frozen", "memory", "shutdown"]
    cause: str
    guilty: tuple[int, ...] = ()  # the tokens of the runs that are to blame, if that is known


class Signs(Struct, frozen=True):
    """An actor's signs of life. Times are in seconds."""

    silent_for: float
    idle_for: float  # seconds since the actor last used enough CPU time to count as progress
    suspended: bool
    has_spoken: bool  # whether it has ever sent a heartbeat


def silence(now: float, alive_at: float, asked_at: float | None) -> float:
    """Seconds since `alive_at`, the actor's last sign of life, or 0 unless a ping has gone unanswered for too long."""
    return now - alive_at if asked_at is not None and now > asked_at + _TO_ANSWER else 0


def frozen(signs: Signs, running: bool) -> Kill | None:
    """Returns a `Kill` if the actor is frozen, or else None.

    Missing heartbeats alone do not prove that, since a handler that holds the GIL stops them too. But such a handler
    uses CPU time.
    """
    if signs.suspended and signs.silent_for > SILENT:
        return Kill("frozen", f"suspended, with no heartbeat for {show(signs.silent_for)}")
    asleep = signs.has_spoken and min(signs.silent_for, signs.idle_for) > FROZEN
    if asleep or (signs.silent_for > STUCK and not running):
        return Kill("frozen", f"frozen, with no heartbeat for {show(signs.silent_for)}")
    return None


def outgrown(size: int, limit: int) -> Kill | None:
    """Returns a `Kill` if the actor is far past its memory limit, or else None."""
    if size <= limit * MEMORY_HEADROOM:
        return None
    return Kill("memory", f"killed at {size / 2**20:.0f} MB, far past its memory= of {limit / 2**20:.0f} MB")


def cause_of(status: int | None, kill: Kill | None, *, lease_ran_out: bool, held_the_gil: bool) -> str:
    """Says in words why an actor died."""
    if kill:
        return kill.cause
    if lease_ran_out and held_the_gil:
        return (
            "killed because one call held the GIL for a whole lease, which could then not be renewed. Split that call"
        )
    if lease_ran_out:
        return "killed because it could not renew its lease"
    if status is None:
        return "the process ended"
    if status >= 0:
        return f"the process exited with status {status}"
    name = signal.Signals(-status).name if -status in set(signal.Signals) else f"signal {-status}"
    return f"the process was killed by {name}"


def blames(running: Sequence[Running], kill: Kill | None, *, cut_off: bool, loops: bool) -> dict[int, Blame]:
    """Decides how far each run is to blame for its actor's death. Returns the answers by the runs' tokens.

    `running` are the runs that were in the user's code. `cut_off` means that the actor lost its lease through no fault
    of its runs. `loops` says whether the actor's jobs are loops.
    """
    if kill and kill.reason == "shutdown":
        return {run.token: "stopped" for run in running}
    if kill and kill.guilty:
        return {run.token: "died" if run.token in kill.guilty else "interrupted" for run in running}
    if cut_off and not kill:
        return {run.token: "lost" for run in running if loops}
    if len(running) > 1:
        return {run.token: "suspect" for run in running}
    return {run.token: "lost" if kill and kill.reason == "frozen" else "died" for run in running}


CLEAN_UP = 1.0  # seconds that a run has to end after it is interrupted or cancelled. Then it counts as hung


class Actions(NamedTuple):
    interrupt: list[int]  # the tokens of the runs to interrupt
    retire: bool = False  # a run is hung, so the actor is to take no new work
    kill: Kill | None = None


class Timeouts:
    """Decides what to do about one actor's runs that are past their timeout: interrupt, then retire, then kill."""

    def __init__(self, grace: float) -> None:
        """`grace` is how long the other runs may go on beside one that is hung."""
        self._grace = grace
        self._interrupted: dict[tuple[int, float], float] = {}  # when each run was interrupted, by its token and start

    def step(self, running: Sequence[Running], now: float, *, silent: bool, cancelled: Container[int] = ()) -> Actions:
        """Decides which runs to interrupt now, and whether to retire or kill the actor.

        `running` are the runs that are in the user's code. `silent` means that the actor has stopped sending
        heartbeats. A run whose token is in `cancelled` is treated as if it had timed out.
        """
        late = {
            (run.token, run.started): run
            for run in running
            if run.token in cancelled or 0 < run.timeout < now - run.started
        }
        interrupt = [run.token for name, run in late.items() if name not in self._interrupted]
        self._interrupted = {name: self._interrupted.get(name, now) for name in late}
        hung = [late[name] for name, at in self._interrupted.items() if now >= at + CLEAN_UP]
        if not hung:
            return Actions(interrupt)
        if len(hung) < len(running) and now < min(self._interrupted.values()) + CLEAN_UP + self._grace:
            return Actions(interrupt, retire=True)
        # Blame the hung runs only if they are surely at fault. A run that holds the GIL or blocks the event loop makes
        # the actor's other runs time out too.
        sure = len(running) == 1 or not (silent or any(run.stage == Stage.ASYNC for run in hung))
        guilty = tuple(run.token for run in hung) if sure else ()
        if hung[0].token in cancelled:
            cause = "killed, since a cancelled run did not stop"
        else:
            cause = f"timed out after {show(hung[0].timeout)}"
        return Actions(interrupt, kill=Kill("timeout", cause, guilty))
