"""The state file: this host's copy of an app's records and orders (loop rule 6 in docs/explanation/protocol.md)."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from urllib.parse import quote

import msgspec

from actors.errors import UsageError
from actors.formats import Unreadable, decode
from actors.protocol.actor_messages import LogEntry
from actors.protocol.loop_record import Record
from actors.protocol.orders import Orders
from supervisor import locks
from supervisor.files import replace_file

VERSION = 1
_BETWEEN_WRITES = 0.2
_AFTER_FAILED_WRITE = 2.0
_LARGEST = 64 * 2**20


class _Version(msgspec.Struct):
    version: int


class State(_Version):
    records: dict[str, Record] = {}
    orders: dict[str, Orders] = {}
    queues: set[str] = set()  # every queue that the app has had, since AMQP cannot list them


class FromLaterRelease(UsageError):
    pass


def parse(data: bytes) -> State:
    if (version := decode(msgspec.json.Decoder(_Version), data).version) > VERSION:
        raise FromLaterRelease(f"has format {version}, and this release reads {VERSION}. Upgrade, or move it away.")
    return decode(msgspec.json.Decoder(State), data)


class StateFile:
    """Keeps loops' records and operators' orders in memory, and saves them on a thread.

    Supervisors that share a state folder share the file, so each merges in the file's content before it writes.
    """

    def __init__(self, state_folder: Path, app: str, say: Callable[[LogEntry], None]) -> None:
        self._path = state_folder / "apps" / f"{quote(app, safe='')}.json"
        self._say = say
        self._changed = threading.Event()
        self._writing = threading.Lock()
        self._trouble = ""
        self._written = b"", State(VERSION)  # while the file still holds these bytes, it need not be parsed
        self.records: dict[str, Record] = {}
        self.orders: dict[str, Orders] = {}
        self.queues: set[str] = set()
        try:
            state = self._save()
        except FileNotFoundError:  # its folder has just been deleted, and is made again at the next write
            state = State(VERSION)
            self._changed.set()
        except OSError as error:
            raise UsageError(f"Cannot write {self._path}: {error.strerror}. Choose another --state-dir.") from None
        self.records = dict(state.records)
        self.orders = dict(state.orders)
        self.queues = set(state.queues)
        threading.Thread(target=self._keep, name="state file", daemon=True).start()

    def note_record(self, loop: str, record: Record) -> bool:
        """Keeps the record if it is newer than ours. Returns whether it was."""
        if record.rank <= self.records.get(loop, Record()).rank:
            return False
        self.records[loop] = record
        self._changed.set()
        return True

    def note_orders(self, job: str, orders: Orders) -> bool:
        """Merges the orders into ours. Returns whether that has changed them."""
        known = self.orders.get(job, Orders())
        merged = known.merge(orders)
        if merged == known:
            return False
        self.orders[job] = merged
        self._changed.set()
        return True

    def note_queues(self, queues: Iterable[str]) -> None:
        if new := set(queues) - self.queues:
            self.queues |= new
            self._changed.set()

    def _keep(self) -> None:
        while self._changed.wait():
            self._changed.clear()
            self.flush()
            time.sleep(_AFTER_FAILED_WRITE if self._trouble else _BETWEEN_WRITES)

    def flush(self) -> None:
        try:
            self._save()
            self._trouble = ""
        except (OSError, FromLaterRelease) as error:
            if not self._trouble:
                self._say(
                    LogEntry("state", text=f"cannot write {self._path}: {error}; the loops go on", level=logging.ERROR)
                )
            self._trouble = str(error)
            self._changed.set()

    def _save(self) -> State:
        """Merges our state with the file's, and writes the result back."""
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._writing, self._path.with_suffix(".lock").open("a") as lock:
            # Go ahead even if we do not get the lock, since a frozen supervisor may hold it. At worst, the file is then
            # out of date for a moment.
            locks.lock_within(lock.fileno(), 0.5)
            state = self._read()
            for loop, record in self.records.copy().items():
                saved = state.records.get(loop)
                if saved is not record and (not saved or record.rank >= saved.rank):
                    state.records[loop] = record
            for job, orders in self.orders.copy().items():
                state.orders[job] = orders.merge(state.orders.get(job, orders))
            state.queues |= self.queues.copy()
            data = msgspec.json.encode(state)
            self._written = data, state
            replace_file(self._path, data, sync=True)
        return state

    def _read(self) -> State:
        """Reads the file. A missing file counts as empty. So does a damaged one, which is renamed."""
        try:
            with self._path.open("rb") as file:
                data = file.read(_LARGEST)
            return self._written[1] if data and data == self._written[0] else parse(data)
        except FileNotFoundError:
            pass
        except FromLaterRelease as error:
            raise FromLaterRelease(f"{self._path} {error}") from None
        except Unreadable as error:
            aside = self._path.replace(self._path.with_suffix(f".damaged-{time.time():.0f}"))
            text = f"{self._path} is damaged ({error}) and is now {aside.name}; the loops go on from the broker's copy"
            self._say(LogEntry("set aside", text=text, level=logging.WARNING))
        return State(VERSION)
