"""Threads in simulated time. Each is a greenlet, so only one runs at a time and a story repeats exactly."""

import math
import traceback

from greenlet import getcurrent, greenlet


class Thread(greenlet):
    """Runs only when the world says so. Its process has a `world`, is `alive` or not, and `thaws` at some time."""

    def __init__(self, process, function, *arguments):
        super().__init__()
        self.process = process
        self._call = function, arguments
        self._sleeps = 0
        process.world.threads.add(self)
        self.wake()

    def run(self):
        function, arguments = self._call
        try:
            function(*arguments)
        except Exception:
            if self.process.alive:
                self.process.world.crashes.append(traceback.format_exc())
        self.process.world.threads.remove(self)

    def sleep(self, seconds):
        if self.process.alive:
            if seconds < math.inf:
                self.process.world.after(seconds, self._resume, self._sleeps)
            self.parent.switch()
            self._sleeps += 1
        if not self.process.alive:
            raise self.GreenletExit

    def wake(self):
        self.process.world.after(0, self._resume, self._sleeps)

    def _resume(self, sleep):
        """It does nothing if the sleep with this number is over."""
        process, world = self.process, self.process.world
        if self.dead or sleep != self._sleeps or not process.alive:
            return
        if process.thaws > world.now:
            world.after(process.thaws - world.now, self._resume, sleep)
        else:
            self.parent = getcurrent()
            self.switch()

    def end(self):
        """For the end of a story."""
        self.process.alive = False
        self.throw()


def sleep(seconds):
    getcurrent().sleep(seconds)


def this_process():
    return getcurrent().process


class Event:
    """As `threading.Event`, for one waiter."""

    def __init__(self):
        self._is_set = False
        self._waiter = None

    def is_set(self):
        return self._is_set

    def set(self):
        if self._waiter and not self._is_set:
            self._waiter.wake()
        self._is_set = True

    def clear(self):
        self._is_set = False

    def wait(self, seconds=math.inf):
        if not self._is_set:
            self._waiter = getcurrent()
            self._waiter.sleep(seconds)
            self._waiter = None
