"""Checks whether it is safe to fork actors after importing the app, and cuts off sockets that they must not share."""

import contextlib
import fcntl
import gc
import os
import random
import signal
import socket
import stat
import sys
import threading
import time
from collections import Counter
from pathlib import Path

from actors import linux
from actors.process import python_private
from actors.protocol.pipe import wait_for
from supervisor.processes import loading

_TRIAL_LIMIT = 2.0


def open_descriptors() -> set[int]:
    """This process's descriptors, except devices and files in append mode, such as logs, which are safe to share."""
    found = set()
    for path in Path("/dev/fd").iterdir():
        with contextlib.suppress(OSError):
            descriptor = int(path.name)
            mode = os.fstat(descriptor).st_mode
            if not (stat.S_ISCHR(mode) or fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND):
                found.add(descriptor)
    return found


def find_problem(descriptors_before: set[int]) -> str:
    """Returns why forking is unsafe after the app's import, such as "starts a thread", or "" if it is safe.

    It may fork once, to see whether libraries restart their threads in the child.
    """
    if generator := _random_generator():
        return f"makes the random generator {generator}"
    if threads := _python_threads():
        # A thread is safe if its library restarts it after a fork. Sentry's are exempt from the trial fork, which would
        # miss their restart: Sentry starts each one only when it next needs it.
        sentry_threads = {origin for origin in threads if origin.startswith("sentry_sdk.")}
        if "sentry_sdk.worker" in sentry_threads:
            sys.modules["sentry_sdk"].flush()  # or every actor would send the import's events again
        if set(threads - _threads_after_a_trial_fork()) - sentry_threads:
            return "starts a thread"
    elif _native_threads():
        _threads_after_a_trial_fork()  # OpenBLAS ends its threads at a fork, and starts them again on demand
    deadline = time.monotonic() + 0.25  # the kernel lists a thread for a moment after it has ended
    while _native_threads():
        if time.monotonic() > deadline:
            return "starts a native thread, as OpenMP does"
        time.sleep(0.005)
    if open_descriptors() - descriptors_before:
        gc.collect()  # closes the files and sockets that are no longer referenced
    return "leaves a connection or file open" if open_descriptors() - descriptors_before else ""


def _random_generator() -> str:
    """Names a random generator that one of the user's modules keeps in a variable, or returns "".

    Every forked actor would draw the same numbers from it. Libraries' generators are left to those libraries.
    """
    kinds: tuple[type, ...] = (random.Random,)
    if numpy_random := sys.modules.get("numpy.random"):
        kinds += (numpy_random.Generator, numpy_random.RandomState)
    for module in loading.users_modules():
        for name, value in list(vars(module).items()):
            kind = type(value)  # `isinstance` would evaluate a lazy object, such as Django's
            if issubclass(kind, kinds) and not issubclass(kind, random.SystemRandom):
                return f"{module.__name__}.{name}"
    return ""


def _python_threads() -> Counter[str]:
    """Counts the other threads, by the module whose code they run."""
    others = (thread for thread in threading.enumerate() if thread is not threading.current_thread())
    return Counter(map(python_private.module_of, others))


def _native_threads() -> set[int]:
    pythons = {thread.native_id for thread in threading.enumerate()}
    return linux.thread_ids() - pythons - {threading.get_native_id()}  # a fork can leave our own `native_id` outdated


def _threads_after_a_trial_fork() -> Counter[str]:
    """Forks a child, and counts the threads that libraries start again in it, by module."""
    reader, writer = os.pipe()
    child = os.fork()
    if not child:
        try:
            os.write(writer, " ".join(_python_threads().elements()).encode())
        finally:
            os._exit(0)
    os.close(writer)
    # Wait only for a limited time. The child may hang on a lock that another thread held at the fork.
    answer = os.read(reader, 65536) if wait_for([reader], [], _TRIAL_LIMIT) else b""
    os.close(reader)
    with contextlib.suppress(ProcessLookupError, ChildProcessError):  # the app's SIGCHLD handler may have reaped it
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    return Counter(answer.decode().split())


def disconnect(descriptors: set[int]) -> None:
    """Makes each socket among these descriptors look closed by its peer, so that a connection pool reconnects."""
    closed, far_end = socket.socketpair()
    far_end.close()
    with closed:
        for descriptor in descriptors - {closed.fileno()}:
            with contextlib.suppress(OSError):
                if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                    os.dup2(closed.fileno(), descriptor, inheritable=False)
