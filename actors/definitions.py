"""The base classes of `App` and of the jobs, which hold their options, and the interfaces that sends go through.

`App` and `Task` add the methods that users call. The lower layers take these base classes as arguments, so that they
need not import `app.py` or `jobs.py`, which import them.
"""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, TypeVar

from actors import arguments, scopes
from actors import options as check
from actors.arguments.custom import Registry
from actors.arguments.results import Results
from actors.durations import seconds
from actors.errors import BadArguments, UsageError
from actors.key_fingerprint import key_fingerprint
from actors.lazy import to_thread
from actors.masking import Mask
from actors.messages.envelope import Message, short_id
from actors.messages.topology import Route, Topology
from actors.options import Debounce, Limit, key_function
from actors.protocol.specs import KEPT_AWAKE, JobSpec, Kind, Terms
from actors.retry import RetryPolicy
from actors.settings import Settings
from actors.store import keys
from actors.store.keys import KEEP_KEYS

if TYPE_CHECKING:
    from actors.connections.transaction import Transaction
    from actors.store.database import Database
    from actors.store.sql import PlainScript, Script
    from actors.store.status import RunStatus

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

MOST_CONCURRENCY = 2000


class AppDefinition:
    """The part of an app that its jobs, sends and runs depend on."""

    destination: "Destination"
    framework: "Framework | None" = None

    def __init__(self, name: str, settings: Settings, defaults: dict[str, Any], scope: str) -> None:
        self.name = name
        self.settings = settings
        self.defaults = defaults
        self.scope = scope  # the name of the header that identifies a tenant, or empty if the app has no `scope=`
        self.topology = Topology(name)
        self.jobs: dict[str, Job[Any, Any]] = {}
        self.task_count = 0  # tasks and subscribers
        self.registered_types: Registry = {}
        self.send_hooks: list[Callable[[], Mapping[str, str] | None]] = []
        self.around_hooks: list[Callable[[], contextlib.AbstractContextManager[object]]] = []
        self.dead_hooks: list[str] = []
        self.adoption: Adopted | None = None

    @property
    def warnings(self) -> list[str]:
        """Problems with the app's set-up that do not stop it, for `check`, `doctor` and the supervisor's log."""
        return [warning for part in (self.framework, self.adoption) if part for warning in part.warnings]


class Job(Generic[P, R]):
    """A handler, with the options that every kind of job takes."""

    kind: Kind
    function: Callable[P, R]
    concurrency = 1
    sentry_integration = ""  # the name of one of Sentry's integrations that, if it is on, reports this job's runs
    is_built_in = False  # see `JobSpec`
    secret: tuple[str, ...] = ()  # the names to mask, besides those that sound secret

    def __init__(self, app: AppDefinition, function: Callable[P, R], options: Mapping[str, Any]) -> None:
        if isinstance(function, Job):
            function = function.function
        if not callable(function):
            raise UsageError(f"{function!r:.60} is not a function. Give a job's options by name, such as name=.")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            name = arguments.innermost(function).__name__
            raise UsageError(f"{name} has a `yield`, so calling it would run nothing. Remove it.")
        functools.update_wrapper(self, function, updated=())
        self.app = app
        self.function = function
        self.name = check.name(options.get("name", getattr(function, "__name__", None)), "name")
        self.is_async = any(map(inspect.iscoroutinefunction, (function, arguments.innermost(function))))
        self.retry = check.retry(options["retry"]) if "retry" in options else RetryPolicy()
        timeout = options.get("timeout", "25m")
        self.timeout = None if timeout is None else seconds(timeout, "timeout")
        self.memory = check.memory(options.get("memory"))
        self.group = None if options.get("group") is None else check.name(options["group"], "group")
        self.has_history = check.flag(options.get("history", True), "history")

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickles the job by name, as Python pickles a function, so that the job can be passed to a process pool."""
        name = getattr(self.function, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        # In its module, the name is bound to the function and not to the job.
        return functools.partial, (self.function,)

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name}>"

    def _require_call(self, *args: object, form: str) -> None:
        """Raises `UsageError` unless the handler can be called with `args`. `form` describes them for the message."""
        try:
            arguments.signature_of(self.function, follow_wrapped=False).bind(*args)
        except TypeError:
            raise UsageError(f"The {self.kind} {self.name} must take {form}.") from None

    @property
    def queue_name(self) -> str:
        """The name of the job's queue in the broker. Empty for a spare line, which has no queue."""
        return ""

    def spec(self) -> JobSpec:
        """Describes the job for a supervisor."""
        raise NotImplementedError

    def _spec(self, schedule: str, route: Route | None, **more: Any) -> JobSpec:
        return JobSpec(
            name=self.name,
            kind=self.kind,
            schedule=schedule,
            pool=f"group {self.group}" if self.group else self.name,
            queue=route.key if route else None,
            concurrency=self.concurrency,
            memory=self.memory,
            timeout=self.timeout,
            attempts=self.retry.attempts,
            give_up_after=self.retry.give_up_after,
            scope=self.app.scope,
            secret=self.secret,
            has_history=self.has_history,
            is_built_in=self.is_built_in,
            **more,
        )


class Queued(Job[P, R]):
    """A job that works through a queue of messages."""

    event = ""
    lifetime: float | None = None  # seconds until a message expires, from the `expires=` option
    once_per: Callable[[Mapping[str, Any]], object] | None = None

    def timeout_for(self, headers: Mapping[str, str]) -> float | None:
        """The timeout for a message with these headers."""
        return self.timeout

    @functools.cached_property
    def route(self) -> Route:
        return self.app.topology.task(self.name, self.event)

    @property
    def queue_name(self) -> str:
        return self.route.key


class TaskDefinition(Queued[P, R]):
    """The options of a task or a subscriber, and the functions that compute a run's keys from its arguments."""

    limit: Limit | None
    debounce: Debounce | None

    def __init__(
        self, app: AppDefinition, function: Callable[P, R], options: Mapping[str, Any], event: str = ""
    ) -> None:
        super().__init__(app, function, options)
        self.kind = "subscriber" if event else "task"
        self.event = event
        self.signature = arguments.Signature(
            self.name,
            self.function,
            app.registered_types,
            ignore_extra=bool(event),
            supplied=options.get("supplied", ()),
        )
        self.secret = check.secret(options.get("secret", ()), self.signature, self.name)
        self.signature.secret = self.secret
        self.processes = check.processes(options["processes"]) if "processes" in options else None
        self.concurrency = check.whole(options.get("concurrency", 1), "concurrency", MOST_CONCURRENCY)
        self.keep_keys = seconds(options.get("keep_keys", KEEP_KEYS), "keep_keys", least=1)
        self.lifetime = None if options.get("expires") is None else seconds(options["expires"], "expires")
        if options.get("once_per") is not None:
            self.once_per = key_function(options["once_per"], self.signature, self.name, "once_per")
        self._read_tracking(options)

    def _read_tracking(self, options: Mapping[str, Any]) -> None:
        """Reads `limit=`, `debounce=`, `track=` and `keep_runs=`, and builds the `Terms` that all hosts must share."""
        self.limit = options.get("limit")
        self.debounce = options.get("debounce")
        for option, given, kind in ("limit", self.limit, Limit), ("debounce", self.debounce, Debounce):
            if not isinstance(given, kind | None):
                raise UsageError(
                    f"{option}={given!r:.60} must be a {kind.__name__}, from `actors`, such as {kind.example(given)}."
                )
        if self.limit and self.debounce:
            raise UsageError(f"{self.name} has both limit= and debounce=. Have the debounced task send a limited one.")
        self.limit_or_debounce = self.limit or self.debounce
        self.is_tracked = check.flag(options.get("track", bool(self.limit_or_debounce)), "track")
        if not self.is_tracked and (self.limit_or_debounce or "keep_runs" in options):
            raise UsageError(f"limit=, debounce= and keep_runs= are for tracked tasks. Give {self.name} track=True.")
        self.keep_runs = seconds(options.get("keep_runs", "1d"), "keep_runs", least=0)
        per = self.limit_or_debounce and self.limit_or_debounce.per
        self._per = None if per is None else key_function(per, self.signature, self.name, "per")
        # Whether each scope (tenant) gets keys of its own. A limit needs `per=` for that, since without it the limit
        # counts all runs together. A debounce is always per scope, or one tenant's send would replace another's.
        self._has_keys_per_scope = bool(self.app.scope and (self._per or self.debounce))
        fingerprints: tuple[object, ...] = key_fingerprint(per), key_fingerprint(options.get("once_per"))
        if self._has_keys_per_scope or (self.app.scope and self.once_per):
            fingerprints += (self.app.scope,)
        limit_terms = self.limit_or_debounce.terms if self.limit_or_debounce else ""
        if self._has_keys_per_scope:
            limit_terms += f", in each {self.app.scope}"
        # `keyed_by` is a fingerprint of how the keys are made. It includes `ordered=` and whether there is a debounce,
        # since both change the order of a key's runs.
        keyed_by = short_id(fingerprints, self.is_ordered, bool(self.debounce))[:8]
        # Put a fingerprint of `per=` and the scope in front. Jobs that share a limit compare only this half, to tell
        # whether they make their keys in the same way.
        keyed_by = short_id((fingerprints[0], self.app.scope if self._has_keys_per_scope else None))[:8] + keyed_by
        self.terms = Terms(
            job=self.name,
            limit_name=self.limit.name if self.limit else f",{self.name}",
            limit_terms=limit_terms,
            keyed_by=keyed_by if self.limit_or_debounce or self.once_per else "",
            keep_runs=self.keep_runs if self.is_tracked else 0,
            keep_keys=self.keep_keys,
        )

    @property
    def is_ordered(self) -> bool:
        return bool(self.limit and self.limit.ordered)

    @property
    def keeps_order(self) -> bool:
        """Whether the task's messages must be written to the store in the order of its queue."""
        return self.is_ordered or bool(self.debounce)

    @functools.cached_property
    def results(self) -> Results:
        return Results(self.name, self.function, self.app.registered_types)

    def require_tracking(self, what: str) -> None:
        """Raises `UsageError` unless the task is tracked. `what` names the user's call for the message."""
        if not self.is_tracked:
            raise UsageError(
                f"{what} is for tracked tasks, and {self.name} keeps no row of its runs. Give it track=True."
            )

    def key_of(self, given: Mapping[str, Any], headers: Mapping[str, str] | None) -> str | None:
        """The idempotency key that `once_per=` gives these arguments, or None if the task has no such option."""
        if not self.once_per:
            return None
        return keys.in_scope(self._key(self.once_per, given, "once_per"), scopes.scope_in(headers, self.app.scope))

    def limit_key_of(self, given: Mapping[str, Any], headers: Mapping[str, str] | None) -> str:
        """The key under which the task's limit or debounce counts a run with these arguments."""
        key = self._key(self._per, given, "per") if self._per else ""
        return keys.in_scope(key, scopes.scope_in(headers, self.app.scope)) if self._has_keys_per_scope else key

    def _key(self, function: Callable[[Mapping[str, Any]], object], given: Mapping[str, Any], option: str) -> str:
        try:
            if (key := function(given)) is None:
                raise ValueError("it is None, which would make all such messages one")
            return keys.text_of(key, self.signature.simplify)
        except Exception as error:
            cause = Mask(names=self.secret, arguments=given).text(f"{type(error).__name__}: {error}")
            raise BadArguments(f"{option}= gives no key for {self.name}: {cause}") from None

    def spec(self) -> JobSpec:
        warm = self.processes is None and self.app.task_count > KEPT_AWAKE
        least, most = self.processes or (0 if warm else 1, 1)
        schedule = f"on {self.event}" if self.event else "when sent"
        return self._spec(
            f"{schedule}, {self.terms.limit_terms}" if self.limit_or_debounce else schedule,
            self.route,
            event=self.event,
            least=least,
            most=most,
            warm=warm,
            keyed=self.once_per is not None or self.is_tracked,
            is_tracked=self.is_tracked,
            limit=self.limit.name if self.limit else "",
            is_debounced=bool(self.debounce),
            keeps_order=self.keeps_order,
            keep_keys=self.keep_keys,
            parameters=tuple(self.signature.parameters),
            takes_other_arguments=self.signature.takes_any or bool(self.event),
            terms=self.terms if self.once_per or self.is_tracked else None,
        )


class StoreAccess(Protocol):
    """An app's store, as a sender sees it. `Client` in `actors/client/access.py` describes each method."""

    def use(self, function: "Callable[[Database], T]") -> T: ...
    def wake(self, jobs: Iterable[str]) -> None: ...
    def prepare(self) -> None: ...
    def within(self, transaction: "Transaction", script: "Script[T]", wake: Iterable[str] = ()) -> "PlainScript[T]": ...


class Destination(Protocol):
    """Where an app's messages go: to the broker and the store, or to a sandbox in a test."""

    def now(self) -> float: ...
    def wait(self, task: TaskDefinition[Any, Any], id: str, limit: float) -> "RunStatus[Any]": ...
    async def wait_async(self, task: TaskDefinition[Any, Any], id: str, limit: float) -> "RunStatus[Any]": ...
    def send(self, messages: Iterable[tuple[Route, Message]]) -> None: ...
    async def send_async(self, outgoing: tuple[Route, Message]) -> None: ...

    def add_run(self, task: TaskDefinition[Any, Any], run: Any) -> None:
        """Stores one tracked run, outside any transaction of the user's. `run` is a `client.runs.NewRun`."""

    async def add_run_async(self, task: TaskDefinition[Any, Any], run: Any) -> None: ...
    def trigger(self, loop: Job[Any, Any]) -> None: ...
    def after_send(self) -> None: ...
    async def after_send_async(self) -> None: ...
    def store(self, app: AppDefinition) -> StoreAccess: ...


class Framework(Protocol):
    """Lets sends take part in a web framework's transactions. `actors/django/transactions.py` implements it."""

    warnings: list[str]  # problems with the framework's set-up, for `check`, `doctor` and the supervisor's log

    def write(self, write: Callable[[object], None]) -> None:
        """Calls `write`, either now or after a commit that the send must wait for.

        Its argument is the framework's connection to write on, or None if the send should use Perennial's own.
        """

    def change_schedule(self, change: Callable[[object], T]) -> T | None:
        """Calls `change` in the way that `write` does, and returns its result.

        Returns None while the framework is starting up, since the change is then postponed.
        """

    def write_schedules_from_the_start(self, db: object) -> None:
        """Applies the schedule changes that were postponed during start-up.

        `db` is the connection to write on, or None for Perennial's own.
        """

    def is_in_transaction(self) -> bool:
        """Whether this thread has a transaction open on any of the framework's connections."""

    async def in_thread(self, function: Callable[[], T]) -> T:
        """Calls the function on the thread that holds the caller's transaction."""

    def enter_event_loop(self) -> None:
        """Called on the event loop, just before an async handler starts."""


class Adopted(Protocol):
    """A Celery app, whose tasks run as jobs. `actors/celery/adoption.py` implements it."""

    celery_app: Any
    warnings: list[str]  # what that app uses that is not carried over

    def declare_jobs(self) -> None:
        """Imports the tasks and declares their jobs. Senders skip this, since they need only the tasks they send."""

    def start_template(self) -> None:
        """Called in the process that has loaded the app to run it, before any actor is forked."""

    def start_actor(self) -> None:
        """Called in an actor before its `on_start` hooks. A sandbox does not call it."""

    def stop_actor(self) -> None:
        """Called in an actor after its `on_stop` hooks."""


async def in_thread(app: AppDefinition, function: Callable[[], T]) -> T:
    """Runs a blocking function off the event loop, on the framework's thread if there is a framework."""
    return await (app.framework.in_thread if app.framework else to_thread)(function)
