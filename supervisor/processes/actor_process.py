"""The supervisor's side of one actor process: its pipe, its current runs, its CPU and memory, and why it exited."""

import contextlib
import mmap
import os
import socket
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec

from actors import linux
from actors.formats import LONGEST_TRACEBACK, clip
from actors.linux import uptime
from actors.messages.envelope import digest
from actors.process import result_log
from actors.process.result_log import ResultLog
from actors.protocol import history_ring
from actors.protocol.actor_messages import ActorUpdate, Heartbeat, JobState, LogEntry
from actors.protocol.exit_reports import ExitReport
from actors.protocol.history_ring import HistoryRing
from actors.protocol.pipe import Pipe
from actors.protocol.run_table import Running, RunTable, Stage
from actors.protocol.specs import Assignment, JobSpec
from supervisor.processes import liveness
from supervisor.processes.lifeline import Lifeline
from supervisor.processes.liveness import Kill, Signs, Timeouts
from supervisor.processes.poller import Output, Poller
from supervisor.processes.template import Template
from supervisor.processes.template_messages import IMPORT_FAILED

if TYPE_CHECKING:
    import psutil

# Seconds between two samples of an actor's CPU time and memory
_SAMPLE_CLOSELY = 0.2
_SAMPLE_BUSY = 2.5
_SAMPLE_IDLE = 15.0
_WAIT_FOR_TEMPLATE = 0.1  # seconds after an actor's pipe has closed


class ActorProcess:
    """One actor, as its supervisor sees it. Creating this object asks the template to fork the actor."""

    def __init__(
        self,
        assignment: Assignment,
        jobs: list[JobSpec],
        template: Template,
        poller: Poller,
        queries_memory: int,
        lender: int | None,
        grace: float,
        on_heartbeat: Callable[["ActorProcess", Heartbeat | None], None],
        on_line: Callable[[str], None],
    ) -> None:
        self.id = assignment.id
        self.jobs = jobs
        self.pid = 0
        # The jobs whose updates this actor gets. They include a spare line's handler, since an order such as a pause
        # for the handler applies to the spare line too.
        self.job_names = {name for job in jobs for name in (job.name, job.handler) if name}
        self.job_states: dict[str, JobState] = {}
        self.held: dict[str, str] | None = None
        self.began = uptime()
        self.ready_since: float | None = None
        self.retiring = False
        self.has_run = False
        self.has_outgrown = False  # it has been retired or killed for passing its `memory=`
        self.deadline: float | None = None  # the uptime at which a stopping actor is killed, if it has not exited
        self.killed: Kill | None = None
        self.start_error = ""
        self.last_lines = deque[LogEntry](maxlen=50)  # what it has logged and printed, for history if it dies
        self.status: int | None = None
        self.cpu = 0.0
        self.memory = 0
        self._process: psutil.Process | None = None
        self._template = template
        self._poller = poller
        self._on_heartbeat = on_heartbeat
        # The uptimes at which the actor last sent a heartbeat, was last seen to use CPU time, and was last sampled.
        self._heard = self._progressed = self._sampled = uptime()
        self._asked_at: float | None = None  # when we sent a ping that has not been answered yet
        self._cpu_time = 0.0
        self._suspended = False
        self._has_spoken = False  # whether any heartbeat has come
        self._cpu_at_progress = 0.0
        self._has_worked = True  # whether it has been active since the last sample. If not, it is sampled less often
        self._lifeline = Lifeline()
        self._output = Output(poller, on_line)
        ours, theirs = socket.socketpair()
        table_size = RunTable.size(assignment.concurrency)
        results_at = table_size + history_ring.SIZE
        memory = linux.shared_memory(results_at + result_log.SIZE * any(job.is_tracked for job in jobs))
        mapped = mmap.mmap(memory, 0)
        self.runs = RunTable(mapped, assignment.concurrency)
        self.history = HistoryRing(memoryview(mapped)[table_size:])
        self.results = ResultLog.after(mapped, results_at)
        self._pipe = Pipe[Heartbeat](ours, Heartbeat)
        self.timeouts = Timeouts(grace)
        self._held_the_gil = False
        self._pipe.send(assignment)
        descriptors = [theirs.fileno(), self._output.writer, self._lifeline.theirs.fileno(), memory, queries_memory]
        self.exited = not template.fork(self.id, descriptors if lender is None else [*descriptors, lender])
        theirs.close()
        self._lifeline.theirs.close()
        os.close(self._output.writer)
        os.close(memory)
        self.cancelled = deque[int](maxlen=10_000)  # the tokens of cancelled runs that have not ended by themselves
        poller.watch(self._pipe, self.read)

    def forked(self, pid: int) -> None:
        self.pid = pid
        self._lifeline.attach(pid)

    def read(self) -> None:
        """Handles the heartbeats in the pipe. Once the pipe has closed, it calls `on_heartbeat` with None."""
        if self._pipe.closed:
            return
        try:
            heartbeats = self._pipe.receive()
        except msgspec.DecodeError:
            # A forged loop message can make the actor pass on a number that is out of range. That must not stop the
            # supervisor.
            heartbeats = []
        for heartbeat in heartbeats:
            self._heard = uptime()
            self._asked_at = None
            self._has_spoken = True
            if heartbeat.ready and self.ready_since is None:
                self.ready_since = self._heard
            self.job_states.update((job_state.job, job_state) for job_state in heartbeat.job_states)
            self.cancelled += heartbeat.to_stop
            if heartbeat.counters:
                self.has_run = self._has_worked = True
            self._on_heartbeat(self, heartbeat)
        if self._pipe.closed:
            self._heard = uptime()
            self._poller.forget(self._pipe)
            self._on_heartbeat(self, None)

    @property
    def dead(self) -> bool:
        """Whether the actor has exited. Its template reports that. If the template is dead, a closed pipe shows it."""
        return self.exited or (self._pipe.closed and not self._template.alive)

    def send_update(self, update: ActorUpdate) -> None:
        self._pipe.send(update)

    def ping(self) -> None:
        if self._asked_at is None:
            self._asked_at = uptime()
            self.send_update(ActorUpdate(ping=True))

    def retire(self) -> None:
        """Asks the actor to take no new work, and to exit once its runs have finished."""
        if not self.retiring:
            self.retiring = True
            self.send_update(ActorUpdate(retire=True))

    def stop(self, grace: float | None) -> None:
        """Asks the actor to exit, and its runs to end early. It is killed after `grace` seconds, if given."""
        self.retiring = True
        self.send_update(ActorUpdate(retire=True, give_way=True))
        if grace is not None and self.deadline is None:
            self.deadline = uptime() + grace

    def kill(self, kill: Kill) -> None:
        if not self.killed:
            self.killed = kill
            self._lifeline.kill()

    def ready_for(self, now: float) -> float:
        return 0 if self.ready_since is None else now - self.ready_since

    def forgive_silence(self, now: float) -> None:
        """Resets the time since the actor's last heartbeat. Call it after the supervisor itself has been frozen."""
        self._heard = self._progressed = now
        self._asked_at = self._asked_at and now

    @property
    def has_hung_up(self) -> bool:
        """Whether its pipe has closed, which is the first sign of its exit."""
        return self._pipe.closed

    def cope_with_slow_template(self, now: float) -> None:
        """Finds out about this actor's exit if its template is slow to report that, since its work waits meanwhile.

        If the template takes far too long to fork the actor or report its exit, it is killed, and so replaced.
        """
        if self.pid and self._pipe.closed and not self.exited and now > self._heard + _WAIT_FOR_TEMPLATE:
            self.status = linux.status_of_zombie(self.pid)
            self.exited = self.status is not None
        if (not self.pid or self._pipe.closed) and now > self._heard + liveness.FROZEN:
            self._template.close()

    def probe(self, now: float, *, running: bool, closely: bool) -> Signs:
        """Returns the actor's signs of life. First it pings the actor and samples its CPU and memory, if those are due.

        `closely` makes it sample more often.
        """
        self._pipe.flush()
        # An idle actor is pinged less often, since its template tells us at once if it is suspended.
        is_idle = not (running or self.retiring or self.ready_since is None) and self._template.alive
        if now >= self._heard + (liveness.PING_IDLE if is_idle else liveness.PING_BUSY):
            self.ping()
        if silent_for := liveness.silence(now, self._heard, self._asked_at):
            silent_for = min(silent_for, now - self.runs.last_start())  # starting a run is a sign of life too
        self._has_worked |= running
        if closely or silent_for > liveness.SILENT:
            pause = _SAMPLE_CLOSELY
        else:
            pause = _SAMPLE_BUSY if self._has_worked else _SAMPLE_IDLE
        if self.pid and not self.exited and now - self._sampled >= pause:
            self._sample(now)
        if not self._pipe.closed:  # its closing ends the silence, but we want to know how the actor was before that
            self._held_the_gil = silent_for > liveness.SILENT and not self._suspended
        return Signs(silent_for, now - self._progressed, self._suspended, self._has_spoken)

    def _sample(self, now: float) -> None:
        import psutil  # imported late, since it would slow down the supervisor's start

        with contextlib.suppress(psutil.Error):
            process = self._process = self._process or psutil.Process(self.pid)
            with process.oneshot():
                cpu_time = sum(process.cpu_times()[:2])
                self.memory = process.memory_info().rss
                self._suspended = process.status() == psutil.STATUS_STOPPED
            self.cpu = 100 * (cpu_time - self._cpu_time) / (now - self._sampled)
            if cpu_time > self._cpu_at_progress + liveness.PROGRESS:
                self._progressed = now
                self._cpu_at_progress = cpu_time
            self._cpu_time = cpu_time
            self._sampled = now
            self._has_worked = self.cpu >= 0.5

    def in_users_code(self) -> list[Running]:
        return [run for run in self.runs.running() if run.stage != Stage.OURS]

    def name_of(self, run: Running) -> int:
        """A digest of the run's job and id. Unlike the run's token, it stays the same when the run starts again."""
        return digest(self.jobs[run.job].name, run.id)

    def has_children(self) -> bool:
        """Whether any other process is in the actor's process group, even one whose parent has exited."""
        import psutil

        for pid in psutil.pids():
            with contextlib.suppress(OSError):
                if pid != self.pid and os.getpgid(pid) == self.pid:
                    return True
        return False

    def reap(self) -> tuple[ExitReport, list[Running]]:
        """Kills a dead actor's children, and returns its exit report and the runs that died with it."""
        self._lifeline.kill()
        self.read()
        self._output.close()
        finished = self.runs.finished.tokens()
        returned = self.runs.returned.tokens()
        running = self.in_users_code()
        lease_ran_out = 0 < self.runs.lease_end() <= uptime()
        held_the_gil = self._held_the_gil
        loops = self.jobs[0].kind == "loop"
        blames: dict[int, str] = {
            **liveness.blames(running, self.killed, cut_off=lease_ran_out and not held_the_gil, loops=loops)
        }
        blames.update(dict.fromkeys(returned, "returned"))
        cause = self.start_error or liveness.cause_of(
            self.status, self.killed, lease_ran_out=lease_ran_out, held_the_gil=held_the_gil
        )
        tail = list(self._output.tail)
        if self.status in (IMPORT_FAILED, os.EX_SOFTWARE) and tail and not running:
            cause = f"{cause}: {tail[-1]}"
        crash = [index for index, line in enumerate(tail) if line.startswith("Fatal Python error")]
        self._poller.forget(self._pipe)
        self._pipe.socket.close()
        exit_report = ExitReport(
            id=self.id,
            at=time.time(),
            cause=clip(cause, 500),
            traceback=clip("\n".join(tail[crash[-1] :]), LONGEST_TRACEBACK) if crash else "",
            blames=blames,
            ids={run.token: run.id.decode(errors="replace") for run in running},
            keys={run.token: run.key.decode(errors="replace") for run in running if run.key},
            stopped=[self.name_of(run) for run in running if self.killed and self.killed.reason == "shutdown"],
            finished=list(finished),
        )
        return exit_report, running
