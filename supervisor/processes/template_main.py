"""The template process: imports one version of the app, reports its jobs, and forks its actors."""

import contextlib
import os
import signal
import socket
import sys
import threading
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import msgspec
from setproctitle import setproctitle

from actors import App, linux, settings
from actors.actor import preload, run_actor
from actors.broker.connector import warm_up
from actors.errors import UsageError
from actors.messages.envelope import Envelope
from actors.process import buffers, python_private
from actors.process.log_forwarder import set_default_levels
from actors.protocol.actor_messages import ActorUpdate
from actors.protocol.pipe import Pipe, Wakeup, wait_for
from actors.protocol.specs import AppSpec, Assignment, Flags
from actors.telemetry.runs import preload as preload_telemetry
from supervisor.processes import fork_safety, launch, loading
from supervisor.processes.template_messages import ID_SIZE, IMPORT_FAILED, Exited, Failed, Forked, Loaded, Suspended

T = TypeVar("T")


def main(arguments: list[str]) -> None:
    """Runs the template process.

    The arguments are the app's file or module, three descriptors (the control pipe, the lifeline and the actor list),
    and optionally the app's name. The name is given if forking after the import is unsafe. The template then does not
    import the app, and each actor imports it for itself.
    """
    target, *numbers = arguments[:4]
    descriptors = list(map(int, numbers))
    known_as = arguments[4:]
    _tie_life_to(descriptors[1])
    _ignore_signals()
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    # The standard streams are reopened, since a forked template inherits the supervisor's.
    for descriptor, name, mode in (0, "stdin", "r"), (1, "stdout", "w"), (2, "stderr", "w"):
        stream = open(descriptor, mode, 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
        vars(sys).update({name: stream, f"__{name}__": stream})
    control = Pipe[None](socket.socket(fileno=descriptors[0]), None)
    app = None
    our_path = list(sys.path)
    if known_as:
        name = known_as[0]
    else:
        control.socket.setblocking(True)
        settings.use(_first_message(control.socket, Flags))
        control.socket.setblocking(False)
        before = fork_safety.open_descriptors()
        try:
            app, spec = loading.load_to_run(target)
        except UsageError as error:
            _tell(control, Failed(str(error), getattr(error, "files", [])))
            _exit(IMPORT_FAILED)
        _ignore_signals()  # again, since the import may have set handlers
        buffers.flush_before_forking()
        fork_problem = fork_safety.find_problem(before)
        name = app.name
        _tell(control, Loaded(spec, loading.source_files(), fork_problem, linux.peak_memory()))
        if fork_problem:
            _restart_without_the_app(target, name, descriptors)
        _preload(app, spec)
        python_private.skip_finalizers_at_exit()
    setproctitle(f"perennial {name} (template)")
    forking = _import_multiprocess(our_path)
    launch.keep_memory_shared()
    _serve(control, forking, descriptors[1], app, target, name)


def _ignore_signals() -> None:
    """Ignores stop signals, since the template exits only when its supervisor does.

    It uses handlers that do nothing, because programs that the app starts would inherit `SIG_IGN`.
    """
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)


def _tie_life_to(lifeline: int) -> None:
    """Has the kernel kill our process group when the supervisor's end of the lifeline closes."""
    linux.kill_on_hangup(lifeline, os.getpid())
    if wait_for([lifeline], [], 0):
        os._exit(1)  # the supervisor died before the kernel was watching the lifeline


def _restart_without_the_app(target: str, name: str, descriptors: list[int]) -> NoReturn:
    """Replaces this process with a template that has not imported the app.

    The app's path is resolved first, so that actors still load this version after a deploy has moved a symlink.
    """
    place, variable = loading.split_target(target)
    if loading.is_file(place):
        place = str(Path(place).expanduser().resolve())
    for descriptor in descriptors:
        os.set_inheritable(descriptor, True)
    sys.stdout.flush()
    os.execv(sys.executable, [*launch.command(f"{place}:{variable}" if variable else place, descriptors), name])


def _preload(app: App, spec: AppSpec) -> None:
    """Imports and computes here what every actor would need, so that they share the memory."""
    preload(spec.jobs)
    if any(job.is_async for job in app.jobs.values()):
        import asyncio  # noqa: F401
    if any(job.keyed for job in spec.jobs):
        with contextlib.suppress(UsageError, ImportError):
            __import__("psycopg" if app.settings.store().startswith("postgresql://") else "sqlite3")
    preload_telemetry()
    set_default_levels()  # this changes every logger, so do it before the fork to keep that memory shared
    warm_up(app.settings)
    msgspec.json.Decoder(Assignment), msgspec.json.Decoder(ActorUpdate)  # msgspec caches type details on the classes
    Envelope.unpack(Envelope(b"", "", 0, attempt=2).pack(), 0)


def _import_multiprocess(our_path: list[str]) -> Any:
    """Imports `multiprocess`, and returns its fork context.

    The import is slow, so it is done after the app has loaded, while the supervisor connects to the broker. It uses
    `our_path`, the `sys.path` from before the app, so that a file beside the app cannot shadow a module.
    """
    apps_path = sys.path
    sys.path = our_path
    import multiprocess.popen_fork

    sys.path = apps_path
    return multiprocess.get_context("fork")


def _serve(control: Pipe[None], forking: Any, lifeline: int, app: App | None, target: str, name: str) -> NoReturn:
    """Forks an actor at each request from the supervisor, and reports each actor's exit."""
    wakeup = Wakeup()
    children = dict[str, Any]()
    apps_handler = signal.signal(signal.SIGCHLD, lambda *_: None)
    has_threads = threading.active_count() > 1
    known = fork_safety.open_descriptors()
    signal.set_wakeup_fd(wakeup.writer.fileno(), warn_on_full_buffer=False)
    stdin = sys.stdin
    sys.stdin = None  # stops multiprocess from reopening stdin in each child. It is /dev/null already

    def become_actor(descriptors: list[int]) -> None:
        sys.stdin = stdin
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, apps_handler or signal.SIG_DFL)
        if has_threads:  # a thread, such as a metrics exporter, may have opened a socket that actors must not share
            fork_safety.disconnect(fork_safety.open_descriptors() - known - set(descriptors))
        control.socket.close()
        wakeup.close()
        os.close(lifeline)
        _become_actor(app, target, name, *descriptors)

    while True:
        readable = wait_for([control.fileno(), wakeup.fileno()], [], None)
        if wakeup.fileno() in readable:
            wakeup.take_signals()
            for id, child in list(children.items()):
                if child.exitcode is not None:
                    _tell(control, Exited(id, child.exitcode))
                    children.pop(id).close()
            if linux.collect_suspensions():
                _tell(control, Suspended())
        if control.fileno() in readable:
            request, descriptors, *_ = socket.recv_fds(control.socket, ID_SIZE, 6)
            if not request:
                _exit(0)
            child = forking.Process(target=become_actor, args=(descriptors,))
            python_private.start_keeping_atexit_functions(child)
            python_private.close_sentinel_pipes(child)
            children[request.decode()] = child
            for descriptor in descriptors:
                os.close(descriptor)
            _tell(control, Forked(request.decode(), child.pid))


def _become_actor(app: App | None, target: str, name: str, pipe: int, output: int, lifeline: int, *shared: int) -> None:
    os.setsid()
    _tie_life_to(lifeline)
    for descriptor in (pipe, lifeline, *shared):
        os.set_inheritable(descriptor, False)
    held = socket.socket(fileno=lifeline)
    # Close the lifeline in any child that a handler forks. The socket must close when this process dies, so that the
    # kernel kills the process group.
    os.register_at_fork(after_in_child=held.close)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    connection = socket.socket(fileno=pipe)
    assignment = _first_message(connection, Assignment)
    settings.use(assignment.flags)
    setproctitle(f"perennial {name}: {assignment.pool}")
    try:
        app = app or loading.load(target)[0]
    except UsageError as error:
        print(error)
        _exit(IMPORT_FAILED)
    run_actor(app, assignment, connection, *shared)


def _first_message(connection: socket.socket, kind: type[T]) -> T:
    """Reads and decodes the first message, one line. It reads no further, since a `Pipe` will read the rest."""
    line = b""
    while not line.endswith(b"\n") and (ahead := connection.recv(4096, socket.MSG_PEEK)):
        line += connection.recv(ahead.find(b"\n") + 1 or len(ahead))
    return msgspec.json.decode(line, type=kind)


def _tell(control: Pipe[None], message: object) -> None:
    control.send(message)
    while control.unsent:
        wait_for([], [control.fileno()], None)
        control.flush()


def _exit(status: int) -> NoReturn:
    sys.stdout.flush()
    os._exit(status)
