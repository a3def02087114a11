"""Defines `App`, on which a service declares its jobs and hooks, and `Event`, which an app publishes."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar, Unpack, overload

from msgspec.structs import replace

from actors import arguments, scopes
from actors import options as check
from actors.arguments import Payload
from actors.arguments.custom import Registered, register
from actors.definitions import AppDefinition, Job
from actors.errors import BadArguments, UsageError, did_you_mean
from actors.hooks import ActorHooks, Only
from actors.jobs import DeadHook, Loop, SpareLine, Task
from actors.masking import with_names
from actors.options import Defaults, HookOptions, Limit, LoopOptions, SpareLineOptions, TaskOptions
from actors.protocol.specs import AppSpec
from actors.sending import Send, SendOptions, ToBroker, checked_connection
from actors.settings import Settings, checked_store, from_environment

P = ParamSpec("P")
R = TypeVar("R")
J = TypeVar("J", bound=Job[Any, Any])
Hook = TypeVar("Hook", bound=Callable[[], object])
SendHook = TypeVar("SendHook", bound=Callable[[], Mapping[str, str] | None])

# The names of the events that this process has declared. The `send` command looks them up.
EVENT_NAMES: set[str] = set()
MOST_JOBS = 5000
MOST_IN_A_GROUP = 1000  # each job takes an AMQP channel, and a connection has at most 2,047


@dataclass(frozen=True)
class Event:
    """An event that can be published and subscribed to. Only its name identifies it, also across services."""

    name: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", check.word(self.name, "an event", 100))
        EVENT_NAMES.add(self.name)


class App(AppDefinition):
    """A service. All supervisors that run an app of this name, on any host, share its work."""

    def __init__(
        self,
        name: str,
        *,
        broker: str | None = None,
        store: object = None,
        defaults: Defaults | None = None,
        scope: str | None = None,
        **unknown: None,
    ) -> None:
        for option in unknown:
            known = ("broker", "store", "defaults", "scope")
            raise UsageError(f"App has no option {option!r}. {did_you_mean(option, known)}")
        if not isinstance(broker, str | None):
            raise UsageError("App(broker=) must be text: one URL, or several with commas between.")
        super().__init__(
            check.word(name, "an app", 50),
            Settings(broker, None if store is None else checked_store(store)),
            check.defaults({} if defaults is None else defaults),
            scopes.header_name(scope),
        )
        self.destination = ToBroker(self.settings)
        self.start_hooks = ActorHooks("on_start")
        self.stop_hooks = ActorHooks("on_stop")
        self._subscribers: dict[str, list[Task[Any, Any]]] = {}
        self._event_route = functools.lru_cache(1000)(self.topology.event)
        self.limited: dict[str, list[str]] = {}  # the names of the jobs that share each limit, by the limit's name

    def __repr__(self) -> str:
        return f"App({self.name!r})"

    def loop(self, *wrong: None, **options: Unpack[LoopOptions]) -> Callable[[Callable[P, R]], Loop[P, R]]:
        """Declares a loop: a job that runs on a schedule, given by `every=`, `between=` or `cron=`."""
        check.refuse_unknown(options, LoopOptions, "A loop")
        if wrong:
            raise UsageError("A loop needs every=, between= or cron=, as in @app.loop(every='30s').")
        return lambda function: self._add(Loop(self, function, self._with_defaults(options, LoopOptions)))

    @overload
    def task(self, function: Callable[P, R], /, **options: Unpack[TaskOptions]) -> Task[P, R]: ...
    @overload
    def task(self, /, **options: Unpack[TaskOptions]) -> Callable[[Callable[P, R]], Task[P, R]]: ...
    def task(self, function: Any = None, /, **options: Unpack[TaskOptions]) -> Any:
        """Declares a task: a job that runs once for each `send`."""
        check.refuse_unknown(options, TaskOptions, "A task")
        if function is None:
            return lambda function: self.task(function, **options)
        return self._add(Task(self, function, self._with_defaults(options, TaskOptions)))

    def on(self, event: Event, /, **options: Unpack[TaskOptions]) -> Callable[[Callable[P, R]], Task[P, R]]:
        """Declares a subscriber: a task that runs each time that the event is published."""
        check.refuse_unknown(options, TaskOptions, "A subscriber")
        name = _name_of(event)

        def subscribe(function: Callable[P, R]) -> Task[P, R]:
            subscriber = self._add(Task(self, function, self._with_defaults(options, TaskOptions), name))
            self._subscribers.setdefault(name, []).append(subscriber)
            return subscriber

        return subscribe

    def spare_line(
        self, handler: Task[Any, Any], /, **options: Unpack[SpareLineOptions]
    ) -> Callable[[Callable[P, R]], SpareLine[P, R]]:
        """Declares a spare line: a safety net that scans your own table for work whose message was lost.

        The decorated function reads the table, and the task `handler` runs for each row. A row is skipped if the task
        has already run with that row's `once_per=` key.
        """
        check.refuse_unknown(options, SpareLineOptions, "A spare line, which follows its handler's retry policy,")
        return lambda function: self._add(
            SpareLine(self, function, self._with_defaults(options, SpareLineOptions), handler)
        )

    @overload
    def on_dead(self, function: Callable[P, R], /, **options: Unpack[HookOptions]) -> DeadHook[P, R]: ...
    @overload
    def on_dead(self, /, **options: Unpack[HookOptions]) -> Callable[[Callable[P, R]], DeadHook[P, R]]: ...
    def on_dead(self, function: Any = None, /, **options: Unpack[HookOptions]) -> Any:
        """Declares a job that is called with each dead letter."""
        check.refuse_unknown(options, HookOptions, "on_dead")
        if function is None:
            return lambda function: self.on_dead(function, **options)
        hook = self._add(DeadHook(self, function, self._with_defaults(options, HookOptions)))
        self.dead_hooks.append(hook.name)
        return hook

    @overload
    def on_start(self, function: Hook, *, only: Only = None) -> Hook: ...
    @overload
    def on_start(self, *, only: Only = None) -> Callable[[Hook], Hook]: ...
    def on_start(self, function: Any = None, *, only: Only = None) -> Any:
        """Declares a hook that each actor calls before its first run. `only` limits it to some jobs or groups."""
        if function is None:
            return lambda function: self.on_start(function, only=only)
        self.start_hooks.add(function, only)
        return function

    @overload
    def on_stop(self, function: Hook, *, only: Only = None) -> Hook: ...
    @overload
    def on_stop(self, *, only: Only = None) -> Callable[[Hook], Hook]: ...
    def on_stop(self, function: Any = None, *, only: Only = None) -> Any:
        """Declares a hook that each actor calls after its last run. `only` limits it to some jobs or groups."""
        if function is None:
            return lambda function: self.on_stop(function, only=only)
        self.stop_hooks.add(function, only)
        return function

    def on_send(self, function: SendHook) -> SendHook:
        """Declares a hook that is called at each send and publish, and returns headers to add to the message."""
        if not callable(function) or inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
            raise UsageError("@app.on_send takes a plain `def` that returns a dict of text. It serves async sends too.")
        self.send_hooks.append(function)
        return function

    def around(self, function: Callable[[], Iterator[object]]) -> Callable[[], Iterator[object]]:
        """Declares a hook that wraps every run. The handler is called at the hook's one `yield`."""
        if not inspect.isgeneratorfunction(generator := inspect.unwrap(function)):
            raise UsageError("@app.around takes a plain `def` with one `yield`. It wraps async handlers too.")
        already: Any = function
        self.around_hooks.append(contextlib.contextmanager(function) if generator is function else already)
        return function

    def register_type(
        self,
        kind: type[R],
        /,
        *,
        to_json: Callable[[R], object],
        from_json: Callable[[Any], R],
        name: str | None = None,
    ) -> None:
        """Lets you pass instances of your own class as arguments, converted by `to_json` and `from_json`.

        Messages identify the class by `name`, which defaults to the class's name.
        """
        name = check.name(getattr(kind, "__name__", "type") if name is None else name, "name")
        register(self.registered_types, kind, Registered(name, to_json, from_json))

    def _with_defaults(self, options: Mapping[str, Any], known: type) -> Mapping[str, Any]:
        return check.with_defaults(options, self.defaults, known)

    def _add(self, job: J) -> J:
        """Registers a job, after checking its name, group and limit against those of the other jobs."""
        if existing := self.jobs.get(job.name):
            code = getattr(inspect.unwrap(existing.function), "__code__", None)
            place = f" The first is at {code.co_filename}:{code.co_firstlineno}." if code else ""
            raise UsageError(f"Two jobs are named {job.name!r}.{place} Rename one, or give it name=.")
        in_group = [other for other in self.jobs.values() if other.group == job.group] if job.group else []
        if in_group and isinstance(in_group[0], Loop) != isinstance(job, Loop):
            raise UsageError(
                f"{job.name} and {in_group[0].name} are both in the group {job.group!r}, and loops share a group only"
                " with loops. Give one of them another."
            )
        if len(self.jobs) >= MOST_JOBS or len(in_group) >= MOST_IN_A_GROUP:
            raise UsageError(f"An app has at most {MOST_JOBS:,} jobs, and a group {MOST_IN_A_GROUP:,}. Split it.")
        if isinstance(job, Task) and job.limit:
            self._share_limit(job.name, job.limit)
        self.jobs[job.name] = job
        self.task_count += isinstance(job, Task)
        return job

    def _share_limit(self, job: str, limit: Limit) -> None:
        """Records that the job uses this limit. All limits of one name must have the same options."""
        sharers = self.limited.setdefault(limit.name, [])
        first: Any = self.jobs[sharers[0]] if sharers else None
        if first and first.limit.terms != limit.terms:
            raise UsageError(
                f"Two limits are named {limit.name!r}: {first.name} has {first.limit.terms}, and {job} has"
                f" {limit.terms}. Give both jobs one Limit, or rename one."
            )
        sharers.append(job)

    def publish(self, event: Event, /, **fields: Any) -> str:
        """Sends an event to each subscriber in every service. Returns its id once the broker has confirmed it."""
        return Publisher(self, SendOptions()).publish(event, **fields)

    async def publish_async(self, event: Event, /, **fields: Any) -> str:
        return await Publisher(self, SendOptions()).publish_async(event, **fields)

    def within(self, db: object) -> "Publisher":
        """Returns a publisher that writes events in the open transaction on `db`. They go out only if it commits."""
        return Publisher(self, SendOptions(db=checked_connection(db)))

    def _encode(self, event: Event, fields: dict[str, Any]) -> Payload:
        """Encodes an event's fields. Raises `BadArguments` if a subscriber in this app would get different values."""
        payload = arguments.encode(fields, self.registered_types)
        for subscriber in self.subscribers(_name_of(event)):
            try:
                decoded = subscriber.signature.decode(*payload)
            except BadArguments:
                continue  # the event will become a dead letter for this subscriber, and the others will still run
            subscriber.signature.check_same(fields, decoded)
        return payload

    def publish_encoded(
        self, event: Event, payloads: list[Payload], headers: dict[str, str] | None = None
    ) -> list[str]:
        """Publishes one event for each payload, and returns their ids. It does not check that subscribers take them."""
        return self._send(event, payloads, SendOptions(headers=headers)).perform()

    def _send(self, event: Event, payloads: list[Payload], options: SendOptions) -> Send:
        subscribers = self.subscribers(event.name)
        route = self._event_route(event.name, tuple(job.name for job in subscribers))
        for job in subscribers:
            if job.secret:
                options = replace(options, headers=with_names(options.headers, job.secret))
        return Send(self, route, None, payloads, options)

    def subscribers(self, event: str) -> list[Task[Any, Any]]:
        return self._subscribers.get(event, [])

    def spec(self) -> AppSpec:
        """Describes the app for a supervisor, and makes the checks that must wait until every module is imported."""
        if self.adoption:
            self.adoption.declare_jobs()
        if not self.jobs:
            raise UsageError(f"{self!r} has no job. Add one, such as @app.loop(every='30s'), or import its modules.")
        for job in self.jobs.values():
            if isinstance(job, Task):
                _ = job.signature.decoder, job.is_tracked and job.results
        self.start_hooks.check_names(self.jobs.values())
        self.stop_hooks.check_names(self.jobs.values())
        jobs = [job.spec() for job in self.jobs.values()]
        broker = self.settings.app_broker
        store = self.settings.app_store
        return AppSpec(name=self.name, broker=broker, store=store, jobs=jobs, environment=from_environment())


class Publisher:
    """Publishes an app's events with given send options. `App.within` returns one."""

    def __init__(self, app: App, options: SendOptions) -> None:
        self._app = app
        self._options = options

    def publish(self, event: Event, /, **fields: Any) -> str:
        return self._app._send(event, [self._app._encode(event, fields)], self._options).perform()[0]

    async def publish_async(self, event: Event, /, **fields: Any) -> str:
        return (await self._app._send(event, [self._app._encode(event, fields)], self._options).perform_async())[0]


def _name_of(event: object) -> str:
    if not isinstance(event, Event):
        raise UsageError(f"{event!r:.60} is not an event. Make one with Event('user.registered').")
    return event.name
