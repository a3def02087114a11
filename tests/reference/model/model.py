"""The model. It is told all that users do and can see, and raises `Disagreement` at what the manual does not allow.

It never predicts which run goes next. `start` and `see` judge what did happen, and `review` finds what is overdue.
"""

from dataclasses import replace
from math import inf

from tests.reference.model.limits import LimitModel
from tests.reference.model.run import FAILURES, LEASE, MOMENT, PATIENCE, Disagreement, HandlerCall, Run
from tests.reference.model.schedules import ScheduleModel
from tests.reference.story import DAY, LINE_EVERY, LINE_LAG


class Model:
    def __init__(self, clock):
        self._clock = clock
        self.hosts = {}  # those that are up, each with its jobs by name
        self.up_since = 0  # from when some host has been up
        self.most_hosts = 0  # that have been up at once
        self.latest = {}  # the jobs of the release that was loaded last
        self.runs = {}  # by label, with each schedule's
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
        if any(job.name in scheduled and job.debounce for job in jobs):
            raise Disagreement("not refused", "loads a debounce for a task that has schedules")
        if not self.hosts:
            self.up_since = self.now
        self.hosts[host] = self.latest = {job.name: job for job in jobs}
        self.most_hosts = max(self.most_hosts, len(self.hosts))
        for job in jobs:
            if job.limit:
                self.limits.setdefault(job.limit.name, LimitModel(job.limit)).set_terms(job.limit, self.now)
        for run in self.runs.values():
            run.options |= self._live_options(run.job)
        self._restart_leases()

    def kill(self, host, job):
        calls = [run.call for run in self.unended if run.call and (run.call.host, run.job) == (host, job)]
        for call in calls:
            run = call.run
            run.fail(call.attempt, run.options, self.now)
            run.slack = max(0, run.latest - self.now)  # the wait may count from when another actor finds it
            if len(calls) > 1:  # nobody may be able to tell which was to blame
                run.may_run = True
                run.attempts.add(call.attempt)
                run.earliest = self.now
            self._end_call(call, "killed")

    def vanish(self, host):
        del self.hosts[host]
        for run in self.unended:
            if run.call and run.call.host == host:
                run.lost_until = inf
                if per := run.call.options.once_per:
                    self.lost_keys[run.job, run.key(per)] = inf
                self._end_call(run.call, "lost")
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
        run = self.runs[step.label] = Run(step.label, step.job, kind, keys, self.now, self._live_options(step.job))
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
            old.run.history.add("scheduled again")
        else:
            self.schedules[step.label] = ScheduleModel(step, self._add(step, "slot"), self.now)
            self.runs[step.label].history |= {"made anew"} if old else set()

    def _is_held(self, run):
        return run.call or run.lost_until > self.now

    def cancel(self, run):
        if run.state == "waiting":
            run.is_cancelled = True
            if run.call:
                run.call.cancelled = min(run.call.cancelled, self.now)
            else:
                run.must_end("cancelled")

    def retry(self, runs):
        for run in runs:
            is_tracked = run.job in self.latest and not self.latest[run.job].plain
            if run.state in FAILURES and run.is_stored and is_tracked and not run.is_pruned:
                run.start_afresh(self.now)
                run.is_replay = True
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
                dropped += [] if self._may_have_ended_unseen(run) else [run]
                run.state = "purged"
            elif run.is_stored or run.by_outbox or run.kind == "row" or run.earliest <= self.now:
                run.endings.add("cancelled")
        if counted < len(dropped):
            run = max(dropped, key=lambda run: (run.by_outbox and not run.is_stored, run.due))
            raise Disagreement("purge misses", f"is among {len(dropped)} to purge, but {counted} are counted", run)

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
        if now < run.earliest - MOMENT:
            raise Disagreement("too early", f"is called {run.earliest - now:.2f} s before its time", run)
        if attempt not in run.attempts:
            raise Disagreement("wrong attempt", f"is called as attempt {attempt}, not {run.attempts}", run)
        if missing := [part for part in run.parts if part not in run.parts_passed]:
            raise Disagreement("join too early", f"is called before {missing[0]} allows it", run, missing[0])
        if run.kind != "slot" and now > min(now, run.ready_by) + max(run.lifetimes) + 1 + MOMENT:
            raise Disagreement("expired run is called", "is called after its expiry", run)
        if options.once_per and run.kind != "slot":
            self._check_key(run, options.once_per)
        if options.debounce:
            self._check_debounce(run, options.debounce)
        call = HandlerCall(run, host, options, attempt, now, keys)
        if options.limit:
            self.limits[options.limit.name].start(call, self.unended, self._queued(options.limit.name))
        run.call = call
        run.was_called = True
        run.may_be_over = False
        run.ready_by = min(run.ready_by, now)
        run.endings = set()
        run.slack = run.lost_until = 0
        run.free_since = inf

    def _queued(self, limit):
        """The runs that surely wait under a limit, on whichever host they are to run."""
        return [
            run
            for run in self.unended
            if not (run.call or self._endings(run) or run.lost_until)
            and all(options.limit and options.limit.name == limit for options in self._live_options(run.job))
            and run.job in self.latest
        ]

    def _check_key(self, run, per):
        at, keep = self.completed.get((run.job, run.key(per)), (-inf, 0))
        if self.now < at + min([keep, *(options.keep_keys for options in self._all_options(run.job))]):
            raise Disagreement("key repeated", "is called, though its key is complete", run)
        if other := self._running_with_key(run, per):
            raise Disagreement("key twice at once", f"starts beside {other}, which has its key", run, other)

    def _running_with_key(self, run, per):
        calls = (other.call for other in self.unended if other.call and other.job == run.job and other.kind != "slot")
        return next(
            (call.run for call in calls if call.options.once_per == per and call.key(per) == run.key(per)), None
        )

    def _all_options(self, job):
        return {options for run in self.runs.values() if run.job == job for options in run.options}

    def _same_key(self, run, per):
        """The job's runs that have this one's key, itself included."""
        return [other for other in self.runs.values() if other.job == run.job and other.key(per) == run.key(per)]

    def _check_debounce(self, run, debounce):
        group = self._same_key(run, debounce.per)
        for other in group:
            if other.call and other.call.options.debounce == debounce:
                raise Disagreement("debounced twice at once", f"starts beside {other}", run, other)
        if run.was_called or run.is_replay or run.kind == "slot":
            return
        if (early := self._earliest_by_debounce(run, debounce) - self.now) > MOMENT:
            raise Disagreement("debounce too short", f"is called {early:.2f} s too soon", run)
        for other in group:
            is_waiting = other.state == "waiting" and not (other.was_called or other.parts or self._endings(other))
            is_due = other.is_stored and max(other.due, other.last_place) < self.now - MOMENT
            if is_waiting and is_due and other.sent > run.sent and run.is_surely_before(other):
                raise Disagreement("not the last send", f"is called, though {other} was sent later", run, other)

    def _earliest_by_debounce(self, run, debounce):
        group = [other for other in self._same_key(run, debounce.per) if other.ended >= min(self.now, run.ended) - 1]
        first = min(other.sent for other in [run, *group])
        return max(run.due, min(run.due + debounce.wait, first + (debounce.longest or inf)))

    def once(self, call, id, is_first):
        run, per = call.run, call.options.once_per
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
            run.result = result if then == "return" else None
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
        self._end_call(call, then)

    def _end_call(self, call, then):
        run = call.run
        run.call = None
        run.history.add(then)
        if run.is_cancelled and then != "return":
            run.endings = {"succeeded"} if then == "stop" and self.now <= call.cancelled + 1 else set()
            run.must_end("cancelled")
        if not all(options.limit and options.limit.ordered for options in run.options):
            run.last_place = max(run.last_place, run.latest + run.slack)  # only an order keeps a retry's place
        if run.kind == "slot":
            self.schedules[run.label].end_call(then, self.now)
        elif not run.is_stored and not run.may_run:
            run.state = min(run.endings)
            run.ended = self.now

    # What `status` shows

    def may_change_unseen(self, run):
        """Whether the run's status is worth reading now."""
        if run.kind in ("slot", "row") or run.call or run.is_pruned:
            return False
        if run.state != "waiting":
            return self._is_dead_by_a_part(run) and any(part.is_replay for part in run.parts)
        if not run.is_stored:
            return not all(options.plain for options in run.options)
        return run.is_claimed or any(options.once_per for options in run.options) or bool(self._endings(run))

    def _is_dead_by_a_part(self, run):
        return run.state == "dead" and run.has_failed_part and not run.was_called

    def _endings(self, run, at=None):
        """How it may end without another call."""
        at = self.now if at is None else at
        endings = set(run.endings)
        if run.call:
            return endings
        if run.has_failed_part and not run.was_called:
            endings.add("dead")
        if max(at, run.latest if run.was_called else 0) >= self._may_expire_at(run) - MOMENT:
            endings.add("expired")
        if any(each.once_per and (run.job, run.key(each.once_per)) in self.completed for each in run.options):
            endings.add("succeeded")
        if self._may_be_superseded(run, at):
            endings.add("cancelled")
        return endings

    def _may_expire_at(self, run):
        """Its lifetime counts from when it may start. A message's time is in whole seconds."""
        if (lifetime := min(run.lifetimes)) == inf:
            return inf
        start = max(run.due, run.parts_settled) if run.parts else run.due
        if all(options.debounce for options in run.options):
            start = max(start, min(self._earliest_by_debounce(run, options.debounce) for options in run.options))
        return start + lifetime - 1

    def _may_be_superseded(self, run, at):
        return any(
            other is not run
            and other.ended >= at - MOMENT
            and (other.sent > run.sent or self._may_be_later(other, run))
            for options in run.options
            if options.debounce
            for other in self._same_key(run, options.debounce.per)
        )

    def _may_be_later(self, other, run):
        return not other.is_surely_before(run)

    def _may_have_ended_unseen(self, run):
        if run.is_stored or run.kind == "slot":
            return False
        if run.may_be_over:
            return True
        if run.kind == "row":  # a line leaves a row whose key has failed, or that it has met already
            pers = {options.once_per for options in run.options if options.once_per}
            twins = [other for per in pers for other in self._same_key(run, per) if other is not run]
            twins += [each.run for each in self.schedules.values() if each.run.job == run.job]  # whose keys can change
            if any(other.history or (other.kind == "row" and other.sent < run.sent) for other in twins):
                return True
        return bool(self._endings(run))

    def see(self, run, status):
        """`status` has `state`, `result`, `error` and `ended`, or is None if the store does not know the run."""
        if status is None:
            if run.is_stored and not run.is_pruned:
                self._see_pruned(run)
            return
        if not run.is_stored:
            run.is_stored = True
            run.last_place = max(self.now, run.latest)
            run.state = "waiting" if run.ended < inf else run.state
        run.is_claimed = status.state == "running"
        if status.state in ("waiting", "running") and self._is_dead_by_a_part(run):
            self._revive(run)
        if run.state != "waiting":
            if status.state != run.state:
                raise Disagreement("ending changed", f"was {run.state}, and is now {status.state}", run)
        elif status.state not in ("waiting", "running"):
            self._see_ending(run, status)
        elif run.call and not run.is_claimed:
            raise Disagreement("wrong state", "shows as waiting while its handler runs", run)

    def _revive(self, run):
        if not any(part.is_replay or "revived" in part.history for part in run.parts):
            raise Disagreement("ending changed", "was dead, and goes on though no part was retried", run)
        run.start_afresh(self.now)
        run.history.add("revived")
        run.options |= {replace(options, expires=None) for options in run.options}  # it may count as a replay
        self._note_parts()

    def _see_ending(self, run, status):
        if status.state not in (allowed := self._endings(run, status.ended)):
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
                if part.state == "succeeded" or (run.always and part.state in FAILURES):
                    run.parts_passed.add(part)
                elif part.state in FAILURES:
                    run.has_failed_part = True
            if run.parts and (run.has_failed_part or len(run.parts_passed) == len(run.parts)):
                run.parts_settled = min(run.parts_settled, self.now - MOMENT)

    # Pruning

    def _keeps(self, run):
        """For how long it may be kept once it has ended, under each of its options."""
        if run.state in ("waiting", "dead"):
            return [inf]
        if run.state == "succeeded" or run.is_superseded:
            return [options.keep_runs for options in run.options]
        return [7 * DAY]

    def _joins_of(self, run):
        return [other for other in self.runs.values() if run in other.parts and not other.is_pruned]

    def _see_pruned(self, run):
        if self.now < run.ended + min(self._keeps(run)) - MOMENT:
            raise Disagreement("pruned too soon", f"is unknown to `status`, though it was {run.state}", run)
        run.is_pruned = True

    def _must_be_pruned(self, run, before):
        is_old = run.ended + max(self._keeps(run)) < before
        return is_old and all(self._must_be_pruned(join, before) for join in self._joins_of(run))

    def after_pruning(self, before):
        """Gives each disagreement. Every status has just been read, and the store was pruned from `before` on."""
        for run in self.runs.values():
            if run.is_pruned and (joins := self._joins_of(run)):
                yield Disagreement("pruned too soon", f"is gone, though {joins[0]} is kept", run, joins[0])
            if run.is_stored and not run.is_pruned and self._must_be_pruned(run, before):
                joins = [other for other in self.runs.values() if run in other.parts]
                yield Disagreement("not pruned", "is still kept", run, joins[0] if joins else None)

    def after_all_is_old(self, records):
        """Gives each disagreement. `records` counts the keys and `once` records that the store still has, by job."""
        for job, count in records["once"].items():
            marks = [[run for run, _ in writers] for (name, _), writers in self.once_records.items() if name == job]
            needed = [runs for runs in marks if any(self._may_be_retried(run) for run in runs)]
            if count > len(needed):
                runs = [run for each in marks if each not in needed for run in each]
                run = min(runs, key=lambda run: run.history == {"return"}, default=None)
                yield Disagreement("once record not pruned", f"leaves {count} records of `once` in {job}", run)
        for job, count in records["keys"].items():
            runs = [run for run in self.runs.values() if run.job == job]
            if not (job in self.latest and self.latest[job].spare_line):
                yield Disagreement("key not pruned", f"leaves {count} keys of {job}", runs[0] if runs else None)

    def _may_be_retried(self, run):
        if run.kind == "slot":
            return bool(run.history & {"fail", "reject", "killed"})
        if "dead" in run.history:
            return True
        return run.state == "dead" or "dead" in run.endings or (run.state == "waiting" and run.job not in self.latest)

    def health(self, warnings):
        """Gives each disagreement. Only work that has lost its task is a reason to warn."""
        is_any_untracked = any(self._lacks_its_task(run) for run in self.unended)
        if warnings and not is_any_untracked:
            later = [run for run in self.runs.values() if run.by_outbox and run.due > run.sent]
            yield Disagreement("unhealthy", f"comes with the warning {warnings[0]!r}", later[0] if later else None)

    def _lacks_its_task(self, run):
        is_in_store = run.is_stored or run.kind in ("slot", "row")
        return is_in_store and any(run.job not in jobs or jobs[run.job].plain for jobs in self.hosts.values())

    # What must happen

    def review(self):
        """Call it whenever something has happened. Gives when the engine should next look, and the overdue runs."""
        now = self.now
        waiting = [run for run in self.runs.values() if self._is_waiting(run)]
        for run in waiting:
            if run.kind == "row":  # `status` cannot show whether it is claimed, and waits for its key
                run.is_claimed = any(
                    each.once_per and self._running_with_key(run, each.once_per) for each in run.options
                )
        ready = {run: self._ready_at(run) for run in waiting}
        alone = {run: self._admitted_at(run) for run in waiting}
        next_look, overdue = inf, []
        for run in waiting:
            self._note_ready(run, ready[run])
            at, slack = max(ready[run], alone[run]), self._slack(run)
            if run.kind == "slot" and alone[run] > max(now, self.schedules[run.label].next_slot):
                self.schedules[run.label].was_delayed = True
            if limit := self._limit_of(run):
                for other in limit.may_go_first(run, waiting):
                    if self._has_a_place(other):
                        at = max(at, ready[other] if other.was_called else 0, alone[other])
                        slack += other.slack
            if self._may_have_ended_unseen(run):
                run.may_be_over = True
                at = inf
            run.free_since = at if at > now else min(run.free_since, now)
            deadline = run.free_since + slack + PATIENCE
            if deadline <= now:
                overdue.append(run)
            times = (run.free_since + MOMENT, deadline - PATIENCE / 2, deadline)
            next_look = min([next_look, *(time for time in times if time > now)])
        return next_look, overdue

    def _is_waiting(self, run):
        if run.state == "waiting":
            return not run.call and not (run.kind == "slot" and self.schedules[run.label].is_removed)
        # A join whose failed part was retried goes on.
        return self._is_dead_by_a_part(run) and all(part.state == "succeeded" for part in run.parts)

    def _has_a_place(self, run):
        if run.kind == "slot":
            return self.schedules[run.label].open_slot is not None or self._ready_at(run) < inf
        return not run.parts or run.parts_settled < inf

    def _slack(self, run):
        if run.kind == "row":  # its line may have just read the table
            return run.slack + LINE_EVERY
        return run.slack + (self.schedules[run.label].slack if run.kind == "slot" else 0)

    def _note_ready(self, run, at):
        if not run.was_called:
            may_be_late = run.parts or run.kind == "row" or any(options.debounce for options in run.options)
            delay = PATIENCE + self._slack(run) if may_be_late else 0
            run.ready_by = at + delay if at > self.now else min(run.ready_by, self.now + delay)
            if may_be_late and not self._is_settled(run.job):
                run.ready_by = inf

    def _limit_of(self, run):
        options = self.latest.get(run.job)
        return self.limits[options.limit.name] if options and options.limit else None

    def _ready_at(self, run):
        """By when it has only a limit or a busy actor to wait for."""
        if run.kind == "slot":
            return max(run.lost_until, self.schedules[run.label].must_start_at())
        may_wait_its_turn = "dead" in run.endings and "killed" in run.history  # to be found dead by another actor
        if not (run.may_run or may_wait_its_turn):
            return run.lost_until
        if not run.was_called and not self._are_parts_over(run):
            return inf
        at = max(run.latest, run.lost_until)
        options = self.latest.get(run.job)
        if options and options.debounce:
            at = max(at, self._latest_by_debounce(run, options.debounce))
        return at

    def _are_parts_over(self, run):
        states = {part.state for part in run.parts}
        return "waiting" not in states or (not run.always and bool(states.intersection(FAILURES)))

    def _latest_by_debounce(self, run, debounce):
        group = [other for other in self._same_key(run, debounce.per) if other.state == "waiting"]
        if any(
            other.call or (other.is_claimed and other.lost_until <= self.now) for other in group if other is not run
        ):
            return inf
        dues = {
            other: max(other.latest + other.slack, other.lost_until, self._seen_at(other))
            for other in [run, *group]
            if other is run or self._are_parts_over(other)
        }
        first = min(due for other, due in dues.items() if other is run or (other.is_stored and other.may_run))
        last = max(dues.values())
        return max(last, min(last + debounce.wait, first + (debounce.longest or inf)))

    def _seen_at(self, run):
        """By when a debounce has counted it as sent."""
        if run.kind == "row":
            return max(run.sent, self.up_since) + LINE_LAG + 2 * LINE_EVERY
        if run.parts:
            return max(self.up_since, *(part.ended if part.ended < inf else 0 for part in run.parts))
        return run.last_place if run.last_place < inf else 0

    def _is_settled(self, job):
        """Whether hosts are up, and all have the latest release's options for it and for all that share its limit."""
        if not self.hosts or job not in self.latest:
            return False
        limit = self.latest[job].limit

        def relevant(jobs):
            return {each for each in jobs.values() if each.name == job or (limit and _is_under(each, limit.name))}

        return all(relevant(jobs) == relevant(self.latest) for jobs in self.hosts.values())

    def _admitted_at(self, run):
        """By when a worker, its key and its limit must let it start."""
        if not self._is_settled(run.job):
            return inf
        options = self.latest[run.job]
        if (run.kind == "slot" and options.plain) or (run.kind == "row" and not options.spare_line):
            return inf
        calls = [other.call for other in self.unended if other.call and other.job == run.job]
        if run.kind == "row" and calls:
            return inf
        if all(sum(call.host == host for call in calls) >= options.concurrency for host in self.hosts):
            return inf
        at = 0
        if per := options.once_per:
            if any(call.key(call.options.once_per) == run.key(per) for call in calls):
                return inf
            at = self.lost_keys.get((run.job, run.key(per)), 0)
        if limit := self._limit_of(run):
            at = max(at, limit.must_admit_at(run, self.unended, self.now))
        return at

    def unfinished(self):
        """For the end of a story, when nothing more will happen: the runs that should have ended."""
        waiting = [run for run in self.runs.values() if self._is_waiting(run) and run.job in self.latest]
        lacks_a_job = any(run.job not in self.latest for run in self.unended)
        return [
            run
            for run in waiting
            if not (lacks_a_job or self._may_have_ended_unseen(run))
            and (run.kind != "row" or self.latest[run.job].spare_line)
        ]


def _is_under(job, limit):
    return job.limit is not None and job.limit.name == limit
