"""An actor's own threads and its event loop. If one fails, the actor ends and is replaced."""

import os
import threading
import traceback
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    import asyncio  # slow to import, so it is loaded only for an app with async code


def spawn(name: str, function: Callable[..., object], *args: object) -> None:
    """Starts a daemon thread. If the function raises, the whole actor exits."""

    def run() -> None:
        try:
            function(*args)
        except BaseException:
            die()

    threading.Thread(target=run, name=name, daemon=True).start()


def die() -> NoReturn:
    """Prints the exception that is being handled, and exits at once. The supervisor then replaces the actor."""
    try:
        os.write(2, traceback.format_exc().encode(errors="replace"))
    finally:
        os._exit(os.EX_SOFTWARE)


class EventLoop:
    """The asyncio loop for async handlers and hooks, made on first use."""

    def __init__(self, *, on_this_thread: bool, borrowed: "asyncio.AbstractEventLoop | None" = None) -> None:
        """The loop gets its own thread unless `on_this_thread` is set. A test may pass a running loop as `borrowed`."""
        self.on_this_thread = on_this_thread
        self._loop = borrowed
        self._is_borrowed = borrowed is not None
        self._starting = threading.Lock()
        self._stopping = False

    def get(self) -> "asyncio.AbstractEventLoop":
        import asyncio

        with self._starting:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                if self.on_this_thread:
                    asyncio.set_event_loop(self._loop)
                else:
                    spawn("event loop", self._serve, self._loop)
            return self._loop

    def _serve(self, loop: "asyncio.AbstractEventLoop") -> None:
        while not self._stopping:  # a handler may stop the loop, which later runs still need
            loop.run_forever()
        loop.close()

    def wait_for(self, awaitable: Awaitable[Any]) -> None:
        """Runs an awaitable on the loop, blocks until it ends, and raises whatever it raised."""
        import asyncio

        async def guarded() -> BaseException | None:
            try:
                await awaitable
            except BaseException as error:  # SystemExit would end the event loop
                return error
            return None

        if self.on_this_thread:
            error = self.get().run_until_complete(guarded())
        else:
            error = asyncio.run_coroutine_threadsafe(guarded(), self.get()).result()
        if error:
            raise error

    def stop(self) -> None:
        if self._loop and not self._is_borrowed:
            self._loop.call_soon_threadsafe(self._stop, self._loop)

    def _stop(self, loop: "asyncio.AbstractEventLoop") -> None:
        self._stopping = True
        loop.stop()
