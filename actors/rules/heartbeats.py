"""What actors, supervisors and commands tell each other: over an actor's pipe, and through the heartbeat exchange."""

from typing import Literal

import msgspec

from actors.rules.formats import Time, Unreadable, decode
from actors.rules.letters import Posting
from actors.rules.messages import Message
from actors.rules.queries import Answer, Ending, Query
from actors.rules.records import Orders, Record, Span
from actors.rules.verdicts import Verdict

FORMAT = "perennial.heartbeat.1"
BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, 300.0, 1800.0)
STARTING = "starting"  # the one reason to hold a job that is not a problem

Kind = Literal["loop", "task", "subscriber", "spare line", "dead hook"]


class Event(msgspec.Struct, omit_defaults=True):
    """One line of the log, and perhaps of the lifecycle feed."""

    event: str
    job: str = ""
    text: str = ""
    level: int = 20
    id: str = ""
    attempt: int = 0
    duration: float | None = None
    traceback: str = ""
    at: float = 0


class Histogram(msgspec.Struct):
    counts: list[int] = msgspec.field(default_factory=lambda: [0] * (len(BUCKETS) + 1))
    total: float = 0

    def add(self, other: "Histogram") -> None:
        self.counts = [mine + theirs for mine, theirs in zip(self.counts, other.counts, strict=True)]
        self.total += other.total


class Tally(msgspec.Struct):
    """What a job has done."""

    counts: dict[str, int] = {}
    durations: Histogram = msgspec.field(default_factory=Histogram)
    lateness: Histogram = msgspec.field(default_factory=Histogram)
    last: str = ""
    duration: float | None = None
    success: float | None = None

    def add(self, later: "Tally") -> None:
        for name, count in later.counts.items():
            self.counts[name] = self.counts.get(name, 0) + count
        self.durations.add(later.durations)
        self.lateness.add(later.lateness)
        if later.last:
            self.last, self.duration = later.last, later.duration
        self.success = later.success or self.success


class Pulse(msgspec.Struct, frozen=True, tag="pulse", omit_defaults=True):
    """How one job is doing in one actor. The active actor of a loop sends it to every supervisor."""

    job: str
    actor: str
    host: str
    state: str
    problem: str = ""
    active: bool = False
    record: Record | None = None
    awaited: Time | None = None  # the due time of the timer that is out
    next_run: Span | None = None  # seconds from now, so that no clocks are compared
    behind: Span | None = None  # of a spare line
    set_aside: int = 0


class Beat(msgspec.Struct, tag="beat", omit_defaults=True):
    """From an actor to its supervisor, at each change and every second."""

    ready: bool = False
    leaving: bool = False
    store: str = ""
    pulses: list[Pulse] = []
    tallies: dict[str, Tally] = {}
    events: list[Event] = []
    endings: dict[int, Ending] = {}  # by token
    finished: list[int] = []
    letters: list[Posting] = []
    queries: list[Query] = []


class Briefing(msgspec.Struct, tag="briefing", omit_defaults=True):
    """From a supervisor to its actor: what has changed."""

    records: dict[str, Record] = {}
    heard: list[str] = []  # loops whose active actor has just been heard from
    orders: dict[str, Orders] = {}
    verdicts: list[Verdict] = []
    held: dict[str, str] | None = None  # jobs that may not start, and why
    followed: bool | None = None  # whether anyone listens to the feed
    answers: list[Answer] = []
    letters: dict[int, bool] = {}  # by number: stored, or refused because another holder has asked about its message
    timed_out: list[int] = []  # the tokens of runs to interrupt
    retire: bool = False


class JobStatus(msgspec.Struct, kw_only=True):
    """One job on one host."""

    name: str
    kind: Kind
    state: str
    schedule: str = ""
    problem: str = ""
    actors: int = 0  # live and subscribed
    active: bool = False  # this host runs the loop or the spare line
    next_run: Span | None = None
    last: str = ""
    duration: Time | None = None
    last_success: Time | None = None
    error: str = ""
    streak: int = 0
    runs: int = 0
    failures: int = 0
    retries: int = 0
    dead: int = 0
    duplicates: int = 0
    dropped_slots: int = 0
    rescued: int = 0
    restarts: int = 0
    reseeds: int = 0
    backlog: int | None = None
    set_aside: int = 0  # messages that its actors hold while those wait for a key, another run or the broker
    rate: float = 0
    behind: Span | None = None
    cpu: float = 0
    memory: int = 0


class Peer(msgspec.Struct, frozen=True):
    id: str
    host: str
    silent_for: Time


class Report(msgspec.Struct, kw_only=True, tag="report"):
    """From a supervisor to the others, and to commands."""

    id: str
    seat: str  # the same when this supervisor is started again
    host: str
    pid: int
    leaving: bool = False
    store: tuple[Time, str] | None = None  # since when it has used which store
    jobs: list[JobStatus] = []
    queues: list[str] = []  # of its version of the app, whatever `--only` says
    former: list[str] = []  # that earlier versions had
    orders: dict[str, Orders] = {}
    records: dict[str, Record] = {}
    peers: list[Peer] = []
    answers: list[str] = []
    stalled: list[str] = []  # timer queues
    problem: str = ""


class Ask(msgspec.Struct, tag="ask"):
    """Asks every supervisor to take note of the orders, and to report."""

    id: str
    orders: dict[str, Orders] = {}


Heartbeat = Pulse | Report | Ask | Verdict
_DECODER: "msgspec.json.Decoder[Heartbeat]" = msgspec.json.Decoder(Heartbeat)


def pack(heartbeat: Heartbeat) -> Message:
    return Message(msgspec.json.encode(heartbeat), FORMAT)


def unpack(message: Message) -> Heartbeat:
    if message.type != FORMAT:
        raise Unreadable(f"its format is {message.type!r}, and this release reads {FORMAT!r}")
    return decode(_DECODER, message.body)
