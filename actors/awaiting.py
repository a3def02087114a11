"""Lets a coroutine wait for a call that another thread makes."""

import contextlib
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future

_SOON = 0.25  # seconds


class _Waits:
    """The waits on one event loop. Waking a loop and setting a timer are costly, so the waits share both."""

    def __init__(self) -> None:
        self._called: deque[asyncio.Future[None]] = deque()
        self._is_woken = False
        self._timing_out: list[asyncio.Future[None]] = []

    def note_call(self, future: "asyncio.Future[None]") -> None:
        self._called.append(future)
        if not self._is_woken:
            self._is_woken = True
            with contextlib.suppress(RuntimeError):  # the loop has been closed
                future.get_loop().call_soon_threadsafe(self._end_called)

    def _end_called(self) -> None:
        self._is_woken = False
        while self._called:
            _complete(self._called.popleft())

    def end_soon(self, future: "asyncio.Future[None]") -> None:
        """Waits that begin in one turn of the loop get one timer."""
        if not self._timing_out:
            future.get_loop().call_soon(self._set_timer, future.get_loop())
        self._timing_out.append(future)

    def _set_timer(self, loop: "asyncio.AbstractEventLoop") -> None:
        waits, self._timing_out = self._timing_out, []
        loop.call_later(_SOON, _complete, *waits)


_waits: "weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Waits]" = weakref.WeakKeyDictionary()


async def until_called(register: Callable[[Callable[[], None]], object], *, briefly: bool = False) -> None:
    """Gives `register` a function that any thread may call, and waits for that call, or `briefly` for `_SOON`."""
    import asyncio

    loop = asyncio.get_running_loop()
    future = loop.create_future()
    waits = _waits.get(loop) or _waits.setdefault(loop, _Waits())
    register(partial(waits.note_call, future))
    if briefly:
        waits.end_soon(future)
    await future


async def until_done(future: "Future[Any]") -> None:
    """Waits for another thread's future. Unlike with `asyncio.wrap_future`, cancelling the wait leaves it alone."""
    await until_called(lambda then: future.add_done_callback(lambda _: then()))


def _complete(*futures: "asyncio.Future[None]") -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)
