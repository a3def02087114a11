"""Threads in simulated time. Each is a real one, but only one runs at a time."""

import threading


class Killed(BaseException):
    pass


def _held_lock():
    (lock := threading.Lock()).acquire()
    return lock


class Thread:
    """Runs only when the world says so. Its process has a `world`, is `alive` or not, and `thaws` at some time."""

    def __init__(self, process, function):
        self._process, self._turn, self._back = process, _held_lock(), _held_lock()
        self.ended, self._error, self._sleeps = False, None, 0
        threading.Thread(target=self._run, args=(function,), daemon=True).start()
        process.world.after(0, self.resume)

    def _run(self, function):
        self._turn.acquire()
        try:
            function()
        except Killed:
            pass
        except BaseException as error:
            self._error = error
        self.ended = True
        self._back.release()

    def resume(self, sleep=None):
        """With the number of a sleep, it does nothing if that one is over."""
        process, world = self._process, self._process.world
        if self.ended or sleep not in (None, self._sleeps):
            return
        if process.alive and process.thaws > world.now:
            world.after(process.thaws - world.now, self.resume, sleep)
            return
        world.running = process, self
        self._turn.release()
        self._back.acquire()
        if self._error:
            raise self._error

    def sleep(self, seconds):
        """With None, until it is woken."""
        if self._process.alive:
            if seconds is not None:
                self._process.world.after(seconds, self.resume, self._sleeps)
            self._back.release()
            self._turn.acquire()
            self._sleeps += 1
        if not self._process.alive:
            raise Killed

    def wake(self):
        self._process.world.after(0, self.resume, self._sleeps)


class Event:
    """As `threading.Event`, for one waiter."""

    def __init__(self, world):
        self._world, self._is_set, self._waiter = world, False, None

    def set(self):
        if self._waiter and not self._is_set:
            self._waiter.wake()
        self._is_set = True

    def clear(self):
        self._is_set = False

    def wait(self, seconds):
        if not self._is_set:
            self._waiter = self._world.running[1]
            self._waiter.sleep(seconds)
            self._waiter = None
