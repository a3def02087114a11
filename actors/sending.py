"""From a call of `send` or `publish` to its messages, and where those go."""

import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, ParamSpec, Protocol

from msgspec import Struct
from msgspec.structs import replace

from actors.arguments import Payload
from actors.broker.headers import check_headers
from actors.broker.messages import Envelope, Message, new_id
from actors.broker.topology import EVENTS, Route
from actors.durations import LONGEST, Duration, seconds
from actors.errors import BadArguments, UsageError
from actors.settings import Settings
from actors.telemetry.sdks import OPENTELEMETRY, tracing_is_set_up

if TYPE_CHECKING:
    from actors.app import App
    from actors.jobs import Loop, Task

P = ParamSpec("P")


class Destination(Protocol):
    """Where an app's messages go: to the broker, or to a sandbox in a test."""

    def now(self) -> float: ...
    def send(self, messages: Iterable[tuple[Route, Message]]) -> None: ...
    def trigger(self, loop: "Loop[Any, Any]") -> None: ...


class ToBroker(Struct, frozen=True):
    """It imports pika only when it is first used."""

    settings: Settings

    def now(self) -> float:
        return time.time()

    def send(self, messages: Iterable[tuple[Route, Message]]) -> None:
        from actors.broker.publisher import publisher_for

        publisher_for(self.settings).send(messages)

    def trigger(self, loop: "Loop[Any, Any]") -> None:
        from actors.broker.publisher import publisher_for
        from actors.loops.trigger import trigger

        trigger(publisher_for(self.settings).connector.connection(), loop.app.topology, loop.name)


class When(NamedTuple):
    """A time, given as itself or as a wait."""

    at: float | None = None
    wait: float = 0

    @staticmethod
    def read(given: Duration | datetime, option: str, *, least: float) -> "When":
        if not isinstance(given, datetime):
            return When(wait=seconds(given, option, least=least))
        if given.utcoffset() is None:
            raise UsageError(f"{option}({given}) has no time zone. Give an aware datetime, such as datetime.now(UTC).")
        if given.timestamp() > time.time() + LONGEST:
            raise UsageError(f"{option}({given}) is more than ten years away. Give an earlier time.")
        return When(at=max(1, given.timestamp()))

    def counted_from(self, start: float) -> float:
        return start + self.wait if self.at is None else self.at


class SendOptions(Struct, frozen=True):
    later: When | None = None
    expires: When | None = None


def send_payloads(app: "App", route: Route, payloads: list[Payload], options: SendOptions) -> list[str]:
    """Every task and event leaves through here. Gives their ids."""
    ids, now = [new_id() for _ in payloads], app.destination.now()
    due = options.later.counted_from(now) if options.later else 0
    due = due if due > now else 0
    expires = options.expires.counted_from(due or now) if options.expires else 0
    if due > expires > 0:
        raise UsageError("The task would expire before it is due. Give expires() a later time, or a duration.")
    headers = _headers_for_a_send(app)
    first_hop, is_event = app.topology.after(due - now, route) if due else route, route.exchange == EVENTS

    def messages(headers: dict[str, str] | None) -> Iterator[tuple[Route, Message]]:
        for (body, types), id in zip(payloads, ids, strict=True):
            envelope = Envelope(body, id, int(now), due=due, wait=due and due - now)
            envelope.types, envelope.headers, envelope.expires = types, headers, expires
            yield first_hop, envelope.pack(is_event=is_event)

    if OPENTELEMETRY in sys.modules and ids and tracing_is_set_up():
        from actors.telemetry.tracing import sending

        with sending(route.key, ids, headers, delayed=bool(due)) as with_context:
            app.destination.send(messages(with_context))
    else:
        app.destination.send(messages(headers))
    return ids


def _headers_for_a_send(app: "App") -> dict[str, str] | None:
    headers: dict[str, str] = {}
    for hook in app.send_hooks:
        if (more := hook()) is not None:
            headers |= check_headers(more, headers, getattr(hook, "__name__", "on_send"))
    return headers or None


class Sender(Generic[P]):
    """Sends a task with options of its own. They chain in any order."""

    def __init__(self, task: "Task[P, Any]", options: SendOptions) -> None:
        self._task, self._options = task, options

    def later(self, when: Duration | datetime) -> "Sender[P]":
        """`when` is a duration from the send, or an aware datetime."""
        return Sender(self._task, replace(self._options, later=When.read(when, "later", least=0)))

    def expires(self, when: Duration | datetime) -> "Sender[P]":
        """`when` is a duration from the time at which the task is due, or an aware datetime."""
        return Sender(self._task, replace(self._options, expires=When.read(when, "expires", least=0.001)))

    def send(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        return self.send_encoded([self._task.signature.encode(args, kwargs)])[0]

    async def send_async(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        import asyncio

        return (await asyncio.to_thread(self.send_encoded, [self._task.signature.encode(args, kwargs)]))[0]

    def send_many(self, each: Iterable[Mapping[str, Any]]) -> list[str]:
        payloads = []
        for index, given in enumerate(each):
            try:
                if not isinstance(given, Mapping):
                    raise BadArguments(f"{given!r:.60} is not a mapping of arguments by name.")
                payloads.append(self._task.signature.encode((), given))
            except BadArguments as error:
                raise BadArguments(f"Nothing was sent, because of item {index}: {error}") from None
        return self.send_encoded(payloads)

    async def send_many_async(self, each: Iterable[Mapping[str, Any]]) -> list[str]:
        import asyncio

        return await asyncio.to_thread(self.send_many, each)

    def send_encoded(self, payloads: list[Payload]) -> list[str]:
        return send_payloads(self._task.app, self._task.route, payloads, self._options)
