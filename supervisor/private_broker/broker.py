"""A supervisor's use of the private broker: it starts the node if need be, and keeps it running until it leaves."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

from actors.errors import UsageError
from supervisor import locks
from supervisor.files import open_private
from supervisor.private_broker import files
from supervisor.private_broker.node import STOP_PATIENCE
from supervisor.private_broker.programs import find_programs
from supervisor.processes.pool_rules import Backoff


class PrivateBroker:
    """Keeps the state folder's RabbitMQ node running, for as long as the supervisor calls `keep_running`.

    Supervisors that share the folder share the node, which stops when the last of them leaves.
    """

    def __init__(self, state_dir: Path) -> None:
        find_programs()
        self.folder = state_dir.absolute() / "broker"
        self._keeper: subprocess.Popen[bytes] | None = None
        self._up_since: float | None = None
        self._backoff = Backoff(steady=30, first=1)  # a node takes some seconds just to boot
        self._announced = False  # whether the log line about the node's death has already announced the next start
        self._users: int | None = None  # the descriptor of our shared lock on `USERS_LOCK`, until we leave
        try:
            self._join()
        except OSError as error:
            raise UsageError(
                f"cannot keep a private broker in {self.folder}: {error.strerror}."
                " Choose a folder that you can write to, with --state-dir or STATE_DIRECTORY"
            ) from None

    def keep_running(self) -> str | None:
        """Starts the node if it is not running. Never blocks. Returns a text to log, if there is any."""
        if self._keeper:
            self._keeper.poll()
        now = time.monotonic()
        if self._users is None or now < self._backoff.not_before:
            return None
        try:
            if not locks.is_at(self._users, self.folder / files.USERS_LOCK):
                self._join()
            lock = locks.open_lock(self.folder / files.KEEPER_LOCK)
            try:
                if locks.try_lock(lock):
                    return self._note_death(now) or self._start(lock, now)
            finally:
                os.close(lock)
        except OSError as error:
            return f"cannot start the private node: {error}; trying again{self._back_off(now, 0)}"
        self._up_since = self._up_since or now
        return None

    def leave(self) -> None:
        """Stops using the node. If no other supervisor uses it, waits until the node has stopped."""
        if self._users is None:
            return
        users, self._users = self._users, None
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError):
            stack.callback(os.close, users)
            locks.unlock(users)
            keeper = os.open(self.folder / files.KEEPER_LOCK, os.O_RDWR)
            stack.callback(os.close, keeper)
            deadline = time.monotonic() + STOP_PATIENCE + 5
            # A process that only tests the users' lock also holds it for a moment. So conclude that another supervisor
            # uses the node only if the lock is held three times in a row.
            in_use = 0
            while locks.is_held(keeper):
                in_use = in_use + 1 if locks.is_held(users) else 0
                if in_use == 3 or time.monotonic() > deadline:
                    return
                time.sleep(0.02)
            if self._keeper:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._keeper.wait(1)

    def _join(self) -> None:
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        users = locks.open_lock(self.folder / files.USERS_LOCK)
        locks.share(users)
        if self._users is not None:
            os.close(self._users)
        self._users = users

    def _note_death(self, now: float) -> str | None:
        """If a node that we saw running has died, this delays the next start, and returns a text to log.

        A node that was stopped on purpose leaves no cause, and is started again at once.
        """
        up_since, self._up_since = self._up_since, None
        if up_since is None or not (cause := files.read(self.folder / files.CAUSE)):
            return None
        self._announced = True
        return f"the private node died: {cause}; starting it again{self._back_off(now, now - up_since)}"

    def _back_off(self, now: float, lived: float) -> str:
        """Delays the next start, and returns words that say by how long."""
        pause = self._backoff.died(now, lived, "", of_a_run=False)
        return f" in {pause:g} s" if pause else ""

    def _start(self, lock: int, now: float) -> str | None:
        """Starts the keeper process, which runs the node. Returns a text to log, if there is any.

        The keeper inherits `lock`, so two supervisors never start a node each.
        """
        # Write this cause of death in advance, since a keeper that is killed cannot write one. A keeper that ends in
        # any other way replaces or deletes it.
        files.write_private(self.folder / files.CAUSE, "its keeper process was killed or crashed")
        root = str(Path(__file__).parents[2])
        with open(self.folder / "keeper.log", "wb", opener=open_private) as log:
            self._keeper = subprocess.Popen(
                [sys.executable, "-m", "supervisor.private_broker.keeper", self.folder, str(lock)],
                cwd=root,  # so that it imports this very package, and nothing from the user's folder
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock],
                start_new_session=True,
            )
        self._up_since = now
        announced, self._announced = self._announced, False
        return None if announced else f"starting a private RabbitMQ node in {self.folder}"
