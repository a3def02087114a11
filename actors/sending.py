"""Turns a call of `send` or `publish` into messages, and passes them to the broker or the store."""

import contextlib
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, ParamSpec, TypeVar, Unpack

from msgspec import Struct
from msgspec.structs import replace

from actors import broker, client
from actors.arguments import Payload
from actors.definitions import AppDefinition, Job, StoreAccess, TaskDefinition, in_thread
from actors.durations import LONGEST, Duration, seconds
from actors.errors import BadArguments, BrokerRefused, BrokerUnavailable, QueueFull, StoreUnavailable, UsageError
from actors.lazy import to_thread
from actors.lifecycle import IS_FOR_A_COMMAND
from actors.masking import with_names
from actors.messages.envelope import Envelope, Message, new_ids
from actors.messages.headers import check_headers
from actors.messages.topology import EVENTS, Route
from actors.options import ScheduleName, ScheduleOptions
from actors.run import RUN
from actors.settings import Settings
from actors.store.errors import InDoubt
from actors.telemetry.sdks import OPENTELEMETRY, SENTRY
from actors.telemetry.sends import traced_send

if TYPE_CHECKING:
    from actors.store.status import RunStatus

P = ParamSpec("P")
T = TypeVar("T")
MOST_AWAITED = 100_000


class ToBroker(Struct, frozen=True):
    """The usual `Destination`: the real broker and store. Pika and the store's driver are imported at first use."""

    settings: Settings

    def now(self) -> float:
        return time.time()

    def wait(self, task: TaskDefinition[Any, Any], id: str, limit: float) -> "RunStatus[Any]":
        """Waits until the run has ended, for at most `limit` seconds."""
        return client.tracking.wait(_own_store(task.app).waits, task, id, limit)

    async def wait_async(self, task: TaskDefinition[Any, Any], id: str, limit: float) -> "RunStatus[Any]":
        return await client.tracking.wait_async(_own_store(task.app).waits, task, id, limit)

    def send(self, messages: Iterable[tuple[Route, Message]]) -> None:
        broker.publisher.publisher_for(self.settings).send(messages)

    async def send_async(self, outgoing: tuple[Route, Message]) -> None:
        await broker.publisher.publisher_for(self.settings).send_async(outgoing)

    def add_run(self, task: TaskDefinition[Any, Any], run: "client.runs.NewRun") -> None:
        client.gathering.add(task, run)

    async def add_run_async(self, task: TaskDefinition[Any, Any], run: "client.runs.NewRun") -> None:
        await client.gathering.add_async(task, run)

    def trigger(self, loop: Job[Any, Any]) -> None:
        connection = broker.publisher.publisher_for(self.settings).connector.connection()
        broker.notifying.trigger(connection, loop.app.topology, loop.name)

    def after_send(self) -> None:
        """Called after each send. It does nothing here, but in `Sandbox(eager=True)` it runs what was sent."""

    async def after_send_async(self) -> None:
        """Like `after_send`, for an async send."""

    def store(self, app: AppDefinition) -> StoreAccess:
        return _own_store(app)


def _own_store(app: AppDefinition) -> "client.access.Client":
    return client.access.client_for(app.settings, app.name)


class When(NamedTuple):
    """A time, given either as a timestamp (`at`) or as a number of seconds from some start (`wait`)."""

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
    """What `later`, `expires`, `within` and `after` have set for a send."""

    later: When | None = None
    expires: When | None = None
    db: object = None  # the user's connection, in whose transaction the send is written
    after: "client.runs.After | None" = None
    headers: dict[str, str] | None = None  # added to those of the `on_send` hooks

    @staticmethod
    def of(task: TaskDefinition[Any, Any]) -> "SendOptions":
        """The options of a plain `send` of this task."""
        expires = When(wait=task.lifetime) if task.lifetime else None
        return SendOptions(expires=expires, headers=with_names(None, task.secret))


def checked_connection(db: object) -> object:
    client.transactions.check(db)
    return db


class Send:
    """One call of `send`, `send_many` or `publish`. Every task and event leaves through this class."""

    def __init__(
        self,
        app: AppDefinition,
        route: Route,
        task: TaskDefinition[Any, Any] | None,
        payloads: list[Payload],
        options: SendOptions,
    ) -> None:
        self._app = app
        self._route = route
        self._task = task
        self._payloads = payloads
        self._options = options
        self.ids = new_ids(len(payloads))
        self._now = app.destination.now()
        due = options.later.counted_from(self._now) if options.later else 0
        self._due = due if due > self._now else 0
        self._expires = options.expires.counted_from(self._due or self._now) if options.expires else 0
        if self._due > self._expires > 0:
            raise UsageError("The task would expire before it is due. Give expires() a later time, or a duration.")
        self._method = "send" if task else "publish"

    def perform(self) -> list[str]:
        """Sends the messages, and returns their ids."""
        with self._traced_headers() as headers:
            if self._options.db is None and self._app.framework:
                self._app.framework.write(lambda db: self._write(db, headers))
            else:
                self._write(self._options.db, headers)
        self._app.destination.after_send()
        return self.ids

    def _write(self, db: object, headers: dict[str, str] | None) -> None:
        """Publishes to the broker, or writes to the store if the task is tracked or `db` is a user's connection."""
        if db is None and not (self._task and self._task.is_tracked):
            self._to_broker(headers)
            return
        try:
            if db is None and self._task and self._is_single:
                self._app.destination.add_run(self._task, self._one_run(self._task, headers))
            else:
                self._to_store(headers).perform(db, self._method)
        except InDoubt as cause:
            raise self._in_doubt(cause) from None

    @property
    def _is_single(self) -> bool:
        """Whether this is one message that waits for no other, and so can be written together with other sends."""
        return len(self.ids) == 1 and not self._options.after

    def _one_run(self, task: TaskDefinition[Any, Any], headers: dict[str, str] | None) -> "client.runs.NewRun":
        return client.writing.new_run(task, next(self._envelopes(headers)), self._lifetime)

    def _in_doubt(self, cause: InDoubt) -> StoreUnavailable:
        which = f"the id {self.ids[0]}" if len(self.ids) == 1 else "the ids in this error's `ids`"
        error = StoreUnavailable(f"{str(cause).rstrip('.')}. The send may have been stored, with {which}")
        error.ids = self.ids
        return error

    async def perform_async(self) -> list[str]:
        """The async form of `perform`."""
        db = self._options.db
        if db is None and (self._app.framework or not self._is_single):
            return await in_thread(self._app, self.perform)
        with self._traced_headers() as headers:
            if db is None:
                await self._write_one_async(headers)
            else:
                await self._to_store(headers).perform_async(db, self._method)
        await self._app.destination.after_send_async()
        return self.ids

    async def _write_one_async(self, headers: dict[str, str] | None) -> None:
        """Like `_write`, for one message. A thread for each send would be slow if many coroutines send at once."""
        if self._task and self._task.is_tracked:
            try:
                await self._app.destination.add_run_async(self._task, self._one_run(self._task, headers))
            except InDoubt as cause:
                raise self._in_doubt(cause) from None
            return
        try:
            await self._app.destination.send_async(next(self._outgoing(headers)))
        except BrokerUnavailable as error:
            if not self._may_use_outbox_after(error):
                raise
            await self._to_outbox(headers, error).perform_async(None, self._method)

    def _traced_headers(self) -> contextlib.AbstractContextManager[dict[str, str] | None]:
        """A context manager that yields the messages' headers. It opens a span for the send if tracing is set up."""
        headers = headers_for_a_send(self._app)
        if self._options.headers:
            headers = (headers or {}) | self._options.headers
        if (OPENTELEMETRY in sys.modules or SENTRY in sys.modules) and self.ids:
            return traced_send(self._route.key, self.ids, headers, delayed=bool(self._due))
        return contextlib.nullcontext(headers)

    def _envelopes(self, headers: dict[str, str] | None) -> Iterator[Envelope]:
        due = self._due
        sent = int(self._now)
        for (body, types), id in zip(self._payloads, self.ids, strict=True):
            envelope = Envelope(body, id, sent, due=due, wait=due and due - self._now)
            envelope.types = types
            envelope.headers = headers
            envelope.expires = self._expires
            yield envelope

    @property
    def _lifetime(self) -> float | None:
        expires = self._options.expires
        return expires.wait if expires and expires.at is None else None

    def _to_store(self, headers: dict[str, str] | None) -> "client.writing.Write[Any]":
        envelopes = list(self._envelopes(headers))
        return client.writing.sending(
            self._app, self._route, self._task, envelopes, self._options.after, self._lifetime
        )

    def _outgoing(self, headers: dict[str, str] | None) -> Iterator[tuple[Route, Message]]:
        route = self._route
        first_hop = self._app.topology.after(self._due - self._now, route) if self._due else route
        is_event = route.exchange == EVENTS
        return ((first_hop, each.pack(is_event=is_event)) for each in self._envelopes(headers))

    def _to_broker(self, headers: dict[str, str] | None) -> None:
        try:
            self._app.destination.send(self._outgoing(headers))
        except BrokerUnavailable as error:
            if not self._may_use_outbox_after(error):
                raise
            self._to_outbox(headers, error).perform(None, self._method)

    def _may_use_outbox_after(self, error: BrokerUnavailable) -> bool:
        """Tracked runs go on while the broker is down. So that they do not fail, their sends wait in the outbox."""
        run = RUN.get()
        return not isinstance(error, BrokerRefused | QueueFull) and bool(run and run.is_from_store_of(self._app))

    def _to_outbox(self, headers: dict[str, str] | None, error: BrokerUnavailable) -> "client.writing.Write[None]":
        unconfirmed = list(self._envelopes(headers))[error.confirmed :]
        return client.writing.keeping_unconfirmed(self._app, self._route, unconfirmed)


def headers_for_a_send(app: AppDefinition) -> dict[str, str] | None:
    """Calls the `on_send` hooks, and returns the headers that a send from here should carry."""
    headers: dict[str, str] = {}
    for hook in app.send_hooks:
        if (more := hook()) is not None:
            headers |= check_headers(more, headers, getattr(hook, "__name__", "on_send"))
    run = RUN.get() if app.scope and app.scope not in headers else None
    if run and app.scope in run.headers:  # a message sent during a run inherits that run's scope (tenant)
        headers |= check_headers({app.scope: run.headers[app.scope]}, headers, "the run's scope")
    return headers or None


class Sender(Generic[P]):
    """Sends a task with given options. `later`, `expires`, `within` and `after` can be chained in any order."""

    def __init__(self, task: TaskDefinition[P, Any], options: SendOptions) -> None:
        self._task = task
        self._options = options

    def later(self, when: Duration | datetime) -> "Sender[P]":
        """Returns a sender that delays the task. `when` is a duration from the send, or an aware datetime."""
        return Sender(self._task, replace(self._options, later=When.read(when, "later", least=0)))

    def expires(self, when: Duration | datetime) -> "Sender[P]":
        """Returns a sender whose tasks are dropped if they have not started by `when`.

        `when` is a duration from the time at which the task is due, or an aware datetime.
        """
        return Sender(self._task, replace(self._options, expires=When.read(when, "expires", least=0.001)))

    def within(self, db: object) -> "Sender[P]":
        """Returns a sender that writes tasks in the open transaction on `db`. They run only if it commits."""
        return Sender(self._task, replace(self._options, db=checked_connection(db)))

    def after(self, ids: Iterable[str], *, always: bool = False) -> "Sender[P]":
        """Returns a sender whose tasks wait for these tracked runs to succeed or, with `always`, to end in any way."""
        self._task.require_tracking("after()")
        if not isinstance(ids, Iterable):
            raise UsageError(f"after() takes a list of the ids that send() returned, and got {ids!r:.60}.")
        earlier = self._options.after or client.runs.After((), always)
        if earlier.always != always:
            raise UsageError("after() was given twice, once with always=True. Give both the same.")
        given = map(client.tracking.clean_id, [ids] if isinstance(ids, str) else ids)
        awaited = tuple(dict.fromkeys([*earlier.ids, *given]))
        if len(awaited) > MOST_AWAITED:
            raise UsageError(f"after() takes up to {MOST_AWAITED:,} ids. Join them in stages.")
        return Sender(self._task, replace(self._options, after=client.runs.After(awaited, always)))

    def _with_headers(self, headers: dict[str, str]) -> "Sender[P]":
        return Sender(self._task, replace(self._options, headers=with_names(headers, self._task.secret)))

    def send(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        return self._send([self._task.signature.encode(args, kwargs)]).perform()[0]

    async def send_async(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        return (await self._send([self._task.signature.encode(args, kwargs)]).perform_async())[0]

    def send_many(self, each: Iterable[Mapping[str, Any]]) -> list[str]:
        return self._send(self._encode_all(each)).perform()

    async def send_many_async(self, each: Iterable[Mapping[str, Any]]) -> list[str]:
        return await self._send(await to_thread(self._encode_all, each)).perform_async()

    def send_encoded(self, payloads: list[Payload]) -> list[str]:
        return self._send(payloads).perform()

    def _encode_all(self, each: Iterable[Mapping[str, Any]]) -> list[Payload]:
        payloads = []
        for index, given in enumerate(each):
            try:
                if not isinstance(given, Mapping):
                    raise BadArguments(f"{given!r:.60} is not a mapping of arguments by name.")
                payloads.append(self._task.signature.encode((), given))
            except BadArguments as error:
                raise BadArguments(f"Nothing was sent, because of item {index}: {error}") from None
        return payloads

    def _send(self, payloads: list[Payload]) -> Send:
        return Send(self._task.app, self._task.route, self._task, payloads, self._options)

    def schedule(self, name: ScheduleName, **options: Unpack[ScheduleOptions]) -> None:
        """Creates or updates a schedule. Repeating the call with the same values does not move its next run."""
        self._change_schedule(self._scheduling(name, options), "schedule")

    async def schedule_async(self, name: ScheduleName, **options: Unpack[ScheduleOptions]) -> None:
        if self._options.db is None:
            return await in_thread(self._task.app, lambda: self.schedule(name, **options))
        return await self._scheduling(name, options).perform_async(self._options.db, "schedule")

    def unschedule(self, name: ScheduleName) -> bool:
        """Removes a schedule, and returns whether it existed. A run that is under way finishes."""
        return bool(self._change_schedule(self._unscheduling(name), "unschedule"))

    async def unschedule_async(self, name: ScheduleName) -> bool:
        if self._options.db is None:
            return await in_thread(self._task.app, lambda: self.unschedule(name))
        return await self._unscheduling(name).perform_async(self._options.db, "unschedule")

    def signal(self, id: str, name: str, value: object = None) -> bool:
        """Stores a signal for a run. See `Task.signal`."""
        is_new = bool(self._change(self._signalling(id, name, value), "signal"))
        self._task.app.destination.after_send()
        return is_new

    async def signal_async(self, id: str, name: str, value: object = None) -> bool:
        if self._options.db is None:
            return await in_thread(self._task.app, lambda: self.signal(id, name, value))
        is_new = await self._signalling(id, name, value).perform_async(self._options.db, "signal")
        await self._task.app.destination.after_send_async()
        return is_new

    def _signalling(self, id: str, name: str, value: object) -> "client.writing.Write[bool]":
        self._task.require_tracking("signal()")
        self._refuse_options("A signal")
        return client.signals.signalling(self._task, id, name, value)

    def _refuse_options(self, what: str) -> None:
        if replace(self._options, db=None) != SendOptions.of(self._task):
            raise UsageError(f"{what} can go within() a transaction, but takes no other option of a send.")

    def _change_schedule(self, write: "client.writing.Write[T]", method: str) -> T | None:
        return None if IS_FOR_A_COMMAND.get() else self._change(write, method)

    def _change(self, write: "client.writing.Write[T]", method: str) -> T | None:
        if self._options.db is None and (framework := self._task.app.framework):
            return framework.change_schedule(lambda db: write.perform(db, method))
        return write.perform(self._options.db, method)

    def _scheduling(self, name: ScheduleName, options: Mapping[str, Any]) -> "client.writing.Write[None]":
        self._task.require_tracking("schedule()")
        self._refuse_options("A schedule")
        headers = with_names(headers_for_a_send(self._task.app), self._task.secret)
        return client.writing.scheduling(self._task, name, options, headers)

    def _unscheduling(self, name: ScheduleName) -> "client.writing.Write[bool]":
        self._task.require_tracking("unschedule()")
        app = self._task.app
        return client.writing.unscheduling(self._task, name, headers_for_a_send(app) if app.scope else None)
