"""One stored schedule. Its `run` stands for whichever slot is under way or next, so limits treat it as any run."""

from math import inf

from tests.reference.model.run import MOMENT, Disagreement


class ScheduleModel:
    def __init__(self, step, run, now):
        self.step = step
        self.run = run
        self.is_removed = False
        self.is_paused = False
        self.is_stopped = False
        self.may_be_stopped = False  # also when it was changed or resumed during the run that raised Stop
        self.is_touched = False  # since its latest call began
        self.triggers = 0  # how many extra runs there may be
        self.owes_a_run = False  # it has been triggered since its latest call began
        self.set_at = now
        self.is_rule_changed = False
        self.open_slot = None  # the id of one that has been called, and may be called again
        self.may_skip_open_slot = False
        self.is_open_slot_extra = False
        self.done = set()
        self.last_regular = None  # the time of the latest slot that was surely no trigger's, under this rule
        self.last_regular_end = -inf
        self.last_slot = None  # of any kind
        self.last_end = -inf
        self.was_delayed = False  # so its next slot may have been missed, or have expired
        run.first_place = -inf
        run.last_place = inf

    def change(self, step, now):
        """With the same values as before, nothing changes."""
        is_same_rule = _rule(step) == _rule(self.step)
        if is_same_rule and (step.a, step.b) == (self.step.a, self.step.b) and not self.is_removed:
            return
        if self.is_removed:  # during a call, which the new schedule may take for its own
            self.may_skip_open_slot = True
        if self.is_removed or not is_same_rule:
            self.last_regular = None
            self.last_regular_end = -inf
            self.set_at = now
            self.is_rule_changed = True
        if (step.a, step.b) != (self.step.a, self.step.b) and (self.run.call or self.run.lost_until > now):
            self.run.was_changed_while_held = True
        self.step = step
        self.is_removed = False
        self.run.free_since = inf
        if not self.run.call:
            self.run.keys = {"a": step.a, "b": step.b}
        self._revive()

    def _revive(self):
        self.is_stopped = self.may_be_stopped = False
        self.is_touched = self.was_delayed = True

    def order(self, action):
        if action == "trigger":
            self.triggers += 1
            self.owes_a_run = True
        elif action == "pause":
            self.is_paused = self.is_touched = True
            self.owes_a_run = False  # a trigger that has not run yet may wait for the resume
        elif action == "resume":
            self.is_paused = False
            self._revive()
        else:
            self.is_removed = True
            self.is_paused = self.owes_a_run = False

    def start(self, id, slot, now):
        """Judges a call, and readies `run` for the checks that every run gets."""
        run = self.run
        is_held = self.is_paused or self.is_stopped
        if self.is_removed or run.call:
            raise Disagreement("slot not wanted", "runs although it is removed, or is running already", run)
        if is_held and not (self.triggers or (id == self.open_slot and self.is_open_slot_extra)):
            rule = "paused schedule runs" if self.is_paused else "stopped schedule runs"
            raise Disagreement(rule, "runs with no resume, change or trigger", run)
        if id in self.done:
            raise Disagreement("slot repeated", "runs a slot that has ended", run)
        if id != self.open_slot:
            self._start_slot(id, slot, is_held, now)
        elif self.triggers and (is_held or now < run.earliest - MOMENT):  # a trigger runs a waiting retry now
            self.triggers -= 1
            self.is_open_slot_extra = True
            run.earliest = now
        self.owes_a_run = self.is_touched = self.was_delayed = False

    def _start_slot(self, id, slot, is_held, now):
        run = self.run
        if self.open_slot and not self._may_drop_open_slot:
            raise Disagreement("slot dropped", "goes on to another slot, though one has not ended", run)
        if slot > now + MOMENT:
            raise Disagreement("too early", f"runs a slot {slot - now:.2f} s before its time", run)
        is_regular = self._fits_rule(slot) and not is_held
        if not (is_regular or self.triggers):
            raise Disagreement("slot off its rule", f"has a slot that does not fit {self.step}", run)
        self.is_open_slot_extra = self.triggers > 0
        if not self.triggers:
            self.last_regular = slot
        elif not is_regular:
            self.triggers -= 1
        self.open_slot = id
        self.may_skip_open_slot = False
        self.last_slot = slot
        run.may_run = True
        run.endings = set()
        run.attempts = {1}
        run.earliest = 0

    @property
    def _may_drop_open_slot(self):
        return self.may_skip_open_slot or bool(self.run.endings) or min(self.run.lifetimes) < inf

    def _fits_rule(self, slot):
        step, last = self.step, self.last_regular
        if step.rule == "cron":
            return slot % step.period == 0 and (last is None or slot > last)
        if last is None:
            return True
        if step.rule == "between":
            return slot >= self.last_regular_end + step.period - MOMENT
        periods = (slot - last) / step.period
        return round(periods) >= 1 and abs(periods - round(periods)) < 0.001

    def end_call(self, then, now):
        """`run` has been told already."""
        self.run.keys = {"a": self.step.a, "b": self.step.b}
        self.last_end = now
        if then == "stop":
            self.may_be_stopped = True
            self.is_stopped |= not self.is_touched
        if not self.run.may_run:
            self.done.add(self.open_slot)
            self.open_slot = None
            if not self.is_open_slot_extra and self.last_regular is not None:
                self.last_regular_end = now
        self.was_delayed |= self.open_slot is not None or self.is_open_slot_extra or self.next_slot <= now
        self.was_delayed |= self.is_rule_changed and self.last_slot + self.step.period <= now  # by the old grid

    @property
    def next_slot(self):
        """At the latest, and without its jitter."""
        step = self.step
        if step.rule == "cron":
            return (max(self.set_at, self.last_slot or 0) // step.period + 1) * step.period
        if self.last_slot is None and not self.is_rule_changed:
            return self.set_at
        last = self.last_end if step.rule == "between" else self.last_slot or 0
        return max(last, self.set_at if self.is_rule_changed else 0) + step.period

    def next_poll(self, now):
        """A slot is skipped or expires unless a host finds it in time, and jitter can put it anywhere in a span."""
        if not (self.step.missed == "skip" or self._may_expire) or not self.step.jitter or self.is_paused:
            return inf
        seconds = range(int(self.step.jitter) + 1)
        return min((self.next_slot + each for each in seconds if self.next_slot + each > now), default=inf)

    def must_start_at(self):
        if self.is_removed or (not self.owes_a_run and (self.is_paused or self.may_be_stopped)):
            return inf
        if self.owes_a_run and not (self._may_expire or self.run.slack):
            return 0
        if self.owes_a_run and (self.is_paused or self.may_be_stopped):
            return inf
        regular = self.next_slot + self.step.jitter
        if not self.open_slot:
            return regular
        return max(self.run.latest, regular) if self._may_drop_open_slot else self.run.latest

    @property
    def _may_expire(self):
        return min(self.run.lifetimes) < inf

    @property
    def slack(self):
        """If a slot may have been dropped, the next has to do. After missed slots, the latest has its own jitter."""
        may_be_dropped = self.was_delayed and (self.step.missed == "skip" or self._may_expire)
        if may_be_dropped or self.run.slack:
            return self.step.period + self.step.jitter
        return self.step.jitter if self.was_delayed else 0


def _rule(step):
    return step.rule, step.period, step.jitter, step.missed
