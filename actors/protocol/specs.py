"""What a supervisor knows of an app without running its code, and what it asks of an actor."""

from typing import Literal

import msgspec

Kind = Literal["loop", "task", "subscriber", "spare line", "dead hook"]
KEPT_AWAKE = 8  # in an app with more tasks and subscribers than this, the others sleep


class Terms(msgspec.Struct, frozen=True, kw_only=True):
    """What all hosts must agree on about a task that has rows or keys in the store."""

    job: str
    # A task that has no `Limit` is alone under a name of its own, which begins with a comma, as no user's name can.
    limit_name: str
    limit_terms: str  # of its limit or debounce, in words
    keyed_by: str  # stands for the way in which a run's keys are made from its arguments. Empty if it has no keys
    keep_runs: float
    keep_keys: float

    def allows(self, other: "Terms") -> bool:
        """Whether runs may be claimed under the other terms while these are in force."""
        ours = self.limit_name, self.limit_terms, self.keyed_by
        # The spare line of a task that is not tracked runs rows too, but it keeps neither them nor their results.
        would_lose_runs = self.keep_runs > 0 and other.keep_runs == 0
        return ours == (other.limit_name, other.limit_terms, other.keyed_by) and not would_lose_runs


class JobSpec(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    kind: Kind
    schedule: str  # for people
    pool: str = msgspec.field(name="crew")  # jobs in one pool share actors: a group, or the job alone
    queue: str | None
    event: str = ""  # a subscriber's
    least: int = 1  # 0 if it may sleep
    warm: bool = False  # it stays awake while it is among those that were used last
    most: int = 1
    concurrency: int = 1
    memory: int | None
    timeout: float | None
    attempts: int
    give_up_after: float | None = None
    keyed: bool = False  # it needs the store
    is_tracked: bool = False
    limit: str = ""  # its limit's name
    is_debounced: bool = False
    keeps_order: bool = False  # its queue may have only one consumer at a time
    keep_keys: float | None = None  # a task's. It also holds for the records of `once`, which need no terms
    terms: Terms | None = None  # a task's own if it is `keyed`, and a spare line's handler's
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
    store: str  # as the supervisor found it, since a deploy or a handler may change the actor's folder
    concurrency: int  # how many runs may be under way at once
