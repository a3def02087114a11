"""Tells the supervisor the arguments and stacks of this actor's runs, when an operator asks what is running."""

import contextlib
import threading

from actors.linux import uptime
from actors.process.consumer import Actor
from actors.process.stacks import stack_of
from actors.process.workers import Workers
from actors.protocol.runs_under_way import DetailsRequest, RunDetails
from actors.run import ManagedRun

_LARGEST_BODY = 2**20  # masking a larger one would hold the GIL for too long, so only its size is shown
_TIME_TO_SPARE = 0.5  # with fewer seconds than this to the deadline, only the size of any body is shown


def answer_soon(request: DetailsRequest, actor: Actor, workers: Workers) -> None:
    """Answers on a new thread, so that neither a slow read of source files nor an error can stop the heartbeats."""
    if uptime() < request.deadline:
        with contextlib.suppress(RuntimeError):  # the process may start no more threads, so the request times out
            threading.Thread(target=_answer, args=(request, actor, workers), name="run details", daemon=True).start()


def _answer(request: DetailsRequest, actor: Actor, workers: Workers) -> None:
    wanted = set(request.tokens)
    details: dict[int, RunDetails] = {}
    for work, thread in workers.latest_work():
        if work.token in wanted and uptime() < request.deadline:
            stack = stack_of(thread, work.awaited) if request.stack else ""
            details[work.token] = RunDetails(_arguments(work.run, request.deadline), stack)
    # If a run has ended meanwhile, its worker's stack may have been that of the next run.
    under_way = {row.token for row in actor.runs.running()}
    actor.supervisor.describe_runs(request.number, {token: details[token] for token in details.keys() & under_way})


def _arguments(run: ManagedRun, deadline: float) -> str:
    if len(run.body) > _LARGEST_BODY or uptime() > deadline - _TIME_TO_SPARE:
        return f"({len(run.body):,} bytes)"
    return run.shown_arguments()
