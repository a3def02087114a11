"""A process's way to its broker: one link at a time, replaced when it fails, and confirmed sends through it."""

import atexit
import itertools
import os
import random
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator

from actors.errors import BrokerRefused, BrokerUnavailable
from actors.io.link import Link, Outgoing
from actors.io.link_failures import BLOCKED
from actors.io.settings import Settings
from actors.rules.confirms import Receipt

SEND_TIMEOUT = 4.0  # closing a silent link can add most of a second
COOL_OFF = 2.0
_BATCH, _BATCH_BYTES, _BATCHES_AHEAD = 500, 4 * 2**20, 4


class Line:
    def __init__(self, settings: Settings) -> None:
        self.name = f"perennial producer on {socket.gethostname()}, pid {os.getpid()}"
        self.on_change: Callable[[], None] = lambda: None
        self._settings = settings
        self._link: Link | None = None
        self._connecting = threading.Lock()
        self._turn = random.randrange(720_720)  # spreads processes over a cluster's nodes
        self._failure: tuple[float, BrokerUnavailable] | None = None

    def link(self, timeout: float = SEND_TIMEOUT) -> Link:
        """The working link, or a new one."""
        if (link := self._link) and not link.problem:
            return link
        deadline = time.monotonic() + timeout
        if not self._connecting.acquire(timeout=max(0, timeout)):
            raise BrokerUnavailable("the broker does not answer")
        try:
            if not self._link or self._link.problem:
                if self._link:
                    threading.Thread(target=self._link.close, daemon=True).start()  # a silent one takes a second
                    self._link = None
                self._link, self._failure = self._connect(deadline), None
            return self._link
        finally:
            self._connecting.release()

    def _connect(self, deadline: float) -> Link:
        addresses, errors = self._settings.addresses(), []
        for left in range(len(addresses), 0, -1):
            self._turn += 1  # so that the node that has just failed is tried last
            share = max(0.1, (deadline - time.monotonic()) / min(left, 3))
            try:
                return Link(addresses[self._turn % len(addresses)], self.name, share, lambda: self.on_change())
            except BrokerUnavailable as error:
                errors.append(error)
            if time.monotonic() >= deadline:
                break
        kind = BrokerRefused if all(isinstance(error, BrokerRefused) for error in errors) else BrokerUnavailable
        raise kind("; ".join(sorted(map(str, errors))))

    def send(self, messages: Iterable[Outgoing]) -> None:
        """Returns once the broker has confirmed them all, and raises once it has made no progress for a while."""
        if (failure := self._failure) and time.monotonic() < failure[0]:
            raise type(failure[1])(*failure[1].args)
        ahead: list[_Batch] = []
        confirmed = 0
        try:
            for batch in _batches(messages):
                ahead.append(_Batch(self, batch))
                if len(ahead) > _BATCHES_AHEAD:
                    confirmed += ahead.pop(0).wait()
            for waiting in ahead:
                confirmed += waiting.wait()
        except BrokerUnavailable as error:
            self._failure = time.monotonic() + COOL_OFF, type(error)(*error.args)
            error.confirmed = confirmed
            raise

    def close(self) -> None:
        if link := self._link:
            self._link = None
            link.close()


def _batches(messages: Iterable[Outgoing]) -> Iterator[list[Outgoing]]:
    messages = iter(messages)
    while True:
        batch, size = [], 0
        for outgoing in itertools.islice(messages, _BATCH):
            batch.append(outgoing)
            if (size := size + len(outgoing[1].body)) > _BATCH_BYTES:
                break
        if not batch:
            return
        yield batch


class _Batch:
    """Messages that are under way. They are published again, with the same ids, if their link fails."""

    def __init__(self, line: Line, messages: list[Outgoing]) -> None:
        self._line, self._messages = line, messages
        self._began = time.monotonic()
        self._publish(self._began + SEND_TIMEOUT)
        self._spent = time.monotonic() - self._began

    def _publish(self, deadline: float) -> None:
        while True:
            link = self._link = self._line.link(deadline - time.monotonic())
            if link.blocked:
                raise BrokerUnavailable(BLOCKED)
            try:
                self._receipts = _Receipts(len(self._messages))
                return link.publish(self._messages, self._receipts.add, max(0.1, deadline - time.monotonic()))
            except BrokerUnavailable as error:
                if isinstance(error, BrokerRefused) or time.monotonic() + 0.2 > deadline:
                    raise
                time.sleep(0.05)

    def wait(self) -> int:
        deadline = time.monotonic() + SEND_TIMEOUT - self._spent
        while True:
            link, receipts = self._link, self._receipts
            complete = receipts.complete.acquire(timeout=0.05)
            if complete and not receipts.failed:
                return len(self._messages)
            if link.blocked:
                raise BrokerUnavailable(BLOCKED)
            if complete:
                link.fail("it did not take a message")  # a new link declares everything again
                time.sleep(0.05)
            if time.monotonic() + 0.2 > deadline:
                link.fail("no confirm came in time")
                raise BrokerUnavailable(f"the broker at {link.address} is unavailable: {link.problem}")
            if link.problem:
                self._publish(deadline)


class _Receipts:
    def __init__(self, count: int) -> None:
        self.failed, self._left = False, itertools.count(count - 1, -1)
        self.complete = threading.Lock()
        self.complete.acquire()

    def add(self, receipt: Receipt) -> None:
        self.failed |= receipt != "confirmed"
        if not next(self._left):
            self.complete.release()


_lines: dict[str | None, Line] = {}
_inherited: list[Line] = []


def line_to(settings: Settings) -> Line:
    """This process's one line to a broker, which an actor shares with its handlers' sends."""
    broker = settings.broker
    return _lines.get(broker) or _lines.setdefault(broker, Line(settings))


def _after_fork() -> None:
    for line in _lines.values():
        if line._link:
            line._link.disown()
        _inherited.append(line)  # kept, so that no finalizer touches what the parent still uses
    _lines.clear()


@atexit.register
def _close_all() -> None:
    for line in list(_lines.values()):
        line.close()


os.register_at_fork(after_in_child=_after_fork)
