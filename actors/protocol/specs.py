"""What a supervisor knows of an app without running its code, and what it asks of an actor."""

from typing import Literal

import msgspec

Kind = Literal["loop", "task", "subscriber", "spare line", "dead hook"]
KEPT_AWAKE = 8  # in an app with more tasks and subscribers than this, the least recently used ones sleep


class Terms(msgspec.Struct, frozen=True, kw_only=True):
    """What all hosts must agree on about a task that has rows or keys in the store."""

    job: str
    # A task that has no `Limit` gets a name of its own here. It begins with a comma, so no user's name can clash.
    limit_name: str
    limit_terms: str  # the options of the task's limit or debounce, as text
    keyed_by: str  # a fingerprint of how a run's keys are made from its arguments. Empty if the task has no keys
    keep_runs: float
    keep_keys: float

    def allows(self, other: "Terms") -> bool:
        """Whether runs may be claimed under the other terms while these are in force."""
        ours = self.limit_name, self.limit_terms, self.keyed_by
        # An untracked task's spare line also claims rows, but would not keep them or their results afterwards.
        would_lose_runs = self.keep_runs > 0 and other.keep_runs == 0
        return ours == (other.limit_name, other.limit_terms, other.keyed_by) and not would_lose_runs


class JobSpec(msgspec.Struct, frozen=True, kw_only=True):
    """A job's options as plain data, for a supervisor."""

    name: str
    kind: Kind
    schedule: str  # as text, for display
    pool: str = msgspec.field(name="crew")  # jobs in one pool share actors: a group, or the job alone
    queue: str | None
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
    keep_keys: float | None = None  # only for a task. It also covers `once` records, which need no terms
    terms: Terms | None = None  # for a `keyed` task, its own; for a spare line, its handler's
    scope: str = ""  # the header that `App(scope=)` names
    handler: str | None = None  # the task that a spare line runs for each row


class AppSpec(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    broker: str | None
    store: str | None
    jobs: list[JobSpec]
    environment: dict[str, str] = {}  # AMQP_URL and STORE_URL as the import left them, so never print it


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
    store: str  # the location as the supervisor resolved it, since a deploy or a handler may change the actor's folder
    concurrency: int  # how many runs may be under way at once
