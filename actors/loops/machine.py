"""The state machine for one loop in one actor: events in, actions out.

docs/explanation/protocol.md numbers the loop rules, and defines copy, echo, settling and standby.
docs/explanation/promises.md defines slot, record and lease.
"""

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

# All times are in seconds.
LEAD = 0.025  # a run is announced this long before its start, so that the announcement's echo is back in time
HOLD = 10.0  # if a timer arrives no more than this before its due time, the actor waits out the rest itself
MARGIN = 0.3  # added to a lease, to give the kernel time to kill a runner and its children
# How long our own copy may take to come back before we reconnect. After a cluster's node dies, a channel can still
# receive while its publishes are stuck.
ECHO_PATIENCE = 3.0
_HEARTBEAT_DELAY = 0.5  # how late the active actor's heartbeat may reach a standby
_MOST_UNSENT_ACKS = 10
# A new active actor raises the run number by this, far more than its predecessor can between two echoes.
_TAKEOVER_STEP = 1000
_LAST_ECHO_WAIT = 1.0  # how long a leaving actor waits for its last echo


class Publish(Struct, frozen=True):
    copy: Copy


class Ack(Struct, frozen=True):
    tag: int


class SetTimer(Struct, frozen=True):
    """Publish a timer to a timer queue, from which it expires into the loop's queue."""

    timer: Timer
    timer_queue: str


class Start(Struct, frozen=True):
    """Run the handler."""

    record: Record
    due: float  # the slot, by this host's wall clock
    start: float  # by the same clock; later than `due` by the jitter or a retry's wait
    is_first: bool  # whether this is the slot's first call, and not a retry or a rerun


class StoreLetter(Struct, frozen=True):
    """Have the supervisor store a dead letter for a slot that has failed for good."""

    failure: FailedSlot


class Concluded(Struct, frozen=True):
    """Report how a run ended."""

    record: Record  # as it was during the run
    outcome: Outcome
    next_step: NextStep


class Dropped(Struct, frozen=True):
    """Report missed slots that will not run."""

    slots: int
    first: float  # when the earliest was due, by this host's wall clock


class Interrupted(Struct, frozen=True):
    """Report that a run was cut short, and that its slot runs again."""

    cause: str


Action = (
    Publish | Ack | SetTimer | Start | StoreLetter | Concluded | Dropped | Interrupted
    | Literal["resubscribe", "reconnect", "unsubscribe"]
)  # fmt: skip


class LoopMachine:
    """Decides when one actor runs one loop. Call `step` after each event and at `wake`, and perform its actions."""

    def __init__(self, me: str, rules: LoopRules, exit_reports: ExitReports, draw: Callable[[], float]) -> None:
        """`me` is this actor's id. `draw` returns a random number from 0 to 1, for the wait before a retry."""
        self.me = me
        self.rules = rules
        self._exit_reports = exit_reports
        self._draw = draw
        self.record = Record()
        self.orders = Orders()
        self.running: Record | None = None  # the record with which this actor's current run began
        self.lease_end: float | None = None  # the uptime at which a run must be killed (rule 11)
        self.wake = math.inf  # the uptime by which `step` wants to be called again
        self.ready: float | None = None  # if a due run has not started, as when the worker is busy: when it was due
        self.left = False  # true once the actor was told to leave and has given up the loop
        self._clock = LoopClock(steady=not rules.schedule.follows_calendar)
        self._copy_every = min(COPY_EVERY, rules.lease / 6)
        self._actions: list[Action] = []
        self._counter = 0  # the number of the last copy that we published
        self._changed = 0.0  # the uptime at which the record last changed
        self._leaving = False
        self._announced: Plan | None = None  # the run that we have announced in the record, but not started yet
        self._is_first_call = False  # of the announced run: whether its slot has not been called before
        self._stored_letter = ""  # the id of the last dead letter that the supervisor has stored
        self._leadership: Leadership | None = None  # None while we are not subscribed
        self._reset_subscription(0)

    def _reset_subscription(self, uptime: float) -> None:
        # The one copy that we leave unacked for a successor: (its rank, whether it is ours, its delivery tag).
        self._kept_copy: tuple[object, bool, int] | None = None
        self._to_ack: list[int] = []
        self._sent: Record | None = None  # the record in the last copy that we published
        self._echoed: Record | None = None  # the record in our last echo
        self._armed: float | None = None  # the due time of the timer that we last set, by the loop's clock
        self._timer_is_back = False
        self._requested_letter = ""  # the id of the last dead letter that we asked the supervisor to store
        # Set while leaving: the counter of our last copy, and the uptime at which to stop waiting for its echo.
        self._last_echo_awaited: tuple[int, float] | None = None
        # These four are uptimes.
        self._next_copy = uptime
        self._heard = uptime  # the last message from the queue, or heartbeat from the active actor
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
        """Adopts a record if it outranks ours (rule 2). Records come from the queue or the supervisor (rule 6)."""
        if record.rank > self.record.rank:
            self.record = record
            self._changed = now.uptime
            self._clock.adopt(record, now)

    def hear_active(self, now: Now, *, is_up_to_date: bool) -> None:
        """Notes a heartbeat from the loop's active actor.

        If that actor's record is up to date, a standby has nothing to add, and so puts off its next copy (rule 3).
        """
        self._heard = now.uptime
        if is_up_to_date and self._sent and not (self._kept_copy or self.running):
            self._next_copy = now.uptime + self._copy_every + _HEARTBEAT_DELAY

    def on_copy(self, copy: Copy, tag: int, redelivered: bool, now: Now) -> None:
        leadership = self._leadership
        if leadership is None:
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
            self._actions.append("resubscribe")  # lets the actor that is running the slot be active (rule 10)

    def _is_live_runner(self, copy: Copy) -> bool:
        """Whether this copy comes from the actor that is running the current slot."""
        return copy.record == self.record and not self.record.over and copy.by == self.record.runner

    def _keep_greatest(self, copy: Copy, tag: int) -> None:
        """Keeps the highest-ranking copy of the record unacked, for a successor, and acks the others (rule 4).

        Among equals our own copy stays, since it tells a successor whether we had settled.
        """
        this = (copy.record.rank, copy.by == self.me, tag)
        if self._kept_copy:
            self._ack(min(self._kept_copy, this)[2])
        self._kept_copy = max(self._kept_copy or this, this)

    def _ack(self, tag: int) -> None:
        """Holds an ack until our next copy, so that the broker stores both in one write.

        If we die first, our successor gets those messages again, and acks them itself.
        """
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
                self._send_timer(timer.due, now)
            else:
                self._timer_is_back = True

    def _is_awaited(self, timer: Timer) -> bool:
        """Whether this is the first arrival of the timer that we last set. Any other timer is ignored (rule 8)."""
        return timer.due == self._armed and not self._timer_is_back

    def finished(self, outcome: Outcome, now: Now) -> None:
        assert self.running
        record = self.running
        self.running = None
        self.lease_end = None
        self._conclude(record, outcome, self._clock.read(now), now, run=record.run)

    def letter_stored(self, failure: FailedSlot) -> None:
        self._stored_letter = failure.id

    def leave(self) -> None:
        self._leaving = True

    # Actions

    def step(self, now: Now, *, worker_free: bool) -> list[Action]:
        self._clock.read(now)
        self.wake = math.inf
        self.ready = None
        self._apply_exit_reports(now)
        if self._leaving and not self.running:
            self._leave(now)
        elif leadership := self._leadership:
            if self._may_act(leadership, now):
                self._act(leadership, now, worker_free)
            elif not leadership.settled:
                self._abandon(now)
            self._keep_publishing(leadership, now)
        actions = self._actions
        self._actions = []
        return actions

    def _apply_exit_reports(self, now: Now) -> None:
        """Cuts our waits short if the previous actor is known to be dead or leaving.

        We need not wait out a dead runner's lease (rule 12), nor wait to settle after either kind of actor (rule 7).
        """
        if not self.record.over and (exit_report := self._exit_reports.of_actor(self.record.runner)):
            self.learn(self.record.after(self.rules.name, exit_report), now)
        predecessor = self._leadership and self._leadership.predecessor
        if self._leadership and predecessor and (predecessor.leaving or self._exit_reports.of_actor(predecessor.by)):
            self._leadership.hand_over(now.uptime)
            self._next_copy = now.uptime

    def _may_act(self, leadership: Leadership, now: Now) -> bool:
        """Whether we have settled, and our last echo is recent (rule 7)."""
        return leadership.settled and now.uptime <= leadership.proof + 2 * self._copy_every

    def _act(self, leadership: Leadership, now: Now, worker_free: bool) -> None:
        """Takes the steps toward the next run, and returns at the first that must wait, as for an echo."""
        if self.running:
            return
        if self._announced and self._announced.record == self.record:
            self._start_once_echoed(self._announced, leadership, now)
            return
        self._announced = None
        if not self.record.over and not self._lease_is_over(leadership):
            self._publish_by(self._end_of_runners_lease(leadership))  # the wait ends at the echo of a copy sent then
            return
        if leadership.takeover is None:
            leadership.takeover = self._take_over(now)
        if leadership.seen < leadership.takeover:
            return
        self._tidy_record(now)
        time = self._clock.read(now)
        plan = plan_next(self.rules, self.record, self.orders, time)
        if plan is None:
            self._armed = None
            return
        self._arm_timer(plan, now)
        if not self._timer_is_back:
            return
        if plan.runs and plan.start - time > LEAD:
            self.wake = now.uptime + plan.start - time - LEAD
        elif plan.runs:
            self._announce_or_wait(plan, leadership, now, worker_free)
        elif self._is_surely_active(leadership, now):
            self._actions.append(Dropped(plan.dropped, plan.timer - self._clock.offset))
            self._write(replace(plan.record, outcome="skipped"), now)
            self.wake = now.uptime
        else:
            self._ask_for_echo(leadership, now)

    def _announce_or_wait(self, plan: Plan, leadership: Leadership, now: Now, worker_free: bool) -> None:
        """Announces a due run if the worker is free. A run that drops missed slots also needs a recent echo."""
        if worker_free:
            if not plan.dropped or self._is_surely_active(leadership, now):
                self._announce(plan, now)
                return
            self._ask_for_echo(leadership, now)
        self.ready = plan.start - self._clock.offset

    def _lease_is_over(self, leadership: Leadership) -> bool:
        """Whether the lease of another actor's unfinished run has ended. Until then the run may go on (rule 10)."""
        return leadership.proof >= self._end_of_runners_lease(leadership)

    def _end_of_runners_lease(self, leadership: Leadership) -> float:
        """The uptime by which the actor in `record.runner` is surely dead, if it has stopped getting echoes.

        Only an echo renews a lease, and the kernel kills an actor whose lease ends during a run.
        """
        assert leadership.since is not None
        return max(leadership.since, self._changed) + self.record.lease + MARGIN

    def _take_over(self, now: Now) -> int:
        """Raises the run number far enough to outrank all that a cut-off predecessor may still write (rule 14).

        Returns the counter of the copy that will carry the new record. We must wait for its echo.
        """
        run = self.record.run + _TAKEOVER_STEP
        if self.record.over == Over.YES:
            self._write(self.record, now, run=run)
        else:
            self._close_run(now, run=run)
        return self._counter + 1

    def _is_surely_active(self, leadership: Leadership, now: Now) -> bool:
        """Whether our last echo is so recent that no successor can have settled yet (rule 14)."""
        return now.uptime < leadership.proof + SETTLE

    def _ask_for_echo(self, leadership: Leadership, now: Now) -> None:
        """Makes the current `step` publish a copy, unless we are still waiting for the echo of an earlier one."""
        if leadership.seen == self._counter:
            self._next_copy = now.uptime

    def _close_run(self, now: Now, *, run: int) -> None:
        """Ends a run whose actor never recorded its end. If the outcome is unknown, the slot will run again."""
        record = self.record
        if record.blame in ("returned", "died"):
            outcome = SUCCEEDED if record.blame == "returned" else Outcome("failed", record.error)
            self._conclude(record, outcome, record.written, now, run=run)
        else:
            if record.runner != self.me:
                self._actions.append(Interrupted(record.error if record.over else "its runner's lease ran out"))
            self._write(rerun(record, spend=record.blame in (None, "lost")), now, run=run)

    def _tidy_record(self, now: Now) -> None:
        """Prepares the record for planning: closes its run, applies a `reset`, and has its dead letter stored."""
        if self.record.over != Over.YES:
            self._close_run(now, run=self.record.run + 1)
        if self.orders.reset > self.record.epoch:
            self._clock.offset = 0
            self._write(Record(epoch=self.orders.reset), now)
        if not self.record.slot and self.rules.schedule.waits_for_first_slot:
            self._write(anchor(self.record, self.orders, self._clock.read(now)), now)
        if letter := self.record.letter:
            if letter.id == self._stored_letter:
                self._write(replace(self.record, letter=None), now)
            elif letter.id != self._requested_letter:
                self._requested_letter = letter.id
                self._actions.append(StoreLetter(letter))

    def _arm_timer(self, plan: Plan, now: Now) -> None:
        """Sends a timer for the plan, unless we have sent that one already."""
        if plan.timer != self._armed:
            self._armed = plan.timer
            self._timer_is_back = False
            self._send_timer(plan.timer, now)

    def _send_timer(self, due: float, now: Now) -> None:
        """Sends the timer to the queue with the longest TTL that ends before `due`.

        If the wait is too short for any timer queue, the actor waits by itself.
        """
        if timer_queue := timer_queue_for(due - self._clock.read(now)):
            self._actions.append(SetTimer(Timer(due), timer_queue))
        else:
            self._timer_is_back = True

    def _announce(self, plan: Plan, now: Now) -> None:
        """Marks the run as started in the record. The handler is called only after that record's echo (rule 8)."""
        if plan.dropped:
            self._actions.append(Dropped(plan.dropped, plan.timer - self._clock.offset))
        self._is_first_call = plan.record.never_called or not plan.record.again
        record = replace(plan.record, over=Over.NO, again=0, never_called=False, outcome="", error="")
        self._write(replace(record, lease=self.rules.lease), now)
        self._announced = plan._replace(record=self.record)
        self._armed = None

    def _start_once_echoed(self, plan: Plan, leadership: Leadership, now: Now) -> None:
        """Starts the announced run once it is due and its echo proves that a successor would know of it (rule 8)."""
        early = plan.start - self._clock.read(now)
        if early > 0:
            self.wake = now.uptime + early
        elif self._is_stored(plan.record):
            self._announced = None
            self.running = plan.record
            self.lease_end = leadership.proof + plan.record.lease
            due = plan.record.extra or plan.record.slot  # `extra` is set for a triggered run
            offset = self._clock.offset
            self._actions.append(Start(plan.record, due - offset, plan.start - offset, self._is_first_call))

    def _is_stored(self, record: Record) -> bool:
        """Whether the broker has this record, as our last echo shows."""
        return self._echoed == record

    def _abandon(self, now: Now) -> None:
        """Undoes the announcement of a run whose handler was never called, so that the run is planned again."""
        if self._announced and self._announced.record == self.record:
            record = rerun(self.record, spend=False)
            self._write(replace(record, again=self._announced.start, never_called=self._is_first_call), now)
        self._announced = None

    def _conclude(self, record: Record, outcome: Outcome, ended: float, now: Now, *, run: int) -> None:
        after, then = conclude(self.rules, record, self.orders, outcome, ended, self._draw())
        self._actions.append(Concluded(record, outcome, then))
        self._write(after, now, run=run)

    def _write(self, record: Record, now: Now, *, run: int | None = None) -> None:
        """Makes this the current record, with our id as its runner, unless the current one ranks at least as high.

        `run` is its run number, which defaults to the next one.
        """
        run = self.record.run + 1 if run is None else run
        record = replace(record, run=run, runner=self.me, written=self._clock.read(now), offset=self._clock.offset)
        if record.rank > self.record.rank:
            self.record = record
            self._changed = now.uptime
            self._next_copy = now.uptime

    def _keep_publishing(self, leadership: Leadership, now: Now) -> None:
        """Publishes our copy at each change and at intervals (rule 3), and reconnects on silence (rule 13)."""
        if now.uptime >= self._next_copy or (leadership.since is not None and self._sent != self.record):
            self._publish(now)
        if not leadership.settled and (leadership.since is not None or self.running):
            self._publish_by(self._last_copy + SETTLE / 3)
            self._publish_by(leadership.settles)
        if now.uptime > self._echo_due + 1:
            # This thread was held up, as by a handler that kept the GIL, so the echo may be here but still unread.
            self._echo_due = now.uptime + ECHO_PATIENCE
        if self._is_silent(now):
            self._heard = now.uptime
            self._echo_due = math.inf
            self._actions.append("reconnect")
        self.wake = min(self.wake, self._next_copy, self._echo_due)

    def _is_silent(self, now: Now) -> bool:
        """Whether an echo is overdue, or we have heard nothing from the queue or the active actor for too long."""
        return now.uptime >= self._echo_due or now.uptime > self._heard + max(10, 4 * self._copy_every)

    def _publish_by(self, uptime: float) -> None:
        """Brings our next copy forward to this uptime, unless we have already published one since then."""
        if uptime > self._last_copy:
            self._next_copy = min(self._next_copy, uptime)

    def _publish(self, now: Now, *, leaving: bool = False) -> None:
        self._counter += 1
        self._sent = self.record
        self._last_copy = now.uptime
        self._next_copy = now.uptime + self._copy_every
        if self._kept_copy:  # we are the active consumer, so this copy must come back to us
            self._echo_due = min(self._echo_due, now.uptime + ECHO_PATIENCE)
        settled = self._leadership is not None and self._may_act(self._leadership, now)
        self._send_acks()
        self._actions.append(Publish(Copy(self.record, self.me, self._counter, now.uptime, now.wall, settled, leaving)))

    def _leave(self, now: Now) -> None:
        """Publishes a last copy, which lets a successor skip settling, and unsubscribes after its echo (rule 7)."""
        self._abandon(now)
        self._armed = None
        if leadership := self._leadership:
            if self._last_echo_awaited is None:
                self._publish(now, leaving=True)
                self._last_echo_awaited = (self._counter, now.uptime + _LAST_ECHO_WAIT)
            counter, deadline = self._last_echo_awaited
            if leadership.since is not None and leadership.seen < counter and now.uptime < deadline:
                self.wake = deadline
                return
            self._actions.append("unsubscribe")
        self._leadership = None
        self.left = True

    # State, for the consumer to read

    @property
    def needs_worker(self) -> bool:
        return bool(self.running or self._announced)

    @property
    def active(self) -> bool:
        return self._leadership is not None and self._leadership.since is not None

    @property
    def awaited(self) -> float | None:
        """The due time of the timer that is waiting in the broker."""
        return None if self._timer_is_back else self._armed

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
