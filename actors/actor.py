"""Runs an actor (a worker process): its start hooks, its jobs, its stop hooks and its exit."""

import faulthandler
import logging
import mmap
import os
import random
import signal
import socket
import sys
from collections.abc import Iterable
from typing import Any, NoReturn

from actors import process, spare_line, tracked
from actors.app import App
from actors.broker.publisher import publisher_for
from actors.definitions import Job, Queued
from actors.jobs import Loop, SpareLine, Task
from actors.lifecycle import STOPPING
from actors.loops.consumer import LoopConsumer
from actors.loops.leadership import SharedWorker
from actors.process import output_masking, run_details
from actors.process.calling import call_hooks, describe
from actors.process.consumer import Actor, Consumer
from actors.process.dispatcher import Dispatcher
from actors.process.history_recorder import HistoryRecorder
from actors.process.lease_timer import LeaseTimer
from actors.process.leaving import leave
from actors.process.log_forwarder import LogForwarder
from actors.process.reporter import Reporter
from actors.process.result_log import ResultLog
from actors.process.signals import Signals
from actors.process.supervisor_pipe import Letters, SupervisorPipe
from actors.process.threads import EventLoop, spawn
from actors.process.work_queue import WorkQueue
from actors.process.workers import Workers
from actors.protocol import history_ring
from actors.protocol.actor_messages import ActorUpdate, LogEntry
from actors.protocol.exit_reports import ExitReports
from actors.protocol.history_ring import HistoryRing
from actors.protocol.pipe import Pipe
from actors.protocol.query_table import QueryTable
from actors.protocol.run_table import RunTable
from actors.protocol.specs import Assignment, JobSpec
from actors.store import loans
from actors.tasks.consumer import TaskConsumer


def preload(jobs: Iterable[JobSpec]) -> None:
    """Imports the store modules that these jobs need. Call it before forking, so that all actors share that memory."""
    for job in jobs:
        if job.keyed:
            _ = process.store_keeper
        if job.is_tracked:
            _ = tracked.consumer
        if job.kind == "spare line":
            _ = spare_line.consumer


def run_actor(
    app: App,
    assignment: Assignment,
    pipe: socket.socket,
    runs_memory: int,
    queries_memory: int,
    lender: int | None = None,
) -> NoReturn:
    """Runs an actor, and then exits. Call it in a process just forked from the template, which has imported the app.

    `pipe` leads to the supervisor. `runs_memory` and `queries_memory` are the file descriptors of the run table and the
    query table, which are memory shared with the supervisor. `lender` is the descriptor on which the actor asks for
    permission to connect to PostgreSQL.
    """
    if lender is not None:
        loans.borrow_from(lender)
    _seed_random_numbers()
    faulthandler.enable()
    connector = publisher_for(app.settings).connector
    connector.name = f"{app.name} {assignment.pool} on {assignment.host}, pid {os.getpid()}"
    supervisor = SupervisorPipe(Pipe(pipe, ActorUpdate), assignment.pool)
    work_queue = WorkQueue(assignment.concurrency)
    memory = _map(runs_memory)
    runs = RunTable(memory, assignment.concurrency)
    letters = Letters(supervisor, app.dead_hooks)
    ring_at = RunTable.size(assignment.concurrency)
    with_history = [name for name in assignment.jobs if app.jobs[name].has_history]
    recorder = HistoryRecorder(HistoryRing(memoryview(memory)[ring_at:]), with_history, app.scope)
    reporter = Reporter(supervisor, recorder)
    actor = Actor(
        app,
        assignment,
        work_queue,
        runs,
        LeaseTimer(runs),
        supervisor,
        reporter,
        letters,
        ExitReports(),
        Dispatcher(connector),
        ResultLog.after(memory, ring_at + history_ring.SIZE),
    )
    workers = Workers(app, work_queue, runs, QueryTable(_map(queries_memory)), reporter)
    signals = _listen(actor, workers)
    LogForwarder(supervisor).install()
    output_masking.install()

    jobs = [app.jobs[name] for name in assignment.jobs]
    handlers = jobs + [job.handler for job in jobs if isinstance(job, SpareLine)]
    event_loop = EventLoop(on_this_thread=all(job.is_async for job in handlers))
    try:
        if event_loop.on_this_thread:
            event_loop.get()  # create the loop now, since a synchronous start hook may ask for it
        if app.adoption:
            app.adoption.start_actor()
        call_hooks(app.start_hooks.for_actor(handlers), event_loop.wait_for)
    except BaseException as error:
        summary, trace = describe(error)
        supervisor.say(
            LogEntry("crashed", assignment.pool, f"on_start raised {summary}", logging.ERROR, traceback=trace)
        )
        leave(supervisor, 1, [], event_loop)
    signals.reclaim()
    supervisor.ready = True
    supervisor.send_within()

    needs_store = any(isinstance(job, Task) and (job.once_per or job.is_tracked) for job in handlers)
    actor.dispatcher.consumers = _consumers(actor, jobs, needs_store=needs_store)
    spawn("connector", actor.dispatcher.keep_connected, lambda problem: _report_trouble(supervisor, problem))
    spawn("dispatcher", actor.dispatcher.run, actor.work_queue.close)
    workers.run(event_loop)
    _disconnect(actor.dispatcher)
    stop_hooks = app.stop_hooks.for_actor(handlers) + ([app.adoption.stop_actor] if app.adoption else [])
    leave(supervisor, 0, stop_hooks, event_loop)


def _seed_random_numbers() -> None:
    """Seeds the random generators again after the fork. Otherwise every actor would draw the same numbers."""
    random.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()


def _disconnect(dispatcher: Dispatcher) -> None:
    """Closes the broker connection, so that other actors can take these jobs while this one runs its stop hooks.

    If a stop hook sends a message, it opens a new connection.
    """
    dispatcher.stop_reconnecting()
    if connection := dispatcher.connection:
        if not connection.blocked:
            connection.close_gracefully()
        connection.fail("the actor is leaving")
    # Drop the reference, so that the exit does not wait to close a connection that the broker has blocked.
    dispatcher.connector.latest = None


def _map(descriptor: int) -> mmap.mmap:
    """Maps a file of shared memory, and closes its descriptor."""
    memory = mmap.mmap(descriptor, 0)
    os.close(descriptor)
    return memory


def _consumers(actor: Actor, jobs: list[Job[Any, Any]], *, needs_store: bool) -> list[Consumer]:
    """Makes a consumer for each of the actor's jobs. With `needs_store`, it also starts the store's thread."""
    if loops := [job for job in jobs if isinstance(job, Loop)]:  # a group never mixes loops with other jobs
        worker = SharedWorker[LoopConsumer]()
        return [LoopConsumer(actor, loop, worker) for loop in loops]
    keeper = None
    consumers = list[Consumer]()
    if needs_store:
        keeper = process.store_keeper.StoreKeeper(actor)
    lines_of: dict[str, list[Any]] = {}  # the spare lines' consumers, by the name of their handler
    for job in jobs:
        if isinstance(job, Task) and job.is_tracked and keeper:
            consumer = tracked.consumer.TrackedConsumer(actor, job, keeper)
            consumers += [consumer, consumer.intake]
        elif isinstance(job, Queued):
            consumers.append(TaskConsumer(actor, job, keeper))
        elif isinstance(job, SpareLine) and keeper:
            lines = lines_of.setdefault(job.handler.name, [])
            consumers.append(spare_line.consumer.SpareLineConsumer(actor, job, keeper, lines))
    if keeper:
        spawn("store", keeper.run)
    return consumers


def _listen(actor: Actor, workers: Workers) -> Signals:
    """Starts a thread that handles signals and the supervisor's updates, since a handler may occupy the main one."""
    supervisor = actor.supervisor

    def apply(update: ActorUpdate) -> None:
        for exit_report in update.exit_reports:
            actor.exit_reports.add(exit_report)
        actor.letters.hear(update.letters)
        actor.dispatcher.apply_update(update)

    def on_update(update: ActorUpdate) -> None:
        if update.give_way:
            STOPPING.set()
        for token in update.timed_out:
            workers.interrupt(token)
        for request in update.details_requests:
            run_details.answer_soon(request, actor, workers)
        actor.dispatcher.post(None, lambda: apply(update))

    def on_signal() -> None:
        """The first signal starts a graceful stop. A second one kills the actor and its children."""
        if supervisor.leaving:
            os.killpg(0, signal.SIGKILL)
        supervisor.leaving = True
        supervisor.send_within()
        on_update(ActorUpdate(retire=True, give_way=True))

    signals = Signals(supervisor.wakeup.writer.fileno(), on_signal)
    spawn("heartbeat", supervisor.run, on_update, signals.receive)
    return signals


def _report_trouble(supervisor: SupervisorPipe, problem: str) -> None:
    supervisor.say(LogEntry("reconnecting", supervisor.pool, problem, logging.WARNING))
