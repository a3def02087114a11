"""Random stories. Each uses only some of the features, so that a rare mix of a few gets its turn."""

import itertools
import random
from dataclasses import replace

from tests.reference.story import (
    TENANT,
    AddRow,
    Call,
    Cancel,
    Debounce,
    Job,
    Kill,
    Limit,
    Load,
    Move,
    Order,
    Purge,
    Retry,
    RetryAll,
    Schedule,
    Send,
    Signal,
    Story,
    Vanish,
    Wait,
)

# The share of stories that use each.
_FEATURES = {
    "limit": 0.6, "debounce": 0.25, "expires": 0.25, "once_per": 0.25, "spare_line": 0.1, "subscriber": 0.2,
    "plain": 0.15, "keep": 0.25, "schedule": 0.25, "after": 0.3, "later": 0.35, "within": 0.25, "failures": 0.6,
    "hold_back": 0.25, "once": 0.2, "cancel": 0.3, "retry": 0.3, "purge": 0.15, "kill": 0.25, "vanish": 0.1,
    "reload": 0.4, "move": 0.2,
}  # fmt: skip
# Features that meet often in the engine. Half of all stories use one of these groups whole.
_GROUPS = (
    {"limit", "reload"},
    {"limit", "debounce", "reload", "failures"},
    {"schedule", "failures"},
    {"schedule", "kill"},
    {"after", "failures", "retry"},
    {"plain", "within", "later", "purge"},
    {"plain", "later", "reload", "move"},
)


LONG_WORK = 1_000_000_000  # the stories from this seed on have steps, sleeps and signals
# Long work is refused beside some of these, and the model does not know it beside the others.
_NOT_WITH_LONG_WORK = {"plain", "once_per", "spare_line", "schedule"}


def story_for(seed):
    """The story of -N is that of N with tenants and `give_up_after=`. Each seed thus keeps its story."""
    story = _Writer(seed).story()
    return story if seed >= 0 else _with_tenants_and_deadlines(story, random.Random(f"more for {seed}"))


def _with_tenants_and_deadlines(story, draw):
    """Each release has a scope or not, so deploys add and remove it. Only sends and events have tenants."""
    give_up_after = draw.choice((None, 1, 5, 12))
    share = draw.choice((0.5, 0.5, 1))
    releases, steps = {}, []
    for step in story.steps:
        if isinstance(step, Load):
            if step.jobs not in releases:
                jobs = map(_in_scope, step.jobs) if draw.random() < share else step.jobs
                more = {"give_up_after": give_up_after, "attempts": draw.choice((3, 9))} if give_up_after else {}
                releases[step.jobs] = tuple(replace(job, **more) for job in jobs)
            step = replace(step, jobs=releases[step.jobs])
        elif isinstance(step, Send):
            step = replace(step, tenant=draw.choice((0, 1, 1, 2)))
        steps.append(step)
    return replace(story, steps=tuple(steps))


def _in_scope(job):
    if job.limit and job.limit.per:
        job = replace(job, limit=replace(job.limit, per=TENANT + job.limit.per))
    if job.debounce:
        job = replace(job, debounce=replace(job.debounce, per=TENANT + (job.debounce.per or "")))
    return replace(job, once_per=job.once_per and TENANT + job.once_per)


class _Writer:
    def __init__(self, seed):
        self._seed = seed
        self._random = random.Random(seed)
        self._features = {name for name, share in _FEATURES.items() if self._random.random() < share}
        if self._random.random() < 0.5:
            self._features |= self._pick(*_GROUPS)
        if seed >= LONG_WORK:
            self._features = (self._features - _NOT_WITH_LONG_WORK) | {"long work"}
        self._labels = itertools.count(1)
        self._sent = []
        self._schedules = []
        self._hosts = self._pick((0,), (0, 1), (0, 1))
        self._limits = [self._limit("x"), self._limit("y")]
        self._jobs = tuple(self._job(name) for name in "fgh"[: self._pick(1, 1, 2, 2, 3)])
        self._releases = [self._jobs]

    def _pick(self, *choices):
        return self._random.choice(choices)

    def _uses(self, feature, share=0.5):
        return feature in self._features and self._random.random() < share

    def story(self):
        steps = [Load(self._hosts, self._jobs)]
        makers = {
            "": (self._send, 8), "spare_line": (self._add_row, 4), "schedule": (self._about_schedules, 7),
            "cancel": (self._cancel, 2), "retry": (self._retry, 2), "purge": (self._purge, 1), "kill": (self._kill, 2),
            "vanish": (self._vanish, 1), "reload": (self._reload, 2), "long work": (self._signal, 6),
        }  # fmt: skip
        used = [maker for feature, maker in makers.items() if feature in self._features or not feature]
        for _ in range(self._random.randint(3, 12)):
            (make,) = self._random.choices(*zip(*used, strict=True))
            steps += make()
            if self._random.random() < 0.5:
                steps.append(self._wait())
        if self._schedules:  # since the end of a story removes them
            steps.append(Wait(self._pick(8, 20, 45)))
        return Story(tuple(steps), self._seed)

    def _wait(self):
        return Wait(self._pick(0.5, 0.5, 1, 1, 2, 3, 5, 8, 20, 20 if self._schedules else 70))

    # Releases

    def _limit(self, name):
        limit = Limit(name, per=self._pick(None, "a", "a", "b"))
        shape = self._pick("running", "running", "ordered", "ordered", "rate", "rate", "running rate", "ordered rate")
        if "running" in shape:
            limit = replace(limit, running=self._pick(1, 1, 2))
        if "rate" in shape:
            limit = replace(limit, interval=self._pick(0.5, 3, 3, 10, 60), burst=self._pick(1, 1, 2, 3))
        return replace(limit, ordered="ordered" in shape)

    def _with_gate(self, job):
        job = replace(job, limit=None, debounce=None, plain=False)
        if self._uses("plain"):
            return replace(job, plain=True)
        if self._uses("debounce", 0.6):
            wait = self._pick(1, 5)
            return replace(job, debounce=Debounce(wait, self._pick(None, "a", "b"), self._pick(None, wait, wait + 2)))
        if self._uses("limit", 0.8):
            return replace(job, limit=self._pick(self._limits[0], self._limits[0], *self._limits))
        return job

    def _job(self, name):
        has_line = self._uses("spare_line", 0.8)
        job = Job(
            name,
            subscriber=self._uses("subscriber", 0.7),
            expires=self._pick(3, 10) if self._uses("expires") else None,
            once_per=self._pick("a", "b") if has_line or self._uses("once_per", 0.7) else None,
            spare_line=has_line,
            attempts=self._pick(1, 2, 3),
            concurrency=self._pick(1, 2, 2, 3),
        )
        if self._uses("keep", 0.8):
            job = replace(job, keep_runs=self._pick(1, 10), keep_keys=self._pick(5, 30))
        return self._with_gate(job)

    def _changed_release(self):
        change = self._pick("terms", "terms", "terms", "gate", "gate", "option", "roll back", "remove", "add")
        jobs, job = self._jobs, self._pick(*self._jobs)
        if change == "roll back":
            return self._pick(*self._releases)
        if change == "remove" and len(jobs) > 1:
            return tuple(each for each in jobs if each is not job)
        if change == "add" and not any(each.name == "new" for release in self._releases for each in release):
            return (*jobs, self._job("new"))
        if change == "terms" and job.limit:
            other = self._limit(job.limit.name)
            new = self._pick(other, replace(job.limit, per=other.per), replace(other, per=job.limit.per))
            self._limits = [new if each.name == new.name else each for each in self._limits]
            return tuple(replace(each, limit=new) if each.limit == job.limit else each for each in jobs)
        if change == "option":
            other = self._job(job.name)
            name = self._pick("attempts", "expires", "concurrency", "keep_runs", "once_per")
            new = replace(job, **{name: getattr(other, name)})
            new = job if job.spare_line and name == "once_per" else new
        else:
            new = self._with_gate(job)
        return tuple(new if each is job else each for each in jobs)

    def _reload(self):
        if self._uses("move", 0.4):
            return self._rename()
        before, steps = self._jobs, self._roll_out(self._changed_release())
        made_plain = [job.name for job in self._jobs if job.plain and job not in before]
        return steps + [Move(name) for name in made_plain if self._uses("move", 0.8)]

    def _rename(self):
        old = self._pick(*self._jobs)
        new = replace(old, name=f"{old.name[0]}{len(self._releases)}")
        steps = self._roll_out(tuple(new if job is old else job for job in self._jobs))
        return [*steps, *self._pick([], [self._wait()]), Move(old.name, new.name)]

    def _roll_out(self, release):
        self._jobs = release
        self._releases.append(self._jobs)
        in_use = {job.limit.name: job.limit for job in self._jobs if job.limit}
        self._limits = [in_use.get(each.name, each) for each in self._limits]
        first, *rest = self._random.sample(self._hosts, len(self._hosts))
        steps = [Load((first,), self._jobs)]
        if rest and self._random.random() < 0.7:
            for _ in range(self._pick(0, 1, 2)):
                steps += [*self._send(), Wait(0.5)]
            steps += [self._wait(), Load(tuple(rest), self._jobs)]
        return steps

    # Work

    def _calls(self):
        calls = []
        while len(calls) < 3 and (not calls or calls[-1].then in ("fail", "snooze") or self._random.random() < 0.3):
            then = self._pick("fail", "fail", "reject", "stop", "snooze") if self._uses("failures") else "return"
            call = Call(self._pick(0, 0, 1, 3, 6), then, once=self._uses("once"))
            if then == "snooze":
                call = replace(call, snooze=self._pick(1, 5, 30))
            if self._uses("hold_back", 0.3):
                call = replace(call, hold_back=self._pick(4, 15))
            calls.append(call)
        return tuple(self._with_long_work(calls) if "long work" in self._features else calls)

    def _with_long_work(self, calls):
        """Each call may have other steps and waits, as after a deploy. Most waits are met again by the next call."""
        for call in calls:
            while self._random.random() < 0.45:
                then = self._pick("sleep", "receive", "receive")
                wait = replace(call, then=then, name=self._pick(*"xxy"), snooze=self._pick(1, 5, 30, 100))
                for _ in range(self._pick(1, 2, 2, 3)):
                    yield replace(wait, steps=self._steps())
            yield replace(call, steps=self._steps())

    def _steps(self):
        return "".join(self._random.sample("abcd", self._pick(0, 1, 2)))

    def _signal(self):
        within = self._pick(None, None, "commit", "rollback")
        return [Signal(self._pick(*self._sent[-3:]), self._pick(*"xxy"), within)] if self._sent else self._send()

    def _keys(self):
        return {"a": self._pick(0, 0, 1), "b": self._pick(0, 1, 2)}

    def _send(self):
        job = self._pick(*self._jobs)
        return [self._one_send(job) for _ in range(self._pick(1, 1, 1, 2, 3))]

    def _one_send(self, job):
        step = Send(job.name, next(self._labels), calls=self._calls(), **self._keys())
        if self._uses("within"):
            step = replace(step, within=self._pick("commit", "commit", "commit", "rollback"))
        if not job.subscriber:
            if self._uses("later", 0.4):
                step = replace(step, later=self._pick(1, 4, 10, 120))
            if self._uses("expires", 0.2):
                step = replace(step, expires=self._pick(2, 8))
            if self._sent and self._uses("after"):
                parts = {self._pick(*self._sent[-3:]) for _ in range(self._pick(1, 1, 2, 3))}
                step = replace(step, after=tuple(sorted(parts)), always=self._random.random() < 0.3)
        self._sent.append(step.label)
        return step

    def _add_row(self):
        return [AddRow(self._pick(*self._jobs).name, next(self._labels), calls=self._calls(), **self._keys())]

    def _about_schedules(self):
        if not self._schedules or self._random.random() < 0.2:
            self._schedules.append(self._schedule(self._pick(*self._jobs).name, next(self._labels)))
            return [self._schedules[-1], self._wait()]
        place = self._random.randrange(len(self._schedules))
        old = self._schedules[place]
        action = self._pick("pause", "resume", "trigger", "remove", "unschedule", "set again", "change")
        if action == "change":
            self._schedules[place] = self._schedule(old.job, old.label)
        again = replace(self._schedules[place], calls=self._calls())
        if action in ("set again", "change"):
            return [again]
        undo = {"pause": Order(old.label, "resume"), "remove": again, "unschedule": again}.get(action)
        if undo and self._random.random() < 0.6:
            return [Order(old.label, action), *self._pick([], [self._wait()]), undo]
        return [Order(old.label, action)]

    def _schedule(self, job, label):
        rule = self._pick("every", "every", "between", "cron")
        missed = "once" if rule == "between" else self._pick("once", "once", "skip", "all")
        period = self._pick(5, 15, 30)
        jitter = 0 if rule == "between" else min(period, self._pick(0, 0, 4, 10))
        return Schedule(job, label, period, rule, jitter, missed, calls=self._calls(), **self._keys())

    # Operators and faults

    def _cancel(self):
        return [Cancel(self._pick(*self._sent[-4:]), self._pick(False, True))] if self._sent else []

    def _retry(self):
        return (
            [self._wait(), self._pick(RetryAll(), Retry(self._pick(*self._sent), self._uses("long work")))]
            if self._sent
            else []
        )

    def _purge(self):
        return [Purge(self._pick(*self._jobs).name)]

    def _kill(self):
        return [Wait(0.5), Kill(self._pick(*self._hosts), self._pick(*self._jobs).name)]

    def _vanish(self):
        host = self._pick(*self._hosts)
        return [Wait(0.5), Vanish(host), *self._pick([], [self._wait(), Load((host,), self._jobs)])]
