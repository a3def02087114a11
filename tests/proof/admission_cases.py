"""Random batches for the pure machine in `actors/tracked/admission.py`, and what must hold of its decisions.

These are the rules that no history shows, since they are about fairness, bounds and wasted work, or about two
transactions at once. Its `tell` and `live` are those of a world whose stories take one step and have no fault.
"""

import copy
import math
import random
from types import SimpleNamespace

from actors import Debounce, Limit
from actors.tracked import admission
from actors.tracked.admission import AHEAD, SOON, Batch, Candidate, OnceKey, OtherJob, Queue, Rules
from tests.proof.history import Violation

NOW = 1000.0
_SIZE = 10  # of each run's body


def tell(seed):
    return []


def live(seed, story):
    case = _Case(random.Random(seed))
    return [Violation(kind, f"{case}") for kind in sorted(set(case.violations()))], SimpleNamespace(steps=1)


class _Case:
    def __init__(self, chance):
        self._chance = chance
        self.limit = self.debounce = None
        if self._is(0.25):
            self.debounce = Debounce(5, longest=self._pick(None, 8))
        elif self._is(0.85):
            self.limit = self._limit()
        self.lifetime = self._pick(None, None, 10)
        self.room, self.most_bytes = self._pick(1, 2, 4, 50), self._pick(25, 10_000, 10_000)
        self._has_once_keys = self._is(0.3)
        self.batch = Batch(NOW, [self._queue(key) for key in "abc"[: self._pick(1, 1, 2, 3)]])
        self.batch.once_keys = {"done": OnceKey("done"), "busy": OnceKey("running"), "failed": OnceKey("free", 1)}
        schedules = [run for queue in self.batch.queues for run in queue.first if run.kind == "schedule"]
        slots = self._slots = {run.id: self._pick(math.inf, -math.inf, "locked") for run in schedules}
        with_keys = [run for queue in self.batch.queues for run in queue.first if run.once_key]
        slots |= {run.id: "locked" for run in with_keys if self._is(0.15)}
        self.batch.locked = {id for id, slot in slots.items() if slot == "locked"}
        self.batch.slot_deadlines = {id: slot for id, slot in slots.items() if slot != "locked"}
        if self.debounce and self._is(0.2):
            self.batch.first_without_key = NOW - 2
        rules = Rules(self.limit, self.debounce, self.lifetime)
        self.decided = admission.decide(rules, copy.deepcopy(self.batch), self.room, self.most_bytes)
        self._starts = {start.id: start for start in self.decided.starts}
        self._dropped = {each.run.id: each.why for each in self.decided.dropped}

    def __str__(self):
        return f"{self.limit or self.debounce}, room {self.room}, {self.batch} gives {self.decided}"

    def _pick(self, *choices):
        return self._chance.choice(choices)

    def _is(self, share):
        return self._chance.random() < share

    def _limit(self):
        terms = self._pick({"running": 1}, {"running": 3}, {"ordered": True}, {})
        if not terms or self._is(0.3):
            terms |= {"rate": self._pick("1/s", "1/m", "50/s"), "burst": self._pick(1, 3)}
        return Limit("x", **terms)

    def _queue(self, key):
        ages = sorted((self._pick(-5, 0.5, 3, 6, 9.95, 12, 20) for _ in range(self._pick(1, 1, 2, 3, 5))), reverse=True)
        runs = [self._run(key, seq, age) for seq, age in enumerate(ages)]
        queue = Queue(key, NOW - 2, runs, is_whole=self._is(0.85), running=self._pick(0, 0, 0, 1, 3))
        if self.debounce:
            is_newer = self._is(0.2) or not queue.is_whole  # it is read a moment after the others
            queue.last = runs[-1] if not is_newer else self._run(key, len(runs), min(ages))
        if self.limit:
            queue.last_start = NOW + self._pick(-1000, -1000, -0.92, -0.5, 5000)
            queue.held_until = self._pick(0, 0, 0, NOW + 30)
        if self.limit and self._is(0.3):
            check = self._pick(None, NOW - 50, NOW - SOON / 2, NOW + 3)
            queue.other_jobs = [OtherJob(job, "", NOW - self._pick(30, 25, 0.1), 0, NOW - 1, check) for job in "yz"]
        return queue

    def _run(self, key, seq, age):
        kind = "run" if self.debounce else self._pick("run", "run", "run", "spare", "schedule")
        due = NOW - age
        once_key = self._pick("done", "busy", "failed", "free", "free") if self._has_once_keys else None
        return Candidate(
            limit_key=key,
            place=due,
            seq=seq,
            id=f"{key}{seq}",
            kind=kind,
            due=max(due, NOW + 2)
            if self.limit and self.limit.ordered and self._is(0.1)
            else due,  # a retry keeps its place
            expires=None,
            lifetime=None,
            turn=int(self._is(0.1)),
            attempt=1,
            has_ending=self._is(0.1),
            once_key=None if kind == "schedule" else once_key,
            size=_SIZE,
        )

    # What must hold

    def violations(self):
        if len(self._starts) > self.room:
            yield "more than the actor has room for"
        if (len(self._starts) - 1) * _SIZE >= self.most_bytes:
            yield "too many bytes"
        keys = [run.once_key for queue in self.batch.queues for run in self._called(queue) if run.once_key]
        if "busy" in keys or len(set(keys)) < len(keys):
            yield "key run twice at once"
        for queue in self.batch.queues:
            for run in queue.first:
                yield from self._of_run(queue, run)
            yield from self._of_rate(queue)
            yield from self._of_next_look(queue)
            yield from self._of_turns(queue)
            if self.debounce:
                yield from self._of_debounce(queue)

    def _called(self, queue):
        started = [run for run in queue.first if run.id in self._starts]
        return [run for run in started if not run.has_ending and self.batch.slot_deadlines.get(run.id, NOW) >= NOW]

    def _left(self, queue):
        return [run for run in queue.first if run.id not in self._starts and run.id not in self._dropped]

    def _may_start_at(self, queue, run):
        if not self.debounce or run.turn:
            return run.due
        return max(run.due, min(run.due + 5, queue.first[0].due + self.debounce.longest))

    def _expires(self, queue, run):
        return self._may_start_at(queue, run) + self.lifetime if self.lifetime and run.kind != "schedule" else math.inf

    def _of_run(self, queue, run):
        start, why, is_locked = self._starts.get(run.id), self._dropped.get(run.id), run.id in self.batch.locked
        is_duplicate = run.once_key == "done" or (run.once_key == "failed" and run.kind == "spare")
        if run in self._called(queue):
            if start.at < self._may_start_at(queue, run):
                yield "early start"
            if start.at < queue.held_until:
                yield "hold ignored"
            if start.at > self._expires(queue, run):
                yield "expired work ran"
            if is_duplicate:
                yield "repeated key"
        elif start and start.booking:
            yield "start spent without a call"
        if start and start.at > NOW + AHEAD:
            yield "claimed long before its start"
        if start and is_locked:
            yield "waits for a user's lock"
        if (why == "expired" and self._expires(queue, run) >= NOW) or (why == "duplicate" and not is_duplicate):
            yield "wrongly dropped"
        if why in ("expired", "duplicate") and run.has_ending:
            yield "ending lost"
        is_void = (self._expires(queue, run) < NOW or is_duplicate) and run.place <= NOW and not run.has_ending
        if is_void and not (why or self.debounce or is_locked):
            yield "void run kept"
        passed = [each for each in self._left(queue) if each.seq < run.seq and each.kind != "schedule"]
        if self.limit and self.limit.ordered and passed and run in self._called(queue):
            yield "out of order"

    def _of_rate(self, queue):
        if not (self.limit and (interval := self.limit.interval)):
            return
        slack = (self.limit.burst - 1) * interval
        evenly = min(queue.last_start, NOW + slack + AHEAD)  # a later one is from a slower rate
        if evenly < queue.last_start and queue.key not in self.decided.last_starts:
            yield "old rate kept"
        for run in self._called(queue):
            if self._starts[run.id].at < evenly + interval - slack - 1e-9:
                yield "rate exceeded"
            evenly = max(evenly + interval, self._starts[run.id].at)

    def _of_next_look(self, queue):
        """Nobody else will have this key looked at, unless a run of it ends, and that can miss a new send."""
        check, left = self.decided.checks.get(queue.key, math.inf), self._left(queue)
        if (left or not queue.is_whole) and check == math.inf:
            yield "key forgotten"
        waiting = [run for run in left if run.place <= NOW and run.id not in self.decided.postponed]
        expiries = [self._expires(queue, run) for run in waiting if not (run.has_ending or run.id in self._slots)]
        if not self.debounce and check > min(expiries, default=math.inf) + 0.01:
            yield "expiry missed"
        if self._is_free(queue) and not self._starts and check > self._free_at(queue) + 1e-9:
            yield "looked at too late"
        if self._is_free(queue) and not self._starts and self._free_at(queue) <= NOW:
            yield "idle actor"

    def _is_free(self, queue):
        """Whether nothing but time is in the way of its first run."""
        run = queue.first[-1] if self.debounce else queue.first[0]
        is_plain = run.kind == "run" and not run.once_key and run.id not in self._dropped
        has_others = queue.running or queue.other_jobs or self.batch.first_without_key < math.inf
        return is_plain and queue.is_whole and not has_others

    def _free_at(self, queue):
        run = queue.first[-1] if self.debounce else queue.first[0]
        at = max(self._may_start_at(queue, run), queue.held_until)
        if self.limit and (interval := self.limit.interval):
            slack = (self.limit.burst - 1) * interval
            at = max(at, min(queue.last_start, NOW + slack + AHEAD) + interval - slack)
        return at

    def _of_turns(self, queue):
        """Keys take turns, and so do the jobs that share a limit."""
        taken = self._called(queue)
        for other in self.batch.queues:
            is_passed_over = self._is_free(other) and self._free_at(other) <= NOW and self._left(other) == other.first
            if is_passed_over and len(taken) > 1 and self.most_bytes > self.room * _SIZE and not self._slots:
                yield "key starved"
            if is_passed_over and self.decided.checks.get(other.key, math.inf) > other.ready:
                yield "key loses its turn"
        for run in taken:
            older = [job for job in queue.other_jobs if job.place < run.place]
            if any(job.check == NOW - SOON / 2 for job in older):
                yield "job starved"
        told = [job for key, job in self.decided.for_other_jobs if key == queue.key]
        has_dropped = any(run.id in self._dropped for run in queue.first)
        untold = [job for job in queue.other_jobs if job not in told and (job.check or math.inf) > NOW]
        if has_dropped and untold:
            yield "job not told"
        if not has_dropped and len(set(told)) > 1:
            yield "jobs wake one another"
        if self._is_only_behind_a_slow_job(queue) and not self._starts:
            yield "held up by a paused job"
        if self._has_a_free_run_behind_a_busy_key(queue) and not self._starts:
            yield "held up by a duplicate"

    def _is_unhindered(self, queue):
        is_simple = not (self.debounce or (self.limit and (self.limit.ordered or self.limit.interval)))
        is_due = all(run.place <= NOW and run.kind == "run" for run in queue.first)
        return is_simple and is_due and not (queue.running or queue.held_until or self._dropped)

    def _is_only_behind_a_slow_job(self, queue):
        is_slow = queue.other_jobs and all(job.check == NOW - 50 for job in queue.other_jobs)
        return is_slow and self._is_unhindered(queue) and not self._has_once_keys

    def _has_a_free_run_behind_a_busy_key(self, queue):
        keys = [run.once_key for run in queue.first[:2]]
        return keys == ["busy", "free"] and self._is_unhindered(queue) and not (queue.other_jobs or self._slots)

    def _of_debounce(self, queue):
        last = queue.first[-1] if queue.is_whole else queue.last
        if queue.last != last and queue.last.id in self._starts:
            yield "sends left behind"
        superseded = [run for run in queue.first if self._dropped.get(run.id) == "superseded"]
        if last in superseded or any(run.id in self._starts and run != last for run in queue.first):
            yield "not the last send"
        waits_for_a_pause = not (last.turn or self.debounce.longest < math.inf)
        if last.id in self._starts and waits_for_a_pause and self.batch.first_without_key < math.inf:
            yield "pause not known"
        if not queue.is_whole and queue.first[0] in superseded:
            yield "longest wait forgotten"
