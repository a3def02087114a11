"""The names and settings of everything that an app keeps in the broker."""

from typing import NamedTuple

EVENTS = "perennial.events"

# Each timer queue's TTL is a little under a round period, so that common waits take few hops.
TIMER_QUEUES = {
    "50ms": 0.05, "200ms": 0.2, "900ms": 0.9, "4s": 4, "14s": 14, "55s": 55, "4m": 240, "14m": 840, "55m": 3300,
    "4h": 14_400, "20h": 72_000, "4d": 345_600, "16d": 1_382_400, "64d": 5_529_600,
}  # fmt: skip
_TTL_LATENESS = 0.03  # a timer aims to be back this long before its time, and the actor holds it for the rest

# RabbitMQ 4 drops a message after 20 requeues, and the -1 that lifts the limit there means "one" on 3.10.
# From 3.12 a queue can also lift the broker's limit on the length of a run, which `timeout=` makes needless.
_QUORUM = (("x-queue-type", "quorum"), ("x-delivery-limit", 1_000_000_000), ("x-consumer-timeout", 2**32 - 1))
_ONE_READER = (("x-single-active-consumer", True),)

Arguments = tuple[tuple[str, str | int], ...]


class Exchange(NamedTuple):
    name: str
    type: str
    arguments: Arguments = ()


class Queue(NamedTuple):
    name: str
    arguments: Arguments


class Binding(NamedTuple):
    queue: str
    exchange: str
    key: str = ""


Declaration = Exchange | Queue | Binding


class Route(NamedTuple):
    """Where a message goes, and what must be declared first."""

    exchange: str
    key: str
    needs: tuple[Declaration, ...]
    mandatory: bool = True
    expiration: str | None = None  # of each message, in milliseconds

    @property
    def queue(self) -> str:
        """The queue that a message enters first."""
        bindings = (need for need in self.needs if isinstance(need, Binding) and need.exchange == self.exchange)
        return next((binding.queue for binding in bindings), self.exchange)


def timer_queue_for(wait: float) -> str | None:
    """The longest timer queue that fits in a wait, or None if the wait is so short that the actor holds the message."""
    return next((name for name in reversed(TIMER_QUEUES) if TIMER_QUEUES[name] <= wait - _TTL_LATENESS), None)


class Topology:
    def __init__(self, app: str) -> None:
        self.app = app
        self._jobs = Exchange(f"{app}.jobs", "direct")
        unrouted = f"{app}.unrouted"
        self._due = Exchange(f"{app}.due", "direct", (("alternate-exchange", unrouted),))
        self.unrouted = Route(
            unrouted, unrouted, (Exchange(unrouted, "fanout"), Queue(unrouted, _QUORUM), Binding(unrouted, unrouted))
        )
        dead = f"{app}.dead"
        self.dead = Route(
            self._jobs.name,
            dead,
            (self._jobs, Queue(dead, _QUORUM + _ONE_READER), Binding(dead, self._jobs.name, dead)),
        )
        self.heartbeats = Route(f"{app}.heartbeats", "", (Exchange(f"{app}.heartbeats", "fanout"),), mandatory=False)
        self.queries = Route(f"{app}.queries", "", (Exchange(f"{app}.queries", "fanout"),), mandatory=False)

    def loop(self, job: str) -> Route:
        return self._job(f"{self.app}.loop.{job}", _QUORUM + _ONE_READER)

    def task(self, job: str, event: str = "") -> Route:
        """A subscriber's queue has its event in its name, so that a change of event leaves no binding behind."""
        if not event:
            return self._job(f"{self.app}.task.{job}", _QUORUM)
        route = self._job(f"{self.app}.on.{event}.{job}", _QUORUM)
        return route._replace(needs=(*route.needs, Exchange(EVENTS, "topic"), Binding(route.key, EVENTS, event)))

    def task_by_queue(self, queue: str) -> Route | None:
        return self._job(queue, _QUORUM) if queue.startswith((f"{self.app}.task.", f"{self.app}.on.")) else None

    def _job(self, queue: str, arguments: Arguments) -> Route:
        bindings = (Binding(queue, self._jobs.name, queue), Binding(queue, self._due.name, queue))
        return Route(self._jobs.name, queue, (self._jobs, self._due, Queue(queue, arguments), *bindings))

    def timer(self, timer_queue: str, target: Route) -> Route:
        """The route through a timer queue to a job's queue, or to the catch-all if that queue has gone by then."""
        name, ttl = self.timer_queue(timer_queue), round(TIMER_QUEUES[timer_queue] * 1000)
        waiting = (
            ("x-message-ttl", ttl),
            ("x-dead-letter-exchange", self._due.name),
            ("x-dead-letter-strategy", "at-least-once"),
            ("x-overflow", "reject-publish"),
        )
        needs = (Exchange(name, "fanout"), Queue(name, _QUORUM + waiting), Binding(name, name))
        # RabbitMQ 3.10 sets a queue's TTL only after it has made the queue, and never if that step is cut short.
        return Route(name, target.key, (*target.needs, *self.unrouted.needs, *needs), expiration=str(ttl))

    def after(self, wait: float, target: Route) -> Route:
        """The first hop of a wait."""
        timer_queue = timer_queue_for(wait)
        return self.timer(timer_queue, target) if timer_queue else target

    def timer_queue(self, timer_queue: str) -> str:
        return f"{self.app}.timer.{timer_queue}"

    def timer_queues(self) -> list[str]:
        return [self.timer_queue(timer_queue) for timer_queue in TIMER_QUEUES]

    def probes(self, supervisor: str) -> Route:
        """The route by which a supervisor's probes come back to it.

        The key looks like a loop's, so the catch-all drops strays. No real loop has it, since no name has a comma.
        """
        return Route(self._due.name, f"{self.app}.loop.,{supervisor}", (self._due,))

    def event(self, name: str, subscribers: tuple[str, ...]) -> Route:
        needs = [need for job in subscribers for need in self.task(job, name).needs]
        return Route(EVENTS, name, (Exchange(EVENTS, "topic"), *needs), mandatory=bool(subscribers))

    def feed(self, key: str = "") -> Route:
        return Route(f"{self.app}.feed", key, (Exchange(f"{self.app}.feed", "topic"),))
