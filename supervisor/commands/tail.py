"""`tail`: follows the lifecycle feed of every host."""

import contextlib
import queue
from argparse import Namespace
from datetime import datetime

import msgspec

from actors.broker.connection import Connection
from actors.broker.publisher import publisher_for
from actors.formats import Unreadable
from actors.messages.envelope import Message
from actors.protocol.actor_messages import LogEntry
from supervisor.admin.broker import connect
from supervisor.admin.filters import words_among
from supervisor.commands import running_app
from supervisor.commands.output import note
from supervisor.config import find_job
from supervisor.fleet import feed
from supervisor.monitoring.logs import sentence
from supervisor.text import safe


def tail(arguments: Namespace) -> int:
    events = words_among(arguments.event, sorted(feed.EVENT_KINDS), "--event")
    app, spec = running_app.find(arguments)
    jobs = {find_job(name, spec).name for option in arguments.job for name in option.split(",")}
    host = arguments.host.strip().lower()
    id = arguments.id.strip().lower()

    def is_wanted(item: feed.Item) -> bool:
        is_ours = (not jobs or item.job in jobs) and (not events or item.event in events)
        return is_ours and host in ("", item.host.lower()) and item.id.lower().startswith(id)

    connect(app)  # a broker that is down at the start is an error

    def follow(connection: Connection) -> None:
        messages = queue.SimpleQueue[Message]()
        connection.listen(
            lambda message: messages.put(message) if messages.qsize() < 100_000 else None, app.topology.feed("#")
        )
        note(f"following {app.name} at {connection.address}")
        while not connection.problem:
            with contextlib.suppress(queue.Empty, Unreadable):
                item = feed.unpack(messages.get(timeout=0.5))
                if is_wanted(item):
                    print(msgspec.json.encode(item).decode() if arguments.json else _line(item), flush=True)
        note(f"{connection.problem}; events are missed until the broker is back")
        raise connection.lost()

    publisher_for(app.settings).connector.keep_connected(follow)
    return 0


def _line(item: feed.Item) -> str:
    when = datetime.fromtimestamp(item.at).astimezone().isoformat(timespec="milliseconds")
    run = f" id={item.id} attempt={item.attempt}" if item.id else ""
    return safe(
        f"{when} {item.host} [{item.job}] {sentence(LogEntry(item.event, text=item.text, duration=item.duration))}{run}"
    )
