"""What to do about an actor's runs that are past their timeout: interrupt them, then kill the actor."""

from collections.abc import Sequence
from typing import NamedTuple

from actors.rules.durations import show
from actors.rules.run_table import Running, Stage
from supervisor.rules.liveness import Kill

CLEAN_UP = 1.0  # from the exception or the cancel until the run counts as hung


class Measures(NamedTuple):
    interrupt: list[int]  # tokens
    retire: bool = False  # a run is hung, so the actor is to take no new work
    kill: Kill | None = None


class Timeouts:
    def __init__(self, grace: float) -> None:
        """`grace` is how long the other runs may go on beside one that is hung."""
        self._grace = grace
        self._interrupted: dict[tuple[int, float], float] = {}

    def step(self, running: Sequence[Running], now: float, *, silent: bool) -> Measures:
        """`running` are the runs that are in the user's code. A `silent` actor sends no heartbeats."""
        late = {(run.token, run.started): run for run in running if 0 < run.timeout < now - run.started}
        interrupt = [run.token for name, run in late.items() if name not in self._interrupted]
        self._interrupted = {name: self._interrupted.get(name, now) for name in late}
        hung = [late[name] for name, at in self._interrupted.items() if now >= at + CLEAN_UP]
        if not hung:
            return Measures(interrupt)
        if len(hung) < len(running) and now < min(self._interrupted.values()) + CLEAN_UP + self._grace:
            return Measures(interrupt, retire=True)
        # A run that holds the GIL or blocks the event loop makes its neighbours late too, so lateness proves nothing.
        sure = len(running) == 1 or not (silent or any(run.stage == Stage.ASYNC for run in hung))
        guilty = tuple(run.token for run in hung) if sure else ()
        return Measures(interrupt, kill=Kill("timeout", f"timed out after {show(hung[0].timeout)}", guilty))
