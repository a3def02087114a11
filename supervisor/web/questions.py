"""Asks `Admin` on behalf of all readers at once, and limits how long a page waits for it.

Pages that ask the same question within one refresh share its answer. So ten open tabs cost the supervisors and the
store as much as one does.
"""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar, cast

from actors.durations import show
from actors.errors import PerennialError

P = ParamSpec("P")
T = TypeVar("T")

REFRESH = 3.0  # seconds between a page's refreshes, and for which an answer is shared
TIME_LIMIT = 10.0  # the longest that a request waits for `Admin`
MOST_AT_ONCE = 12  # questions under way, for each `Questions`
# If an answer takes longer than `BRIEF`, the page shows the previous one, provided that ran out at most `_STALE` ago.
BRIEF = 0.1
_STALE = 7.0
_REST = 5  # a slow answer is shared for so many times as long as it took, so that an open search cannot hog the store


class TooSlow(PerennialError):
    """`Admin` has not answered in time, or is busy with too many questions."""


def in_background(function: Callable[[], T]) -> Future[T]:
    """Calls the function on a new thread. Unlike an executor's threads, that one does not delay the process's exit."""
    future = Future[T]()

    def call() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=call, name="web", daemon=True).start()
    return future


class Part(NamedTuple, Generic[T]):
    """What a part of a page shows: a value, or why there is none. So one failure leaves the other parts standing."""

    value: T | None
    error: PerennialError | None


class Answer(Generic[T]):
    """The answer to one question, which may still be on its way."""

    def __init__(self, future: Future[T], previous: "Answer[T] | None") -> None:
        self.future = future
        self.asked_at = time.monotonic()
        self.shared_for = math.inf  # the age up to which other readers get this answer
        self._previous = previous
        future.add_done_callback(self._note_arrival)

    def _note_arrival(self, _: object) -> None:
        self._previous = None
        has_failed = self.future.exception() is not None
        self.shared_for = REFRESH if has_failed else max(REFRESH, _REST * self.age)

    @property
    def is_stale(self) -> bool:
        return self.age > self.shared_for + _STALE

    @property
    def age(self) -> float:
        return time.monotonic() - self.asked_at

    def _wait(self, limit: float) -> bool:
        return bool(wait([self.future], max(0, limit - self.age)).done)

    def part(self, limit: float = TIME_LIMIT) -> Part[T]:
        """Waits until the question is `limit` seconds old, at most. An error that is not ours is raised."""
        previous = self._previous
        if previous and not previous.is_stale and not self._wait(BRIEF):
            return previous.part()
        if not self._wait(limit):
            return Part(None, TooSlow(f"No answer came within {show(limit)}. The broker or the store is down or busy."))
        try:
            return Part(self.future.result(), None)
        except PerennialError as error:
            return Part(None, error)

    def get(self) -> T:
        """Waits for the answer, and raises what `Admin` raised."""
        part = self.part()
        if part.error:
            raise part.error
        return cast(T, part.value)


class Questions:
    """The questions to one source. The broker and the store have one each, so that neither can hold up the other."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._answers: dict[str, Answer[Any]] = {}
        self._changed_at = 0.0

    def ask(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Answer[T]:
        """Starts the call, unless the same one is under way or has just been made. It does not wait."""
        key = repr((function.__qualname__, args, kwargs))
        with self._lock:
            self._answers = {name: each for name, each in self._answers.items() if not each.is_stale}
            previous = self._answers.get(key)
            if previous and previous.asked_at < self._changed_at:
                previous = None
            if previous and previous.age < previous.shared_for:
                return previous
            if sum(not each.future.done() for each in self._answers.values()) >= MOST_AT_ONCE:
                refused = Future[T]()
                refused.set_exception(TooSlow("Too many searches are under way. Try again in a moment."))
                return Answer(refused, None)
            answer = self._answers[key] = Answer(in_background(lambda: function(*args, **kwargs)), previous)
            return answer

    def forget(self) -> None:
        """Has every question asked afresh, so that the page after an action shows its effect."""
        self._changed_at = time.monotonic()
