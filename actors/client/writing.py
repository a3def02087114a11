"""Writes to the store for a sender: on our own connection, or in the user's transaction."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from actors import options as check
from actors import scopes
from actors.client import runs, schedules, transactions
from actors.client.runs import After, NewRun
from actors.connections.transaction import ScriptFor, Transaction
from actors.definitions import AppDefinition, TaskDefinition
from actors.errors import BadArguments, UsageError
from actors.lazy import to_thread
from actors.messages.envelope import Envelope
from actors.messages.topology import Route
from actors.protocol.actor_messages import UPKEEP
from actors.store import once, outbox, schedule_rules
from actors.store.rows import NO_KEY
from actors.store.sql import PlainScript, Script

T = TypeVar("T")


class Write(NamedTuple, Generic[T]):
    """A write to the store that is ready to be made. `script` is a factory, since a write may have to be repeated."""

    app: AppDefinition
    script: Callable[[], Script[T]]
    wake: list[str]  # the jobs that have work once the write is committed

    def perform(self, db: object, method: str) -> T:
        """Makes the write on `db`, the user's connection, or on our own if that is None.

        `method` names the user's call, for error messages.
        """
        store = self.app.destination.store(self.app)
        if db is not None:
            return transactions.run(db, lambda each: store.within(each, self.script(), self.wake), f"{method}_async")
        result = store.use(lambda ours: ours.play_with_commit(self.script()))
        store.wake(self.wake)
        return result

    async def perform_async(self, db: object, method: str) -> T:
        if db is None:
            return await to_thread(self.perform, None, method)
        store = self.app.destination.store(self.app)
        await to_thread(store.prepare)
        return await transactions.run_async(db, lambda each: store.within(each, self.script(), self.wake), method)


def sending(
    app: AppDefinition,
    route: Route,
    task: TaskDefinition[Any, Any] | None,
    envelopes: list[Envelope],
    after: After | None,
    lifetime: float | None,
) -> Write[Any]:
    """The write for a send. A tracked task becomes a row of the runs table, and anything else goes to the outbox."""
    if not (task and task.is_tracked):
        return Write(app, lambda: outbox.add(route, envelopes), [UPKEEP])
    return adding(task, [new_run(task, envelope, lifetime) for envelope in envelopes], after)


def adding(task: TaskDefinition[Any, Any], new: Sequence[NewRun], after: After | None = None) -> Write[Any]:
    wake = UPKEEP if after and after.ids else task.name
    return Write(task.app, lambda: runs.add(task.name, new, after, keyed_for=task, is_asking=False), [wake])


def new_run(task: TaskDefinition[Any, Any], envelope: Envelope, lifetime: float | None) -> NewRun:
    """Builds a run with its keys. Raises if the key for a limit or a debounce cannot be computed.

    A run with a bad `once_per` key is stored, and becomes a dead letter when it is claimed.
    """
    try:
        return runs.with_keys(task, envelope, lifetime)
    except BadArguments:
        if task.limit_or_debounce:
            task.limit_key_of(task.signature.decode(envelope.body, envelope.types), envelope.headers)
        return NewRun(envelope, NO_KEY, None, lifetime)


def keeping_unconfirmed(app: AppDefinition, route: Route, envelopes: list[Envelope]) -> Write[None]:
    """The write that puts messages in the outbox after the broker has failed to confirm them."""
    return Write(app, lambda: outbox.add(route, envelopes, tried=True), [])


def scheduling(
    task: TaskDefinition[Any, Any], name: object, options: Mapping[str, Any], headers: dict[str, str] | None
) -> Write[None]:
    """Validates a call of `schedule`, and returns its write."""
    if misplaced := (options.keys() - check.ScheduleOptions.__annotations__.keys()) & task.signature.parameters.keys():
        raise UsageError(f"A schedule has no option {min(misplaced)!r}. Give the task's own in arguments={{...}}.")
    check.refuse_unknown(options, check.ScheduleOptions, "A schedule")
    if task.debounce:
        raise UsageError(f"{task.name} is debounced, so one slot would supersede another. Schedule another task.")
    given = options.get("arguments") or {}
    if not isinstance(given, Mapping):
        raise UsageError(f"arguments={given!r:.60} must be a mapping of the arguments by name.")
    timing = check.with_defaults(options, task.app.defaults, check.ScheduleOptions)
    own = schedule_name(name)
    rule = schedule_rules.write_rule(timing)
    payload = task.signature.encode((), given)
    if task.limit_or_debounce:
        task.limit_key_of(task.signature.decode(*payload), headers)
    address = schedules.Address.of(task, own, headers)

    def script() -> Script[None]:
        yield from schedules.put(task.name, (yield from address.stored_name()), rule, payload, headers)

    return Write(task.app, script, [task.name])


def unscheduling(task: TaskDefinition[Any, Any], name: object, headers: dict[str, str] | None) -> Write[bool]:
    address = schedules.Address.of(task, schedule_name(name), headers)

    def script() -> Script[bool]:
        return (yield from schedules.remove(task.name, (yield from address.stored_name())))

    return Write(task.app, script, [])


def schedule_name(name: object) -> str:
    text = scopes.as_text(name.strip() if isinstance(name, str) else name, "a schedule's name")
    if not text:
        raise UsageError(f"{name!r:.60} cannot be a schedule's name. Give text that is not blank, an int or a UUID.")
    return text


def recording_once(app: AppDefinition, job: str, mark: str, run: str) -> ScriptFor[bool]:
    """The script with which `Run.once` inserts its record, `mark`. The script returns whether the record is new."""
    store = app.destination.store(app)

    def script(transaction: Transaction) -> PlainScript[bool]:
        if not transaction.is_open:
            raise UsageError(
                "once() needs an open transaction, so that its record commits with your work. This connection commits"
                " each statement by itself: begin a transaction, or turn its autocommit off."
            )
        return store.within(transaction, once.add(job, mark, run))

    return script
