"""What commands share: loading the app, finding a job, reaching the broker and printing."""

import contextlib
import os
import queue
import shutil
import socket
import sys
import textwrap
import time
from argparse import Namespace
from collections.abc import Iterable, Iterator

import msgspec

from actors import App
from actors.broker.addresses import Address
from actors.broker.confirms import Receipt
from actors.broker.connection import Connection
from actors.broker.connector import TIMEOUT
from actors.broker.failures import BLOCKED
from actors.broker.messages import MARKER, Message, new_id
from actors.broker.publisher import publisher_for
from actors.broker.topology import Binding, Exchange, Queue, Route
from actors.errors import BrokerUnavailable, UsageError
from actors.protocol.specs import AppSpec, JobSpec
from supervisor.config import find_job
from supervisor.processes import loading
from supervisor.view.text import safe


class Alarm(BrokerUnavailable):
    """The broker had a memory or disk alarm before the command touched anything."""


def load(arguments: Namespace, *, offline: bool = False) -> tuple[App, AppSpec]:
    """Loads the app.

    If that fails, the error suggests naming older code, except to an `offline` command, which is about this very code.
    """
    with contextlib.redirect_stdout(sys.stderr):  # what the app prints as it loads must not spoil --json
        try:
            return loading.load(arguments.app)
        except loading.BadApp as error:
            if offline:
                raise
            raise UsageError(f"{error} (To reach supervisors that run older code, name that code as APP.)") from None


def job_of_kind(name: str, app: AppSpec, *kinds: str, besides: Iterable[str] = ()) -> JobSpec:
    job = find_job(name, app, besides)
    if job.kind not in kinds:
        raise UsageError(f"{job.name} is a {job.kind}, and this command takes a {' or '.join(kinds)}.")
    return job


def connect(app: App) -> Connection:
    return publisher_for(app.settings).connector.connection()


@contextlib.contextmanager
def connect_to(*addresses: Address) -> Iterator[Connection]:
    """A connection apart from the process's usual one, to the first of these nodes that answers."""
    name, errors = f"perennial command on {socket.gethostname()}, pid {os.getpid()}", list[BrokerUnavailable]()
    for address in addresses:
        try:
            connection = Connection(address, name, TIMEOUT, lambda: None)
        except BrokerUnavailable as error:
            errors.append(error)
            continue
        with contextlib.closing(connection):
            yield connection
        return
    raise type(errors[0])("; ".join(map(str, errors)))


@contextlib.contextmanager
def scratch_queue(connection: Connection, app: App) -> Iterator[Route]:
    """A queue that is named like a task's, so that the same policies fall on it. No job has a comma in its name."""
    task = app.topology.task(f",trial-{new_id()[:12]}")
    arguments = (
        ("x-queue-type", "quorum"),
        ("x-delivery-limit", 1_000_000_000),
        ("x-overflow", "reject-publish"),
        ("x-dead-letter-exchange", task.queue),  # there is none, so what it drops reaches no policy's exchange
        ("x-expires", 120_000),  # in case we are killed
    )
    needs = (*nowhere(app).needs, Queue(task.queue, arguments), Binding(task.queue, task.exchange, task.key))
    connection.prepare(route := task._replace(needs=needs), fatal=False)
    try:
        yield route
    finally:
        with contextlib.suppress(BrokerUnavailable):
            connection.delete(route.queue)


def nowhere(app: App) -> Route:
    """A route whose messages the broker confirms and throws away."""
    dead = app.topology.dead
    exchange = tuple(need for need in dead.needs if isinstance(need, Exchange) and need.name == dead.exchange)
    return Route(dead.exchange, "", exchange, mandatory=False)


def refuse_during_alarm(connection: Connection, app: App) -> None:
    """The broker tells of an alarm only when we publish, so this publishes two messages that lead nowhere.

    The first may slip through, but the second is confirmed only if the connection is still being read.
    """
    receipts, deadline = queue.SimpleQueue[Receipt](), time.monotonic() + TIMEOUT
    for number in (1, 2):
        connection.publish([(nowhere(app), Message(b"", MARKER))], receipts.put)
        while receipts.qsize() < number:
            if connection.blocked:
                raise Alarm(f"{BLOCKED}. Nothing was touched. Try again once it has passed")
            if time.monotonic() > deadline:
                connection.fail("no answer in time")
            if connection.problem:
                raise connection.lost()
            time.sleep(0.002)


def print_json(value: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(value)).decode())


def answer(arguments: Namespace, as_json: object, as_text: str) -> None:
    if arguments.json:
        print_json(as_json)
    else:
        print(safe(as_text))


def print_wrapped(text: str, *, first: str = "", indent: int = 2) -> None:
    """Fits a paragraph to the terminal, without breaking a name or a command's option."""
    width = max(40, min(120, shutil.get_terminal_size().columns) - 1)
    wrapper = textwrap.TextWrapper(width, first, " " * indent, break_long_words=False, break_on_hyphens=False)
    print(wrapper.fill(safe(text)))


def note(text: str) -> None:
    print(safe(text), file=sys.stderr)
