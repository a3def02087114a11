"""The story's clock, and workers that can wait on it. Only one worker runs at a time, so a story repeats exactly."""

import math

from greenlet import getcurrent, greenlet

START = 1_800_000_000.0  # a whole minute


class Worker(greenlet):
    def __init__(self, host, function):
        super().__init__(function)
        self.host = host
        self.wakes_at = 0.0
        self.is_about_to_call = False


class Workers:
    def __init__(self):
        self.now = START
        self._all = []

    def clock(self):
        return self.now

    @property
    def current(self):
        return getcurrent()

    def start(self, host, function):
        """The function begins at the next `resume`."""
        worker = Worker(host, function)
        self._all.append(worker)
        return worker

    def sleep(self, seconds, *, is_about_to_call=False):
        """For a worker. The story takes no step while a worker is about to call a handler."""
        worker = self.current
        worker.wakes_at = self.now + seconds
        worker.is_about_to_call = is_about_to_call
        worker.parent.switch()
        worker.is_about_to_call = False

    def resume(self, host):
        """Runs this host's workers whose time has come, until each sleeps or ends. Gives how many it ran."""
        due = [worker for worker in self._all if worker.host == host and worker.wakes_at <= self.now]
        for worker in due:
            worker.switch()
        self._all = [worker for worker in self._all if not worker.dead]
        return len(due)

    def kill(self, worker):
        """Raises `GreenletExit` in it."""
        self._all.remove(worker)
        worker.throw()

    def kill_all(self):
        for worker in list(self._all):
            self.kill(worker)

    @property
    def next_wake(self):
        return min((worker.wakes_at for worker in self._all), default=math.inf)

    @property
    def is_about_to_call(self):
        return any(worker.is_about_to_call for worker in self._all)
