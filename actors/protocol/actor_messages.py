"""What an actor and its supervisor tell each other over their pipe."""

from enum import StrEnum

import msgspec

from actors.formats import Span, Time
from actors.protocol.exit_reports import ExitReport
from actors.protocol.letters import LetterRequest
from actors.protocol.loop_record import Record
from actors.protocol.orders import Orders
from actors.protocol.queries import Answer, Ending, Query
from actors.protocol.runs_under_way import DetailsRequest, RunDetails

STARTING = "starting"  # a reason in `ActorUpdate.held`. Unlike the others, it is not shown as a problem

# Used in place of a job's name in a wake-up. It tells supervisors to look at the outbox, and at runs that wait for
# other runs.
UPKEEP = ""
BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, 300.0, 1800.0)  # upper bounds, in seconds


class State(StrEnum):
    """The states that a job can be in. docs/reference/live-view.md says what each means."""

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
            self.last = later.last
            self.duration = later.duration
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
    fields: str = ""  # a log record's `extra=`, already encoded as JSON, so that no value can fail to encode later
    for_history: bool = False  # it tells of an ending that no attempt has put into history


class JobState(msgspec.Struct, frozen=True, tag="pulse", omit_defaults=True):
    """The state of one job in one actor. The active actor of a loop sends it to every supervisor."""

    job: str
    actor: str
    host: str
    state: State
    problem: str = ""
    active: bool = False
    record: Record | None = None
    awaited: Time | None = None  # the due time of the timer that is waiting in the broker
    next_run: Span | None = None  # seconds from now, so that no clocks are compared
    success_due: Time | None = None  # as in `JobStatus`
    behind: Span | None = None  # for a spare line, which scans the user's table for missed work: its lag in seconds
    set_aside: int = 0
    progress: str = ""  # the progress of one of the job's tracked runs


class MonitorPing(msgspec.Struct):
    """A URL that the supervisor is to request, for a loop's `monitor=`."""

    job: str
    url: str


class Heartbeat(msgspec.Struct, omit_defaults=True):
    """Sent by an actor to its supervisor at each change, and whenever the supervisor asks for one."""

    ready: bool = False
    leaving: bool = False
    store: str = ""
    job_states: list[JobState] = []
    counters: dict[str, Counters] = {}
    log_entries: list[LogEntry] = []
    endings: dict[int, Ending] = {}  # runs that did not succeed, by token
    finished: list[int] = []
    letters: list[LetterRequest] = []
    queries: list[Query] = []
    wake: list[str] = []  # jobs for which this actor has written new work to the store
    settled: dict[str, list[str]] = {}  # by job: the ids of runs whose `once` records no retry or replay will need
    monitor_pings: list[MonitorPing] = []
    to_stop: list[int] = []  # the tokens of cancelled runs that have not ended within their grace period
    run_details: dict[int, dict[int, RunDetails]] = {}  # by `DetailsRequest.number`, and then by the run's token


class ActorUpdate(msgspec.Struct, omit_defaults=True):
    """From a supervisor to its actor: what has changed."""

    records: dict[str, Record] = {}
    # The loops whose active actor has just sent a heartbeat. The value says whether that actor's record is the latest
    # that the supervisor knows.
    heard: dict[str, bool] = {}
    orders: dict[str, Orders] = {}
    exit_reports: list[ExitReport] = []
    held: dict[str, str] | None = None  # jobs that may not start, and why
    followed: bool | None = None  # whether anyone is subscribed to the lifecycle feed
    alarm: bool | None = None  # whether the broker has a memory or disk alarm
    answers: list[Answer] = []
    # By `LetterRequest.number`: True if the letter is stored. False if it was refused, because another actor has since
    # been delivered its message and has asked about it.
    letters: dict[int, bool] = {}
    # By job: the token of the message that woke the sleeping job. Only the supervisor has had that message, so it has
    # not run, though the broker flags it as redelivered.
    unrun: dict[str, int] = {}
    due: list[str] = []  # tracked jobs that have due work in the store
    timed_out: list[int] = []  # the tokens of runs to interrupt
    details_requests: list[DetailsRequest] = []
    retire: bool = False  # take no more work, and exit once the runs under way have ended
    give_way: bool = False  # ask the runs under way to end early, since a stop or a reload is waiting for them
    ping: bool = False  # asks for a heartbeat
