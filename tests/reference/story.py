"""What a story is made of: releases of an app, and the steps that producers, operators and hosts take.

Times are in seconds. Each part prints as the Python that makes it, so a story can be pasted into a test.
"""

from dataclasses import MISSING, dataclass, fields

part = dataclass(frozen=True, repr=False)
FIRST_RETRY = 2  # every job's retries wait 2, 4, 8 s and so on
LINE_LAG = 2  # every spare line's `lag=`
LINE_EVERY = 5  # and its `every=`
DAY = 86400
TENANT = "t"  # the header. In a release that has it as its scope, every `per` begins with this letter, as in "ta"


class Part:
    def __repr__(self):
        shown = []
        for field in fields(self):
            value = getattr(self, field.name)
            if field.default is MISSING:
                shown.append(repr(value))
            elif value != field.default:
                shown.append(f"{field.name}={value!r}")
        return f"{type(self).__name__}({', '.join(shown)})"


@part
class Limit(Part):
    name: str
    running: int | None = None
    interval: float | None = None  # `rate=`, as the time between two starts
    burst: int = 1
    per: str | None = None
    ordered: bool = False

    @property
    def places(self):
        return 1 if self.ordered else self.running


@part
class Debounce(Part):
    wait: float
    per: str | None = None
    longest: float | None = None


@part
class Job(Part):
    """One job's options in one release. Its handler takes a label, and two keys named `a` and `b`."""

    name: str
    plain: bool = False  # not tracked
    subscriber: bool = False
    limit: Limit | None = None
    debounce: Debounce | None = None
    expires: float | None = None
    once_per: str | None = None
    spare_line: bool = False
    attempts: int = 3
    concurrency: int = 2
    keep_runs: float = DAY
    keep_keys: float = 30 * DAY
    give_up_after: float | None = None  # the same in every release of a story


def has_scope(jobs):
    return any(per and per.startswith(TENANT) for job in jobs for per in ways_to_keys(job))


def ways_to_keys(job):
    """Those that a scope applies to. It leaves a limit without `per` alone."""
    pers = [per for per in (job.once_per, job.limit and job.limit.per) if per]
    return [*pers, job.debounce.per] if job.debounce else pers


@part
class Call(Part):
    """What the handler does at one call. Once a run's calls are used up, it returns at once."""

    takes: float = 0
    then: str = "return"  # or "fail", "reject", "stop", "snooze", "sleep" or "receive"
    snooze: float = 5  # also the length of a sleep, and the timeout of a wait
    hold_back: float = 0
    once: bool = False
    steps: str = ""  # it begins with a step for each of these letters
    name: str = "x"  # of its sleep or its wait. If that does not suspend the run, the handler returns


@part
class Load(Part):
    """Starts or reloads these hosts, one after the other. Producers and commands then use this release too."""

    hosts: tuple[int, ...]
    jobs: tuple[Job, ...]


@part
class Wait(Part):
    """Only during this step do hosts work."""

    seconds: float


@part
class Send(Part):
    """For a subscriber it publishes the event, which takes no `later`, `expires` or `after`."""

    job: str
    label: int
    a: int = 0
    b: int = 0
    calls: tuple[Call, ...] = ()
    later: float = 0
    expires: float | None = None
    after: tuple[int, ...] = ()
    always: bool = False
    within: str | None = None  # how its transaction ends: "commit" or "rollback"
    tenant: int = 0  # its header, or 0 for none


@part
class AddRow(Part):
    """Writes a row in the table that the job's spare line reads."""

    job: str
    label: int
    a: int = 0
    b: int = 0
    calls: tuple[Call, ...] = ()


@part
class Schedule(Part):
    job: str
    label: int  # also its name
    period: float
    rule: str = "every"  # or "between", or "cron" for the multiples of a period that divides a minute
    jitter: float = 0
    missed: str = "once"
    a: int = 0
    b: int = 0
    calls: tuple[Call, ...] = ()


@part
class Order(Part):
    """A `schedules` command, or the call `unschedule`."""

    label: int
    action: str  # "pause", "resume", "trigger", "remove" or "unschedule"


@part
class Cancel(Part):
    label: int
    by_command: bool = False


@part
class Signal(Part):
    label: int
    name: str = "x"
    within: str | None = None  # as for a send


@part
class Retry(Part):
    label: int
    afresh: bool = False


@part
class RetryAll(Part):
    pass


@part
class Purge(Part):
    job: str


@part
class Move(Part):
    """`runs move`, for the rows of a task that has become plain, or that has the new name `to`."""

    job: str
    to: str | None = None


@part
class Kill(Part):
    """The job's actors on this host die, and their supervisor sees that."""

    host: int
    job: str


@part
class Vanish(Part):
    """The whole host goes silent, until a `Load` starts it again."""

    host: int


@part
class Story(Part):
    steps: tuple[Part, ...]
    seed: int = 0  # decides which host acts first, at each moment

    def __str__(self):
        steps = "".join(f"    {step!r},\n" for step in self.steps)
        return f"Story((\n{steps}), seed={self.seed})"
