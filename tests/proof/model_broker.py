"""A model of what a loop uses of RabbitMQ: one queue with a single active consumer, timers and a fanout exchange."""

import itertools
from collections import deque

from actors.messages.topology import TIMER_QUEUES, Queue, Topology


class Gate:
    """Holds back what passes through it while anything keeps it shut, as TCP or a frozen process does."""

    def __init__(self):
        self._shut, self._waiting = 0, deque()

    @property
    def is_open(self):
        return not self._shut

    def shut(self):
        self._shut += 1

    def open(self):
        self._shut -= 1
        while self._waiting and self.is_open:
            action, args = self._waiting.popleft()
            action(*args)

    def admit(self, action, *args):
        self._waiting.append((action, args)) if self._shut else action(*args)


class Connection:
    """Each direction keeps its order. Either end may think it open when the other has given up."""

    def __init__(self, broker, host, on_close):
        self.broker, self.host, self.on_close = broker, host, on_close
        self.at_broker = self.at_client = True
        self.listener, self.stuck = None, False
        self._arrivals = {"up": 0, "down": 0}
        broker.connections.append(self)

    def _travel(self, direction, gates, action):
        world = self.broker.world
        latency = world.chance.choice((0.001, 0.002, 0.005, 0.02))
        self._arrivals[direction] = max(self._arrivals[direction] + 1e-6, world.now + latency)
        world.after(self._arrivals[direction] - world.now, gates[0].admit, gates[1].admit, action)

    def up(self, action, *args):
        self._travel("up", (self.host.up, self.broker.alarm), lambda: self.at_broker and action(*args))

    def down(self, action, *args):
        self._travel("down", (self.host.down, self.host.cpu), lambda: self.at_client and action(*args))

    def close(self):
        self.at_client = False
        self.up(self.drop)

    def drop(self):
        if self.at_broker:
            self.at_broker = False
            self.broker.connections.remove(self)
            for consumer in [each for each in self.broker.consumers if each.connection is self]:
                self.broker.unsubscribe(consumer)
            self.down(self.on_close)


class Consumer:
    def __init__(self, connection, deliver, cancelled):
        self.connection, self.deliver, self.cancelled = connection, deliver, cancelled
        self.unacknowledged, self.tags = {}, itertools.count(1)


class Broker:
    def __init__(self, world):
        self.world, self.alarm, self.outages = world, Gate(), 0
        self.connections, self.consumers = [], []
        self.ready = deque()  # of (content, redelivered); None while the queue does not exist
        self.timers, self.seen = {}, deque(maxlen=300)
        self._names = itertools.count()
        queue = next(need for need in Topology("app").loop("loop").needs if isinstance(need, Queue))
        self._has_one_reader = dict(queue.arguments).get("x-single-active-consumer")

    def subscribe(self, consumer):
        self.ready = deque() if self.ready is None else self.ready
        self.consumers.append(consumer)
        self._dispatch()

    def unsubscribe(self, consumer):
        if consumer in self.consumers:
            self.consumers.remove(consumer)
            self.ready.extendleft((content, True) for content in reversed(consumer.unacknowledged.values()))
            self._dispatch()

    def publish(self, content, returned=None):
        if self.ready is None:
            return returned and returned()
        self.seen.append(content)
        self.ready.append((content, False))
        return self._dispatch()

    def active_consumer(self):
        return self.consumers[0] if self._has_one_reader else self.world.chance.choice(self.consumers)

    def _dispatch(self):
        while self.ready and self.consumers and not self.outages:
            consumer, (content, redelivered) = self.active_consumer(), self.ready.popleft()
            consumer.unacknowledged[tag := next(consumer.tags)] = content
            consumer.connection.down(consumer.deliver, content, tag, redelivered)

    def set_timer(self, timer, timer_queue):
        self.timers[name := next(self._names)] = timer, timer_queue
        self.world.after(TIMER_QUEUES[timer_queue] + self.world.chance.uniform(0, 0.03), self._expire, name)

    def _expire(self, name):
        if self.outages:
            self.world.after(0.5, self._expire, name)
        elif name in self.timers:
            self.publish(self.timers.pop(name)[0])

    def broadcast(self, heartbeat):
        for connection in self.connections:
            if connection.listener:
                connection.down(connection.listener, heartbeat)

    def purge(self):
        if self.ready:
            self.ready.clear()

    def delete_queue(self):
        for consumer in self.consumers:
            consumer.connection.down(consumer.cancelled)
        self.consumers, self.ready = [], None

    def replay(self):
        for content in self.world.chance.sample(list(self.seen), min(len(self.seen), 8)):
            self.publish(content)
        for timer, timer_queue in list(self.timers.values())[:5]:
            self.set_timer(timer, timer_queue)

    def crash(self, lasts, *, wipe):
        self.outages += 1
        for connection in list(self.connections):
            connection.drop()
        if wipe:
            self.ready, self.timers = None, {}
        self.world.after(lasts, self._return)

    def _return(self):
        self.outages -= 1
