"""A model of what a task uses of RabbitMQ: one queue with competing consumers, timers, dead letters and a fanout."""

import itertools
from collections import deque

from msgspec.structs import replace

from actors.messages.envelope import LETTER, DeadLetter, Envelope
from actors.tasks.machine import SUSPECT_AFTER
from tests.proof.model_broker import Gate


class Channel:
    """The broker's end of a subscription."""

    def __init__(self, connection):
        self.connection, self.tags = connection, itertools.count(1)
        self.consumers = {}  # by name: its prefetch, where its deliveries go, and its priority
        self.unacknowledged = {}  # by tag: the consumer, the message, and how often it has come back

    def has_room(self, name):
        return sum(consumer == name for consumer, _, _ in self.unacknowledged.values()) < self.consumers[name][0]


def _move_of(message, *, later=False):
    """Names a message, or the copy that would move it to the back of the queue."""
    envelope = Envelope.unpack(message, 0)
    return envelope.token_for("task"), envelope.redeliveries + later * SUSPECT_AFTER


class Queue:
    def __init__(self, world):
        self.world, self.alarm, self.outages, self.refusals = world, Gate(), 0, 0
        self.connections, self.consumers = [], []  # the latter are channels
        self.ready, self.timers, self.most_returns = deque(), 0, 0
        self._moved, self.multiplied = set(), []  # the latter came back although their copy was at the back already

    @property
    def depth(self):
        return len(self.ready) + sum(len(channel.unacknowledged) for channel in self.consumers)

    def publish(self, route, message, confirm):
        if self.refusals:
            return confirm("refused")
        if message.type == LETTER:
            self.world.mark("dead", job="task", id=DeadLetter.unpack(message).message_id)
        elif route.expiration:
            self.timers += 1
            self.world.after(int(route.expiration) / 1000, self._expire, message)
        else:
            self._moved.add(_move_of(message))
            self.enqueue(message)
        return self.world.after(self.world.chance.choice((0.001, 0.01, 0.05)), confirm, "confirmed")

    def _expire(self, message):
        self.timers -= 1
        self.enqueue(message)

    def enqueue(self, message, returns=0):
        self.ready.append((message, returns))
        self.dispatch()

    def dispatch(self):
        while self.ready:
            free = [(each, name) for each in self.consumers for name in each.consumers if each.has_room(name)]
            if not free:
                return
            first = max(each.consumers[name][2] for each, name in free)
            free = [(each, name) for each, name in free if each.consumers[name][2] == first]
            (channel, name), (message, count) = self.world.chance.choice(free), self.ready.popleft()
            channel.unacknowledged[tag := next(channel.tags)] = name, message, count
            if count:
                self.most_returns = max(self.most_returns, count)
                message = replace(message, headers={**(message.headers or {}), "x-delivery-count": count})
            channel.connection.down(channel.consumers[name][1], message, tag, bool(count), "")

    def consume(self, channel, name, prefetch, deliver, priority):
        channel.consumers[name] = prefetch, deliver, priority
        self.dispatch()

    def ack(self, channel, tags, through):
        assert not through or through in channel.unacknowledged  # or the broker would close the channel
        for tag in [*tags, *(tag for tag in channel.unacknowledged if tag <= through)]:
            del channel.unacknowledged[tag]
        self.dispatch()

    def give_back(self, channel, tags):
        returned = [channel.unacknowledged.pop(tag) for tag in sorted(tags, reverse=True)]
        self.multiplied += [message.id for _, message, _ in returned if _move_of(message, later=True) in self._moved]
        self.ready.extendleft((message, count + 1) for _, message, count in returned)
        self.dispatch()

    def unsubscribe(self, channel):
        self.consumers.remove(channel)
        self.give_back(channel, list(channel.unacknowledged))

    def broadcast(self, content):
        for connection in self.connections:
            if connection.listener:
                connection.down(connection.listener, content)
