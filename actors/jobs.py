"""The kinds of job. Each stays callable as the plain function that it was made from."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

import msgspec

from actors import arguments, scopes
from actors import options as check
from actors.durations import Duration, seconds, show
from actors.errors import BadArguments, UsageError
from actors.messages.envelope import short_id
from actors.messages.topology import Route
from actors.options import key_function
from actors.protocol.specs import KEPT_AWAKE, JobSpec, Kind, Terms
from actors.retry import RetryPolicy
from actors.run import KEEP_KEYS
from actors.scheduling.plan import LoopRules
from actors.sending import Sender, SendOptions, When
from actors.store import keys
from actors.tracked.limits import Debounce, Limit
from actors.tracked.methods import Tracked

if TYPE_CHECKING:
    from actors.app import App
    from actors.arguments.results import Results

P = ParamSpec("P")
R = TypeVar("R")

MOST_CONCURRENCY = 2000


class Job(Generic[P, R]):
    """A handler, with the options that every kind of job takes."""

    kind: Kind
    function: Callable[P, R]
    concurrency = 1

    def __init__(self, app: "App", function: Callable[P, R], options: Mapping[str, Any]) -> None:
        if isinstance(function, Job):
            function = function.function
        if not callable(function):
            raise UsageError(f"{function!r:.60} is not a function. Give a job's options by name, such as name=.")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            name = arguments.innermost(function).__name__
            raise UsageError(f"{name} has a `yield`, so calling it would run nothing. Remove it.")
        functools.update_wrapper(self, function, updated=())
        self.app, self.function = app, function
        self.name = check.name(options.get("name", getattr(function, "__name__", None)), "name")
        self.is_async = any(map(inspect.iscoroutinefunction, (function, arguments.innermost(function))))
        self.retry = check.retry(options["retry"]) if "retry" in options else RetryPolicy()
        timeout = options.get("timeout", "25m")
        self.timeout = None if timeout is None else seconds(timeout, "timeout")
        self.memory = check.memory(options.get("memory"))
        self.group = None if options.get("group") is None else check.name(options["group"], "group")

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickles by name, as its function would, so that a process pool can take it."""
        name = getattr(self.function, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return functools.partial, (self.function,)  # the name is still the function's own

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name}>"

    def _require_call(self, *args: object, form: str) -> None:
        try:
            arguments.signature_of(self.function, follow_wrapped=False).bind(*args)
        except TypeError:
            raise UsageError(f"The {self.kind} {self.name} must take {form}.") from None

    def spec(self) -> JobSpec:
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
            **more,
        )


class Loop(Job[P, R]):
    kind = "loop"

    def __init__(self, app: "App", function: Callable[P, R], options: Mapping[str, Any]) -> None:
        super().__init__(app, function, options)
        self._require_call(form="no arguments. For a loop with a payload, use a task that raises Snooze")
        lease = seconds(options.get("lease", 60), "lease", least=2)
        self.rules = LoopRules(self.name, check.schedule(options, f"{app.name} {self.name}"), self.retry, lease)
        self.route = app.topology.loop(self.name)

    def trigger(self) -> None:
        """Runs it once more, after any run that is under way, as the `trigger` command does."""
        self.app.destination.trigger(self)

    async def trigger_async(self) -> None:
        import asyncio

        await asyncio.to_thread(self.trigger)

    def spec(self) -> JobSpec:
        return self._spec(str(self.rules.schedule), self.route)


class Queued(Job[P, R]):
    """A job that works through a queue of messages."""

    event = ""
    lifetime: float | None = None  # of a message, by `expires=`
    once_per: Callable[[Mapping[str, Any]], object] | None = None

    @functools.cached_property
    def route(self) -> Route:
        return self.app.topology.task(self.name, self.event)


class DeadHook(Queued[P, R]):
    """An `on_dead` job, which is called with each dead letter."""

    kind = "dead hook"

    def __init__(self, app: "App", function: Callable[P, R], options: Mapping[str, Any]) -> None:
        super().__init__(app, function, options)
        self._require_call(None, form="one argument, the dead letter")

    def spec(self) -> JobSpec:
        return self._spec("on dead letters", self.route)


class Task(Queued[P, R], Tracked[R]):
    """A task, or a subscriber: a task that an event sends."""

    limit: Limit | None
    debounce: Debounce | None

    def __init__(self, app: "App", function: Callable[P, R], options: Mapping[str, Any], event: str = "") -> None:
        super().__init__(app, function, options)
        self.kind, self.event = "subscriber" if event else "task", event
        self.signature = arguments.Signature(
            self.name,
            self.function,
            app.registered_types,
            ignore_extra=bool(event),
            supplied=options.get("supplied", ()),
        )
        self.processes = check.processes(options["processes"]) if "processes" in options else None
        self.concurrency = check.whole(options.get("concurrency", 1), "concurrency", MOST_CONCURRENCY)
        self.keep_keys = seconds(options.get("keep_keys", KEEP_KEYS), "keep_keys", least=1)
        self.lifetime = None if options.get("expires") is None else seconds(options["expires"], "expires")
        self.sender = Sender(self, SendOptions(expires=When(wait=self.lifetime) if self.lifetime else None))
        if options.get("once_per") is not None:
            self.once_per = key_function(options["once_per"], self.signature, self.name, "once_per")
        self._read_tracking(options)

    def _read_tracking(self, options: Mapping[str, Any]) -> None:
        self.limit, self.debounce = options.get("limit"), options.get("debounce")
        for option, given, kind in ("limit", self.limit, Limit), ("debounce", self.debounce, Debounce):
            if not isinstance(given, kind | None):
                raise UsageError(
                    f"{option}={given!r:.60} must be a {kind.__name__}, from `actors`, such as {kind.example(given)}."
                )
        if self.limit and self.debounce:
            raise UsageError(f"{self.name} has both limit= and debounce=. Have the debounced task send a limited one.")
        self.gate = self.limit or self.debounce
        self.is_tracked = check.flag(options.get("track", bool(self.gate)), "track")
        if not self.is_tracked and (self.gate or "keep_runs" in options):
            raise UsageError(f"limit=, debounce= and keep_runs= are for tracked tasks. Give {self.name} track=True.")
        self.keep_runs = seconds(options.get("keep_runs", "1d"), "keep_runs", least=0)
        per = self.gate and self.gate.per
        self._per = None if per is None else key_function(per, self.signature, self.name, "per")
        # A limit without per= is for all runs together. A debounce drops work, which one scope must not do to another.
        self._is_gate_scoped = bool(self.app.scope and (self._per or self.debounce))
        ways: tuple[object, ...] = check.key_fingerprint(per), check.key_fingerprint(options.get("once_per"))
        if self._is_gate_scoped or (self.app.scope and self.once_per):
            ways += (self.app.scope,)
        limit_terms = self.gate.terms if self.gate else ""
        if self._is_gate_scoped:
            limit_terms += f", in each {self.app.scope}"
        # An order and a debounce each give runs their places in another way, so those count as part of the keys.
        keyed_by = short_id(ways, self.is_ordered, bool(self.debounce))[:8]
        # Its first half stands for `per=` alone, so that a limit can tell whether another job's keys are like its own.
        keyed_by = short_id((ways[0], self.app.scope if self._is_gate_scoped else None))[:8] + keyed_by
        self.terms = Terms(
            job=self.name,
            limit_name=self.limit.name if self.limit else f",{self.name}",
            limit_terms=limit_terms,
            keyed_by=keyed_by if self.gate or self.once_per else "",
            keep_runs=self.keep_runs if self.is_tracked else 0,
            keep_keys=self.keep_keys,
        )

    @property
    def is_ordered(self) -> bool:
        return bool(self.limit and self.limit.ordered)

    @property
    def keeps_order(self) -> bool:
        """Whether its messages must enter the store in the order of its queue."""
        return self.is_ordered or bool(self.debounce)

    @functools.cached_property
    def results(self) -> "Results":
        from actors.arguments.results import Results

        return Results(self.name, self.function, self.app.registered_types)

    def require_tracking(self, what: str) -> None:
        if not self.is_tracked:
            raise UsageError(
                f"{what} is for tracked tasks, and {self.name} keeps no row of its runs. Give it track=True."
            )

    def key_of(self, given: Mapping[str, Any], headers: Mapping[str, str] | None) -> str | None:
        if not self.once_per:
            return None
        return keys.in_scope(self._key(self.once_per, given, "once_per"), scopes.scope_in(headers, self.app.scope))

    def limit_key_of(self, given: Mapping[str, Any], headers: Mapping[str, str] | None) -> str:
        """Its key under its limit or debounce."""
        key = self._key(self._per, given, "per") if self._per else ""
        return keys.in_scope(key, scopes.scope_in(headers, self.app.scope)) if self._is_gate_scoped else key

    def _key(self, function: Callable[[Mapping[str, Any]], object], given: Mapping[str, Any], option: str) -> str:
        try:
            if (key := function(given)) is None:
                raise ValueError("it is None, which would make all such messages one")
            return keys.text_of(key, self.signature.simplify)
        except Exception as error:
            raise BadArguments(f"{option}= gives no key for {self.name}: {type(error).__name__}: {error}") from None

    def send(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """Returns the message's id once the broker has confirmed it."""
        return self.sender.send(*args, **kwargs)

    async def send_async(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        return await self.sender.send_async(*args, **kwargs)

    def send_many(self, each: Iterable[Mapping[str, Any]]) -> list[str]:
        """Sends one message for each mapping of arguments. All are checked before any is sent."""
        return self.sender.send_many(each)

    async def send_many_async(self, each: Iterable[Mapping[str, Any]]) -> list[str]:
        return await self.sender.send_many_async(each)

    def later(self, when: Duration | datetime) -> Sender[P]:
        """`when` is a duration from the send, or an aware datetime."""
        return self.sender.later(when)

    def expires(self, when: Duration | datetime) -> Sender[P]:
        """`when` is a duration from the time at which the task is due, or an aware datetime."""
        return self.sender.expires(when)

    def within(self, db: object) -> Sender[P]:
        """Sends in the transaction of this connection, so that the task runs if and only if that commits."""
        return self.sender.within(db)

    def after(self, ids: Iterable[str], *, always: bool = False) -> Sender[P]:
        """Waits until all these tracked runs have succeeded or, with `always`, until they have ended in any way."""
        return self.sender.after(ids, always=always)

    def spec(self) -> JobSpec:
        warm = self.processes is None and self.app.task_count > KEPT_AWAKE
        least, most = self.processes or (0 if warm else 1, 1)
        schedule = f"on {self.event}" if self.event else "when sent"
        return self._spec(
            f"{schedule}, {self.terms.limit_terms}" if self.gate else schedule,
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
            terms=self.terms if self.once_per or self.is_tracked else None,
        )


class SpareLine(Job[P, R]):
    """A job whose function reads rows from the user's table, and which runs `handler` for each row."""

    kind = "spare line"

    def __init__(self, app: "App", function: Callable[P, R], options: Mapping[str, Any], handler: object) -> None:
        super().__init__(app, function, options)
        self._require_call(None, None, form="two arguments: the position to read after, and the most rows to return")
        if not isinstance(handler, Task) or handler.app is not app:
            raise UsageError(f"The handler of the spare line {self.name} must be a task or subscriber of this app.")
        if handler.once_per is None:
            raise UsageError(f"{handler.name} needs once_per= to have a spare line, or both lines would run each row.")
        if options.get("start") is None:
            raise UsageError(
                f"The spare line {self.name} needs start=, the position after which it begins: 0 for every row there"
                " has ever been, or today's last position for new rows only."
            )
        self.handler: Task[Any, Any] = handler
        self.retry, self.start = handler.retry, options["start"]
        self._position: Any = tuple[*map(type, self.start)] if isinstance(self.start, tuple) else type(self.start)  # type: ignore[misc]
        self.write_position(self.start)
        self.every = seconds(options.get("every", "5s"), "every", least=check.SHORTEST_PERIOD)
        self.batch = check.whole(options.get("batch", 100), "batch", 10_000)
        self.lag = seconds(options.get("lag", "30s"), "lag", least=0)
        self.trail = seconds(options.get("trail", max(3600, 2 * self.lag)), "trail", least=self.lag)
        self.concurrency = check.whole(options.get("concurrency", handler.concurrency), "concurrency", MOST_CONCURRENCY)
        self.memory = self.memory or handler.memory

    def write_position(self, position: object) -> str:
        try:
            text = msgspec.json.encode(position).decode()
            if self.read_position(text) == position:
                return text
        except TypeError:
            pass
        raise UsageError(f"{self.name} cannot store the position {position!r:.60}. Use numbers, text, times or tuples.")

    def read_position(self, text: str) -> Any:
        try:
            return msgspec.json.decode(text, type=self._position)
        except msgspec.DecodeError as error:
            raise UsageError(
                f"The position {text:.60} does not have the type of start={self.start!r:.60} in {self.name}: {error}."
                " Change start=, or move the cursor."
            ) from None

    def spec(self) -> JobSpec:
        return self._spec(
            f"every {show(self.every)}, for {self.handler.name}",
            None,
            keyed=True,
            handler=self.handler.name,
            terms=self.handler.terms,
        )
