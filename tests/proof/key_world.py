"""Three actors run keyed work from both lines with the product's claims, passes and SQL, in simulated time.

Each of their threads is a real one, but only one runs at a time, and each statement is a place to switch or to die.
"""

import itertools
from collections import deque
from datetime import UTC, datetime

from actors import App, Reject, RetryPolicy, Row, current
from actors.broker.messages import DeadLetter, Envelope
from actors.errors import StoreUnavailable
from actors.process.calling import call, prepare
from actors.process.work_queue import JobQueue
from actors.protocol.exit_reports import ExitReport, ExitReports
from actors.protocol.run_table import RunTable
from actors.spare_line.passes import Passes
from actors.store import keys
from actors.store.claims import LINE, Claims
from actors.store.store import Store
from actors.tasks.attempt import Attempt
from actors.tracked import outbox
from tests.proof import history
from tests.proof.stories import EPOCH, World, scattered_faults
from tests.proof.threads import Thread

LENGTH = 200
_KINDS = ("kill actor", "kill host", "freeze", "lose store", "store down", "resend")


class Remote:
    """The store as one actor reaches it: slowly, and sometimes with no answer though the statement took effect."""

    def __init__(self, actor):
        self._actor, self._world = actor, actor.world

    def __getattr__(self, name):
        def statement(*args, **options):
            self._travel()
            result = getattr(self._world.store, name)(*args, **options)
            if name == "complete":
                self._world.mark("stored", job=args[0], key=args[1])
            self._travel()
            return result

        return statement

    def _travel(self):
        self._world.sleep(self._world.chance.choice((0.001, 0.002, 0.05)))
        if self._world.now < self._world.store_returns[self._actor.number]:
            raise StoreUnavailable("down")


class Delivery(Attempt):
    host = ""

    def __init__(self, actor, envelope):
        super().__init__(actor.world.handler, actor.job_queue, actor.claims, envelope, envelope.token_for("handle"))
        self._world = actor.world

    def now(self):
        return self._world.wall()

    def draw(self):
        return 0

    def end(self, outcome, then, next):
        if next:
            self._world.after(next.due - self.now(), self._world.queue.append, next)


class Actor:
    host, job_queue = "", JobQueue("", 0, 1)

    def __init__(self, world, number):
        self.world, self.number, self.id = world, number, f"actor{next(world.names)}"
        self.alive, self.thaws, self.holding, self._leases = True, 0, None, {}
        self.runs = RunTable(bytearray(RunTable.size(1)), 1)
        self.claims = Claims(Remote(self), self.id, world.exit_reports, self, world.wall, self.uptime, world.sleep)
        self._passes = Passes(world.line, self.claims, world.exit_reports, self)
        self.threads = [Thread(self, function) for function in (self._main_line, self._spare_line, self._keep_store)]

    def now(self):
        return self.world.wall()

    def uptime(self):
        return self.world.now

    def set(self, lease, ends):
        self._leases[lease] = ends
        if ends:
            self.world.after(ends - self.world.now, lambda: self._leases[lease] == ends and self.die(known=True))

    def die(self, *, known):
        if self.alive:
            world, self.alive = self.world, False
            if self.holding:
                world.after(1, world.queue.append, self.holding)
            if known:
                world.exit_reports.add(
                    ExitReport(id=self.id, at=0, blames=dict.fromkeys(self.runs.returned.tokens(), "returned"))
                )
            world.after(0.5, lambda: world.actors.__setitem__(self.number, Actor(world, self.number)))

    def perform(self, work):
        for each in work:
            if not (outcome := prepare(each) or each.begin() or each.known_outcome):
                outcome = call(self.world.app, each, None)
                self.world.sleep(0)
            each.note(outcome, self.runs)
            each.finish(outcome)
        return True

    def done(self, work):
        pass

    def report(self, *_):
        pass

    def _main_line(self):
        while True:
            self.world.sleep(0.01 if self.world.queue else 2)
            if self.world.queue:
                self.holding = self.world.queue.popleft()
                self.perform([Delivery(self, self.holding)])
                self.holding = None

    def _spare_line(self):
        while True:
            wait = 3
            try:
                if self.claims.holds("rows", LINE) or not self.claims.claim("rows", LINE):
                    wait = self._passes.turn()
            except StoreUnavailable:
                pass
            self.world.sleep(wait)

    def _keep_store(self):
        while True:
            self.world.sleep(keys.RENEWAL)
            try:
                self.claims.renew()
            except StoreUnavailable:
                continue


class KeyWorld(World):
    def __init__(self, seed):
        super().__init__(seed)
        self.app, self.store, self.exit_reports, self.names = (
            App("app"),
            Store(":memory:", "app"),
            ExitReports(),
            itertools.count(),
        )
        self.table, self.queue, self.sent, self.store_returns = {}, deque(), [], [0, 0, 0]
        self.handler = self.app.task(self._handle, name="handle", once_per="user", retry=RetryPolicy(attempts=50))
        self.line = self.app.spare_line(self.handler, name="rows", start=0, every=3, batch=4, lag=2, trail=60)(
            self._read
        )
        self.actors = [Actor(self, number) for number in range(3)]
        for user in range(1, 41):
            self.after(user * LENGTH / 40, self._register, user)

    def wall(self):
        return EPOCH + self.now

    def sleep(self, seconds):
        self.running[1].sleep(seconds)

    def _register(self, user):
        row = Row(user, datetime.fromtimestamp(self.wall(), UTC), {"user": user})
        self.after(self.chance.choice((0, 0, 0, 0, 1, 20)), self._commit, row)

    def _commit(self, row):
        self.table[row.position] = row
        self.mark("row", job="handle", key=row.position)
        for _ in range(self.chance.choice((0, 0, 1, 2))):
            self.sent.append(Envelope(b'{"user": %d}' % row.position, f"id{next(self.names)}", int(self.wall())))
            self.after(self.chance.choice((0, 2, 3)), self.queue.append, self.sent[-1])

    def _read(self, after, limit):
        return [self.table[user] for user in sorted(self.table) if user > after][:limit]

    def _handle(self, user: int):
        if user % 10 == 3:
            raise Reject("never")
        run = f"run{next(self.names)}"
        actor, thread = self.running
        where = {"host": f"host{actor.number}", "pid": actor.id, "thread": actor.threads.index(thread)}
        self.mark("start", run=run, job="handle", id=current().id, wall=self.wall(), key=user, **where)
        for _ in range(70 if user == 20 else self.chance.choice((0, 1, 1, 4))):
            self.sleep(1)
            self.mark("tick", run=run)
        if self.chance.random() < 0.2:
            raise ValueError("not this time")
        self.mark("end", run=run, key=user)

    def inflict(self, fault):
        actor = self.actors[fault.host]
        match fault.kind:
            case "kill actor" | "kill host":
                self._write_down("kill_actor" if fault.kind == "kill actor" else "kill_supervisor", fault.host, 0)
                actor.die(known=fault.kind == "kill actor")
            case "freeze":
                self._write_down("freeze_actor", fault.host, fault.lasts, pids=[actor.id])
                actor.thaws = self.now + fault.lasts
            case "lose store" | "store down":
                for number in range(3) if fault.kind == "store down" else [fault.host]:
                    self._write_down("store_outage", number, fault.lasts)
                    self.store_returns[number] = max(self.store_returns[number], self.now + fault.lasts)
            case "resend":
                self.queue.extend(self.sent[-10:])

    def _write_down(self, kind, host, lasts, **fields):
        self.mark("fault", kind=kind, target=f"host{host}", ended=self.now + lasts, **fields)


def tell(seed):
    return scattered_faults(seed, LENGTH, _KINDS, durations=(0.1, 2, 15, 90))


def _covers(first, second):
    """Whether the first letter stands for the second's work too. A message's `sent` is in whole seconds."""
    is_same_row = first.body.replace(b" ", b"") == second.body.replace(b" ", b"")
    is_new_message = second.message_id.startswith("id") and second.sent.timestamp() + 1 >= first.died.timestamp()
    return is_same_row and not is_new_message


def live(seed, story):
    world = KeyWorld(seed)
    for fault in story:
        world.after(fault.at, world.inflict, fault)
    world.run_for(LENGTH + 600)
    for actor in world.actors:
        actor.alive = False
        for thread in actor.threads:
            thread.resume()
    letters = [DeadLetter.read(each.details, each.body) for each in outbox.take(world.store.db, "app", 1000)]
    for letter in letters:
        world.mark("dead", job="handle", id=letter.message_id, key=world.handler.signature.decode(letter.body)["user"])
    findings = history.check(world.history)
    if any(itertools.starmap(_covers, itertools.combinations(letters, 2))) and all(f.kind != "resend" for f in story):
        findings.add("two letters", "a failing row left more than one dead letter")
    world.store.close()
    return findings.violations, world
