"""An actor process, from its start hooks to its exit."""

import faulthandler
import logging
import mmap
import os
import random
import signal
import socket
import sys
from typing import Any, NoReturn

from actors.app import App
from actors.broker.connector import line_to
from actors.jobs import Job, Loop, Queued, SpareLine, Task
from actors.loops.consumer import LoopSource
from actors.loops.leadership import Turns
from actors.process.calling import call_start_hooks, describe
from actors.process.consumer import Actor, Source
from actors.process.dispatcher import Pump
from actors.process.lease_timer import Fence
from actors.process.log_forwarder import LogForwarder
from actors.process.reporter import Letters, Reporter
from actors.process.threads import EventLoop, spawn
from actors.process.work_queue import Desk
from actors.process.workers import Lanes
from actors.protocol.actor_messages import Briefing, Event
from actors.protocol.exit_reports import Verdicts
from actors.protocol.pipe import Pipe
from actors.protocol.query_table import QueryTable
from actors.protocol.run_table import RunTable
from actors.protocol.specs import Assignment
from actors.run import STOPPING
from actors.spare_line.consumer import SpareSource
from actors.store.claims import Claims
from actors.store.keeper import Storekeeper
from actors.store.store import Store
from actors.tasks.consumer import TaskSource


def run_actor(
    app: App, assignment: Assignment, connection: socket.socket, runs_memory: int, queries_memory: int
) -> NoReturn:
    random.seed()
    faulthandler.enable()
    line = line_to(app.settings)
    line.name = f"{app.name} {assignment.crew} on {assignment.host}, pid {os.getpid()}"
    reporter, desk = Reporter(Pipe(connection, Briefing), assignment.crew), Desk(assignment.lanes)
    runs = RunTable(_map(runs_memory), assignment.lanes)
    letters = Letters(reporter, app.dead_hooks)
    actor = Actor(app, assignment, desk, runs, Fence(runs), reporter, letters, Verdicts(), Pump(line))
    lanes = Lanes(app, desk, runs, QueryTable(_map(queries_memory)), reporter)
    _listen(actor, lanes)
    LogForwarder(reporter).install()

    jobs = [app.jobs[name] for name in assignment.jobs]
    handlers = jobs + [job.handler for job in jobs if isinstance(job, SpareLine)]
    event_loop = EventLoop(on_this_thread=all(job.is_async for job in handlers))
    try:
        if event_loop.on_this_thread:
            event_loop.get()  # a plain start hook may ask for it
        call_start_hooks(app, event_loop.wait_for)
    except BaseException as error:
        summary, trace = describe(error)
        reporter.say(Event("crashed", assignment.crew, f"on_start raised {summary}", logging.ERROR, traceback=trace))
        _exit(actor, 1)
    reporter.ready = True
    reporter.hurry()

    actor.pump.sources = _sources(actor, [*jobs], [job for job in handlers if isinstance(job, Task) and job.once_per])
    spawn("connector", actor.pump.keep_connected, lambda problem: _report_trouble(reporter, problem))
    spawn("pump", actor.pump.run, actor.desk.close)
    lanes.run(event_loop)
    if (link := actor.pump.link) and not link.blocked:
        actor.pump.hang_up()
        link.goodbye()
    _exit(actor, 0)


def _map(descriptor: int) -> mmap.mmap:
    memory = mmap.mmap(descriptor, 0)
    os.close(descriptor)
    return memory


def _sources(actor: Actor, jobs: list[Job[Any, Any]], keyed: list[Task[Any, Any]]) -> list[Source]:
    claims, turns, sources = None, Turns[LoopSource](), list[Source]()
    if keyed:
        store = Store(actor.assignment.store, actor.app.name)
        claims = Claims(store, actor.assignment.id, actor.verdicts, actor.fence)
        spawn("storekeeper", Storekeeper(actor, claims, keyed).run)
    for job in jobs:
        if isinstance(job, Loop):
            sources.append(LoopSource(actor, job, turns))
        elif isinstance(job, Queued):
            sources.append(TaskSource(actor, job, claims))
        elif isinstance(job, SpareLine) and claims:
            sources.append(SpareSource(actor, job, claims))
    return sources


def _listen(actor: Actor, lanes: Lanes) -> None:
    """Hears the supervisor and signals on a thread, since the main one may be deep in a handler."""
    reporter = actor.reporter

    def apply(briefing: Briefing) -> None:
        for verdict in briefing.verdicts:
            actor.verdicts.add(verdict)
        actor.letters.hear(briefing.letters)
        actor.pump.brief(briefing)

    def on_briefing(briefing: Briefing) -> None:
        if briefing.retire:
            STOPPING.set()
        for token in briefing.timed_out:
            lanes.interrupt(token)
        actor.pump.post(None, lambda: apply(briefing))

    def on_signal() -> None:
        if reporter.leaving:
            os.killpg(0, signal.SIGKILL)
        reporter.leaving = True
        reporter.hurry()
        on_briefing(Briefing(retire=True))

    def in_forked_child() -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.set_wakeup_fd(reporter.bell.writer.fileno(), warn_on_full_buffer=False)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    os.register_at_fork(after_in_child=in_forked_child)
    spawn("heartbeat", reporter.run, on_briefing, on_signal)


def _report_trouble(reporter: Reporter, problem: str) -> None:
    reporter.say(Event("reconnecting", reporter.crew, problem, logging.WARNING))


def _exit(actor: Actor, status: int) -> NoReturn:
    """Threads that a handler left running do not keep the actor."""
    try:
        actor.reporter.flush_and_wait()
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)
