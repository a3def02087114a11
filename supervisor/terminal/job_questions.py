"""Asks `Admin` about the job that the live view has open, on threads, since the main loop must never wait."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

from actors.errors import PerennialError
from supervisor.admin.admin import Admin
from supervisor.text import without_passwords

T = TypeVar("T")

_MOST_RUNS = 5
_MOST_ENTRIES = 50


class Question(Generic[T]):
    """Asks again and again until `closed` is set, and keeps the latest answer or error for the main loop to read."""

    def __init__(self, ask: Callable[[], T], pause: float, closed: threading.Event) -> None:
        self.answer: T | None = None
        self.error = ""
        threading.Thread(target=self._keep_asking, args=(ask, pause, closed), name="job page", daemon=True).start()

    def _keep_asking(self, ask: Callable[[], T], pause: float, closed: threading.Event) -> None:
        while not closed.is_set():
            try:
                self.answer = ask()
                self.error = ""
            except Exception as error:  # an error that escaped this thread would stop the supervisor
                self.answer = None
                self.error = without_passwords(str(error) if isinstance(error, PerennialError) else repr(error))
            closed.wait(pause)


class JobQuestions:
    """One thread for each question, so that a store that is slow does not hide what is running."""

    def __init__(self, admin: Admin, job: str) -> None:
        self.job = job
        self._closed = threading.Event()
        self.running = Question(partial(admin.running, job, stack=True, count=_MOST_RUNS), 1, self._closed)
        self.history = Question(partial(admin.history, job=job, count=_MOST_ENTRIES), 2, self._closed)
        # With no store, this reads the whole queue of dead letters, so it is asked less often.
        self.groups = Question(partial(admin.letters.groups, job=job), 15, self._closed)

    def close(self) -> None:
        self._closed.set()
