"""Lets a coroutine wait for a call that pika's I/O thread makes."""

import contextlib
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import asyncio


class _Ready:
    """The futures that an event loop is to complete. Waking a loop is costly, so one wake-up serves all of them."""

    def __init__(self) -> None:
        self._futures: deque[asyncio.Future[None]] = deque()
        self._is_woken = False

    def add(self, future: "asyncio.Future[None]") -> None:
        self._futures.append(future)
        if not self._is_woken:
            self._is_woken = True
            with contextlib.suppress(RuntimeError):  # the loop has been closed
                future.get_loop().call_soon_threadsafe(self._complete_all)

    def _complete_all(self) -> None:
        self._is_woken = False
        while self._futures:
            _complete(self._futures.popleft())


_ready: "weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Ready]" = weakref.WeakKeyDictionary()


async def call_or_timeout(register: Callable[[Callable[[], None]], None], seconds: float) -> None:
    """Gives `register` a function that any thread may call, and waits for that call, for at most `seconds`."""
    import asyncio

    loop = asyncio.get_running_loop()
    future = loop.create_future()
    ready = _ready.get(loop) or _ready.setdefault(loop, _Ready())
    timer = loop.call_later(seconds, _complete, future)
    try:
        register(partial(ready.add, future))
        await future
    finally:
        timer.cancel()


def _complete(future: "asyncio.Future[None]") -> None:
    if not future.done():
        future.set_result(None)
