"""What the worlds of work in the store share: three hosts, their faults, a user who sends work, and the handlers.

The broker only carries wake-ups and the outbox's messages. The other worlds show that what it takes does run.
"""

import functools
import itertools

from actors import Reject, Stop, current
from actors.client import runs, writing
from actors.messages.envelope import Envelope
from actors.store import once
from actors.store.store import Store
from tests.proof import history
from tests.proof.stored_hosts import Host, Process, simulated
from tests.proof.stored_server import Server
from tests.proof.stories import EPOCH, World
from tests.proof.threads import Thread, sleep, this_process

FAULTS = (
    "kill actor", "kill host", "freeze actor", "freeze host", "lose store", "store down", "lose answers",
    "kill without the store", "kill amid a write", "delay writes", "step clock",
)  # fmt: skip
DURATIONS = (0.1, 2, 8, 80)
ATTEMPTS = 1000
_OF_THE_BUSY = ("kill actor", "kill host", "freeze actor", "freeze host", "kill without the store")
# A simulated supervisor looks at the store every 2 s, four times as seldom as a real one. So after an outage, its first
# write can land this much later than the 2 s that the checker allows.
_LATE_POLL = 0.1
_LONGEST_CALM = 300  # for a lease to lapse, and for the longest run, with its retries


def handler(key: int = 0, alias: str = "", seconds: float = 0, rejects: str = "", result: int = 0) -> int | None:
    """`alias` names the key in another way. `rejects` is "always", or "once" for a run that an operator will retry."""
    actor, run = this_process(), current()
    world, name = actor.world, f"run{next(actor.world.names)}"
    where = {"host": actor.host.name, "pid": actor.id, "thread": name, "wall": world.wall(), "due": run._due}
    what = {"limit_key": key, "key": key if run.key else None, "attempt": None if rejects else run.attempt}
    world.mark("start", run=name, job=run.name, id=run.id, **where, **what)
    if run.name in world.with_effects and world.server.play(once.add(run.name, run.id, run.id)):
        world.mark("effect", job=run.name, id=run.id)
    for _ in range(round(seconds)):
        sleep(1)
        world.mark("tick", run=name)
        if run.cancelled:
            world.mark("raised", run=name)
            raise Stop
    is_rejected = rejects == "always" or (rejects and run.id not in world.retried)
    if is_rejected or (seconds < 10 and world.chance.random() < 0.15):
        world.mark("fail", run=name, how="raise")
        world.mark("raised", run=name)
        raise (Reject if is_rejected else ValueError)("on purpose")
    world.mark("end", run=name)
    return result or None


class Fleet(World):
    """A subclass has the app's `releases`, and a method `use` that does what the app's user does."""

    releases = ()
    with_effects = ()  # the jobs whose handlers use `once`
    length = 40  # of the time in which work is sent and faults begin
    most_steps = 150_000  # an engine that spins must not keep its story going
    calm = 5  # the least time without faults, at the end

    def __init__(self, seed):
        super().__init__(seed)
        self.names, self.threads, self.crashes = itertools.count(), set(), []
        self.server = Server(self)
        self.specs = {app: _specs(app) for app in self.releases}
        self.app = self.releases[0]  # the user's, which is the one that was loaded last
        self.hosts = [Host(self, name, self.app, skew) for name, skew in zip("abc", (-7, 0, 11), strict=True)]
        self.retried = set()
        self._broker_returns = 0
        self._kills_relay = False
        self._sends, self._to_wake = [], set()
        self._user = Process(Host(self, "user", self.app))

    @classmethod
    def live(cls, seed, story):
        world = cls(seed)
        with simulated(world):
            try:
                return world._live(story), world
            finally:
                for thread in list(world.threads):
                    thread.end()
                world.server.roll_back()

    def _live(self, story):
        self.db = Store(":memory:", "app")
        for host in self.hosts:
            host.start()
        Thread(self._user, self.use)
        for fault in story:
            self.after(fault.at, self.inflict, fault)
        self.run_for(max([self.length, *(fault.at + fault.lasts for fault in story)]))
        calm_since = self.now
        self.run_for(self.calm)
        while self.has_work(calm_since) and self.now < calm_since + _LONGEST_CALM and self.steps < self.most_steps / 2:
            self.run_for(2)
        self.mark("calm", since=calm_since)
        Thread(self._user, self.look_back)
        self.run_for(0.2)
        if self.steps >= self.most_steps:
            return [history.Violation("never idle", f"the story took over {self.most_steps:,} steps")]
        findings = history.check(self.history)
        for error in self.crashes:
            findings.add("crash in the product", error)
        return findings.violations

    def uptime(self):
        return self.now

    def wall(self):
        return EPOCH + self.now

    def has_work(self, calm_since):
        runs_go_on = "select 1 from perennial_runs where ended is null and kind <> 'schedule'"
        return bool(self.server.read(f"{runs_go_on} union all select 1 from perennial_outbox"))

    def on_death(self, actor):
        pass

    # The user

    def use(self):
        raise NotImplementedError

    def declare(self, job, **fields):
        fields["attempts"] = self.app.jobs[job].retry.attempts
        self.mark("tracked", job=job, has_states=True, once=job in self.with_effects, **fields)

    def send(self, job, after=(), always=False, **arguments):
        """Call it in a transaction of `db`, and `conclude` after that."""
        task, id, key = self.app.jobs[job], f"id{next(self.names)}", arguments.get("key", 0)
        body = task.signature.encode((), arguments | {"alias": f"alias{key}"}).body
        parts = runs.After(tuple(after), always) if after else None
        write = writing.sending(self.app, task.route, task, [Envelope(body, id, int(self.wall()))], parts, None)
        self.db.play(write.script())
        self._to_wake.update(write.wake)
        entry = {"job": job, "id": id, "limit_key": key, "after": () if always else after}
        self._sends.append(entry | {"result": arguments.get("result")} | ({"key": key} if task.once_per else {}))
        return id

    def conclude(self, *, has_committed=True):
        for entry in self._sends:
            self.mark("offered", **entry)
            if has_committed:
                self.mark("sent", **entry)
        self.server.on_send()
        self.wake(self._to_wake)
        self._sends, self._to_wake = [], set()

    def look_back(self):
        """Writes down how each run has ended, and each dead letter."""
        with self.db.transaction():
            for job in {entry["job"] for entry in self.history if entry["what"] == "tracked"}:
                ids = [entry["id"] for entry in self.history if entry["what"] == "sent" and entry["job"] == job]
                for id, found in runs.find(self.db, job, ids).items():
                    result = found.result and self.app.jobs[job].results.read(found.result)
                    ended = found.ended and found.ended.timestamp() - EPOCH
                    self.mark("final", job=job, id=id, state=found.state, result=result, error=found.error, ended=ended)
            for job, id in self.db.execute("select job, message_id from $letters"):
                self.mark("dead", job=job, id=id)

    # The broker

    def wake(self, jobs):
        for host in self.hosts if self.now >= self._broker_returns else ():
            host.supervisor.after(self.chance.uniform(0, 0.01), host.supervisor.tell, sorted(jobs))

    def broker_takes(self, supervisor, message, on_receipt):
        if self._kills_relay:
            self._kills_relay = False
            supervisor.kill()
        if not supervisor.alive:
            return
        if self.now >= self._broker_returns:
            name, id = f"run{next(self.names)}", Envelope.unpack(message, self.wall()).id
            self.mark("start", run=name, job="relayed", id=id, host="broker")
            self.mark("end", run=name)
        supervisor.after(0, on_receipt, "confirmed" if self.now >= self._broker_returns else "lost")

    # Faults

    def fault(self, kind, host, lasts):
        late = _LATE_POLL if kind == "store_outage" and lasts else 0
        self.mark("fault", kind=kind, target=host.name, ended=self.now + lasts + late)

    def inflict(self, fault):
        host, until = self.hosts[fault.host], self.now + fault.lasts
        if fault.kind in _OF_THE_BUSY and not host.is_busy:
            host = next((each for each in self.hosts if each.is_busy), host)
        match fault.kind:
            case "kill actor":
                self._kill_actors(host)
            case "kill host":
                host.supervisor.kill(fault.lasts)
            case "freeze actor" | "freeze host":
                self.fault(fault.kind.replace(" ", "_"), host, fault.lasts)
                for process in [*host.actors, host.supervisor] if fault.kind == "freeze host" else host.actors:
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
                self.after(6, self._kill_actors, host)
            case "kill amid a write":
                self.fault("store_outage", host, 0)
                host.killed_until = self.now + 10
            case "delay writes":
                self.fault("store_outage", host, fault.lasts)
                host.delayed_until = max(host.delayed_until, until)
            case "step clock":
                host.skew = self.chance.choice((-3600, -3, 8, 3600))
            case "broker down":
                self._broker_returns = max(self._broker_returns, until)
            case "kill amid a relay":
                self._kills_relay = True
            case "reload":
                self.reload(host, next(app for app in self.releases if app is not self.app))

    def _kill_actors(self, host):
        for actor in host.actors:
            actor.kill()

    def reload(self, first, app):
        """One host gets the other release, and the rest follow a while later."""
        self.app = app
        for host in self.hosts:
            self.after(0 if host is first else self.chance.uniform(0, 6), self._load, host)

    def _load(self, host):
        host.app = self.app
        host.supervisor.after(0, lambda: host.supervisor.load(host.app))


@functools.cache
def _specs(app):
    return app.spec().jobs
