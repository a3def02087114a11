"""Lists this host's runs under way, for the `running` command.

The run tables say what runs, even in an actor that is stuck. Only the actors know the arguments and the stacks, so
they are asked for those, and have a second to answer.
"""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from actors.protocol.run_table import Running, Stage
from actors.protocol.runs_under_way import MOST_RUNS, DetailsRequest, HostRuns, RunDetails, RunsQuery, RunUnderWay
from supervisor.processes.actor_index import ActorIndex
from supervisor.processes.actor_process import ActorProcess

_PATIENCE = 1.0  # less than a command waits for a supervisor, so that a stuck actor does not make its host look silent
_NO_ANSWER = "its actor did not answer within 1s: a call holds the GIL, or the process is frozen or short of CPU"
_HAS_ENDED = "it has just ended"
_STAGE_NOTES: dict[int, str] = {
    Stage.OURS: "Perennial is claiming its key or recording its outcome",
    Stage.READING: "it is looking for missed work or computing a key, which is no attempt",
}


class _Listing(NamedTuple):
    """The answer to one query, while actors are still adding to it."""

    request: str
    answer: HostRuns
    deadline: float
    unanswered: dict[str, list[tuple[int, RunUnderWay]]]  # by actor's id: its runs in `answer`, with their tokens


class RunListing:
    def __init__(self, host: str, actors: ActorIndex) -> None:
        self._host = host
        self._actors = actors
        self._numbers = itertools.count()
        self._open: dict[int, _Listing] = {}

    @property
    def wake(self) -> float:
        """The uptime by which `answer` must be called again."""
        return min((listing.deadline for listing in self._open.values()), default=math.inf)

    def begin(self, request: str, query: RunsQuery, now: float) -> None:
        """Starts to answer the status request with this id."""
        found = sorted(self._matching(query), key=lambda each: each[1].started)
        listing = _Listing(request, HostRuns([], len(found)), now + _PATIENCE, {})
        for actor, row in found[: min(query.count, MOST_RUNS)]:
            run = self._from_row(actor, row, now)
            listing.answer.runs.append(run)
            if query.stack or actor.jobs[row.job].kind != "loop":  # a loop has no arguments to ask for
                listing.unanswered.setdefault(actor.id, []).append((row.token, run))
        number = next(self._numbers)
        self._open[number] = listing
        for actor in self._actors:
            if tokens := [token for token, _ in listing.unanswered.get(actor.id, ())]:
                asked = DetailsRequest(number, tokens, query.stack, listing.deadline)
                self._actors.update_for(actor).details_requests.append(asked)

    def _matching(self, query: RunsQuery) -> Iterable[tuple[ActorProcess, Running]]:
        for actor in self._actors:
            for row in actor.runs.running():
                if query.job in (None, actor.jobs[row.job].name) and row.id.startswith(query.id.encode()):
                    yield actor, row

    def _from_row(self, actor: ActorProcess, row: Running, now: float) -> RunUnderWay:
        return RunUnderWay(
            job=actor.jobs[row.job].name,
            id=row.id.decode(errors="replace"),
            attempt=row.attempt,
            age=round(max(0, now - row.started), 3),
            timeout=row.timeout or None,
            host=self._host,
            pid=actor.pid,
            note=_STAGE_NOTES.get(row.stage, ""),
        )

    def hear(self, actor: str, answers: dict[int, dict[int, RunDetails]]) -> None:
        """Takes an actor's answers: by the request's number, the details of each run by its token."""
        for number in answers.keys() & self._open.keys():
            for token, run in self._open[number].unanswered.pop(actor, ()):
                if details := answers[number].get(token):
                    run.arguments = details.arguments
                    run.stack = details.stack
                else:
                    run.note = _HAS_ENDED

    def answer(self, now: float, send: Callable[[str, HostRuns], None]) -> None:
        """Calls `send` for each request whose actors have all answered, or have had their time."""
        for number, listing in list(self._open.items()):
            if listing.unanswered and now < listing.deadline:
                continue
            for actor, runs in listing.unanswered.items():
                for _, run in runs:
                    run.note = _NO_ANSWER if self._actors.get(actor) else _HAS_ENDED
            del self._open[number]
            send(listing.request, listing.answer)
