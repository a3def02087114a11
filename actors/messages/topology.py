"""The names and settings of everything that an app keeps in the broker."""

from typing import NamedTuple

EVENTS = "perennial.events"
QUIET = 8.0  # a consumer that has heard nothing for this long subscribes anew, to prove that it is served
BELOW_OTHERS = -1  # a consumer's priority: the broker comes to it only when no other consumer has room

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
# Otherwise RabbitMQ 4.3 leaves messages with the consumers of a dead node for a minute. Earlier versions ignore it.
_HAND_OVER = (("x-consumer-disconnected-timeout", 0),)
_REFUSE_WHEN_FULL = (("x-overflow", "reject-publish"),)  # or a policy's max-length would drop the oldest in silence
_NEW_IN_VERSION_2 = ("x-consumer-disconnected-timeout", "x-overflow", "x-dead-letter-exchange")

Arguments = tuple[tuple[str, str | int], ...]


class Exchange(NamedTuple):
    name: str
    type: str
    arguments: Arguments = ()
    auto_delete: bool = False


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

    @property
    def queues(self) -> list[str]:
        """All that it declares. For an event, those are the queues of this app's subscribers."""
        return [need.name for need in self.needs if isinstance(need, Queue)]


def to_subscriber(event: Route, queue: str) -> Route:
    """The part of an event's route that leads to one of its subscribers alone."""
    needs = [need for need in event.needs if isinstance(need, Exchange) or need[0] == queue]
    direct = next(need for need in needs if isinstance(need, Binding))
    return Route(direct.exchange, direct.key, tuple(dict.fromkeys(needs)))


def as_version_1(queue: Queue) -> Queue | None:
    """The queue as 0.2.0 made it, if that differs. Such a queue is used as it is until `repair` upgrades it."""
    if _HAND_OVER[0] not in queue.arguments:
        return None
    return Queue(queue.name, tuple(each for each in queue.arguments if each[0] not in _NEW_IN_VERSION_2))


def lock_of(queue: str) -> str:
    """No job's queue has this name, since no name has a comma."""
    return f"{queue},lock"


def entrance_of(queue: str) -> Route:
    """A route by which `repair` puts a message with any routing key in this queue alone."""
    name = f"{queue},in"
    return Route(name, "", (Exchange(name, "fanout", auto_delete=True), Binding(queue, name)))


def timer_queue_for(wait: float) -> str | None:
    """The longest timer queue that fits in a wait, or None if the wait is so short that the actor holds the message."""
    return next((name for name in reversed(TIMER_QUEUES) if TIMER_QUEUES[name] <= wait - _TTL_LATENESS), None)


class Topology:
    def __init__(self, app: str) -> None:
        self.app = app
        self._jobs = Exchange(f"{app}.jobs", "direct")
        unrouted = f"{app}.unrouted"
        self._due = Exchange(f"{app}.due", "direct", (("alternate-exchange", unrouted),))
        catch_all = Queue(unrouted, _QUORUM + _HAND_OVER + _REFUSE_WHEN_FULL)
        self.unrouted = Route(
            unrouted, unrouted, (Exchange(unrouted, "fanout"), catch_all, Binding(unrouted, unrouted))
        )
        # What a policy makes such a queue drop lands in the catch-all, from which a supervisor puts it back.
        self._lossless = (*catch_all.arguments, ("x-dead-letter-exchange", unrouted))
        self.dead = self._direct(f"{app}.dead", self._lossless + _ONE_READER)
        self.orders = self._direct(f"{app}.orders", self._lossless + _ONE_READER)
        self.heartbeats = Route(f"{app}.heartbeats", "", (Exchange(f"{app}.heartbeats", "fanout"),), mandatory=False)
        self.queries = Route(f"{app}.queries", "", (Exchange(f"{app}.queries", "fanout"),), mandatory=False)

    def _direct(self, queue: str, arguments: Arguments) -> Route:
        jobs = self._jobs
        return Route(jobs.name, queue, (jobs, Queue(queue, arguments), Binding(queue, jobs.name, queue)))

    def loop(self, job: str) -> Route:
        return self._job(f"{self.app}.loop.{job}", _QUORUM + _HAND_OVER + _ONE_READER)

    def task(self, job: str, event: str = "") -> Route:
        """A subscriber's queue has its event in its name, so that a change of event leaves no binding behind."""
        if not event:
            return self._job(f"{self.app}.task.{job}", self._lossless)
        route = self._job(f"{self.app}.on.{event}.{job}", self._lossless)
        return route._replace(needs=(*route.needs, Exchange(EVENTS, "topic"), Binding(route.key, EVENTS, event)))

    def task_by_queue(self, queue: str) -> Route | None:
        is_a_tasks = queue.startswith((f"{self.app}.task.", f"{self.app}.on."))
        return self._job(queue, self._lossless) if is_a_tasks else None

    def _job(self, queue: str, arguments: Arguments) -> Route:
        bindings = (Binding(queue, self._jobs.name, queue), Binding(queue, self._due.name, queue))
        return Route(self._jobs.name, queue, (self._jobs, self._due, Queue(queue, arguments), *bindings))

    def timer(self, timer_queue: str, target: Route) -> Route:
        """The route through a timer queue to a job's queue, or to the catch-all if that queue has gone by then."""
        name = self.timer_queue(timer_queue)
        ttl = round(TIMER_QUEUES[timer_queue] * 1000)
        waiting = (
            ("x-message-ttl", ttl),
            ("x-dead-letter-exchange", self._due.name),
            ("x-dead-letter-strategy", "at-least-once"),
            *_REFUSE_WHEN_FULL,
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
        return self.due(f"{self.app}.loop.,{supervisor}")

    def due(self, key: str) -> Route:
        """The route of a timer that has left its timer queue."""
        return Route(self._due.name, key, (self._due,))

    def deletion_marker(self, queue: str) -> Route:
        """An exchange that the broker deletes with the queue, so that we can tell even once the queue is made again."""
        name = f"{queue}.witness"
        return Route(name, "", (Exchange(name, "fanout", auto_delete=True), Binding(queue, name)))

    def holding(self, queue: str) -> Route:
        """Where a queue's messages wait while `repair` upgrades it. Policies for that queue's kind apply here too."""
        name = f"{queue},held"
        entrance = entrance_of(name)
        return entrance._replace(needs=(Queue(name, self._lossless), *entrance.needs))

    def event(self, name: str, subscribers: tuple[str, ...]) -> Route:
        needs = [need for job in subscribers for need in self.task(job, name).needs]
        return Route(EVENTS, name, (Exchange(EVENTS, "topic"), *needs), mandatory=bool(subscribers))

    def feed(self, key: str = "") -> Route:
        return Route(f"{self.app}.feed", key, (Exchange(f"{self.app}.feed", "topic"),))
