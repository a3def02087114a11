"""The model. It is told all that users do and can see, and raises `Disagreement` at what the manual does not allow.

It never predicts which run goes next. `start` and `see` judge what did happen, and `duties.py` finds what is overdue.
"""

from dataclasses import replace
from math import inf

from tests.reference.model import long_work
from tests.reference.model.aftermath import see_pruned
from tests.reference.model.endings import (
    allowed_endings,
    earliest_by_debounce,
    is_dead_by_a_part,
    may_have_died_briefly,
    may_have_ended_unseen,
    waits_for_a_replay,
)
from tests.reference.model.limits import LimitModel
from tests.reference.model.run import FAILURES, KEYING, LEASE, MOMENT, PATIENCE, STUCK, Disagreement, HandlerCall, Run
from tests.reference.model.schedules import ScheduleModel
from tests.reference.story import LINE_LAG, TENANT


class Model:
    def __init__(self, clock):
        self._clock = clock
        self.hosts = {}  # those that are up, each with its jobs by name
        self.up_since = 0  # from when some host has been up
        self.was_outbox_stuck = False  # since no host was up
        self.latest = {}  # the jobs of the release that was loaded last
        self.settled = {}  # by job: whether the hosts agree on it. It is worked out anew when they change
        self.runs = {}  # by label, with each schedule's
        self.rows_left_behind = []  # by runs that `runs move` has sent on
        self.schedules = {}
        self.limits = {}
        self.completed = {}  # by job and key: when it was, and for how long it is kept at least
        self.lost_keys = {}  # by job and key: until when a vanished host may have it
        self.once_records = {}  # by job and mark: the runs that have called `once` for it

    @property
    def now(self):
        return self._clock()

    @property
    def unended(self):
        return [run for run in self.runs.values() if run.state == "waiting"]

    def _live_options(self, job):
        """On the hosts, and in the producers."""
        return {jobs[job] for jobs in (*self.hosts.values(), self.latest) if job in jobs}

    # Hosts

    def load(self, host, jobs, *, is_refused):
        scheduled = {each.run.job for each in self.schedules.values() if not each.is_removed}
        held = {each.run.job for each in self.schedules.values()}
        if is_refused:
            if not any(job.name in held and (job.debounce or job.once_per or job.plain) for job in jobs):
                raise Disagreement("refused", "refuses a release that can work")
            return
        # A host that starts has no earlier release to go on with. Its schedules must then run as if undebounced.
        if host in self.hosts and any(job.name in scheduled and job.debounce for job in jobs):
            raise Disagreement("not refused", "loads a debounce for a task that has schedules")
        if not self.hosts:
            self.up_since = self.now
            self.was_outbox_stuck |= any(run.by_outbox and self.now > run.due + STUCK for run in self.unended)
        self.settled = {}
        self.hosts[host] = self.latest = {job.name: job for job in jobs}
        for job in jobs:
            if job.limit:
                self.limits.setdefault(job.limit.name, LimitModel(job.limit)).set_terms(job.limit, self.now)
        for run in self.runs.values():
            run.add_options(self._live_options(run.job))
        self._restart_leases()

    def kill(self, host, job):
        calls = [run.call for run in self.unended if run.call and (run.call.host, run.job) == (host, job)]
        for call in calls:
            run = call.run
            run.fail(call.attempt, run.options, self.now)
            run.killed_in = 1 if run.progress == "yes" else call.attempt
            run.slack = max(MOMENT, run.latest - self.now)  # a wait may count from when another actor finds it
            if len(calls) > 1:  # nobody may be able to tell which was to blame
                run.may_run = True
                run.attempts.add(call.attempt)
                run.earliest = self.now
            self._end_call(call, "killed", may_begin_again=len(calls) > 1)

    def vanish(self, host):
        del self.hosts[host]
        self.settled = {}
        for run in self.unended:
            if run.call and run.call.host == host:
                run.lost_until, run.lost_call = inf, run.call
                if per := run.call.options.once_per:
                    self.lost_keys[run.job, run.key(per)] = inf
                self._end_call(run.call, "lost", may_begin_again=True)
            elif run.is_claimed and not run.call:
                run.lost_until = inf
        self._restart_leases()

    def _restart_leases(self):
        """A lease is timed by a host that is up, so it may count from the latest change among the hosts."""
        until = self.now + LEASE if self.hosts else inf
        for run in self.runs.values():
            if run.lost_until > self.now:
                run.lost_until = until
        self.lost_keys = {key: until for key, old in self.lost_keys.items() if old > self.now}

    # Producers and operators

    def _add(self, step, kind, **more):
        keys = {"a": step.a, "b": step.b}
        if tenant := getattr(step, "tenant", 0):
            keys[TENANT] = tenant
        options = self._live_options(step.job)
        run = self.runs[step.label] = Run(step.label, step.job, kind, keys, self.now, options, step.job)
        run.due = run.earliest = run.latest = run.first_place = self.now + more.pop("later", 0)
        run.last_place = inf
        vars(run).update(more)
        return run

    def send(self, step):
        job = self.latest[step.job]
        if job.subscriber:
            self._add(step, "event", by_outbox=bool(step.within))
            return
        run = self._add(step, "send", later=step.later, lifetime=step.expires, always=step.always)
        run.parts = tuple(self.runs[label] for label in step.after)
        run.by_outbox = job.plain and bool(step.within)
        run.is_stored = not job.plain
        if run.parts:
            run.first_place = self.now  # where a join stands in its key's order is left open
        elif run.is_stored:
            run.last_place = run.due
        self._note_parts()

    def add_row(self, step):
        run = self._add(step, "row")
        run.wait(self.now, LINE_LAG, LINE_LAG)

    def schedule(self, step, *, is_refused):
        job = self.latest[step.job]
        if is_refused:
            if not (job.debounce or job.once_per):
                raise Disagreement("refused", f"refuses {step}")
        elif job.debounce:
            raise Disagreement("not refused", "takes a schedule for a debounced task")
        elif (old := self.schedules.get(step.label)) and (not old.is_removed or self._is_held(old.run)):
            old.change(step, self.now)
        else:
            self.schedules[step.label] = ScheduleModel(step, self._add(step, "slot"), self.now)

    def _is_held(self, run):
        return run.call or run.lost_until > self.now

    def cancel(self, run):
        if run.state == "waiting":
            run.is_cancelled = True
            if run.call:
                run.call.cancelled = min(run.call.cancelled, self.now)
            else:
                run.must_end("cancelled")

    def retry(self, runs, *, afresh=False):
        for run in runs:
            is_tracked = run.job in self.latest and not self.latest[run.job].plain
            runs_rows = is_tracked or (run.job in self.latest and self.latest[run.job].spare_line)
            if run.state in FAILURES and run.is_stored and runs_rows and not run.is_pruned:
                # A plain task's dead letter has the arguments, and the row is not kept for a retry.
                has_died_plain = run.was_last_called_plain or (
                    run.killed_in and any(each.plain for each in run.options)
                )
                may_stay_dead = run.state == "dead" and has_died_plain
                run.start_afresh(self.now)
                run.is_replay = True
                if may_stay_dead:
                    run.endings.add("dead")
                if afresh:
                    long_work.forget(run)
            elif run.state == "dead" and run.kind == "row" and is_tracked:  # it may have a row in the store
                run.start_afresh(self.now)
                run.is_replay = run.may_be_over = True
                run.history.add("dead")
        self._note_parts()

    def purge(self, job, counted):
        is_tracked = not self.latest[job].plain
        dropped = []
        for run in self.unended:
            if run.job != job or run.call or run.is_claimed or run.kind == "slot":
                continue
            is_in_queue = run.latest <= self.now and not run.by_outbox and not run.was_called
            is_in_outbox = run.by_outbox and run.earliest > self.now + PATIENCE and not run.was_called
            may_be_fetched = run.kind == "row" or any(options.once_per for options in run.options)
            if run.is_stored and is_tracked:
                self.cancel(run)
                dropped.append(run)
            elif not run.is_stored and (is_in_outbox or (is_in_queue and not may_be_fetched)):
                dropped += [] if may_have_ended_unseen(self, run) else [run]
                run.state = "purged"
            elif run.is_stored or run.by_outbox or run.kind == "row" or run.earliest <= self.now or run.slack:
                run.endings.add("cancelled")
        if counted < len(dropped):
            run = max(dropped, key=lambda run: (run.by_outbox and not run.is_stored, run.due))
            raise Disagreement("purge misses", f"is among {len(dropped)} to purge, but {counted} are counted", run)

    def move_to_tracked(self, job, to):
        for run in self.runs.values():
            if run.kind == "slot":
                moves = not (to.debounce or self._is_held(run) or self.schedules[run.label].is_removed)
            else:
                moves = run.is_stored and (run.state == "dead" or self._waits_in_the_store(run))
            if run.job == job and moves:
                run.job = to.name
                run.add_options(self._live_options(to.name))
                self._move_once_records(run, job)

    def _move_once_records(self, run, old_job):
        for (job, mark), writers in list(self.once_records.items()):
            if job == old_job and writers[0][0] is run:
                self.once_records.setdefault((run.job, mark), []).extend(writers)

    def move_to_plain(self, job):
        """Each run goes on as a message. One that a join still waits for stays. Other joins see a cancelled row."""
        for run in self.unended:
            if run.job != job or not (run.is_stored and self._waits_in_the_store(run)) or run.is_parked:
                continue
            if any(join.is_parked and run in join.parts for join in self.unended):
                continue
            row = replace(run, state="cancelled", ended=self.now)
            for join in self.runs.values():
                join.parts = tuple(row if part is run else part for part in join.parts)
            self.rows_left_behind.append(row)
            if run.slack or not run.may_run:  # its actor has died, and no other has found that and spent the attempt
                run.attempts |= {attempt - 1 for attempt in run.attempts}
                run.may_run, run.earliest, run.endings = True, 0, set()
            run.parts, run.parts_passed = (), set()
            run.is_stored = False
            run.was_sent_on = run.by_outbox = True
            run.last_place = inf
        self._note_parts()

    def _waits_in_the_store(self, run):
        return run.state == "waiting" and not (run.call or run.is_claimed)

    # Handlers

    def start(self, run, host, options, keys, *, id, attempt, slot):
        now = self.now
        if keys != run.keys:
            raise Disagreement("wrong arguments", f"is called with {keys}, not {run.keys}", run)
        if run.kind == "slot":
            self.schedules[run.label].start(id, slot, now)
        if run.call:
            raise Disagreement("twice at once", "is called while it is running", run)
        if run.state != "waiting" or not run.may_run:
            rule = "purged run is called" if run.state == "purged" else "ended run is called"
            raise Disagreement(rule, f"is called, though it is {' or '.join(run.endings) or run.state}", run)
        if now < run.earliest - MOMENT and not long_work.may_be_woken(run):
            raise Disagreement("too early", f"is called {run.earliest - now:.2f} s before its time", run)
        if attempt not in run.attempts:
            raise Disagreement("wrong attempt", f"is called as attempt {attempt}, not {run.attempts}", run)
        if missing := [part for part in run.parts if part not in run.parts_passed]:
            raise Disagreement("join too early", f"is called before {missing[0]} allows it", run, missing[0])
        if run.kind != "slot" and now > min(now, run.ready_by) + max(run.lifetimes) + 1 + MOMENT:
            raise Disagreement("expired run is called", "is called after its expiry", run)
        if options.once_per and run.kind != "slot":
            self._check_key(run, options.once_per)
        if options.debounce and run.kind != "slot":
            self._check_debounce(run, options.debounce)
        call = HandlerCall(run, host, options, attempt, now, keys)
        call.began_untracked = options.plain and self.latest.get(run.job, options).plain
        if options.limit:
            self.limits[options.limit.name].start(call, self.unended, self._queued(options.limit.name))
        run.call = call
        run.was_called = True
        run.was_last_called_plain = options.plain
        run.suspended_in = None
        run.may_be_over = run.was_changed_while_held = False
        run.ready_by = min(run.ready_by, now)
        run.endings = set()
        run.slack = run.lost_until = run.killed_in = 0
        run.free_since = inf

    def _queued(self, limit):
        """The runs that surely wait under a limit, on whichever host they are to run."""
        return [
            run
            for run in self.unended
            if not (run.call or allowed_endings(self, run) or run.lost_until)
            and all(options.limit and options.limit.name == limit for options in self._live_options(run.job))
            and run.job in self.latest
        ]

    def _check_key(self, run, per):
        at, keep = self.completed.get((run.job, run.key(per)), (-inf, 0))
        if self.now < at + min([keep, *(options.keep_keys for options in self._all_options(run.job))]):
            raise Disagreement("key repeated", "is called, though its key is complete", run)
        if other := self.running_with_key(run, per):
            raise Disagreement("key twice at once", f"starts beside {other}, which has its key", run, other)

    def running_with_key(self, run, per):
        calls = (other.call for other in self.unended if other.call and other.job == run.job and other.kind != "slot")
        return next(
            (call.run for call in calls if call.options.once_per == per and call.key(per) == run.key(per)), None
        )

    def _all_options(self, job):
        return {options for run in self.runs.values() if run.job == job for options in run.options}

    def same_key(self, run, per):
        """The job's runs that have this one's key, itself included."""
        return [other for other in self.runs.values() if other.job == run.job and other.key(per) == run.key(per)]

    def debounced_with(self, run, debounce):
        return [other for other in self.same_key(run, debounce.per) if other.kind != "slot"]

    def _check_debounce(self, run, debounce):
        group = self.debounced_with(run, debounce)
        for other in group:
            if other.call and other.call.options.debounce == debounce:
                raise Disagreement("debounced twice at once", f"starts beside {other}", run, other)
        if run.was_called or run.is_replay:
            return
        if (early := earliest_by_debounce(self, run, debounce) - self.now) > MOMENT:
            raise Disagreement("debounce too short", f"is called {early:.2f} s too soon", run)
        for other in group:
            is_waiting = other.state == "waiting" and not (
                other.was_called or other.parts or allowed_endings(self, other)
            )
            is_due = other.is_stored and max(other.due, other.last_place) < self.now - MOMENT
            is_later = other.sent > run.sent and run.is_surely_before(other)
            if is_waiting and is_due and is_later and not self._may_be_overlooked(other, run, debounce):
                raise Disagreement("not the last send", f"is called, though {other} was sent later", run, other)

    def _may_be_overlooked(self, later, run, debounce):
        """A send whose key an actor has to make may get a run of its own, if it came when `run` was due already."""
        if later.kind == "send" and len(later.options) == 1 and not later.is_replay:
            return False
        may_start = earliest_by_debounce(self, run, debounce)
        is_by_longest = may_start < run.last_place + debounce.wait and debounce.longest
        is_recent = later.last_place > self.now - KEYING - MOMENT
        return later.last_place > may_start - MOMENT and (is_recent or is_by_longest)

    def once(self, call, id, is_first):
        run = call.run
        per = run.kind != "slot" and call.options.once_per  # every slot is to run, and to have its effect
        writers = self.once_records.setdefault((run.job, run.key(per) if per else id), [])
        keep = min(options.keep_keys for options in self._all_options(run.job))
        is_kept = writers and all(self.now < self._may_have_ended_at(each, at) + keep for each, at in writers)
        if is_first and is_kept and not (per and run.kind == "slot"):
            raise Disagreement("once twice", "gets True from `once`, though the record must be kept", run)
        if not is_first and not writers:
            raise Disagreement("once never", "gets False from `once` the first time", run)
        writers.append((run, self.now))

    def _may_have_ended_at(self, run, called):
        """For a dead run it is never, since that may be retried."""
        if not run.is_stored or run.is_replay:
            return called
        return inf if run.state == "dead" else run.ended

    def hold_back(self, call, seconds):
        self.limits[call.options.limit.name].hold_back(call, seconds, self.now)

    def finish(self, call, behaviour, result, *, is_stopping):
        run, then = call.run, behaviour.then
        if is_stopping != run.is_cancelled and (is_stopping or self.now > call.cancelled + 1):
            raise Disagreement("wrong stopping", f"sees stopping={is_stopping}", run)
        if then == "return" or (then == "stop" and not run.is_cancelled):
            run.must_end("succeeded")
            run.result = result if then == "return" and not call.began_untracked else None
            if (per := call.options.once_per) and run.kind != "slot":
                self.completed[run.job, run.key(per)] = self.now, call.options.keep_keys
            elif per:  # whether a slot completes its key is left open
                self.completed.setdefault((run.job, run.key(per)), (self.now, 0))
        elif then == "reject":
            run.must_end("dead")
        elif then == "fail":
            run.fail(call.attempt, [call.options], self.now)
        elif then == "snooze":
            run.attempts = {1}
            run.wait(self.now, behaviour.snooze, behaviour.snooze)
        elif then in ("sleep", "receive"):
            long_work.suspend(run, behaviour, call.attempt, self.now)
        self._end_call(call, then)

    def _end_call(self, call, then, *, may_begin_again=False):
        run = call.run
        run.progress = "maybe" if may_begin_again and run.progress != "no" else "no"
        run.call = None
        run.history.add(then)
        if run.is_cancelled and then != "return":
            run.endings = {"succeeded"} if then == "stop" and self.now <= call.cancelled + 1 else set()
            run.must_end("cancelled")
        run.leave_its_place()
        if run.kind == "slot":
            self.schedules[run.label].end_call(then, self.now)
        elif not run.is_stored and not run.may_run:
            run.state = min(run.endings)
            run.ended = self.now

    # What `status` shows

    def see(self, run, status):
        """`status` has `state`, `result`, `error`, `due` and `ended`, or is None if the store does not know the run."""
        if status is None:
            if run.is_stored and not run.is_pruned:
                see_pruned(self, run)
            return
        if not run.is_stored:
            run.is_stored = True
            run.last_place = max(self.now, run.latest)
            run.state = "waiting" if run.ended < inf else run.state
        run.is_claimed = status.state == "running"
        run.is_parked = status.due is None
        if status.state != "dead" and is_dead_by_a_part(run):
            self._revive(run)
        if run.state != "waiting":
            if status.state != run.state:
                raise Disagreement("ending changed", f"was {run.state}, and is now {status.state}", run)
        elif status.state not in ("waiting", "running"):
            self._see_ending(run, status)
        elif run.call and not run.is_claimed:
            raise Disagreement("wrong state", "shows as waiting while its handler runs", run)

    def _revive(self, run):
        if not waits_for_a_replay(run):
            raise Disagreement("ending changed", "was dead, and goes on though no part was retried", run)
        run.start_afresh(self.now)
        run.options |= {replace(options, expires=None) for options in run.options}  # it may count as a replay
        self._note_parts()

    def _see_ending(self, run, status):
        if status.state not in (allowed := allowed_endings(self, run, status.ended)):
            text = f"has ended so ({status.error or 'no error'}), but could only {sorted(allowed) or 'go on'}"
            raise Disagreement(f"wrongly {status.state}", text, run)
        if status.state == "succeeded" and status.result != run.result:
            raise Disagreement("wrong result", f"has the result {status.result}, not {run.result}", run)
        run.is_superseded = status.state == "cancelled" and not run.is_cancelled
        run.history |= {f"{status.state} uncalled"} if run.may_run else set()
        run.state = status.state
        run.ended = status.ended
        run.lost_until = 0
        self._note_parts()

    def _note_parts(self):
        for run in self.unended:
            for part in run.parts:
                may_have_failed = part.state in FAILURES or may_have_died_briefly(part)
                if part.state == "succeeded" or (run.always and may_have_failed):
                    run.parts_passed.add(part)
                elif may_have_failed:
                    run.has_failed_part = True
            if run.parts and (run.has_failed_part or len(run.parts_passed) == len(run.parts)):
                run.parts_settled = min(run.parts_settled, self.now - MOMENT)
