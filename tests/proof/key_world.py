"""Keyed work that is not tracked, from messages and from a spare line, on the hosts of `stored_fleet.py`."""

import itertools
import json
import math
from collections import deque
from datetime import UTC, datetime

from msgspec.structs import replace

from actors import App, RetryPolicy, Row
from actors.messages.envelope import Envelope
from actors.process.consumer import Consumer
from actors.store import letters, tables
from actors.tasks.attempt import TaskAttempt
from tests.proof.history import Violation
from tests.proof.stored_fleet import ATTEMPTS, DURATIONS, FAULTS, Fleet, handler
from tests.proof.stories import scattered_faults
from tests.proof.threads import sleep, this_process

_KINDS = (*FAULTS, "resend", "lose answers")
_USERS = 20


def _read_users(after, limit):
    table = this_process().world.table
    return [table[user] for user in sorted(table) if user > after][:limit]


def _make_app():
    app, retry = App("app"), RetryPolicy(ATTEMPTS, first=1, longest=2)
    welcome = app.task(handler, name="welcome", once_per="key", concurrency=2, retry=retry)
    app.spare_line(welcome, name="users", start=0, every=3, batch=4, lag=2, trail=4000)(_read_users)
    return app


class _Delivery(TaskAttempt):
    def __init__(self, consumer, envelope):
        token = envelope.token_for(consumer.name)
        super().__init__(consumer.job, consumer.job_queue, consumer.actor.keeper.keys, envelope, token)
        self._consumer, self.host = consumer, consumer.actor.host.name

    def end(self, outcome, then, next):
        actor = self._consumer.actor
        self._consumer.unacked.remove(self)
        actor.post(self._consumer)
        if then.kind == "dead":
            actor.world.note_first_deaths()
        if outcome.kind == "postponed":
            actor.world.after(3, actor.world.publish, self.envelope)
        elif isinstance(next, Envelope):
            actor.world.after(next.wait, actor.world.publish, next)


class _Consumer(Consumer):
    """Stands for a task's consumer. Only their keys keep its messages from running twice."""

    def __init__(self, actor, job):
        super().__init__(actor, job.name, job.concurrency)
        self.job, self.unacked = job, []

    def step(self):
        queue = self.actor.world.queue
        while queue and len(self.unacked) < self.job.concurrency and not self.actor.keeper.problem:
            self.unacked.append(_Delivery(self, queue.popleft()))
            self.actor.work_queue.put(self.job_queue, self.unacked[-1:])
        return math.inf


class KeyWorld(Fleet):
    releases = (_make_app(),)
    consumer = _Consumer

    def __init__(self, seed):
        super().__init__(seed)
        self.table, self.queue, self._sent, self.letters = {}, deque(), [], []
        self._first_deaths = {}

    def use(self):
        for user in range(1, _USERS + 1):
            sleep(self.length / _USERS)
            seconds = 65 if user == 5 and self.chance.random() < 0.2 else self.chance.choice((0, 1, 1, 4))
            arguments = {"key": user, "seconds": seconds, "rejects": "always" if user % 10 == 3 else ""}
            row = Row(user, datetime.fromtimestamp(self.wall(), UTC), arguments)
            self.after(self.chance.choice((0, 0, 0, 0, 1, 20)), self._commit, row)

    def _commit(self, row):
        self.table[row.position] = row
        self.mark("row", job="welcome", key=row.position)
        for _ in range(self.chance.choice((0, 0, 1, 2))):
            self._sent.append(Envelope(json.dumps(row.arguments).encode(), f"id{next(self.names)}", int(self.wall())))
            self.after(self.chance.choice((0, 2, 3)), self.publish, self._sent[-1])
        self.server.on_send()

    def publish(self, envelope):
        self.queue.append(envelope)
        for host in self.chance.sample(self.hosts, 3):
            for actor in host.actors:
                actor.post(actor.consumers[0])

    def on_death(self, actor):
        for delivery in actor.consumers[0].unacked:
            self.after(1, self.publish, delivery.envelope)

    def inflict(self, fault):
        for envelope in self._sent[-10:] if fault.kind == "resend" else ():
            self.publish(envelope)
        host = self.hosts[fault.host]
        if fault.kind == "step clock":  # it is put right again, since `lag=` is by the reader's clock
            self.after(fault.lasts, setattr, host, "skew", 0)
        super().inflict(fault)

    def has_work(self, calm_since):
        ((settled,),) = self.server.read("select count(*) from perennial_keys where state = 'done' or failed > 0")
        return settled < _USERS or self.queue or super().has_work(calm_since)

    def note_first_deaths(self):
        """A message that fails again replaces its letter, and with it the time by which later failures were judged."""
        for id, died in self.server.read("select message_id, died from perennial_letters"):
            self._first_deaths.setdefault(id, datetime.fromtimestamp(died, UTC))

    def look_back(self):
        """The letters are in the order in which they were stored, since `died` is by each host's clock."""
        stored = map(letters.read, self.db.execute(f"{tables.letters.SELECT} order by letters.rowid"))
        self.letters = [replace(each, died=self._first_deaths.get(each.message_id, each.died)) for each in stored]
        for letter in self.letters:
            self.mark("dead", job="welcome", id=letter.message_id, key=json.loads(letter.body)["key"])


def _covers(first, second):
    """Whether the first letter stands for the second's work too. A message's `sent` is in whole seconds."""
    is_same_row = json.loads(first.body)["key"] == json.loads(second.body)["key"]
    is_new_message = second.message_id.startswith("id") and second.sent.timestamp() + 1 >= first.died.timestamp()
    return is_same_row and not is_new_message


def tell(seed):
    return scattered_faults(seed, KeyWorld.length, _KINDS, DURATIONS)


def live(seed, story):
    violations, world = KeyWorld.live(seed, story)
    by_row = sorted(world.letters, key=lambda letter: json.loads(letter.body)["key"])
    if any(itertools.starmap(_covers, itertools.pairwise(by_row))):
        violations.append(Violation("two letters", "a failing row left more than one dead letter"))
    return violations, world
