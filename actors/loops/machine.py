"""The state machine for one loop in one actor: events in, actions out. docs/promises.md numbers the loop rules."""

import math
from collections.abc import Callable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from actors.durations import Now
from actors.loops.clock import LoopClock
from actors.loops.leadership import COPY_EVERY, SETTLE, Leadership
from actors.messages.topology import timer_queue_for
from actors.protocol.actor_messages import State
from actors.protocol.exit_reports import ExitReports
from actors.protocol.loop_record import Copy, FailedSlot, Over, Record, Timer
from actors.protocol.orders import Orders
from actors.retry import SUCCEEDED, NextStep, Outcome
from actors.scheduling.plan import LoopRules, Plan, anchor, conclude, is_stopped, plan_next, rerun

LEAD = 0.025  # "starting" is published this early, so that its echo is back when the slot comes
HOLD = 10.0  # if a timer is back with no more than this left, the actor waits out the rest itself
MARGIN = 0.3  # for the kernel to kill a runner and its children
ECHO_PATIENCE = 3.0  # after a cluster's node dies, a channel can go on receiving while all that it publishes is stuck
_HEARSAY_DELAY = 0.5  # how much later than planned word of the active actor may reach a standby
_MOST_UNSENT_ACKS = 10
_TAKEOVER_STEP = 1000  # far more records than an actor writes for one slot between two echoes
GOODBYE = 1.0  # how long a leaving actor waits for its last echo


class Publish(Struct, frozen=True):
    copy: Copy


class Ack(Struct, frozen=True):
    tag: int


class SetTimer(Struct, frozen=True):
    timer: Timer
    timer_queue: str


class Start(Struct, frozen=True):
    """Run the handler."""

    record: Record
    due: float  # the slot, by this host's wall clock
    start: float  # by the same clock; later than `due` by the jitter or a retry's wait


class StoreLetter(Struct, frozen=True):
    failure: FailedSlot


class Concluded(Struct, frozen=True):
    """Report how a run ended."""

    record: Record  # as it was during the run
    outcome: Outcome
    next_step: NextStep


class Dropped(Struct, frozen=True):
    """Report missed slots that will not run."""

    slots: int


class Interrupted(Struct, frozen=True):
    """Report that a run was cut short, and that its slot runs again."""

    cause: str


Action = (
    Publish | Ack | SetTimer | Start | StoreLetter | Concluded | Dropped | Interrupted
    | Literal["resubscribe", "reconnect", "unsubscribe"]
)  # fmt: skip


class LoopMachine:
    def __init__(self, me: str, rules: LoopRules, exit_reports: ExitReports, draw: Callable[[], float]) -> None:
        self.me, self.rules, self._exit_reports, self._draw = me, rules, exit_reports, draw
        self.record, self.orders = Record(), Orders()
        self.running: Record | None = None
        self.lease_end: float | None = None  # the uptime at which a run must be killed (rule 11)
        self.wake = math.inf  # the uptime by which `step` wants to be called again
        self.ready: float | None = None  # when the run that waits for the actor's one worker was due
        self.left = False
        self._clock = LoopClock(steady=not rules.schedule.follows_calendar)
        self._copy_every = min(COPY_EVERY, rules.lease / 6)
        self._actions: list[Action] = []
        self._counter = 0
        self._changed = 0.0
        self._leaving = False
        self._intent: Plan | None = None
        self._stored_letter = ""
        self._leadership: Leadership | None = None
        self._reset_subscription(0)

    def _reset_subscription(self, uptime: float) -> None:
        self._kept_copy: tuple[object, bool, int] | None = None
        self._to_ack: list[int] = []
        self._sent: Record | None = None
        self._echoed: Record | None = None
        self._armed: float | None = None
        self._woken = False
        self._posted_letter = ""
        self._goodbye: tuple[int, float] | None = None
        self._next_copy = self._heard = uptime
        self._last_copy = -math.inf
        self._echo_due = math.inf

    # Events

    def subscribed(self, now: Now) -> None:
        self._leadership = Leadership(seen=self._counter)
        self._reset_subscription(now.uptime)

    def unsubscribed(self, now: Now) -> None:
        self._abandon(now)
        self._leadership = self._armed = None
        self._actions = [action for action in self._actions if not isinstance(action, Ack | Publish | SetTimer | str)]

    def learn(self, record: Record, now: Now) -> None:
        """Keeps the greater record (rule 2). The supervisor also passes on those it hears or has on disk (rule 6)."""
        if record.rank > self.record.rank:
            self.record, self._changed = record, now.uptime
            self._clock.adopt(record, now)

    def hear_active(self, now: Now, *, is_up_to_date: bool) -> None:
        """While the active actor knows all that this host does, a standby's copy would tell it nothing (rule 3)."""
        self._heard = now.uptime
        if is_up_to_date and self._sent and not (self._kept_copy or self.running):
            self._next_copy = now.uptime + self._copy_every + _HEARSAY_DELAY

    def on_copy(self, copy: Copy, tag: int, redelivered: bool, now: Now) -> None:
        if (leadership := self._leadership) is None:
            return
        if self._kept_copy is None:
            self._next_copy = now.uptime  # we have just become active
        self._heard = now.uptime
        self.learn(copy.record, now)
        self._keep_greatest(copy, tag)
        if copy.by == self.me:
            if leadership.echo(copy, now.uptime):
                self._echoed = copy.record
                self._echo_due = math.inf if copy.counter == self._counter else now.uptime + ECHO_PATIENCE
                if self.running and self.record.runner == self.me:
                    self.lease_end = leadership.proof + self.running.lease
        elif redelivered:
            leadership.inherit(copy, now.wall)
        elif self._is_live_runner(copy) and not self.running:
            self.unsubscribed(now)
            self._actions.append("resubscribe")  # rule 10: give way

    def _is_live_runner(self, copy: Copy) -> bool:
        return copy.record == self.record and not self.record.over and copy.by == self.record.runner

    def _keep_greatest(self, copy: Copy, tag: int) -> None:
        """Acks all but the greatest copy (rule 4).

        Among equals our own copy stays, since it tells a successor whether we had settled.
        """
        this = (copy.record.rank, copy.by == self.me, tag)
        if self._kept_copy:
            self._ack(min(self._kept_copy, this)[2])
        self._kept_copy = max(self._kept_copy or this, this)

    def _ack(self, tag: int) -> None:
        """An ack waits for our next copy, so that the broker stores both in one write. A successor drops leftovers."""
        self._to_ack.append(tag)
        if len(self._to_ack) >= _MOST_UNSENT_ACKS:
            self._send_acks()

    def _send_acks(self) -> None:
        self._actions += map(Ack, self._to_ack)
        self._to_ack = []

    def on_timer(self, timer: Timer, tag: int, now: Now) -> None:
        if self._leadership:
            self._heard = now.uptime
            self._ack(tag)
            if not self._is_awaited(timer):
                return
            if timer.due - self._clock.read(now) > HOLD:
                self._hop(timer.due, now)
            else:
                self._woken = True

    def _is_awaited(self, timer: Timer) -> bool:
        """Only the timer that we armed counts, and only once (rule 8)."""
        return timer.due == self._armed and not self._woken

    def finished(self, outcome: Outcome, now: Now) -> None:
        assert self.running
        record, self.running, self.lease_end = self.running, None, None
        self._conclude(record, outcome, self._clock.read(now), now, run=record.run)

    def letter_stored(self, failure: FailedSlot) -> None:
        self._stored_letter = failure.id

    def leave(self) -> None:
        self._leaving = True

    # Actions

    def step(self, now: Now, *, worker_free: bool) -> list[Action]:
        self._clock.read(now)
        self.wake, self.ready = math.inf, None
        self._apply_exit_reports(now)
        if self._leaving and not self.running:
            self._leave(now)
        elif leadership := self._leadership:
            if self._may_act(leadership, now):
                self._act(leadership, now, worker_free)
            elif not leadership.settled:
                self._abandon(now)
            self._keep_publishing(leadership, now)
        actions, self._actions = self._actions, []
        return actions

    def _apply_exit_reports(self, now: Now) -> None:
        """If the last runner is known to be gone, we need not wait for its lease (rule 12) or to settle (rule 7)."""
        if not self.record.over and (exit_report := self._exit_reports.of_actor(self.record.runner)):
            self.learn(self.record.after(self.rules.name, exit_report), now)
        last = self._leadership and self._leadership.predecessor
        if self._leadership and last and (last.leaving or self._exit_reports.of_actor(last.by)):
            self._leadership.hand_over(now.uptime)
            self._next_copy = now.uptime

    def _may_act(self, leadership: Leadership, now: Now) -> bool:
        """Only after our echoes have been unbroken for long enough, and while the last one is recent (rule 7)."""
        return leadership.settled and now.uptime <= leadership.proof + 2 * self._copy_every

    def _act(self, leadership: Leadership, now: Now, worker_free: bool) -> None:
        if self.running:
            return
        if self._intent and self._intent.record == self.record:
            self._start_once_echoed(self._intent, leadership, now)
            return
        self._intent = None
        if not self.record.over and not self._lease_is_over(leadership):
            return
        if not self._has_taken_over(leadership, now):
            return
        self._tidy_record(now)
        time = self._clock.read(now)
        plan = plan_next(self.rules, self.record, self.orders, time)
        if plan is None:
            self._armed = None
        elif not self._has_come(plan, time, now):
            return
        elif plan.runs:
            if worker_free and (not plan.dropped or self._is_surely_active(leadership, now)):
                self._announce(plan, now)
            else:
                self.ready = plan.start - self._clock.offset
        elif self._is_surely_active(leadership, now):
            self._actions.append(Dropped(plan.dropped))
            self._write(replace(plan.record, outcome="skipped"), now)
            self.wake = now.uptime

    def _lease_is_over(self, leadership: Leadership) -> bool:
        """A successor waits out the lease of a run that is not over, since it may still be going (rule 10)."""
        assert leadership.since is not None
        end = max(leadership.since, self._changed) + self.record.lease + MARGIN
        if leadership.proof < end:
            self._publish_by(end)
        return leadership.proof >= end

    def _has_taken_over(self, leadership: Leadership, now: Now) -> bool:
        """A predecessor that is cut off may still write. A leap of the run number outranks all of that (rule 14)."""
        if leadership.takeover is None:
            run = self.record.run + _TAKEOVER_STEP
            if self.record.over == Over.YES:
                self._write(self.record, now, run=run)
            else:
                self._close_run(now, run=run)
            leadership.takeover = self._counter + 1
        return leadership.seen >= leadership.takeover

    def _is_surely_active(self, leadership: Leadership, now: Now) -> bool:
        """Whether no successor can have settled yet. If one can have, this asks for a new echo (rule 14)."""
        if now.uptime < leadership.proof + SETTLE:
            return True
        if leadership.seen == self._counter:
            self._next_copy = now.uptime
        return False

    def _close_run(self, now: Now, *, run: int) -> None:
        """Concludes a run whose runner never did."""
        record = self.record
        if record.blame in ("returned", "died"):
            outcome = SUCCEEDED if record.blame == "returned" else Outcome("failed", record.error)
            self._conclude(record, outcome, record.written, now, run=run)
        else:
            if record.runner != self.me:
                self._actions.append(Interrupted(record.error if record.over else "its runner's lease ran out"))
            self._write(rerun(record, spend=record.blame in (None, "lost")), now, run=run)

    def _tidy_record(self, now: Now) -> None:
        """Brings the record to where the next run can be planned from it."""
        if self.record.over != Over.YES:
            self._close_run(now, run=self.record.run + 1)
        if self.orders.reset > self.record.epoch:
            self._clock.offset = 0
            self._write(Record(epoch=self.orders.reset), now)
        if not self.record.slot and self.rules.schedule.follows_calendar:
            self._write(anchor(self.record, self.orders, self._clock.read(now)), now)
        if letter := self.record.letter:
            if letter.id == self._stored_letter:
                self._write(replace(self.record, letter=None), now)
            elif letter.id != self._posted_letter:
                self._posted_letter = letter.id
                self._actions.append(StoreLetter(letter))

    def _has_come(self, plan: Plan, time: float, now: Now) -> bool:
        """Arms a timer for the plan, and says whether it is back and the time is near."""
        if plan.timer != self._armed:
            self._armed, self._woken = plan.timer, False
            self._hop(plan.timer, now)
        if self._woken and plan.runs and plan.start - time > LEAD:
            self.wake = now.uptime + plan.start - time - LEAD
            return False
        return self._woken

    def _hop(self, due: float, now: Now) -> None:
        if timer_queue := timer_queue_for(due - self._clock.read(now)):
            self._actions.append(SetTimer(Timer(due), timer_queue))
        else:
            self._woken = True

    def _announce(self, plan: Plan, now: Now) -> None:
        if plan.dropped:
            self._actions.append(Dropped(plan.dropped))
        self._write(replace(plan.record, over=Over.NO, again=0, lease=self.rules.lease, outcome="", error=""), now)
        self._intent, self._armed = plan._replace(record=self.record), None

    def _start_once_echoed(self, plan: Plan, leadership: Leadership, now: Now) -> None:
        """Rule 8: only an echo proves that a successor would know of this run."""
        early = plan.start - self._clock.read(now)
        if early > 0:
            self.wake = now.uptime + early
        elif self._is_stored(plan.record):
            self._intent, self.running, self.lease_end = None, plan.record, leadership.proof + plan.record.lease
            due, offset = plan.record.extra or plan.record.slot, self._clock.offset
            self._actions.append(Start(plan.record, due - offset, plan.start - offset))

    def _is_stored(self, record: Record) -> bool:
        return self._echoed == record

    def _abandon(self, now: Now) -> None:
        """Takes back a run that was announced and not begun."""
        if self._intent and self._intent.record == self.record:
            self._write(replace(rerun(self.record, spend=False), again=self._intent.start), now)
        self._intent = None

    def _conclude(self, record: Record, outcome: Outcome, ended: float, now: Now, *, run: int) -> None:
        after, then = conclude(self.rules, record, self.orders, outcome, ended, self._draw())
        self._actions.append(Concluded(record, outcome, then))
        self._write(after, now, run=run)

    def _write(self, record: Record, now: Now, *, run: int | None = None) -> None:
        run = self.record.run + 1 if run is None else run
        record = replace(record, run=run, runner=self.me, written=self._clock.read(now), offset=self._clock.offset)
        if record.rank > self.record.rank:
            self.record, self._changed, self._next_copy = record, now.uptime, now.uptime

    def _keep_publishing(self, leadership: Leadership, now: Now) -> None:
        """Publishes our copy at each change and at intervals (rule 3), and reconnects on silence (rule 13)."""
        if now.uptime >= self._next_copy or (leadership.since is not None and self._sent != self.record):
            self._publish(now)
        if not leadership.settled and (leadership.since is not None or self.running):
            self._publish_by(self._last_copy + SETTLE / 3)
            self._publish_by(leadership.settles)
        if self._is_silent(now):
            self._heard, self._echo_due = now.uptime, math.inf
            self._actions.append("reconnect")
        self.wake = min(self.wake, self._next_copy, self._echo_due)

    def _is_silent(self, now: Now) -> bool:
        if now.uptime > self._echo_due + 1:
            # This thread was held up, as by a handler that kept the GIL, so the echo may be here but still unread.
            self._echo_due = now.uptime + ECHO_PATIENCE
        return now.uptime >= self._echo_due or now.uptime > self._heard + max(10, 4 * self._copy_every)

    def _publish_by(self, uptime: float) -> None:
        if uptime > self._last_copy:
            self._next_copy = min(self._next_copy, uptime)

    def _publish(self, now: Now, *, leaving: bool = False) -> None:
        self._counter += 1
        self._sent, self._last_copy, self._next_copy = self.record, now.uptime, now.uptime + self._copy_every
        if self._kept_copy:  # we are the active consumer, so it must come back
            self._echo_due = min(self._echo_due, now.uptime + ECHO_PATIENCE)
        settled = self._leadership is not None and self._may_act(self._leadership, now)
        self._send_acks()
        self._actions.append(Publish(Copy(self.record, self.me, self._counter, now.uptime, now.wall, settled, leaving)))

    def _leave(self, now: Now) -> None:
        self._abandon(now)
        self._armed = None
        if leadership := self._leadership:
            if self._goodbye is None:
                self._publish(now, leaving=True)
                self._goodbye = (self._counter, now.uptime + GOODBYE)
            counter, deadline = self._goodbye
            if leadership.since is not None and leadership.seen < counter and now.uptime < deadline:
                self.wake = deadline
                return
            self._actions.append("unsubscribe")
        self._leadership, self.left = None, True

    # State, for the consumer to read

    @property
    def needs_worker(self) -> bool:
        return bool(self.running or self._intent)

    @property
    def active(self) -> bool:
        return self._leadership is not None and self._leadership.since is not None

    @property
    def awaited(self) -> float | None:
        """The due time of the timer that is waiting in the broker."""
        return None if self._woken else self._armed

    @property
    def is_on_time(self) -> bool:
        """Whether a run is planned, and is not waiting for another loop of its group."""
        return self._armed is not None and self.ready is None

    def next_run(self, now: Now) -> float | None:
        """Seconds until the next run, if one is planned."""
        return None if self._armed is None else self._armed - self._clock.read(now)

    @property
    def state(self) -> State:
        if self.needs_worker:
            return State.RUNNING
        if self._leadership is None:
            return State.CONNECTING
        if not self._leadership.settled:
            return State.SETTLING if self.active else State.STANDBY
        if not self.record.over:
            return State.LEASED
        if is_stopped(self.record, self.orders):
            return State.STOPPED
        if self.orders.paused:
            return State.PAUSED
        return State.RETRYING if self.record.again and self.record.outcome == "retried" else State.WAITING
