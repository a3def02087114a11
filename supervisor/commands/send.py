"""`send`: a task or an event from the command line, or many from JSON Lines."""

import sys
from argparse import Namespace
from collections.abc import Callable
from functools import partial

from actors import App, Event, Task, scopes
from actors import arguments as json_arguments
from actors.app import EVENT_NAMES
from actors.arguments import Payload
from actors.errors import BadArguments, BrokerUnavailable, PerennialError, QueueFull, UsageError
from supervisor.admin.access import Access
from supervisor.admin.errors import OtherStore
from supervisor.admin.filters import job_of_kind
from supervisor.commands.output import answer, note
from supervisor.commands.running_app import load
from supervisor.text import plural


def send(arguments: Namespace) -> int:
    app, spec = load(arguments)
    name = arguments.job.strip()
    events = {event.casefold(): event for event in EVENT_NAMES} | {event: event for event in EVENT_NAMES}
    event = None if name in app.jobs else events.get(name) or events.get(name.casefold())
    headers = _scope_header(app, arguments.scope)
    check: Callable[[bytes], object]
    deliver: Callable[[list[Payload]], list[str]]
    if event:
        check = json_arguments.parse
        deliver = partial(app.publish_encoded, Event(event), headers=headers)
    else:
        task = app.jobs[job_of_kind(name, spec, "task", "subscriber", besides=EVENT_NAMES).name]
        assert isinstance(task, Task)
        if task.is_tracked:
            try:
                with Access(app) as access:
                    access.check_same_store()
            except OtherStore as error:
                raise PerennialError(f"{error} Nothing was sent.") from None
        check = task.signature.decode
        deliver = task.sender._with_headers(headers).send_encoded
    bodies = _read(arguments.arguments, check)
    for subscriber in app.subscribers(event or ""):
        try:
            for body in bodies.values():
                subscriber.signature.decode(body)
        except BadArguments as error:
            note(f"This makes a dead letter of {subscriber.name}, though other subscribers may take it: {error}")
    try:
        ids = deliver([Payload(body) for body in bodies.values()])
    except BrokerUnavailable as error:
        if isinstance(error, QueueFull) and len(bodies) == 1:
            raise PerennialError(f"{error}.") from None
        sent = (
            f"Lines up to {list(bodies)[error.confirmed - 1]} were sent" if error.confirmed else "Nothing was confirmed"
        )
        doubt = "may have arrived" if isinstance(error, QueueFull) else "may still arrive"
        raise PerennialError(f"{error}. {sent}; of the rest, some {doubt}.") from None
    text = f"Sent {plural(len(ids), 'message')}." if arguments.arguments == "-" else ids[0]
    answer(arguments, {"sent": len(ids), "ids": ids}, text)
    return 0


def _scope_header(app: App, scope: str | None) -> dict[str, str]:
    if scope is None:
        return {}
    if not app.scope:
        raise UsageError(f"--scope is for an app that has App(scope=), and {app.name} has none. Nothing was sent.")
    return {app.scope: scopes.as_text(scope, "a scope")}


def _read(source: str, check: Callable[[bytes], object]) -> dict[int, bytes]:
    """Reads and checks the JSON in `source`, or on standard input if that is "-". Returns the bodies by line number.

    All lines are checked before any is sent, so that a corrected file can be sent again without duplicates.
    """
    chunks = iter(lambda: sys.stdin.buffer.readline(json_arguments.LARGEST + 3), b"")
    lines = (line for chunk in chunks for line in chunk.splitlines())
    bodies = {}
    for number, line in enumerate(lines if source == "-" else [source.encode(errors="surrogateescape")], 1):
        try:
            json_arguments.check_limits(line)
            body = line.decode("utf-8-sig").strip().encode()
            if body or source != "-":
                check(body)
                bodies[number] = body
        except (BadArguments, UnicodeError) as error:
            raise UsageError(_complaint(error, f"Line {number}: " if source == "-" else "")) from None
    return bodies


def _complaint(error: Exception, where: str) -> str:
    cause = "the input is not UTF-8 text. Save it as UTF-8" if isinstance(error, UnicodeError) else str(error)
    if not where and cause.startswith("the "):  # otherwise it begins with a job's name
        cause = f"T{cause[1:]}"
    return f"{where}{cause}{'' if cause.endswith(('.', '?')) else '.'} Nothing was sent."
