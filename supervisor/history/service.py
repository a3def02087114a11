"""The main loop's side of history. It collects this host's entries, and keeps them in a file if there is no store."""

import contextlib
import itertools
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

import msgspec

from actors.formats import LONGEST_ERROR, clip
from actors.linux import uptime
from actors.messages.envelope import short_id
from actors.protocol.actor_messages import LogEntry
from actors.protocol.exit_reports import ExitReport
from actors.protocol.history import LOG_LINES, LONGEST_LOG_LINE, Entry, LogLine
from actors.protocol.run_table import Running
from actors.protocol.specs import AppSpec
from actors.store.store import Store
from supervisor.config import location_of
from supervisor.files import replace_file
from supervisor.history import rows, rules
from supervisor.history.backlog import Unwritten
from supervisor.history.writer import HistoryWriter
from supervisor.processes.actor_process import ActorProcess

_MOST_TO_SHARE = 2000
_WORTH_A_REPORT = 200
_SHORTEST_REST = 0.05  # so that a stream of entries does not wake the file's thread for each


class History:
    def __init__(
        self, app: AppSpec, state_folder: Path, only: object, host: str, say: Callable[[LogEntry], None]
    ) -> None:
        """`only` tells apart the supervisors that share a state folder. Any thread may call `say`."""
        self.writer = HistoryWriter(say)  # if the app has a store, the store's thread steps it
        self._host = host
        self._file = rows.file_of(state_folder, app.name)
        self._unwritten_file = self._file.with_name(f"{short_id(app.name, only)}.unwritten.json")
        self._keys = itertools.count(int.from_bytes(os.urandom(6)))
        self._app: AppSpec | None = None
        self._has_store = False
        self._kept_jobs: set[str] = set()
        self._loops: set[str] = set()
        self._to_share = deque[Entry](maxlen=_MOST_TO_SHARE)
        self._nudge: threading.Event | None = None  # set once the file's thread has started
        self.follow(app, has_store=location_of(app) is not None)
        self._restore()

    def follow(self, app: AppSpec, *, has_store: bool) -> None:
        """Notes the app as it is now loaded."""
        if app is not self._app:
            self._app = app
            self._kept_jobs = {job.name for job in app.jobs if job.has_history}
            self._loops = {job.name for job in app.jobs if job.kind == "loop"}
        if has_store and not self._has_store:
            self._has_store = True
            self._remove_outdated_file()

    def _remove_outdated_file(self) -> None:
        """An app that has got a store may have an earlier history in the file, which nobody prunes."""
        files = [Path(f"{self._file}{ending}") for ending in ("", "-wal", "-shm")]
        with contextlib.suppress(OSError):
            if all(file.stat().st_mtime < time.time() - rules.KEEP for file in files[:2] if file.exists()):
                for file in files:
                    file.unlink(missing_ok=True)

    # What happens on this host

    def collect(self, actor: ActorProcess) -> None:
        if entries := actor.history.take():
            self._record(entries)

    def note(self, logged: LogEntry) -> None:
        """Records an ending that no attempt has, such as that of a run whose awaited run has failed."""
        if logged.job in self._kept_jobs or (self._kept_jobs and not logged.job):
            error = clip(logged.text, LONGEST_ERROR)
            entry = Entry(logged.job, logged.kind, logged.at, logged.id, logged.attempt, error=error)
            entry.traceback = logged.traceback
            self._record([entry])

    def actor_ended(self, actor: ActorProcess, exit_report: ExitReport, *, unexpected: bool) -> None:
        """Records the actor's last runs, and then each run that died with it, or else its death."""
        self.collect(actor)
        running = actor.in_users_code()
        entries = [_killed(actor, run, exit_report, alone=len(running) == 1) for run in running]
        if unexpected and not running:
            entries = [Entry(actor.jobs[0].name, "died", exit_report.at)]
        for entry in entries:
            entry.error = f"actor {actor.pid} died: {exit_report.cause}"
            entry.traceback = exit_report.traceback
        kept = {job.name for job in actor.jobs if job.has_history}
        self._record([entry for entry in entries if entry.job in kept])

    def _record(self, entries: list[Entry]) -> None:
        for entry in entries:
            entry.host = self._host
            entry.key = next(self._keys)
        if self._loops and not self._has_store:
            self._to_share += [entry for entry in entries if entry.job in self._loops and not entry.gap]
        self._add(entries)

    def _add(self, entries: list[Entry]) -> None:
        if entries:
            self.writer.add(entries)
            self._wake_file_thread()

    # Without a store, hosts tell each other of their loops' slots, since a loop may run on any of them

    @property
    def has_much_to_share(self) -> bool:
        return len(self._to_share) >= _WORTH_A_REPORT

    def take_shared(self) -> list[Entry]:
        return [self._to_share.popleft() for _ in range(min(len(self._to_share), _WORTH_A_REPORT))]

    def hear(self, entries: list[Entry]) -> None:
        if not self._has_store:
            self._add(entries)

    # The file

    def _wake_file_thread(self) -> None:
        if self._nudge:
            self._nudge.set()
        elif not self._has_store:
            self._nudge = threading.Event()
            threading.Thread(target=self._write_to_file, args=[self._nudge], name="history", daemon=True).start()

    def _write_to_file(self, nudge: threading.Event) -> None:
        assert self._app
        with contextlib.closing(Store(str(self._file), self._app.name)) as db:
            while not self._has_store:
                nudge.clear()
                with contextlib.suppress(OSError):  # the write then fails, and reports it
                    self._file.parent.mkdir(mode=0o700, exist_ok=True)
                self.writer.step(db)
                time.sleep(_SHORTEST_REST)
                nudge.wait(self.writer.wake - uptime())

    # Stopping and starting

    def leave(self) -> None:
        if not self.writer.is_hurried:
            self.writer.is_hurried = True
            if self._nudge:
                self._nudge.set()

    def close(self) -> None:
        """Leaves what could not be written to the next supervisor."""
        if unwritten := self.writer.unwritten():
            with contextlib.suppress(OSError):
                self._file.parent.mkdir(mode=0o700, exist_ok=True)
                replace_file(self._unwritten_file, msgspec.json.encode(unwritten), private=True)

    def _restore(self) -> None:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            saved = self._unwritten_file.read_bytes()
            self._unwritten_file.unlink()
            self.writer.restore(msgspec.json.decode(saved, type=Unwritten))
            self._wake_file_thread()


def _killed(actor: ActorProcess, run: Running, exit_report: ExitReport, *, alone: bool) -> Entry:
    """The entry of a run that died with its actor. What the actor printed is the run's only if it ran `alone`."""
    id = clip(run.id.decode(errors="replace"), LONGEST_ERROR)
    duration = max(0, uptime() - run.started)
    began = time.time() - duration
    log: list[LogLine] = [
        (line.at, line.level, clip(line.text, LONGEST_LOG_LINE))
        for line in actor.last_lines
        if (line.id, line.attempt) == (id, run.attempt) or (alone and not line.id and line.at >= began)
    ]
    job = actor.jobs[run.job].name
    return Entry(job, "killed", exit_report.at, id, run.attempt, duration, log=tuple(log[-LOG_LINES:]))
