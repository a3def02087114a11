"""The thread that serves an actor's sources of work, so that the protocol goes on while a handler runs."""

import heapq
import itertools
import math
import queue
import threading
import time
from collections import deque
from collections.abc import Callable

from actors.broker.connection import Link
from actors.broker.connector import Line
from actors.errors import BrokerUnavailable, UsageError
from actors.process.consumer import Source
from actors.process.linux import uptime
from actors.protocol.actor_messages import Briefing


class Pump:
    def __init__(self, line: Line) -> None:
        self.line = line
        self.link: Link | None = None
        self.sources: list[Source] = []
        self._inbox = queue.SimpleQueue[tuple[Source | None, Callable[[], object] | None]]()
        self._changed = threading.Event()
        self._unattached = deque[Source]()
        self._alarms: list[tuple[float, int, Source]] = []
        self._order = itertools.count()
        self._due: dict[Source, None] = {}
        self._retiring = self._hung_up = False
        line.on_change = self._changed.set

    def post(self, source: Source | None, function: Callable[[], object] | None = None) -> None:
        """From any thread: calls the function on the pump's, then has the source take a step."""
        self._inbox.put((source, function))

    def brief(self, briefing: Briefing) -> None:
        self._retiring |= briefing.retire
        self._due.update(dict.fromkeys(source for source in self.sources if source.brief(briefing)))

    def keep_connected(self, on_trouble: Callable[[str], None]) -> None:
        """A thread of its own, since connecting can take seconds."""
        told, pause = "", 0.0
        while True:
            self._changed.clear()
            try:
                link = self.line.link()
            except (BrokerUnavailable, UsageError) as error:
                time.sleep(pause := min(1, pause + 0.1) if type(error) is BrokerUnavailable else 2)
                continue
            self.post(None, lambda link=link: self._use(link))  # type: ignore[misc]
            born, pause = uptime(), 0
            while not link.problem:
                if self._changed.wait(3):
                    self._changed.clear()
                    for source in self.sources:
                        self.post(source)
                link.check_confirms()
            if self._hung_up:
                return
            self.post(None)
            brief = uptime() < born + 2
            if not brief or link.problem != told:
                on_trouble(told := link.problem)
            if brief:
                time.sleep(0.5)  # what failed at once may well fail again

    def hang_up(self) -> None:
        self._hung_up = True

    def _use(self, link: Link) -> None:
        self._drop_failed_link()
        if link is not self.link:
            self.link, self._unattached = link, deque(self.sources)

    def _drop_failed_link(self) -> None:
        if self.link and (problem := self.link.problem):
            self.link = None
            self._unattached.clear()
            for source in self.sources:
                source.detach(problem)
                self._due[source] = None

    def run(self, on_retired: Callable[[], None]) -> None:
        """Ends when the actor was asked to retire, and every source has finished."""
        self._due = dict.fromkeys(self.sources)
        while not (self._retiring and all(source.finished for source in self.sources)):
            self._receive()
            self._drop_failed_link()
            if self.link and self._unattached:  # one at a time, so that the first of many loops need not wait
                source = self._unattached.popleft()
                self._due[source] = None
                self._guarded(source.attach, self.link)
            now = uptime()
            while self._alarms and self._alarms[0][0] <= now:
                at, _, source = heapq.heappop(self._alarms)
                if at == source.wake:
                    self._due[source], source.wake = None, math.inf
            due, self._due = self._due, {}
            for source in due:
                self._guarded(self._step, source)
        on_retired()

    def _step(self, source: Source) -> None:
        if (wake := source.step()) < source.wake:
            source.wake = wake
            heapq.heappush(self._alarms, (wake, next(self._order), source))

    def _receive(self) -> None:
        wait = 0 if self._unattached or self._due else self._alarms[0][0] - uptime() if self._alarms else 60
        try:
            items = [self._inbox.get(timeout=max(0, wait))]
        except queue.Empty:
            return
        for source, function in items + [self._inbox.get() for _ in range(self._inbox.qsize())]:
            if function:
                self._guarded(function)
            if source:
                self._due[source] = None

    def _guarded(self, function: Callable[..., object], *args: object) -> None:
        try:
            function(*args)
        except BrokerUnavailable as error:
            if self.link:
                self.link.fail(str(error))
