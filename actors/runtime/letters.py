"""Hands an actor's dead letters to its supervisor, which stores them."""

import itertools
from collections.abc import Callable

from actors.rules.letters import Posting
from actors.rules.messages import DeadLetter
from actors.runtime.reporter import Reporter


class Letters:
    """Used on the pump's thread."""

    def __init__(self, reporter: Reporter, hooks: list[str]) -> None:
        self._reporter, self._hooks = reporter, hooks
        self._numbers = itertools.count()
        self._waiting: dict[int, Callable[[bool], object]] = {}

    def post(self, letter: DeadLetter, then: Callable[[bool], object], token: int = 0, query: int = 0) -> None:
        """`then` is told whether it is stored. Only a letter with its message's token can be turned down."""
        self._waiting[number := next(self._numbers)] = then
        self._reporter.post(Posting(number, letter, self._hooks, token, query))

    def hear(self, letters: dict[int, bool]) -> None:
        for number, stored in letters.items():
            self._waiting.pop(number)(stored)
