"""Raises an exception in a plain handler that has timed out, so that it can clean up before it would be killed."""

import ctypes
import threading

from actors.process import blocking_calls, signals
from actors.run import Interrupt


class Interrupter:
    """Interrupts the handler on one worker thread. It does so only inside its `with` block, and only once per block."""

    def __init__(self, exception: type[BaseException] = Interrupt) -> None:
        self._exception = exception
        self.token = 0  # names the worker's current run
        self._lock = threading.Lock()
        self._thread = 0
        self._on_main_thread = False
        self._armed = self._fired = False

    def attach(self) -> None:
        """Binds this object to the calling thread, which must be the worker's.

        The main thread is interrupted by a signal, which also ends a blocking call. Other threads cannot take signals.
        """
        self._thread = threading.get_ident()
        self._on_main_thread = threading.current_thread() is threading.main_thread()
        if self._on_main_thread:
            signals.accept_main_thread_calls()

    def __enter__(self) -> None:
        self._fired = False
        self._armed = True

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._armed = False
        if self._fired and not self._on_main_thread:
            self._raise(None)  # cancels the exception, if it has not been raised yet

    def interrupt(self, token: int) -> None:
        """Raises the exception in the worker, if it is still in the run with this token. Any thread may call this."""
        with self._lock:
            if self._armed and not self._fired and token == self.token:
                self._fired = True
                if self._on_main_thread:
                    signals.call_on_main_thread(self._raise_if_fired)
                else:
                    self._raise(ctypes.py_object(self._exception))
                    blocking_calls.end(self._thread)

    def _raise(self, exception: object) -> None:
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._thread), exception)

    def _raise_if_fired(self) -> None:
        if self._armed and self._fired:
            self._armed = False
            raise self._exception
