"""Passes an actor's signals to its heartbeat thread, and keeps them apart from those of a handler's children."""

import os
import signal
import threading

_TAKEN = {signal.SIGTERM: signal.SIG_DFL, signal.SIGINT: signal.default_int_handler, signal.SIGHUP: signal.SIG_DFL}


def forward_to(descriptor: int) -> None:
    """Writes each signal's number to the descriptor. A forked child gets Python's usual handlers back."""
    forking, is_actor = threading.local(), True

    # A new child has our handlers and descriptor until its hook has run, so a signal that it got in that time would be
    # taken for the actor's. Blocking makes the signal wait.
    def block() -> None:
        forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _TAKEN)

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, forking.mask)

    def in_child() -> None:
        nonlocal is_actor
        if is_actor:  # a grandchild keeps whatever its own parent has set up
            is_actor = False
            signal.set_wakeup_fd(-1)
            for number, usual in _TAKEN.items():
                if signal.getsignal(number) is _do_nothing:
                    signal.signal(number, usual)  # type: ignore[arg-type]
        unblock()

    signal.set_wakeup_fd(descriptor, warn_on_full_buffer=False)
    for number in _TAKEN:
        signal.signal(number, _do_nothing)
    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=in_child)


def _do_nothing(*_: object) -> None:
    """Python writes to the descriptor only for a signal that has a handler."""
