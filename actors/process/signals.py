"""Passes an actor's signals to its heartbeat thread, whatever the app does with them.

A signal is reported twice. The interpreter writes its number to the wake-up descriptor at once, even while the main
thread is in C code. But an event loop such as uvloop replaces that descriptor, so our handler reports the signal too.
If the app replaces our handler, we put ours back, and it calls the app's.
"""

import contextlib
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

_USUAL_HANDLERS: dict[int, Any] = {
    signal.SIGTERM: signal.SIG_DFL,
    signal.SIGINT: signal.default_int_handler,
    signal.SIGHUP: signal.SIG_DFL,
}
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_STOP_FROM_HANDLER = 255  # the byte that our handler writes, which is no signal's number
_CALL_SIGNAL = signal.SIGURG  # few programs use it, and it does nothing to a child that gets it

_main_thread_calls = deque[Callable[[], None]]()


def accept_main_thread_calls() -> None:
    """Installs the signal handler that `call_on_main_thread` needs. Call this first, on the main thread."""
    signal.signal(_CALL_SIGNAL, _make_main_thread_calls)


def call_on_main_thread(function: Callable[[], None]) -> None:
    """Calls the function on the main thread, even during a blocking call. What it raises is raised there."""
    _main_thread_calls.append(function)
    signal.pthread_kill(threading.main_thread().ident or 0, _CALL_SIGNAL)


def _make_main_thread_calls(*_: object) -> None:
    try:
        function = _main_thread_calls.popleft()
    except IndexError:
        return
    try:
        function()
    finally:
        _make_main_thread_calls()  # signals that arrive together call their handler only once


class Signals:
    """Handles SIGTERM, SIGINT and SIGHUP for an actor. Create it on the main thread."""

    def __init__(self, descriptor: int, on_stop: Callable[[], None]) -> None:
        """`on_stop` is called on the heartbeat thread, once for each SIGTERM or SIGINT."""
        self.is_handling = False  # one of our handlers is under way
        self.is_in_actor = True  # false in a forked child
        self._descriptor = descriptor
        self._on_stop = on_stop
        self._stops_from_interpreter = 0
        self._stops_from_handler = 0
        self._is_reclaiming = False
        self._forking = threading.local()
        signal.set_wakeup_fd(descriptor, warn_on_full_buffer=False)
        for number, usual in _USUAL_HANDLERS.items():
            signal.signal(number, _Handler(self, usual))
        accept_main_thread_calls()
        os.register_at_fork(before=self._block, after_in_parent=self._unblock, after_in_child=self._reset_in_child)

    def receive(self, numbers: Iterable[int]) -> None:
        """Handles the bytes that were read from the descriptor. The heartbeat thread calls this whenever it wakes."""
        before = self._stops
        for number in numbers:
            if number in _STOP_SIGNALS:
                self._stops_from_interpreter += 1
            elif number == _STOP_FROM_HANDLER:
                self._stops_from_handler += 1
        for _ in range(self._stops - before):
            self._on_stop()
        if not self._is_reclaiming and _replaced_handlers():
            self._is_reclaiming = True
            call_on_main_thread(self.reclaim)

    @property
    def _stops(self) -> int:
        """How many stop signals have come. One that both the interpreter and our handler reported counts once."""
        return max(self._stops_from_interpreter, self._stops_from_handler)

    def report_stop(self) -> None:
        with contextlib.suppress(BlockingIOError):  # the heartbeat thread has thousands of bytes to read already
            os.write(self._descriptor, bytes([_STOP_FROM_HANDLER]))

    def reclaim(self) -> None:
        """Puts our handler in front of each handler that the app has set. Only the main thread may call this."""
        self._is_reclaiming = False
        if self.is_in_actor:
            for number, handler in _replaced_handlers().items():
                signal.signal(number, _Handler(self, handler))

    # A forked child has our handlers and wake-up descriptor until `_reset_in_child` has run. A signal to the child in
    # that time would look like one to the actor, so these signals are blocked across the fork.

    def _block(self) -> None:
        self._forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _USUAL_HANDLERS)

    def _unblock(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._forking.mask)

    def _reset_in_child(self) -> None:
        if self.is_in_actor:  # a grandchild keeps whatever its own parent has set up
            self.is_in_actor = False
            _main_thread_calls.clear()
            signal.set_wakeup_fd(-1)
            for number in _USUAL_HANDLERS:
                if isinstance(handler := signal.getsignal(number), _Handler):
                    signal.signal(number, handler.replaced)
        self._unblock()


class _Handler:
    """Our handler for a signal. It reports a stop signal, and then calls the app's own handler, if there is one."""

    def __init__(self, signals: Signals, replaced: Any) -> None:
        self.replaced = signal.SIG_DFL if replaced is None else replaced  # None stands for a handler from C code
        self._signals = signals

    def __call__(self, number: int, frame: FrameType | None) -> None:
        signals = self._signals
        # The app's handler may itself call the handler that it replaced, which is an earlier one of ours.
        is_nested = signals.is_handling
        if number in _STOP_SIGNALS and signals.is_in_actor and not is_nested:
            signals.report_stop()
        if callable(self.replaced) and self.replaced is not signal.default_int_handler:
            signals.is_handling = True
            try:
                self.replaced(number, frame)
            finally:
                signals.is_handling = is_nested


def _replaced_handlers() -> dict[int, Any]:
    handlers = {number: signal.getsignal(number) for number in _USUAL_HANDLERS}
    return {number: handler for number, handler in handlers.items() if not isinstance(handler, _Handler)}
