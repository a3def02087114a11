"""What the model knows of one run, and how closely it judges times.

Wherever the manual leaves a choice, the model keeps both bounds. The early one says what may happen, and the late one
what must. A reload gives a run several sets of options, and any of them may then apply.
"""

from dataclasses import dataclass, field
from math import inf

from tests.reference.story import FIRST_RETRY, TENANT, Job

MOMENT = 0.1  # between a claim and its handler's call
PATIENCE = 2  # how long the engine may leave a run that is free to start
KEYING = 0.5  # how long a debounce may overlook a send that has no key yet, if that came after the pause
LEASE = 60 + 25  # with the time to notice that it has lapsed
STUCK = 60 - 2  # after which `status` may warn of a message in the outbox
FAILURES = ("dead", "cancelled", "expired")


def _key(keys, per):
    """Work that has no tenant has the same key with a scope as without."""
    argument = (per or "").removeprefix(TENANT)
    value = keys[argument] if argument else None
    return (keys[TENANT], value) if per and per.startswith(TENANT) and TENANT in keys else value


class Disagreement(Exception):
    """The engine has done what the model does not allow, or has not done what it must."""

    def __init__(self, rule, text, run=None, other=None):
        """`other` is the run that makes it wrong, such as the one that should have gone first."""
        super().__init__(f"{rule}: {run or 'the engine'} {text}")
        self.rule = rule
        self.run = run
        self.other = other


@dataclass(eq=False, repr=False)
class Run:
    label: int
    job: str
    kind: str  # "send", "event", "row" (of a spare line) or "slot" (of a schedule)
    keys: dict[str, int]
    sent: float
    options: set[Job]  # all that any host has had for its job since it was sent
    sent_to: str  # its job at that time, which `runs move` does not change
    due: float = 0
    lifetime: float | None = None  # given at the send
    by_outbox: bool = False
    parts: tuple["Run", ...] = ()  # the runs that it waits for
    always: bool = False

    state: str = "waiting"  # until it is seen to have ended. `call` says whether its handler is running
    is_stored: bool = False  # `status` has shown it. Of other runs, only the calls can be seen
    is_claimed: bool = False  # `status` last showed it as running
    is_parked: bool = False  # `status` last showed it with no time, as it does while a join waits
    is_pruned: bool = False
    was_sent_on: bool = False  # as a message, by `runs move`
    may_be_over: bool = False  # it is not stored, and has had a chance to end with no call
    call: "HandlerCall | None" = None
    was_called: bool = False  # since it was sent, or retried by an operator
    is_cancelled: bool = False
    is_replay: bool = False
    is_superseded: bool = False
    ended: float = inf
    result: int | None = None

    may_run: bool = True
    endings: set[str] = field(default_factory=set)  # those that its calls, and commands, have allowed
    attempts: set[int] = field(default_factory=lambda: {1})  # the numbers that its next call may have
    first_failure: float = 0  # when attempt 1 last failed
    earliest: float = 0  # for its next call
    latest: float = 0
    first_place: float = 0  # in its key's order
    last_place: float = 0
    ready_by: float = inf  # when, at the latest, only a limit or a busy actor kept it from its first call
    parts_passed: set["Run"] = field(default_factory=set)  # those that have ended as it needs, at some time
    parts_settled: float = inf  # when its parts first let it start, or made it a dead letter
    has_failed_part: bool = False
    lost_until: float = 0  # a host that held it has vanished
    lost_call: "HandlerCall | None" = None  # the call that was under way then
    was_changed_while_held: bool = False  # a schedule has got other arguments than those of its latest call
    was_last_called_plain: bool = False  # its latest call was on a host where its task is not tracked
    killed_in: int = 0  # the attempt in which its actor died, until its next call
    slack: float = 0  # more patience, for its next call only
    free_since: float = inf  # from when nothing has kept it waiting
    history: set[str] = field(default_factory=set)  # words for what has happened to it, such as how calls ended

    # Long work. Sleeps and waits are known by the method and the name, such as ("receive", "x").
    steps: dict[str, int] = field(default_factory=dict)
    signals: dict[str, int] = field(default_factory=dict)
    deadlines: dict[tuple, float] = field(default_factory=dict)
    outcomes: dict[tuple, object] = field(default_factory=dict)
    suspended_in: tuple | None = None
    was_suspended: bool = False
    progress: str = "no"  # whether this attempt has recorded something new: "yes", or "maybe" if it was begun again

    def __repr__(self):
        return f"{'schedule' if self.kind == 'slot' else 'run'} {self.label} of {self.job}"

    def key(self, per):
        return _key(self.keys, per)

    def start_afresh(self, now):
        self.state = "waiting"
        self.earliest = max(now, self.due)
        self.ended = self.ready_by = self.parts_settled = self.free_since = inf
        self.was_called = self.is_cancelled = self.is_superseded = self.has_failed_part = False
        self.may_run = True
        self.endings = set()
        self.killed_in = 0
        self.attempts = {1}
        self.parts_passed = set()
        self.latest = self.earliest
        self.last_place = inf if self.parts else self.latest
        self.first_place = min(now, self.first_place)
        self.result = self.suspended_in = None
        self.progress = "no"

    def must_end(self, ending):
        self.may_run = False
        self.endings.add(ending)
        self.latest = 0

    def wait(self, now, least, most):
        self.earliest = now + least
        self.latest = now + most

    def fail(self, attempt, policies, now):
        """`policies` are the options of the hosts that may decide what follows. Progress makes it a first failure."""
        self._fail(attempt if self.progress == "no" else 1, policies, now)
        if self.progress == "maybe":
            self.attempts.add(attempt + 1)
            self.latest = now + 11 * FIRST_RETRY
            self.endings.add("dead")

    def _fail(self, attempt, policies, now):
        wait = min(FIRST_RETRY * 2 ** (attempt - 1), 10 * FIRST_RETRY)
        self.attempts = {attempt + 1}
        if attempt == 1:
            self.first_failure = now
        left = min(options.give_up_after or inf for options in policies) - (now - self.first_failure)
        self.wait(now, max(0, min(wait, left)), max(0, min(wait * 1.1, left)))
        if left <= 0 or all(attempt >= options.attempts for options in policies):
            self.must_end("dead")
        elif left < MOMENT or any(attempt >= options.attempts for options in policies):
            self.endings.add("dead")

    def leave_its_place(self):
        """For a run that waits again after a call. Only an order keeps its place."""
        if not all(options.limit and options.limit.ordered for options in self.options):
            self.last_place = max(self.last_place, self.latest + self.slack)

    def add_options(self, more):
        """The actor that next finds a killed run decides what follows, and that may have these options."""
        self.options |= more
        if self.was_called and not self.call:
            self.leave_its_place()
        if not self.killed_in or self.state != "waiting" or self.is_cancelled:
            return
        if any(self.killed_in >= options.attempts for options in more):
            self.endings.add("dead")
        if any(self.killed_in < options.attempts for options in more) and not self.may_run:
            self.may_run = True
            self.latest = self.earliest + self.slack

    @property
    def lifetimes(self):
        """Those that may apply. `inf` stands for none."""
        if self.is_replay or self.was_suspended:
            return [inf]
        return [self.lifetime] if self.lifetime else [options.expires or inf for options in self.options]

    def is_surely_before(self, other):
        """In the order of their sends."""
        if self.sent_to == other.sent_to and self._is_straight_from_its_queue and other._is_straight_from_its_queue:
            return self.sent < other.sent
        return self.last_place < other.first_place

    @property
    def _is_straight_from_its_queue(self):
        """Several hosts take a queue's events at once, unless the job has an order or a debounce."""
        has_one_reader = all(each.debounce or (each.limit and each.limit.ordered) for each in self.options)
        return self.kind == "event" and has_one_reader and not (self.by_outbox or self.is_replay or self.was_called)


@dataclass(eq=False)
class HandlerCall:
    run: Run
    host: int
    options: Job  # of the release that runs it
    attempt: int
    started: float
    keys: dict[str, int]
    cancelled: float = inf
    began_untracked: bool = False  # by the latest release too, so no result is due even if it has a row

    def key(self, per):
        return _key(self.keys, per)
