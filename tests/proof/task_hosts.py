"""The actors and supervisors of the simulation of tasks.

An actor has the product's task machine, consumer, work queue, attempts and tables. A supervisor has the product's
rules for queries, letters and blame. Threads, pipes and connections are the model's.
"""

import itertools
import math
from collections import deque
from functools import partial
from types import SimpleNamespace

from actors.process.calling import prepare
from actors.process.supervisor_pipe import Letters
from actors.process.work_queue import WorkQueue
from actors.protocol import query_table
from actors.protocol.actor_messages import ActorUpdate
from actors.protocol.exit_reports import ExitReport
from actors.protocol.queries import Done, Findings, Query, Reply
from actors.protocol.query_table import QueryTable
from actors.protocol.run_table import RunTable, Stage
from actors.tasks.consumer import TaskConsumer
from supervisor.processes import liveness
from supervisor.redelivery.open_queries import OpenQueries
from supervisor.redelivery.pending_letters import PendingLetters
from supervisor.redelivery.run_log import RunLog
from tests.proof import chaos_taps
from tests.proof.loop_world import Client
from tests.proof.model_broker import Gate
from tests.proof.model_queue import Channel


class Subscription:
    problem, is_served = None, True

    def __init__(self, owner, connection):
        self.connection, self._connection, self._broker = owner, connection, connection.broker
        self._channel, self._names = Channel(connection), itertools.count()
        connection.up(self._broker.consumers.append, self._channel)

    def close(self):
        self._connection.up(self._broker.unsubscribe, self._channel)

    def consume(self, prefetch, deliver, priority=0):
        def noted(message, tag, redelivered, key):
            world, place = self._broker.world, self.connection.place
            if place and (fields := chaos_taps.delivery(message, redelivered, world.wall())):
                world.mark("delivered", job="task", **place, **fields)
            deliver(message, tag, redelivered, key)

        name = next(self._names)
        self._connection.up(self._broker.consume, self._channel, name, prefetch, noted, priority)
        return name

    def cancel(self, name):
        self._connection.up(self._channel.consumers.pop, name)

    def ack(self, *tags, through=0):
        self._connection.up(self._broker.ack, self._channel, tags, through)

    def give_back(self, tags):
        self._connection.up(self._broker.give_back, self._channel, tags)


class Connection:
    blocked = alarm = has_other_nodes = False
    most_channels = 2047
    declarations = SimpleNamespace(assume=lambda route: None)

    def __init__(self, connection, **place):
        """An actor gives its `host` and `pid`, so that its deliveries are written down."""
        self.place = place
        self._connection, self._broker = connection, connection.broker
        self._names, self._unanswered = itertools.count(), {}

    def subscribe(self, route, on_change):
        if self.place:
            self._broker.world.mark("subscribed", job="task", **self.place)
        return Subscription(self, self._connection)

    def publish_soon(self, route, message, confirm):
        def answer(receipt):
            if self._connection.at_broker:
                self._connection.down(lambda: self._unanswered.pop(number)(receipt))

        self._unanswered[number := next(self._names)] = confirm
        self._connection.up(self._broker.publish, route, message, answer)

    def close(self):
        for confirm in self._unanswered.values():
            confirm("lost")


class SupervisorPipe:
    """What is in the pipe reaches the supervisor even if the actor dies. `finished` waits for the next heartbeat."""

    def __init__(self, actor):
        self._actor, self._supervisor, self.pipe = actor, actor.parent, deque()
        self.state = None

    def _send(self, action, *args):
        self.pipe.append(partial(action, *args))
        self._supervisor.later(0.002, self._supervisor.read, self._actor)

    def ending(self, token, ending):
        self._send(self._supervisor.log.note_own, [], {token: ending})

    def finished(self, tokens):
        self._actor.later(0.02, self._send, self._supervisor.log.note_own, tokens, {})

    def ask(self, query):
        self._send(self._supervisor.queries.ask, self._actor.id, query)

    def store_letter(self, request):
        host, letter = self._actor.assignment.host, request.letter
        self._actor.world.mark("posting", job="task", id=letter.message_id, host=host)
        self._send(self._supervisor.pending_letters.add, self._actor.id, request)

    def concluded(self, *_):
        pass

    def job_state(self, job_state):
        self._actor.later(0.02, setattr, self, "state", job_state)


class Actor(Client):
    refusal = ""

    def __init__(self, supervisor):
        host, world = supervisor.host, supervisor.world
        # Its threads can be stopped apart from its host's, as by a held GIL.
        super().__init__(SimpleNamespace(world=world, up=host.up, down=host.down, cpu=Gate()))
        self.parent, self.id, self.app, self.dispatcher = supervisor, f"actor{next(world.names)}", world.app, self
        self.assignment = SimpleNamespace(id=self.id, host=host.name, jobs=["task"])
        self.work_queue, self.runs = (
            WorkQueue(world.concurrency),
            RunTable(bytearray(RunTable.size(world.concurrency)), world.concurrency),
        )
        self.supervisor = self.reporter = SupervisorPipe(self)
        self.letters = Letters(self.reporter, [])
        self.consumer, self._connection, self._wake = TaskConsumer(self, world.task, None), None, math.inf
        self._free = list(range(world.concurrency))
        self.apply_update(ActorUpdate(held={}, orders={"task": world.orders}))
        self._fill()

    def connected(self):
        self._connection = Connection(self.connection, host=self.assignment.host, pid=self.id)
        self.consumer.attach(self._connection)
        self.post()

    def disconnected(self):
        self._connection.close()
        self.consumer.detach()
        self.post()

    def apply_update(self, update):
        self.letters.hear(update.letters)
        self.consumer.apply_update(update)
        self.post()

    def post(self, *_):
        """The dispatcher's thread gets its turn a little later, so that a worker may kill the actor first."""
        self.later(self.world.chance.choice((0.0005, 0.005)), self._step)

    def step_at_once(self, _):
        """The dispatcher may be busy just then."""
        self.later(self.world.chance.choice((0, 0, 0.0005, 0.005)), self._step)

    def _step(self):
        if (wake := self.consumer.step()) != self._wake:
            self._wake = wake
            self.later(wake - self.world.now + 1e-6, self._woken, wake)
        if self.consumer.finished:
            self.parent.reap(self)

    def _woken(self, wake):
        if wake == self._wake:
            self._wake = math.inf
            self._step()

    def _fill(self, finished=None):
        for work in self.work_queue.take_all(finished, lambda: self.later(0, self._fill)):
            self.later(0, self._enter, self._free.pop(), work)

    def _enter(self, worker, work):
        row = self.runs.row(worker)
        row.enter(work.token, work.stage, self.world.now, 0, 0, work.run.attempt, work.run.id)
        if not self.parent.table.allows(work.token, work.query):
            work.contested()
            self._leave(worker, work)
        elif outcome := prepare(work) or work.known_outcome:
            self._end(worker, work, outcome)
        else:
            self.world.handle(self, worker, work, partial(self._end, worker, work))

    def _end(self, worker, work, outcome, seconds=None):
        work.duration = seconds
        work.note(outcome, self.runs)
        work.finish(outcome)
        self._leave(worker, work)

    def _leave(self, worker, work):
        self.runs.row(worker).leave()
        self._free.append(worker)
        self._fill(work)


class Supervisor(Client):
    def __init__(self, host):
        super().__init__(host)
        self.id, self.actors, self._untold, self._connection = f"supervisor{next(self.world.names)}", [], [], None
        self.table = QueryTable(bytearray(query_table.SIZE))
        self.log = RunLog(self.table)
        self.queries = OpenQueries(self.id, self.table, self._look, self.world.now)
        self.pending_letters = PendingLetters(self.world.app.topology, self.table, self.log)
        self._wake = math.inf
        self.later(0.3, self.spawn)  # once it has heard of the others
        self._report()

    def clients(self):
        return [self, *self.actors]

    def spawn(self):
        self.actors.append(Actor(self))

    def reap(self, actor):
        if not actor.alive:
            return
        if actor.connection and self.world.chance.random() < 0.5:
            actor.connection.drop()  # with all that it had not yet sent
        actor.host.cpu = Gate()
        actor.end()
        self.later(0.02, self._reap, actor)

    def _reap(self, actor):
        self.read(actor)
        self.actors.remove(actor)
        self.queries.drop(actor.id)
        running = [run for run in actor.runs.running() if run.stage != Stage.OURS]
        exit_report = ExitReport(
            id=actor.id,
            at=self.world.wall(),
            blames=liveness.blames(running, None, cut_off=False, loops=False),
            ids={run.token: run.id.decode() for run in running},
            finished=list(actor.runs.finished.tokens()),
        )
        self.log.note_exit(exit_report)
        self._untold.append(exit_report)
        if not actor.consumer.leaving:
            self.later(0.1, self.spawn)
        self._step()

    def read(self, actor, *, then_step=True):
        while actor.reporter.pipe:
            actor.reporter.pipe.popleft()()
        if then_step:
            self._step()

    def _look(self, query):
        tokens, found = set(query.tokens), Findings()
        for actor in self.actors:
            found.running |= tokens.intersection(run.token for run in actor.runs.running())
            found.finished |= tokens & actor.runs.finished.tokens()
            self.read(actor, then_step=False)
        found.running |= tokens & self.pending_letters.tokens()
        found.add(self.log.findings(tokens))
        return found

    def connected(self):
        self._connection, self.connection.listener = Connection(self.connection), self._hear
        self.queries.connected(self.world.now, has_peers=True, is_first=False)
        self._cast(("greeting", self.id))

    def disconnected(self):
        self._connection.close()
        self.queries.disconnected()

    def _cast(self, content):
        if self.connection:
            self.connection.up(self.broker.broadcast, content)

    def _report(self):
        self._cast(("report", self.id))
        self.later(5, self._report)

    def _hear(self, content):
        match content:
            case Query() | Reply():
                self.queries.hear(content, self.world.now)
            case Done():
                self.log.note(content)
            case ExitReport():
                self.log.note_exit(content)
            case (kind, peer) if peer != self.id:
                self.queries.hear_of(peer, self.world.now)
                if kind == "greeting":
                    self._cast(("report", self.id))
        self._step()

    def _step(self):
        now = self.world.now
        while self.connection and self._untold:
            self._cast(self._untold.pop(0))
        outgoing, answers = self.queries.step(now)
        sends, to_tell = self.pending_letters.step(now)
        for content in [*outgoing, *self.log.take_unsent(now)]:
            self._cast(content)
        for send in sends:
            confirm = partial(self.later, 0, self._confirmed, send)
            self._connection.publish_soon(send.route, send.message, confirm) if self.connection else confirm("lost")
        for id, answer in answers:
            self.tell(id, ActorUpdate(answers=[answer]))
        for id, number, is_stored in to_tell:
            self.tell(id, ActorUpdate(letters={number: is_stored}))
        if (wake := min(self.queries.wake, self.pending_letters.wake, self.log.wake)) < self._wake:
            self._wake = wake
            self.later(wake - now + 1e-6, self._woken, wake)

    def _woken(self, wake):
        if wake == self._wake:
            self._wake = math.inf
            self._step()

    def _confirmed(self, send, receipt):
        self.pending_letters.confirmed(send, receipt, self.world.now)
        self._step()

    def tell(self, id, update):
        for actor in self.actors:
            if id in (actor.id, None):
                actor.later(0.002, actor.apply_update, update)
