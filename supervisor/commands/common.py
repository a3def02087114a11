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
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from rich.cells import cell_len, set_cell_size

from actors import App
from actors.broker.addresses import Address
from actors.broker.confirms import Receipt
from actors.broker.connection import Connection
from actors.broker.connector import TIMEOUT
from actors.broker.failures import BLOCKED
from actors.broker.messages import MARKER, Message, new_id
from actors.broker.publisher import publisher_for
from actors.broker.topology import Binding, Exchange, Queue, Route
from actors.errors import BrokerUnavailable, UsageError, did_you_mean
from actors.protocol.specs import AppSpec, JobSpec
from supervisor.config import find_job
from supervisor.fleet import app_file
from supervisor.processes import loading
from supervisor.terminal.table import row
from supervisor.text import safe

SHORTEST_PREFIX = 4  # of an id
_LEAST_ROOM = 30


class Alarm(BrokerUnavailable):
    """The broker had a memory or disk alarm before the command touched anything."""


def import_app(target: str) -> tuple[App, AppSpec]:
    with contextlib.redirect_stdout(sys.stderr):  # what the app prints as it loads must not spoil --json
        return loading.load(target)


def load(arguments: Namespace) -> tuple[App, AppSpec]:
    """For a command that needs the app's code. The others use `running_app.find`."""
    try:
        return import_app(arguments.app)
    except UsageError as error:
        if app_file.read(arguments.app.strip()):
            raise UsageError(f"{error} (`{arguments.command}` needs the app's code, and not only its name.)") from None
        raise


def job_of_kind(name: str, app: AppSpec, *kinds: str, besides: Iterable[str] = ()) -> JobSpec:
    job = find_job(name, app, besides)
    if job.kind not in kinds:
        wanted = " or ".join(filter(None, (", ".join(kinds[:-1]), kinds[-1])))
        raise UsageError(f"{job.name} is a {job.kind}, and this command takes a {wanted}.")
    return job


def words_among(options: Iterable[str], known: Sequence[str], flag: str) -> list[str]:
    """Reads an option that may be repeated, and that takes words with commas between."""
    words = [word.strip().lower().replace("canceled", "cancelled") for option in options for word in option.split(",")]
    for word in words:
        if word not in known:
            raise UsageError(f"{flag} cannot be {word!r:.60}. {did_you_mean(word, known)}")
    return words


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


def print_fitted(rows: Sequence[Sequence[object]]) -> None:
    """A table whose last column is a remark."""
    cells = [[safe(str(cell)) for cell in each] for each in rows]
    widths = [-max(map(cell_len, column)) for column in list(zip(*cells, strict=True))[:-1]]
    for *first, remark in cells:
        print_with_remark(str(row(first, widths, "  ")), remark)


def print_with_remark(head: str, remark: str) -> None:
    """On a terminal the remark is cut short at the edge, and gets a line of its own if little would be left."""
    room = 200
    if sys.stdout.isatty():
        width = max(40, shutil.get_terminal_size().columns)
        if (room := width - cell_len(head) - 2) < min(_LEAST_ROOM, cell_len(remark)):
            head, room = f"{head.rstrip()}\n", width - 2
    print(f"{head}  {remark if cell_len(remark) <= room else set_cell_size(remark, max(0, room - 1)) + '…'}".rstrip())


def note(text: str) -> None:
    print(safe(text), file=sys.stderr)
