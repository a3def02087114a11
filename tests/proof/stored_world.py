"""Three hosts run tracked tasks, joins, limits, schedules and the outbox on the product's SQL, in simulated time.

Each statement or transaction is a place to switch, to fail or to die. The broker only carries wake-ups and the outbox.
"""

import itertools
from types import SimpleNamespace
from unittest import mock

from actors import App, Limit, RetryPolicy
from actors.broker.messages import Envelope
from actors.retry import SUCCEEDED, Outcome
from actors.store.database import Database
from actors.store.migrations import migrate
from actors.tracked import inbox, keeper, writing
from actors.tracked.holders import Terms
from actors.tracked.runs import After
from tests.proof import history
from tests.proof.stored_hosts import Host
from tests.proof.stories import EPOCH, World, scattered_faults

LENGTH = 40
_KINDS = (
    "kill actor", "kill host", "freeze actor", "freeze host", "lose store", "store down", "lose answers",
    "kill without the store", "kill amid a write", "delay writes", "step clock", "broker down",
    "kill amid a relay", "kill amid a write", "freeze actor", "broker down",
)  # fmt: skip
_OF_THE_BUSY = ("kill actor", "kill host", "freeze actor", "freeze host", "kill without the store")
_SCHEDULES = {"grid": {"every": 20}, "gaps": {"between": 15}, "clock": {"cron": "*/30 * * * * *"}}
_LIMITS = {
    "shared": (["push", "pull"], Limit("shared", running=2, per="lane")),
    "ordered": (["post", "undo"], Limit("ordered", ordered=True, per="lane")),
    "paced": (["ping"], Limit("paced", rate="1/s", burst=2)),
}
_OUTSTANDING = {"lost task", "lost loop"}


class _Now:
    """Goes into statements where the time would, so that SQLite can keep them prepared. That halves the cost."""

    def __repr__(self):
        return "now()"


def _handler(lane: int = 0, seconds: float = 0, rejects: bool = False):
    """Only its signature is used."""


def _make_app():
    app, retry = App("app"), RetryPolicy(attempts=1000, first=1, longest=2)
    app.task(_handler, name="relayed")
    for name in "credit", "gather", "scheduled":
        app.task(_handler, name=name, track=True, concurrency=2, retry=retry)
    for names, limit in _LIMITS.values():
        for name in names:
            app.task(_handler, name=name, limit=limit, concurrency=2 if limit.running else 1, retry=retry)
    return app


class StoredWorld(World):
    app = _make_app()
    tracked = [job for job in app.jobs.values() if job.is_tracked]  # noqa: RUF012
    terms = {job.name: Terms(job.keep_runs, job.sharers) for job in tracked}  # noqa: RUF012

    def __init__(self, seed):
        super().__init__(seed)
        self.db = Database(":memory:", lambda: None, _Now)
        self.db._connected()._connection.create_function("now", 0, self.wall, deterministic=True)
        migrate(self.db)
        self.names, self.threads, self._broker_returns = itertools.count(), [], 0
        self.crashes, self._kills_relay = [], False
        self.hosts = [Host(self, name) for name in "abc"]
        for host, skew in zip(self.hosts, (-7, 0, 11), strict=True):
            host.skew = skew
        for job in self.tracked:
            self.mark("tracked", job=job.name, once=job.name == "credit")
        for name, (jobs, limit) in _LIMITS.items():
            terms = {term: getattr(limit, term) for term in ("running", "interval", "burst", "ordered")}
            self.mark("limit", name=name, jobs=jobs, workers=3, **terms)
        for name, schedule in _SCHEDULES.items():
            self.mark("schedule", job="scheduled", name=name, **schedule)
        for at in range(0, LENGTH, 4):
            self.after(at, self._send, at)

    def wall(self):
        return EPOCH + self.now

    def sleep(self, seconds):
        self.running[1].sleep(seconds)

    def wake(self, jobs):
        for host in self.hosts if self.now >= self._broker_returns else ():
            self.after(self.chance.uniform(0, 0.01), host.supervisor.tell, sorted(jobs))

    def _send(self, at):
        chance, commits, sends, wake = self.chance, at == 0 or self.chance.random() < 0.85, [], set()

        def send(name, after=None, **arguments):
            task, id = self.app.jobs[name], f"id{next(self.names)}"
            envelope = Envelope(task.signature.encode((), arguments).body, id, int(self.wall()))
            write = writing.sending(self.app, task.route, task, [envelope], after and After(after, always=False))
            self.db.play(write.script())
            wake.update(write.wake)
            sends.append({"job": name, "id": id, "lane": arguments.get("lane"), "after": after or ()})
            return id

        with self.db.transaction(keep=commits):
            credits = [send("credit", seconds=chance.choice((0, 1, 3)), rejects=chance.random() < 0.1) for _ in "ab"]
            send("gather", tuple(credits))
            send("relayed")
            send(chance.choice(("post", "undo")), lane=0, seconds=chance.choice((0, 1, 5)))
            for _ in range(5 * (at % 16 == 0)):
                send(chance.choice(("push", "pull")), lane=chance.choice((0, 0, 0, 1)), seconds=2)
            for _ in range(10 * (at == 8)):
                send("ping")
            for name, schedule in _SCHEDULES.items():
                options = schedule | {"arguments": {"seconds": chance.choice((0, 2, 5))}}
                self.db.play(writing.scheduling(self.app.jobs["scheduled"], name, options, None).script())
        for fields in sends:
            self.mark("offered", **fields)
            if commits:
                self.mark("sent", **fields)
        self.wake(wake)

    def handle(self, actor, attempt, finish):
        """Stands for the handler."""
        run, name, arguments = attempt.run, f"run{next(self.names)}", attempt.run.arguments
        where = {"host": actor.host.name, "pid": actor.id, "thread": name, "lane": arguments.get("lane")}
        self.mark("start", run=name, job=run.name, id=run.id, wall=self.wall(), due=run._due, **where)
        if run.name == "credit" and self.db.play(inbox.add("app", run.name, run.id)):
            self.mark("effect", job=run.name, id=run.id)

        def go_on(left):
            if left > 0:
                self.mark("tick", run=name)
                actor.after(0.5, go_on, left - 0.5)
            elif arguments.get("rejects") or self.chance.random() < 0.15:
                self.mark("raised", run=name)
                finish(Outcome("rejected" if arguments.get("rejects") else "failed", "on purpose"))
            else:
                self.mark("end", run=name)
                finish(SUCCEEDED)

        go_on(arguments.get("seconds", 0))

    def broker_takes(self, supervisor, route, message, on_receipt):
        """What it takes has run: the other worlds show that."""
        if self._kills_relay:
            self._kills_relay = False
            self.fault("erase_host", supervisor.host, 1)
            supervisor.die()
        if not supervisor.alive:
            return
        if self.now >= self._broker_returns and route.key == self.app.jobs["relayed"].route.key:
            name, id = f"run{next(self.names)}", Envelope.unpack(message, self.wall()).id
            self.mark("start", run=name, job="relayed", id=id, host="broker")
            self.mark("end", run=name)
        on_receipt("confirmed" if self.now >= self._broker_returns else "lost")

    def fault(self, kind, host, lasts):
        self.mark("fault", kind=kind, target=host and host.name, ended=self.now + lasts)

    def inflict(self, fault):
        host, until = self.hosts[fault.host], self.now + fault.lasts
        if fault.kind in _OF_THE_BUSY and not host.is_busy:
            host = next((each for each in self.hosts if each.is_busy), host)
        supervisor = host.supervisor
        match fault.kind:
            case "kill actor":
                self.fault("kill_actor", host, 0)
                supervisor.actor.die()
            case "kill host":
                self.fault("erase_host", host, fault.lasts)
                host.vanish(fault.lasts)
            case "freeze actor" | "freeze host":
                self.fault(fault.kind.replace(" ", "_"), host, fault.lasts)
                for process in (supervisor.actor, supervisor)[: 1 + (fault.kind == "freeze host")]:
                    process.thaws = max(process.thaws, until)
            case "lose store" | "store down":
                for each in self.hosts if fault.kind == "store down" else [host]:
                    self.fault("store_outage", each, fault.lasts)
                    each.store_returns = max(each.store_returns, until)
            case "lose answers":
                self.fault("store_outage", host, fault.lasts)
                host.answers_return = max(host.answers_return, until)
            case "kill without the store":
                self.inflict(fault._replace(kind="lose store", host=self.hosts.index(host), lasts=7))
                self.after(6, lambda: (self.fault("kill_actor", host, 0), supervisor.actor.die()))
            case "kill amid a relay":
                self._kills_relay = True
            case "kill amid a write":
                host.killed_until = self.now + 10
            case "delay writes":
                self.fault("store_outage", host, fault.lasts)
                host.delayed_until = max(host.delayed_until, until)
            case "step clock":
                host.skew = self.chance.choice((-3600, -3, 8, 3600))
            case "broker down":
                self._broker_returns = max(self._broker_returns, until)

    def findings(self, calm_since):
        dead = self.db.execute("select job, id from perennial_runs where state = 'dead'")
        letters = [{"what": "dead", "t": self.now, "job": job, "id": id} for job, id in dead]
        return history.check([*self.history, *letters, {"what": "calm", "t": self.now, "since": calm_since}])


def tell(seed):
    return scattered_faults(seed, LENGTH, _KINDS, durations=(0.1, 2, 8, 80))


def live(seed, story):
    world = StoredWorld(seed)
    for fault in story:
        world.after(fault.at, world.inflict, fault)
    clocks = SimpleNamespace(sleep=world.sleep, time=world.wall)
    with mock.patch.multiple(keeper, uptime=lambda: world.now, time=clocks):
        world.run_for(max([LENGTH, *(fault.at + fault.lasts for fault in story)]))
        calm_since = world.now
        for _ in range(8):  # until nothing is outstanding
            world.run_for(35)
            if (findings := world.findings(calm_since)).kinds - _OUTSTANDING or not findings.kinds:
                break
        for process, thread in world.threads:
            process.alive = False
            thread.resume()
    world.db.close()
    for error in world.crashes:
        findings.add("crash in the product", error)
    return findings.violations, world
