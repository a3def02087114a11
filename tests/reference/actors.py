"""The adapter's actors. Each drives the engine's real claims, attempts and endings, with no thread."""

import contextvars
import functools
import itertools
import math
from types import SimpleNamespace

from actors.messages.envelope import Envelope
from actors.process.calling import call, prepare
from actors.process.work_queue import JobQueue
from actors.protocol.actor_messages import UPKEEP
from actors.protocol.exit_reports import ExitReport
from actors.protocol.queries import Findings
from actors.spare_line.passes import Passes
from actors.store import once, tables
from actors.store.key_claims import KeyClaims
from actors.store.lease import Lease
from actors.tasks.attempt import TaskAttempt
from actors.tracked import endings, message_rows, recording
from actors.tracked.attempt import Recounting, RowAttempt
from actors.tracked.claimer import MOST_TO_KEY, Claim, Claimer

_JOB_QUEUE = JobQueue("", 0, 1)
_BETWEEN_CLAIMS = 0.005
_REVIEW_EVERY = 0.4
_AGAIN = 0  # the time of a message that is to be delivered again, which puts it first


class _Actor:
    def __init__(self, engine, host, job):
        self.engine = engine
        self.host = host
        self.job = job
        self.task = getattr(job, "handler", job)
        self.id = f"actor-{next(engine.numbers)}"
        self.now = engine.now
        self.lease = Lease(engine.db, self.id, SimpleNamespace(set=lambda *_: None), self.now)
        self.is_leaving = False
        self.is_dead = False
        self.look_at = 0
        self.workers = {}  # with what each has taken
        self.set_aside = 0  # workers that wait for a key, and so leave room for others
        self.calling = set()  # the attempts whose handlers are running
        self.finished = set()

    @property
    def room(self):
        return self.job.concurrency - len(self.workers) + self.set_aside

    def start(self, function, taken=None):
        def run():
            function()
            del self.workers[worker]

        worker = self.engine.workers.start(self.host, run)
        self.workers[worker] = taken

    def execute(self, attempt):
        """Gives the outcome, which it has not yet stored."""
        outcome = prepare(attempt)
        if not outcome and (asked := attempt.claim_key()):
            outcome = asked.result()
        if outcome := outcome or attempt.known_outcome:
            return outcome
        self.calling.add(attempt)
        outcome = contextvars.copy_context().run(call, self.job.app, attempt, None)
        if self.is_dead:
            raise self.engine.workers.current.GreenletExit
        self.calling.remove(attempt)
        return outcome

    def token_of(self, message):
        return Envelope.unpack(message, self.now()).token_for(self.job.name)

    def settle(self, run, then):
        if run.has_records_to_settle(then.kind):
            once.settle(self.engine.db, run.name, [run.id], self.task.keep_keys)

    def exit_report(self):
        blame = "died" if len(self.calling) == 1 else "suspect"
        return ExitReport(
            id=self.id,
            at=self.now(),
            cause="it was killed",
            blames={attempt.token: blame for attempt in self.calling},
            ids={attempt.token: attempt.run.id for attempt in self.calling},
            keys={attempt.token: attempt.run.key for attempt in self.calling if attempt.run.key},
        )

    def die(self, report):
        self.is_dead = True
        for worker in list(self.workers):
            self.engine.workers.kill(worker)

    def review(self):
        pass

    def renew(self):
        self.lease.keep()


class _RowActor(_Actor):
    """It claims no more rows than it has free workers."""

    def __init__(self, engine, host, job):
        super().__init__(engine, host, job)
        self.claimer = Claimer(self.task, self.lease)
        self.in_hand = {}
        self.review_at = 0

    def claim(self):
        if self.room <= 0 or self.now() < self.look_at:
            return
        self.lease.keep()
        claimed = self.claimer.claim(self.room, to_key=MOST_TO_KEY)
        pause = 0 if claimed.runs and claimed.next_due <= claimed.now else _BETWEEN_CLAIMS
        self.look_at = max(claimed.next_due, claimed.now + pause)
        self.engine.wake(claimed.to_wake)
        for row in claimed.to_key:
            (attempt := _RowAttempt(self, Claim(row, claimed.now))).finish(self.execute(attempt))
        for recount in claimed.to_recount:
            work = Recounting(recount, _JOB_QUEUE, lambda made: self.claimer.store_recounts([made]))
            work.finish(self.execute(work))
        for claim in claimed.runs:
            self.start(functools.partial(self._run, _RowAttempt(self, claim), claim.start))

    def _run(self, attempt, start):
        if start > self.now():
            self.engine.workers.sleep(start - self.now(), is_about_to_call=True)
        attempt.finish(self.execute(attempt))

    def write(self, write):
        stored = endings.store(self.engine.db, self.task.terms, self.id, [write])
        del self.in_hand[write.row.id]
        self.look_at = 0
        self.engine.wake(stored.to_wake)

    def review(self):
        if self.in_hand and self.now() >= self.review_at:
            self.review_at = self.now() + _REVIEW_EVERY
            values = {"job": self.task.name, "owner": self.id, "ids": list(self.in_hand)}
            for id, _, is_cancelled in self.engine.db.execute(tables.runs.STILL_HELD, **values):
                if is_cancelled:
                    self.in_hand[id].run.cancel()


class _RowAttempt(RowAttempt):
    def __init__(self, actor, claim):
        self._actor = actor
        self.host = actor.id
        self.now = actor.now
        super().__init__(actor.task, _JOB_QUEUE, claim)
        actor.in_hand[claim.row.id] = self

    def draw(self):
        return 0.5

    def submit(self, request):
        if not self._actor.is_dead:
            recording.serve(self._actor.lease, self.job.name, [request])

    def changed(self, write, outcome, then):
        self._actor.settle(self.run, then)
        self._actor.write(write)


class TrackedActor(_RowActor):
    def __init__(self, engine, host, job):
        super().__init__(engine, host, job)
        self.arrived = []

    def next_look(self):
        return 0 if self.arrived else self.look_at if self.room > 0 else math.inf

    def work(self):
        self._take_in()
        self.claim()

    def _take_in(self):
        """The broker deals a queue's messages to its consumers in turn, and each stores its own.

        An actor that must keep their order subscribes only if the queue has no other consumer.
        """
        if self.engine.broker.queues[self.job.route.key]:
            staying = self.engine.staying(self.job.name)
            subscribed = [actor for actor in staying if not actor.task.keeps_order] or staying[:1]
            consumers = [actor for actor in subscribed if isinstance(actor, TrackedActor)]
            taken = self.engine.broker.take(self.job.route.key) if consumers else []
            for (_, message, ending), actor in zip(taken, itertools.cycle(consumers)):
                actor.arrived.append((message, ending))
        if self.arrived:
            ended = {self.token_of(message): ending for message, ending in self.arrived if ending}
            messages = [message for message, _ in self.arrived]
            message_rows.store(self.engine.db, self.task, messages, self.id, self.now(), Findings(ended=ended))
            self.arrived = []
            self.engine.wake([self.task.name])


class PlainActor(_Actor):
    def __init__(self, engine, host, job):
        super().__init__(engine, host, job)
        self.keys = KeyClaims(self.lease, nudge=lambda: self.keys.tend(), on_letter=lambda: engine.wake([UPKEEP]))

    def next_look(self):
        return 0 if self.room > 0 and self.engine.broker.count(self.job.route.key)[0] else math.inf

    def work(self):
        for due, message, ending in self.engine.broker.take(self.job.route.key, max(0, self.room)):
            new_attempt = functools.partial(
                _Delivery, self, Envelope.unpack(message, self.now()), ending, due == _AGAIN
            )
            self.start(functools.partial(self._run_when_key_is_free, new_attempt, message), message)

    def _run_when_key_is_free(self, new_attempt, message):
        while (outcome := self.execute(attempt := new_attempt())).kind == "postponed":
            self.set_aside += 1
            self.engine.workers.sleep(1)
            self.set_aside -= 1
            if self.is_leaving:
                self.engine.broker.queues[self.job.route.key].append((_AGAIN, message, None))
                self.engine.wake([self.job.name])
                return
        attempt.finish(outcome)

    def die(self, report):
        for message in self.workers.values():
            token = self.token_of(message)
            self.engine.broker.queues[self.job.route.key].append((_AGAIN, message, report and report.ending(token)))
        super().die(report)


class _Delivery(TaskAttempt):
    def __init__(self, actor, envelope, ending, is_redelivered):
        self._actor = actor
        self.host = actor.id
        self.now = actor.now
        super().__init__(actor.job, _JOB_QUEUE, actor.keys, envelope, envelope.token_for(actor.job.name), ending)
        if is_redelivered:
            self.note_redelivery()

    def draw(self):
        return 0.5

    def end(self, outcome, then, next):
        self._actor.settle(self.run, then)
        if isinstance(next, Envelope):
            self._actor.engine.broker.publish(self.job.route, next.pack())


class LineActor(_RowActor):
    """The first of a line's actors is its reader. Each runs the rows of a handler that is not tracked."""

    def __init__(self, engine, host, job):
        super().__init__(engine, host, job)
        self._passes = Passes(job, engine.db, self.now, self.now)

    def next_look(self):
        """It asks for no look in order to read, and so reads only at moments when something else happens."""
        return self.look_at if self.room > 0 and not self.task.is_tracked else math.inf

    def work(self):
        while self.engine.staying(self.job.name)[0] is self and self._passes.due <= self.now():
            if reading := self._passes.plan_reading(_JOB_QUEUE):
                reading.finish(self.execute(reading))
                if self._passes.take_in(reading):
                    self.engine.wake([self.task.name])
        if not self.task.is_tracked:
            self.claim()
