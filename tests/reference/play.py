"""Plays a story on the real engine, and tells the model all that it does and sees."""

import contextlib
import itertools
import math
import random
import traceback
from collections import defaultdict
from dataclasses import replace
from datetime import UTC, datetime
from functools import singledispatchmethod
from types import SimpleNamespace
from typing import NamedTuple

import actors
from tests.reference import story as steps
from tests.reference.apps import SENDER, event_of, make_app, schedule_options
from tests.reference.engine import Engine
from tests.reference.model import aftermath, duties, endings, long_work
from tests.reference.model.model import Model
from tests.reference.model.run import Disagreement
from tests.reference.story import DAY, LINE_EVERY, LINE_LAG, Call
from tests.reference.workers import START, Workers

TICK = 0.001  # each step takes this long, and so does each round of work
_MOST_ROUNDS = 20_000
_POLL = 0.5
_RAISED = {"fail": OSError, "reject": actors.Reject, "stop": actors.Stop}


class Played(NamedTuple):
    disagreements: list[Disagreement]  # it stops at the first, except in the last checks
    log: list[tuple[float, object]]
    calls: int

    @property
    def text(self):
        lines = [f"{time:10.3f}  {entry}" for time, entry in self.log]
        errors = [each.__cause__ for each in self.disagreements if each.__cause__]
        return "\n".join([*lines, *("".join(traceback.format_exception(error)) for error in errors)])


def play(story, store):
    return _Player(story, store).play()


def _result(label):
    """Runs that give no result are stored in another way."""
    return label if label % 2 else None


class _Player:
    def __init__(self, story, store):
        self._story = story
        self._random = random.Random(story.seed)
        self._workers = Workers()
        self._engine = Engine(store, self._workers)
        self._model = Model(self._workers.clock)
        self._apps = {}  # by release
        self._release = ()  # the one that was loaded last
        self._tracked = {}  # by job: a tracked task of that name, which can give a status
        self._ids = {}  # by label
        self._statuses = {}  # by run: the latest, with the store's version
        self._behaviours = {}  # by label: what its next calls do
        self._tables = defaultdict(list)  # by job: the rows for its spare line
        self._log = []
        self._calls = 0
        self._values = itertools.count(1)  # for steps and signals
        self._poll_at = 0
        self._moments = []  # at which a spare line should get the chance to read a new row
        self._raised = None  # in a handler, where the engine would take it for the handler's own failure

    def play(self):
        found, take = [], self._take
        try:
            for step in self._story.steps:
                self._note(step)
                self._workers.now += TICK
                if self._release or isinstance(step, steps.Load):
                    take(step)
                    duties.review(self._model)
            if self._release:
                self._drain()
                found += self._look_back()
        except Disagreement as disagreement:
            found.append(disagreement)
        except Exception as error:
            found.append(Disagreement("error", f"raises {error!r}"))
            found[-1].__cause__ = error
        finally:
            for host in list(self._model.hosts):
                self._engine.vanish(host)
        return Played(found, self._log, self._calls)

    def _note(self, text):
        self._log.append((self._workers.now - START, text))

    @property
    def _app(self):
        return self._apps[self._release]

    # Steps. One that names a run or a job that does not exist does nothing, so that any step can be left out.

    @singledispatchmethod
    def _take(self, step):
        raise NotImplementedError(step)

    @_take.register
    def _load(self, step: steps.Load):
        if step.jobs not in self._apps:
            self._apps[step.jobs] = make_app(step.jobs, self._handle, self._read_rows)
            self._engine.connect(self._apps[step.jobs])
        app = self._apps[step.jobs]
        for host in step.hosts:
            try:
                self._engine.load(host, app)
            except actors.UsageError as error:
                self._note(f"  refused: {error}")
                self._model.load(host, step.jobs, is_refused=True)
            else:
                self._release = step.jobs
                self._tracked |= {job.name: app.jobs[job.name] for job in step.jobs if not job.plain}
                self._model.load(host, step.jobs, is_refused=False)

    @_take.register
    def _send(self, step: steps.Send):
        job = self._model.latest.get(step.job)
        if not job or step.label in self._behaviours:
            return
        if step.after:
            self._read_statuses(every=True)
        parts = [self._model.runs.get(label) for label in step.after]
        if parts and (job.plain or not all(part and part.is_stored and not part.is_pruned for part in parts)):
            return
        self._behaviours[step.label] = list(step.calls)
        sender = SENDER.set(step.tenant)
        if step.within:
            with self._engine.transaction(commit=step.within == "commit") as db:
                id = self._send_or_publish(step, job, db)
        else:
            id = self._send_or_publish(step, job, None)
        SENDER.reset(sender)
        if step.within != "rollback":
            self._ids[step.label] = id
            self._model.send(step)

    def _send_or_publish(self, step, job, db):
        arguments = {"label": step.label, "a": step.a, "b": step.b}
        if job.subscriber:
            return (self._app.within(db) if db else self._app).publish(event_of(job.name), **arguments)
        sender = self._app.jobs[job.name]
        if db:
            sender = sender.within(db)
        if step.later:
            sender = sender.later(step.later)
        if step.expires:
            sender = sender.expires(step.expires)
        if step.after:
            sender = sender.after([self._ids[label] for label in step.after], always=step.always)
        return sender.send(**arguments)

    @_take.register
    def _add_row(self, step: steps.AddRow):
        job = self._model.latest.get(step.job)
        if job and job.spare_line and step.label not in self._behaviours:
            table = self._tables[job.name]
            created = datetime.fromtimestamp(self._workers.now, UTC)
            table.append(actors.Row(len(table) + 1, created, {"label": step.label, "a": step.a, "b": step.b}))
            self._behaviours[step.label] = list(step.calls)
            self._model.add_row(step)
            self._moments += [self._workers.now + LINE_LAG + wait + _POLL for wait in (0, LINE_EVERY)]

    def _read_rows(self, job, after, limit):
        scope = "" if job.once_per.startswith(steps.TENANT) else None
        return [replace(row, scope=scope) for row in self._tables[job.name][after : after + limit]]

    def _is_tracked(self, job):
        return job in self._model.latest and not self._model.latest[job].plain

    @_take.register
    def _schedule(self, step: steps.Schedule):
        old = self._model.schedules.get(step.label)
        if not self._is_tracked(step.job) or (old and old.run.job != step.job):
            return
        try:
            self._app.jobs[step.job].schedule(str(step.label), **schedule_options(step))
        except actors.UsageError as error:
            self._note(f"  refused: {error}")
            self._model.schedule(step, is_refused=True)
        else:
            self._behaviours[step.label] = self._behaviours.get(step.label, []) + list(step.calls)
            self._model.schedule(step, is_refused=False)

    @_take.register
    def _order(self, step: steps.Order):
        schedule = self._model.schedules.get(step.label)
        if not schedule or schedule.is_removed:
            return
        job = schedule.run.job
        if step.action == "unschedule" and self._is_tracked(job):
            self._app.jobs[job].unschedule(str(step.label))
        elif step.action == "remove" or self._is_tracked(job):
            self._engine.command(self._app, "schedules", step.action, job, str(step.label))
        else:
            return
        schedule.order(step.action)

    def _stored_run(self, label):
        self._read_statuses(every=True)
        run = self._model.runs.get(label)
        return run if run and run.is_stored and not run.is_pruned else None

    @_take.register
    def _cancel(self, step: steps.Cancel):
        if run := self._stored_run(step.label):
            if step.by_command or not self._is_tracked(run.job):
                self._engine.command(self._app, "runs", "cancel", self._ids[run.label])
            else:
                self._app.jobs[run.job].cancel(self._ids[run.label])
            self._model.cancel(run)
            self._read_statuses()

    @_take.register
    def _retry(self, step: steps.Retry):
        if (run := self._stored_run(step.label)) and self._is_tracked(run.job):
            self._engine.command(self._app, "runs", "retry", self._ids[run.label], *["--afresh"] * step.afresh)
            self._model.retry([run], afresh=step.afresh)
            self._read_statuses(every=True)

    @_take.register
    def _signal(self, step: steps.Signal):
        if not ((run := self._stored_run(step.label)) and self._is_tracked(run.job)):
            return
        task, value, answer = self._app.jobs[run.job], next(self._values), None
        transaction = self._engine.transaction(commit=step.within == "commit")
        with contextlib.suppress(actors.RunEnded), transaction if step.within else contextlib.nullcontext() as db:
            answer = (task.within(db) if db else task).signal(self._ids[run.label], step.name, value)
        long_work.signal(run, step.name, value, answer, self._workers.now, is_committed=step.within != "rollback")

    @_take.register
    def _retry_all(self, step: steps.RetryAll):
        self._read_statuses(every=True)
        self._engine.command(self._app, "runs", "retry", "--all")
        self._model.retry([run for run in self._model.runs.values() if run.state == "dead"])
        self._read_statuses(every=True)

    @_take.register
    def _purge(self, step: steps.Purge):
        if step.job in self._model.latest:
            self._read_statuses(every=True)
            answer = self._engine.command(self._app, "purge", step.job, "--yes")
            counted = sum(value for name, value in answer.items() if type(value) is int and name != "timers")
            self._model.purge(step.job, counted)
            self._read_statuses()

    @_take.register
    def _move(self, step: steps.Move):
        """Says whether it has moved anything."""
        model, target = self._model, self._model.latest.get(step.to or step.job)
        if not target or self._is_tracked(step.job) or target.plain != (step.to is None):
            return False
        self._read_statuses(every=True)
        theirs = [run for run in model.runs.values() if run.job == step.job]
        has_runs = any(run.is_stored and (run.state == "waiting" or aftermath.is_kept_as_dead(run)) for run in theirs)
        has_schedules = any(each.run in theirs and not each.is_removed for each in model.schedules.values())
        if not (has_runs or has_schedules) or (step.to and any(run.kind == "row" for run in theirs)):
            return False
        answer = self._engine.command(self._app, "runs", "move", step.job, target.name)
        if step.to:
            model.move_to_tracked(step.job, target)
        else:
            model.move_to_plain(step.job)
        self._statuses.clear()
        self._read_statuses(every=True)
        return answer["runs"] > 0

    @_take.register
    def _kill(self, step: steps.Kill):
        if step.host in self._model.hosts:
            self._engine.kill(step.host, step.job)
            self._model.kill(step.host, step.job)
            self._read_statuses(every=True)

    @_take.register
    def _vanish(self, step: steps.Vanish):
        if step.host in self._model.hosts:
            self._read_statuses(every=True)
            self._engine.vanish(step.host)
            self._model.vanish(step.host)

    @_take.register
    def _wait(self, step: steps.Wait):
        self._work(until=self._workers.now + step.seconds)

    # The handler

    def _handle(self, options, label, a, b):
        tenant = {name: int(text) for name, text in actors.current().headers.items() if text}
        try:
            behaviour = self._call(options, label, {"a": a, "b": b} | tenant)
        except Exception as error:
            self._raised = self._raised or error
            return None
        if behaviour.then == "snooze":
            raise actors.Snooze(behaviour.snooze)
        if behaviour.then in _RAISED:
            raise _RAISED[behaviour.then]("as the story says")
        return _result(label)

    def _call(self, options, label, keys):
        current, model, host = actors.current(), self._model, self._workers.current.host
        self._calls += 1
        self._note(f"  host {host} calls {label} of {options.name}, attempt {current.attempt}")
        if label not in model.runs:
            raise Disagreement("never sent", f"calls {label}, whose transaction was rolled back")
        run = model.runs[label]
        self._read_statuses(every=bool(run.parts))
        slot = current.due and current.due.timestamp()
        model.start(run, host, options, keys, id=current.id, attempt=current.attempt, slot=slot)
        call = run.call
        duties.review(model)
        behaviour = self._behaviours[label].pop(0) if self._behaviours[label] else Call()
        if behaviour.once:
            with self._engine.transaction() as db:
                model.once(call, current.id, current.once(db))
        if behaviour.hold_back and options.limit:
            model.hold_back(call, behaviour.hold_back)
            try:
                current.hold_back(behaviour.hold_back)
            except actors.UsageError as error:
                raise Disagreement("hold_back refused", f"gets {error!r}", run) from None
        for name in behaviour.steps:
            self._step(call, name)
        if behaviour.takes:
            self._workers.sleep(behaviour.takes)
        if behaviour.then in ("sleep", "receive"):
            self._wait_in_handler(call, behaviour)
            behaviour = replace(behaviour, then="return")
        self._note(f"  {label} ends its call: {behaviour.then}")
        model.finish(call, behaviour, _result(label), is_stopping=current.stopping)
        return behaviour

    def _step(self, call, name):
        made = []
        try:
            result = actors.current().step(name, lambda: made.append(next(self._values)) or made[0])
        except Exception:
            raise
        except BaseException:  # a step is a checkpoint
            self._model.finish(call, Call(then="fail"), None, is_stopping=True)
            raise
        long_work.step(call.run, name, result, made[0] if made else None)

    def _wait_in_handler(self, call, behaviour):
        current, outcome = actors.current(), "suspended"
        try:
            if behaviour.then == "sleep":
                outcome = current.sleep(behaviour.name, behaviour.snooze) or "over"
            else:
                outcome = current.receive(behaviour.name, int, timeout=behaviour.snooze)
        except TimeoutError:
            outcome = "over"
        finally:
            self._note(f"  {call.run.label} has {outcome} from {behaviour.then} {behaviour.name}")
            long_work.wait(call.run, behaviour, outcome, self._workers.now)
            if outcome == "suspended":
                self._model.finish(call, behaviour, None, is_stopping=current.stopping)

    # Time

    def _read_statuses(self, *, every=False):
        """Only those that the model expects to change, unless one is wrong: another may then show the first cause."""
        try:
            self._read_each_status(every)
        except Disagreement:
            self._read_each_status(every=True)
            raise

    def _read_each_status(self, every):
        for run in list(self._model.runs.values()):
            is_known = run.label in self._ids and run.job in self._tracked and not run.is_pruned
            if is_known and (every or endings.may_change_unseen(self._model, run)):
                before = run.state
                self._model.see(run, self._status(run))
                if run.state != before:
                    self._poll_at = min(self._poll_at, self._workers.now + _POLL)
                    self._note(f"  {run.label} is {run.state}")

    def _status(self, run):
        """It is asked for again only if the store may have changed."""
        version, status = self._statuses.get(run, (None, None))
        if version != self._engine.version():
            status = self._ask_status(run)
            self._statuses[run] = self._engine.version(), status
        return status

    def _ask_status(self, run):
        try:
            status = self._tracked[run.job].status(self._ids[run.label])
        except actors.UnknownRun:
            return None
        if run.was_sent_on and "sent on" in status.error:  # the row that it has left behind
            return None
        ended = status.ended and status.ended.timestamp()
        return SimpleNamespace(
            state=status.state, result=status.result, error=status.error, due=status.due, ended=ended
        )

    def _work(self, until):
        """Moves the clock to each moment at which a handler ends, the engine wants to look, or the model expects it to.

        Supervisors poll only at the last of these, and after an ending. With no `until`, it goes on until all is quiet.
        """
        workers, engine, model = self._workers, self._engine, self._model
        self._poll_at = workers.now
        for _ in range(_MOST_ROUNDS):
            hosts = sorted(model.hosts)
            self._random.shuffle(hosts)
            if is_polling := workers.now >= self._poll_at:
                self._poll_at = math.inf
            for host in hosts:
                if is_polling:
                    engine.upkeep(host)
                engine.work(host)
                if self._random.random() < 0.7:  # or else the other host claims before these handlers begin
                    self._resume(host)
            for host in hosts:
                self._resume(host)
            self._read_statuses()
            expected, overdue = duties.review(model)
            self._poll_at = min(self._poll_at, expected)
            next_look = engine.next_look()
            if overdue:
                self._read_statuses(every=True)
                for run in duties.review(model)[1]:
                    raise Disagreement("stalled", f"has been free to go on since {run.free_since - START:.3f}", run)
            self._moments = [moment for moment in self._moments if moment > workers.now]
            next_moment = max(workers.now + TICK, min(workers.next_wake, next_look, self._poll_at, *self._moments))
            is_in_the_middle = workers.is_about_to_call or next_look <= workers.now
            is_quiet = min(workers.next_wake, self._poll_at, *self._moments) == math.inf and not is_in_the_middle
            if until is None and is_quiet and (next_look == math.inf or duties.lacks_a_task(model)):
                return
            if until is not None and next_moment > until and not is_in_the_middle:
                workers.now = max(workers.now, until)
                return
            workers.now = next_moment
        raise Disagreement("never idle", f"is still busy after {_MOST_ROUNDS} rounds")

    def _resume(self, host):
        self._workers.resume(host)
        if self._raised:
            raise self._raised

    def _drain(self):
        """Every story ends alike: the latest release goes to all hosts, schedules are removed, and the rest runs."""
        self._note("The end: schedules are removed, and all hosts get the latest release")
        for label in self._model.schedules:
            self._order(steps.Order(label, "remove"))
        behind = [host for host, jobs in self._model.hosts.items() if jobs != self._model.latest]
        self._load(steps.Load(tuple(behind) if self._model.hosts else (0,), self._release))
        self._work(until=None)
        made_plain = [job.name for job in self._release if job.plain and job.name in self._tracked]
        while any(self._move(steps.Move(job)) for job in made_plain):
            self._note("The rows of tasks that have become plain are moved")
            self._work(until=None)
        self._read_statuses(every=True)
        for run in duties.unfinished(self._model):
            raise Disagreement("stalled", "never ends", run)

    def _look_back(self):
        """The last checks, on health and pruning. None of them spoils another, so it gives all that fail."""
        letters = self._engine.letters()
        found = list(aftermath.letters(self._model, {label: letters.count(id) for label, id in self._ids.items()}))
        for host in self._model.hosts:
            found += aftermath.health(self._model, self._engine.warnings(host))
        for wait in 60, 40 * DAY:
            self._workers.now += wait
            before = self._workers.now
            self._note("The store is pruned twice")
            for _ in range(2):
                self._workers.now += 15
                self._engine.upkeep(min(self._model.hosts))
            self._read_statuses(every=True)
            found += aftermath.after_pruning(self._model, before)
        return [*found, *aftermath.after_all_is_old(self._model, self._engine.records())]
