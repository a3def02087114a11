"""What an actor and its supervisor tell each other over their pipe."""

from enum import StrEnum

import msgspec

from actors.formats import Span, Time
from actors.protocol.exit_reports import ExitReport
from actors.protocol.letters import LetterRequest
from actors.protocol.loop_record import Record
from actors.protocol.orders import Orders
from actors.protocol.queries import Answer, Ending, Query

STARTING = "starting"  # the only reason for holding a job back that is not shown as a problem

UPKEEP = ""  # in place of a job's name in a wake-up: the outbox, or runs that wait for others, have news
BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, 300.0, 1800.0)


class State(StrEnum):
    """The states that a job can be in. docs/operating.md says what each means."""

    WAITING = "waiting"
    IDLE = "idle"
    ASLEEP = "asleep"
    WAKING = "waking"
    RUNNING = "running"
    RETRYING = "retrying"
    STANDBY = "standby"
    SETTLING = "settling"
    LEASED = "leased"
    PAUSED = "paused"
    PAUSING = "pausing"
    STOPPED = "stopped"
    HELD = "held"
    FAILING = "failing"
    STARTING = "starting"
    CONNECTING = "connecting"
    RESTARTING = "restarting"
    CRASHING = "crashing"
    NO_ACTOR = "no actor"
    UNKNOWN = "unknown"

    @classmethod
    def _missing_(cls, value: object) -> "State":
        """A host with a later release may report a state that this one does not have."""
        return cls.UNKNOWN


class Histogram(msgspec.Struct):
    """How many values fell into each of `BUCKETS` or above the last, and their sum."""

    counts: list[int] = msgspec.field(default_factory=lambda: [0] * (len(BUCKETS) + 1))
    total: float = 0

    def add(self, other: "Histogram") -> None:
        self.counts = [mine + theirs for mine, theirs in zip(self.counts, other.counts, strict=True)]
        self.total += other.total


class Counters(msgspec.Struct):
    """What a job has done: how its runs ended, how long they took and how late they began."""

    counts: dict[str, int] = {}
    durations: Histogram = msgspec.field(default_factory=Histogram)
    lateness: Histogram = msgspec.field(default_factory=Histogram)
    last: str = ""
    duration: float | None = None
    success: float | None = None

    def add(self, later: "Counters") -> None:
        for name, count in later.counts.items():
            self.counts[name] = self.counts.get(name, 0) + count
        self.durations.add(later.durations)
        self.lateness.add(later.lateness)
        if later.last:
            self.last, self.duration = later.last, later.duration
        self.success = later.success or self.success


class LogEntry(msgspec.Struct, omit_defaults=True):
    """One entry of the log, which may also go to the lifecycle feed."""

    kind: str
    job: str = ""
    text: str = ""
    level: int = 20
    id: str = ""
    attempt: int = 0
    duration: float | None = None
    traceback: str = ""
    at: float = 0
    logger: str = ""
    fields: str = ""  # a log record's `extra=`, as the text of a JSON object, so that no value can upset the pipe


class JobState(msgspec.Struct, frozen=True, tag="pulse", omit_defaults=True):
    """How one job is doing in one actor. The active actor of a loop sends it to every supervisor."""

    job: str
    actor: str
    host: str
    state: State
    problem: str = ""
    active: bool = False
    record: Record | None = None
    awaited: Time | None = None  # the due time of the timer that is waiting in the broker
    next_run: Span | None = None  # seconds from now, so that no clocks are compared
    behind: Span | None = None  # how many seconds a spare line is behind
    set_aside: int = 0
    progress: str = ""  # of one of its tracked runs


class Heartbeat(msgspec.Struct, omit_defaults=True):
    """From an actor to its supervisor, at each change, and whenever it is asked for one."""

    ready: bool = False
    leaving: bool = False
    store: str = ""
    job_states: list[JobState] = []
    counters: dict[str, Counters] = {}
    log_entries: list[LogEntry] = []
    endings: dict[int, Ending] = {}  # by token
    finished: list[int] = []
    letters: list[LetterRequest] = []
    queries: list[Query] = []
    wake: list[str] = []  # jobs that this actor's writes to the store have given work
    settled: dict[str, list[str]] = {}  # by job: runs whose records of `once` no retry or replay will need
    to_stop: list[int] = []  # the tokens of cancelled runs that have had their time to end by themselves


class ActorUpdate(msgspec.Struct, omit_defaults=True):
    """From a supervisor to its actor: what has changed."""

    records: dict[str, Record] = {}
    # The loops whose active actor has just been heard from, and whether its record is the greatest that we know.
    heard: dict[str, bool] = {}
    orders: dict[str, Orders] = {}
    exit_reports: list[ExitReport] = []
    held: dict[str, str] | None = None  # jobs that may not start, and why
    followed: bool | None = None  # whether anyone listens to the feed
    alarm: bool | None = None  # whether the broker has a memory or disk alarm
    answers: list[Answer] = []
    # By request number: True if stored, False if refused because another holder has asked about its message.
    letters: dict[int, bool] = {}
    unrun: dict[str, int] = {}  # by job: the token of the message that woke it, which nobody else has had
    due: list[str] = []  # tracked jobs that have work in the store
    timed_out: list[int] = []  # the tokens of runs to interrupt
    retire: bool = False  # take no more work, and leave once the runs under way have ended
    give_way: bool = False  # ask those runs to end early, since a stop or a reload is waiting for them
    ping: bool = False  # asks for a heartbeat
