"""What supervisors and commands tell each other through the heartbeat exchange."""

import msgspec

from actors.formats import Span, Time, Unreadable, decode
from actors.messages.envelope import Message
from actors.protocol.actor_messages import JobState, State
from actors.protocol.exit_reports import ExitReport
from actors.protocol.history import Entry
from actors.protocol.loop_record import Record
from actors.protocol.orders import Orders
from actors.protocol.runs_under_way import HostRuns, RunsQuery

FORMAT = "perennial.heartbeat.1"
NO_REQUEST_ID = ""  # for a status request whose sender does not wait for the reports


class Waiting(msgspec.Struct):
    """Counts of one job's rows that wait in the store."""

    due: int = 0
    limited: int = 0  # due, but held back by the job's limit or debounce
    later: int = 0  # waiting for their time, or for other runs
    schedules: int = 0
    late: float = 0  # seconds since the oldest slot that has not started fell due
    starved: float = 0  # like `late`, for a schedule that its limit has held back until after its next slot
    failing: int = 0  # schedules whose last slot failed


class StoreCounts(msgspec.Struct):
    """What waits in the store, which is the same for every host."""

    jobs: dict[str, Waiting] = {}
    outbox: int = 0
    outbox_age: float = 0  # the age in seconds of the oldest message that should have left the outbox
    letters: int = 0


class LetterStore(msgspec.Struct, frozen=True):
    """The store into which a supervisor moves dead letters."""

    label: str
    id: str = ""  # empty until the store has answered
    host_with_another: str = ""  # a host that uses another store; if set, no letters are moved, or they would scatter
    # The store does not answer, or is refused for being a copy of the real one. `id` is then the last one known.
    is_away: bool = False


class PastError(msgspec.Struct, frozen=True):
    """An error of the store, and how many seconds ago it occurred."""

    text: str
    age: Time


class JobStatus(msgspec.Struct, kw_only=True):
    """One job on one host."""

    name: str
    kind: str  # any text, since a later release may have more kinds
    state: State
    is_built_in: bool = False  # see `JobSpec`
    schedule: str = ""
    problem: str = ""
    actors: int = 0  # how many are alive and subscribed
    on_demand: bool = False  # the job needs no actor here: it is asleep, or a message is waking it
    active: bool = False  # this host runs the loop or the spare line
    next_run: Span | None = None
    last: str = ""
    duration: Time | None = None
    last_success: Time | None = None
    last_failure: Time | None = None  # when an attempt last failed
    gave_up: Time | None = None  # when a run last failed for good, if that was in the past hour
    success_due: Time | None = None  # a loop that has not succeeded again by this time has missed a whole slot
    running: int = 0  # how many runs are under way
    run_age: Time | None = None  # for how many seconds the oldest of them has run
    error: str = ""
    streak: int = 0  # failures in a row
    runs: int = 0
    failures: int = 0
    retries: int = 0
    dead: int = 0
    duplicates: int = 0
    expired: int = 0
    dropped_slots: int = 0
    rescued: int = 0  # rows of missed work that a spare line has found, and has run or passed to a tracked task
    restarts: int = 0
    retired_for_memory: int = 0  # actors that were replaced for passing the job's `memory=`
    reseeds: int = 0
    backlog: int | None = None
    set_aside: int = 0  # messages that the job's actors hold while waiting for a key, another run or the broker
    waiting: Waiting | None = None  # only for a tracked task
    limit: str = ""  # the name of the job's limit
    progress: str = ""  # the progress of one of the job's tracked runs
    rate: float = 0
    behind: Span | None = None
    cpu: float = 0
    memory: int = 0


class Peer(msgspec.Struct, frozen=True):
    """Another supervisor, and how long ago it was last heard from."""

    id: str
    host: str
    silent_for: Time


class HostReport(msgspec.Struct, kw_only=True, tag="report"):
    """A supervisor's status, sent to other supervisors and to commands.

    A field with `name=` keeps the JSON key that earlier releases use.
    """

    id: str
    instance: str = msgspec.field(name="seat")  # unlike `id`, it stays the same when the supervisor restarts
    host: str
    pid: int
    leaving: bool = False
    store: tuple[Time, str] | None = None  # since when the supervisor has used its store, and which store that is
    jobs: list[JobStatus] = []
    queues: list[str] = []  # all the queues of this host's version of the app, whatever `--only` says
    specs: msgspec.Raw = msgspec.field(default_factory=lambda: msgspec.Raw(b"[]"))  # every `JobSpec`, for commands
    former: list[str] = []  # queues that earlier versions of the app had
    orders: dict[str, Orders] = {}
    records: dict[str, Record] = {}
    peers: list[Peer] = []
    probes: int = 0  # how many of this supervisor's test messages are waiting in the timer queues
    answers: list[str] = []  # the ids of the status requests that this report answers
    store_counts: StoreCounts | None = msgspec.field(default=None, name="census")  # if the app has a store
    letter_store: LetterStore | None = None  # if the app has a store
    store_errors: list[PastError] = []  # the latest errors, even if the store has recovered since
    warnings: list[str] = []  # about the broker or the store, such as stuck timers or a queue that has vanished
    history: list[
        Entry
    ] = []  # if the app has no store: the slots that this host's loops have run since its last report
    problem: str = ""
    runs: HostRuns | None = None  # only in the answer to a request for runs. Earlier releases leave it out


class StatusRequest(msgspec.Struct, tag="ask"):
    """Asks every supervisor to merge these orders into its own, and to send a report."""

    id: str
    orders: dict[str, Orders] = {}
    # Loops to trigger, with the time of each request. For a caller that does not know the job's current `Orders`.
    triggers: dict[str, Time] = {}
    runs: RunsQuery | None = None  # asks for these runs under way, in place of the jobs' status


class Wake(msgspec.Struct, tag="wake"):
    """Says that the store has new work for these jobs.

    If this message is lost, the supervisors' next poll finds the work within half a second.
    """

    jobs: list[str]


FleetMessage = JobState | HostReport | StatusRequest | ExitReport | Wake
_DECODER: "msgspec.json.Decoder[FleetMessage]" = msgspec.json.Decoder(FleetMessage)


def pack(content: FleetMessage) -> Message:
    return Message(msgspec.json.encode(content), FORMAT)


def unpack(message: Message) -> FleetMessage:
    if message.type != FORMAT:
        raise Unreadable(f"its format is {message.type!r}, and this release reads {FORMAT!r}")
    return decode(_DECODER, message.body)
