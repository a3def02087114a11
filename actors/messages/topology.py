"""The names and settings of everything that an app keeps in the broker."""

from typing import NamedTuple

EVENTS = "perennial.events"
QUIET = 8.0  # a consumer that gets nothing for this many seconds subscribes again, to prove that its queue works
BELOW_OTHERS = -1  # a consumer priority: the broker delivers to such a consumer only when no other has room

# The timer queues, with their TTLs in seconds. A delayed message hops through them until it is due. Each TTL is a
# little under a round period, so that common delays take few hops.
TIMER_QUEUES = {
    "50ms": 0.05, "200ms": 0.2, "900ms": 0.9, "4s": 4, "14s": 14, "55s": 55, "4m": 240, "14m": 840, "55m": 3300,
    "4h": 14_400, "20h": 72_000, "4d": 345_600, "16d": 1_382_400, "64d": 5_529_600,
}  # fmt: skip
_TTL_LATENESS = 0.03  # a TTL must end this many seconds before the due time, since the broker expires messages late

# RabbitMQ 4 drops a message after 20 requeues. A delivery limit of -1 turns that off, but means "one" on 3.10, so we
# set a huge limit instead. From 3.12 a queue can also lift the broker's ack timeout. A job's own `timeout=` takes its
# place.
_QUORUM = (("x-queue-type", "quorum"), ("x-delivery-limit", 1_000_000_000), ("x-consumer-timeout", 2**32 - 1))
_ONE_READER = (("x-single-active-consumer", True),)
# Without this, RabbitMQ 4.3 leaves messages with a dead node's consumers for a minute. Earlier versions ignore it.
_REQUEUE_AT_DISCONNECT = (("x-consumer-disconnected-timeout", 0),)
# By default, a policy's max-length would silently drop the oldest messages.
_REFUSE_WHEN_FULL = (("x-overflow", "reject-publish"),)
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
        """The first queue that a message on this route enters."""
        bindings = (need for need in self.needs if isinstance(need, Binding) and need.exchange == self.exchange)
        return next((binding.queue for binding in bindings), self.exchange)

    @property
    def queues(self) -> list[str]:
        """All the queues that the route declares. For an event, those are the queues of this app's subscribers."""
        return [need.name for need in self.needs if isinstance(need, Queue)]


def to_subscriber(event: Route, queue: str) -> Route:
    """A route to just one of an event's subscribers, which bypasses the events exchange."""
    needs = [need for need in event.needs if isinstance(need, Exchange) or need[0] == queue]
    direct = next(need for need in needs if isinstance(need, Binding))
    return Route(direct.exchange, direct.key, tuple(dict.fromkeys(needs)))


def as_version_1(queue: Queue) -> Queue | None:
    """The queue with the arguments of format version 1 (release 0.2.0), or None if they are the same.

    A queue that exists in the old form is used as it is until `repair` upgrades it.
    """
    if _REQUEUE_AT_DISCONNECT[0] not in queue.arguments:
        return None
    return Queue(queue.name, tuple(each for each in queue.arguments if each[0] not in _NEW_IN_VERSION_2))


def lock_of(queue: str) -> str:
    """The name of the queue that serves as this queue's lock. No job's name has a comma, so it cannot clash."""
    return f"{queue},lock"


def entrance_of(queue: str) -> Route:
    """A route to this queue alone, whatever the routing key. The `repair` command moves messages by it."""
    name = f"{queue},in"
    return Route(name, "", (Exchange(name, "fanout", auto_delete=True), Binding(queue, name)))


def timer_queue_for(wait: float) -> str | None:
    """The timer queue with the longest TTL that fits in `wait` seconds, or None if the wait is too short for any."""
    return next((name for name in reversed(TIMER_QUEUES) if TIMER_QUEUES[name] <= wait - _TTL_LATENESS), None)


class Topology:
    """The routes to one app's queues and exchanges."""

    def __init__(self, app: str) -> None:
        self.app = app
        self._jobs = Exchange(f"{app}.jobs", "direct")
        unrouted = f"{app}.unrouted"
        self._due = Exchange(f"{app}.due", "direct", (("alternate-exchange", unrouted),))
        catch_all = Queue(unrouted, _QUORUM + _REQUEUE_AT_DISCONNECT + _REFUSE_WHEN_FULL)
        self.unrouted = Route(
            unrouted, unrouted, (Exchange(unrouted, "fanout"), catch_all, Binding(unrouted, unrouted))
        )
        # If a policy makes a queue with these arguments drop a message, it is dead-lettered to the catch-all queue, and
        # a supervisor puts it back.
        self._lossless = (*catch_all.arguments, ("x-dead-letter-exchange", unrouted))
        self.dead = self._direct(f"{app}.dead", self._lossless + _ONE_READER)
        self.orders = self._direct(f"{app}.orders", self._lossless + _ONE_READER)
        self.heartbeats = Route(f"{app}.heartbeats", "", (Exchange(f"{app}.heartbeats", "fanout"),), mandatory=False)
        self.queries = Route(f"{app}.queries", "", (Exchange(f"{app}.queries", "fanout"),), mandatory=False)

    def _direct(self, queue: str, arguments: Arguments) -> Route:
        jobs = self._jobs
        return Route(jobs.name, queue, (jobs, Queue(queue, arguments), Binding(queue, jobs.name, queue)))

    def loop(self, job: str) -> Route:
        return self._job(f"{self.app}.loop.{job}", _QUORUM + _REQUEUE_AT_DISCONNECT + _ONE_READER)

    def task(self, job: str, event: str = "") -> Route:
        """The route to a task's or a subscriber's queue.

        A subscriber's queue has the event in its name, so that changing the event leaves no stale binding behind.
        """
        if not event:
            return self._job(f"{self.app}.task.{job}", self._lossless)
        route = self._job(f"{self.app}.on.{event}.{job}", self._lossless)
        return route._replace(needs=(*route.needs, Exchange(EVENTS, "topic"), Binding(route.key, EVENTS, event)))

    def task_by_queue(self, queue: str) -> Route | None:
        """The route to a task's or a subscriber's queue of this name, or None if the name is of another kind."""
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
        # Each message also carries the TTL. RabbitMQ 3.10 sets a queue's TTL in a second step after creating it, and
        # never does if that step is interrupted.
        return Route(name, target.key, (*target.needs, *self.unrouted.needs, *needs), expiration=str(ttl))

    def after(self, wait: float, target: Route) -> Route:
        """The route on which to publish a message that should reach `target` after `wait` seconds."""
        timer_queue = timer_queue_for(wait)
        return self.timer(timer_queue, target) if timer_queue else target

    def timer_queue(self, timer_queue: str) -> str:
        return f"{self.app}.timer.{timer_queue}"

    def timer_queues(self) -> list[str]:
        return [self.timer_queue(timer_queue) for timer_queue in TIMER_QUEUES]

    def probes(self, supervisor: str) -> Route:
        """The route by which a supervisor's probes, which test the timer queues, come back to it.

        The key looks like a loop's, so a probe that ends up in the catch-all is dropped. No job's name has a comma, so
        it cannot clash with a real loop.
        """
        return self.due(f"{self.app}.loop.,{supervisor}")

    def due(self, key: str) -> Route:
        """The route that a message with this routing key takes when it expires from a timer queue."""
        return Route(self._due.name, key, (self._due,))

    def deletion_marker(self, queue: str) -> Route:
        """Declares an auto-delete exchange bound to this queue, which the broker deletes along with the queue.

        The exchange's absence shows that the queue was deleted, even if the queue has been declared again since.
        """
        name = f"{queue}.witness"
        return Route(name, "", (Exchange(name, "fanout", auto_delete=True), Binding(queue, name)))

    def holding(self, queue: str) -> Route:
        """The route to a temporary queue, which holds the messages of `queue` while `repair` upgrades that queue.

        The temporary queue's name begins with the original's, so that the same policies match both.
        """
        name = f"{queue},held"
        entrance = entrance_of(name)
        return entrance._replace(needs=(Queue(name, self._lossless), *entrance.needs))

    def event(self, name: str, subscribers: tuple[str, ...]) -> Route:
        """The route of an event. It declares the queues of this app's `subscribers`, so that they miss nothing."""
        needs = [need for job in subscribers for need in self.task(job, name).needs]
        return Route(EVENTS, name, (Exchange(EVENTS, "topic"), *needs), mandatory=bool(subscribers))

    def feed(self, key: str = "") -> Route:
        return Route(f"{self.app}.feed", key, (Exchange(f"{self.app}.feed", "topic"),))
