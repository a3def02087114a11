"""What a supervisor knows of an app without running its code, and what it asks of an actor."""

from typing import Literal

import msgspec

Kind = Literal["loop", "task", "subscriber", "spare line", "dead hook"]
KEPT_AWAKE = 8  # in an app with more tasks and subscribers than this, the least recently used ones sleep


class Terms(msgspec.Struct, frozen=True, kw_only=True):
    """What all hosts must agree on about a task that has rows or keys in the store."""

    job: str
    # The name of the task's `Limit`. A task with none gets a generated name, which begins with a comma so that no
    # user's name can clash.
    limit_name: str
    limit_terms: str  # the options of the task's limit or debounce, as text
    keyed_by: str  # a fingerprint of how a run's keys are made from its arguments. Empty if the task has no keys
    keep_runs: float
    keep_keys: float

    def allows(self, other: "Terms") -> bool:
        """Whether an actor whose code has the `other` terms may claim runs while the store has these terms."""
        ours = self.limit_name, self.limit_terms, self.keyed_by
        # A release in which the task is not tracked can still claim its rows, through a spare line. That release would
        # not keep the finished runs or their results.
        would_lose_runs = self.keep_runs > 0 and other.keep_runs == 0
        return ours == (other.limit_name, other.limit_terms, other.keyed_by) and not would_lose_runs


class JobSpec(msgspec.Struct, frozen=True, kw_only=True):
    """A job's options as plain data, for a supervisor."""

    name: str
    kind: Kind
    schedule: str  # as text, for display
    pool: str = msgspec.field(name="crew")  # jobs in one pool share actors: a group, or the job alone
    queue: str | None
    rule: str = ""  # a loop's schedule, as `Schedule.write` gives it
    event: str = ""  # only for a subscriber
    least: int = 1  # the fewest actors; 0 if the job may sleep
    warm: bool = False  # the job stays awake while it is among the `KEPT_AWAKE` most recently used
    most: int = 1
    concurrency: int = 1
    memory: int | None
    timeout: float | None
    attempts: int
    give_up_after: float | None = None
    keyed: bool = False  # the job needs the store
    is_tracked: bool = False
    limit: str = ""  # the name of the job's limit
    is_debounced: bool = False
    keeps_order: bool = False  # the job's queue may have only one consumer at a time
    keep_keys: float | None = None  # how long a task's idempotency keys and `once` records are kept
    terms: Terms | None = None  # for a `keyed` task, its own; for a spare line, its handler's
    scope: str = ""  # the header that `App(scope=)` names
    parameters: tuple[str, ...] = ()  # the names of a task's or a subscriber's arguments
    takes_other_arguments: bool = True  # as with `**kwargs`, or with an event's other fields
    handler: str | None = None  # the task that a spare line runs for each row
    secret: tuple[str, ...] = ()  # the names that `secret=` gives, for `Mask`
    has_history: bool = True
    is_built_in: bool = False  # the job comes with Celery or its adoption, and is not the user's own


class AppSpec(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    broker: str | None
    store: str | None
    jobs: list[JobSpec]
    # AMQP_URL and STORE_URL after the app's import. Never print it: it may hold passwords.
    environment: dict[str, str] = {}


class Flags(msgspec.Struct, frozen=True):
    """What the command line said. A supervisor passes it to each process that it starts."""

    broker: str | None = None
    store: str | None = None
    state_folder: str | None = None


class Assignment(msgspec.Struct, frozen=True, kw_only=True):
    """What a supervisor tells a new actor: who it is, and which jobs it runs."""

    id: str
    flags: Flags
    host: str
    pool: str
    jobs: list[str]
    store: str  # the store's location, resolved by the supervisor because the actor's working folder may change
    concurrency: int  # how many runs may be under way at once
