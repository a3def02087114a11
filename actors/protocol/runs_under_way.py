"""The messages behind the `running` command. It asks every supervisor, and each asks its actors for the details."""

import msgspec

MOST_RUNS = 1000  # a host lists at most this many runs, the oldest


class RunsQuery(msgspec.Struct, frozen=True, kw_only=True):
    """From a command to the supervisors: which runs under way to list."""

    job: str | None = None
    id: str = ""  # only runs whose id begins with this
    stack: bool = False
    count: int = MOST_RUNS


class RunUnderWay(msgspec.Struct, kw_only=True):
    """One attempt that has started and not ended."""

    job: str
    id: str
    attempt: int
    age: float  # seconds since the attempt started
    timeout: float | None = None
    host: str
    pid: int  # of the actor
    arguments: str = ""  # JSON, with secrets masked and long values cut. Empty for a loop, or if `note` says why
    stack: str = ""  # in the form of a traceback. Empty unless it was asked for
    note: str = ""  # why the arguments or the stack are missing, or what the run is doing if not its handler's work


class HostRuns(msgspec.Struct):
    """A supervisor's answer to a `RunsQuery`."""

    runs: list[RunUnderWay]
    total: int  # how many runs matched, including those that the query's `count` has left out


class DetailsRequest(msgspec.Struct, frozen=True):
    """From a supervisor to an actor: asks for the details of the runs with these tokens."""

    number: int
    tokens: list[int]
    stack: bool
    deadline: float  # the uptime after which nobody waits for the answer


class RunDetails(msgspec.Struct, frozen=True):
    """What only its actor knows about a run."""

    arguments: str
    stack: str
