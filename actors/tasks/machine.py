"""The state machine for one task in one actor: events in, actions out.

docs/explanation/protocol.md numbers the task rules.

A message's token is a digest that names one attempt at it, and is the same in every actor. A copy is the message that
replaces another, for a retry or for a further wait. A twin is a copy that the broker may hold twice. A holder is an
actor that has the message unacked. A query asks the supervisors whether a message has run already.
"""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from actors.broker.confirms import Receipt
from actors.durations import Now
from actors.formats import Unreadable
from actors.messages.envelope import DeadLetter, Envelope, Message, digest, new_id
from actors.messages.topology import QUIET, timer_queue_for
from actors.protocol.queries import FOLLOWED_UP, Answer, Ending, Query
from actors.protocol.run_table import finished_kept
from actors.retry import Outcome
from actors.tasks.prefetch import Cancel, Consume, Window

# A message that is redelivered again and again while hosts vanish may be a poison message that brings them down.
SUSPECT_AFTER = 10  # after this many redeliveries it is moved to the back of the queue
MOST_DELIVERIES = 50  # after this many redeliveries, counted over all its moves, the message is rejected
# Limits on the number and total size of messages that are set aside: unacked, but outside the prefetch window (rule 7).
MOST_ASIDE = 50_000
MOST_BYTES_ASIDE = 64 * 2**20
_MOST_UNANSWERED = 100  # once this many messages wait for the answer to a query, no more are set aside
# All times are in seconds.
_BETWEEN_SUSPECTS = 60
_LONGEST_BACKOFF = 3600  # between queries about one message
_LONG_AGO = -math.inf
_ASIDE_AFTER = 0.25  # a message that has waited this long for anything but a worker is set aside
_SLOW_AFTER = 0.5  # messages that wait this long behind other runs go back to the broker
_RETRY_AFTER = 1.0  # between checks of a busy key or of another actor's run, and between tries of a refused copy
_CONFIRM_WAIT = 5.0  # how long an actor that has stopped taking work waits for a confirm
# If a query has no answer after this long, its messages go back to the queue. Our supervisor is then frozen or cut off,
# and another host may do better.
_ANSWER_WAIT = 10.0
# For this long after a suspect is found, the answer about its neighbours still holds. It must be less than the time for
# which other supervisors wait for ours, so that we hear of any other query about those messages meanwhile (rule 5).
_AFTER_A_SUSPECT = 3.0
_OPEN_QUERIES = 2  # the most unanswered queries. Further messages wait, and then share one query
_DELIVERY_WAIT = 0.5  # how long a delivery may take, once the broker has said that messages wait
_TICK = 0.1  # between steps, while something is under way
_ACK_WITHIN = 0.02  # after this long, waiting acks are sent even if they are few


class Delivery(Struct, eq=False):
    """A message that we have not acknowledged yet.

    A worker reads it only between `Start` and `ended`, and the machine does not change it during that time.
    """

    tag: int
    consumer: int  # our number for the AMQP consumer that delivered it
    envelope: Envelope
    token: int
    count: int = 0  # how often the broker has delivered it before
    query: int = 0  # the id of the latest answered query about this message, or 0
    ending: Ending | None = None  # set if it has run already, or cannot run
    copy: Envelope | None = None  # the message that takes its place, once the broker has confirmed it
    key: str | None = None  # the busy key that it waits for
    # The message is republished without running: it is not due yet, or may be a poison message.
    is_forwarded: bool = False
    extra_tries: int = 0  # how often it was asked about again, or its copy was not confirmed


class Start(Struct, frozen=True):
    """Put these messages in the work queue."""

    deliveries: list[Delivery]


class Ack(Struct, frozen=True):
    through: int  # acks this tag and all before it; 0 for no such ack
    singly: list[int]


class GiveBack(Struct, frozen=True):
    """Return these messages to the head of their queue."""

    tags: list[int]


class Publish(Struct, frozen=True):
    """Publish a message's copy, so that it reaches the job's queue after `wait` seconds."""

    delivery: Delivery
    copy: Envelope
    wait: float


class StoreLetter(Struct, frozen=True):
    """Have the supervisor store a message's dead letter (rule 8)."""

    delivery: Delivery
    letter: DeadLetter


class Finished(Struct, frozen=True):
    """Record in the run table that a message has finished, since its copy or dead letter is confirmed."""

    token: int


class Remember(Struct, frozen=True):
    """Have the supervisor remember finished messages that may be redelivered after the run table forgets them."""

    tokens: list[int]


# "withdraw": take back from the work queue what no worker has started.
# "resubscribe": replace the channel, which returns all unacked messages to the queue.
# "reconnect": give up a connection that the broker has blocked.
# "count": ask how many messages wait in the queue.
# "move": connect to another node of the cluster.
Action = (
    Start | Ack | GiveBack | Publish | StoreLetter | Finished | Remember | Query | Consume | Cancel
    | Literal["withdraw", "resubscribe", "reconnect", "count", "move"]
)  # fmt: skip


class TaskMachine:
    """Decides what one actor does with a task's messages. Call `step` after events and at `wake` for the actions."""

    def __init__(self, me: str, job: str, concurrency: int) -> None:
        self.job = job
        self._me = me
        self._concurrency = concurrency
        self.app = ""  # the name of the job's app
        self.accepting = False  # whether new runs may start; false if the job is paused, held back or leaving
        self.blocked = False  # the broker reads nothing from us
        self.alarm = False  # the broker has a memory or disk alarm, and would block us if we published
        self.has_other_nodes = False
        self.refused = False  # the broker has nacked the last retry or forwarded message that we published
        # The token of the message that woke this sleeping job. Only the supervisor has had that message, so it has not
        # run.
        self.unrun: int | None = None
        self.wake = math.inf  # the uptime by which `step` wants to be called again
        self._actions: list[Action] = []
        self._numbers = itertools.count()
        self._started: set[Delivery] = set()  # waiting for a worker, or running
        self._lately_finished = deque[int](maxlen=finished_kept(concurrency))  # tokens whose acks may still be lost
        self._to_remember: list[int] = []
        self._blamed = deque[Ending](maxlen=1000)  # the failures already charged to a message from another producer
        self._suspected_at = -math.inf
        self._kept_answers: dict[int, Answer] = {}  # by token, for the messages that were asked about with a suspect
        self._heard = 0.0  # the uptime of the last delivery, subscription or check of the queue
        self._acked_at = 0.0
        # For `_review_speed`: when the next review is due, how many messages waited for a worker at the last one, and
        # how many runs have ended since.
        self._review_at = 0.0
        self._review_waiting = 0
        self._progress = 0
        self._reset(subscribed=False)

    def _reset(self, *, subscribed: bool) -> None:
        """Forgets all that belongs to one subscription."""
        self.is_subscribed = subscribed
        self.refused = False
        self._window = Window(self._concurrency)
        self._unacked: dict[int, Delivery] = {}  # all that is unacknowledged, by tag and in order
        self._next_tag = 1
        # The state of the check for a stuck broker node (see `counted`). A delivery resets both.
        self._is_counting = False
        self._move_at = math.inf
        self._suspect: Delivery | None = None  # the message that is being moved to the back of the queue
        self._ready: list[Delivery] = []
        self._to_ask: list[Delivery] = []
        self._to_ack: list[int] = []
        self._to_publish: list[Delivery] = []
        self._asked: dict[int, tuple[float, list[Delivery]]] = {}  # by query: when it was sent, and its messages
        self._sending: dict[Delivery, float] = {}  # since when its copy or dead letter has awaited a confirm
        self._by_key: dict[str, deque[Delivery]] = {}  # the messages that wait for each busy key
        # The actions that `_after` has scheduled, as a heap ordered by their due time.
        self._delayed: list[tuple[float, int, Callable[[Delivery, Now], None], Delivery]] = []
        self._parked: dict[Delivery, float] = {}  # since when each has waited for a time, an answer or a confirm
        self._aside: set[Delivery] = set()  # messages that have to wait, and do not count against the window
        self._bytes_aside = 0

    # Events

    def subscribed(self, now: Now) -> None:
        self._heard = now.uptime
        self._reset(subscribed=True)

    def unsubscribed(self) -> None:
        """Forgets our messages, which the broker requeues when the subscription ends.

        Our last acks may be lost too, so the supervisor is told which messages had finished (rule 2).
        """
        self._to_remember += self._lately_finished
        self._lately_finished.clear()
        self._actions = [*(each for each in self._actions if isinstance(each, Finished)), "withdraw"]
        self._reset(subscribed=False)

    def delivered(self, message: Message, tag: int, consumer: int, redelivered: bool, now: Now) -> None:
        # A gap in the tags means that pika has dropped a delivery to a cancelled consumer. Nack the missing tags, or a
        # later ack with `multiple` would cover them, and their messages would be lost.
        if tag > self._next_tag:
            self._actions.append(GiveBack(list(range(self._next_tag, tag))))
        self._next_tag = tag + 1
        self._heard = now.uptime
        self._is_counting = False
        self._move_at = math.inf
        follows_a_suspect = now.uptime < self._suspected_at + _AFTER_A_SUSPECT
        if follows_a_suspect and not self._window.has(consumer):
            # Only a new consumer's delivery shows that the broker has the suspect's ack, which a crash could lose.
            self._actions.append(GiveBack([tag]))
            return
        ending = None
        if message.headers and message.is_not_for(self.app):
            self._to_ack.append(tag)
            return
        try:
            envelope = Envelope.unpack(message, now.wall)
        except Unreadable as error:
            envelope = Envelope(message.body, new_id(), int(now.wall), ours=False)
            ending = Ending(Outcome("rejected", f"the message cannot be read: {error}"), now.wall, envelope.id)
        delivery = self._unacked[tag] = Delivery(tag, consumer, envelope, envelope.token_for(self.job), ending=ending)
        self._window.in_hand[consumer] += 1
        if redelivered:
            delivery.count = message.earlier_deliveries
            if self._has_only_woken_us(delivery):
                delivery.count = 0
                self.unrun = None
        if envelope.due > now.wall:
            self._park(delivery, now)
            self._wait(delivery, now)
        elif not self._is_in_doubt(delivery):
            self._ready.append(delivery)
        elif follows_a_suspect and (answer := self._kept_answers.pop(delivery.token, None)):
            self._judge(delivery, answer, now)
        else:
            self._ask(delivery, now)

    def counted(self, waiting: int, now: Now) -> None:
        """Takes the broker's count of waiting messages. If some wait but none comes soon, we change node (rule 9).

        A node whose replica of the queue is stuck accepts subscriptions, but delivers nothing.
        """
        if self._is_counting and waiting:
            self._move_at = now.uptime + _DELIVERY_WAIT
        elif self._is_counting:
            self._actions.append("resubscribe")
        self._is_counting = False

    def _has_only_woken_us(self, delivery: Delivery) -> bool:
        """Whether the message's only earlier delivery was to the supervisor, which then woke this job.

        No actor has had such a message, so we need not ask whether it has run (rule 11).
        """
        return delivery.token == self.unrun and delivery.count == 1

    def _is_in_doubt(self, delivery: Delivery) -> bool:
        """Whether the message may have run already: it is redelivered (rule 3), or may be a duplicate (rule 6)."""
        return bool(delivery.count or delivery.envelope.twin) and not delivery.ending

    def _wait(self, delivery: Delivery, now: Now) -> None:
        """Sends a message that is not due yet to another timer queue, or holds it if little time is left."""
        left = delivery.envelope.due - now.wall
        if not timer_queue_for(left):
            self._after(left, self._ask if self._is_in_doubt(delivery) else self._make_ready, delivery, now)
            return
        self._prepare_to_forward(delivery)
        self._window.count_run(0, len(delivery.envelope.body))  # forwarding counts as a quick run, so the window grows
        if delivery.count:
            self._ask(delivery, now)
        else:
            self._publish(delivery, now)

    def _prepare_to_forward(self, delivery: Delivery, **changes: object) -> None:
        """Makes the copy by which a message is republished without running.

        The delivery gets a new token, so that "forwarded" is never mistaken for "has run".
        """
        delivery.token = digest(delivery.token, delivery.envelope.forward_token)
        delivery.copy = replace(delivery.envelope, forward_token=delivery.token, **changes)
        delivery.is_forwarded = True

    def answered(self, answer: Answer, now: Now) -> None:
        deliveries = self._asked.pop(answer.query, (0, []))[1]
        for delivery in deliveries:
            self._judge(delivery, answer, now)
        if self._suspect in deliveries:
            # The others now go back to the queue. A second query about them could wait for the lost host again.
            self._kept_answers = {each.token: answer for each in deliveries if each.envelope.ours}

    def _judge(self, delivery: Delivery, answer: Answer, now: Now) -> None:
        """Acts on what the supervisors know of a message (rule 4).

        Another producer's message is never skipped as finished, since that producer may have reused the id.
        """
        delivery.query = answer.query
        found = answer.findings
        token = delivery.token
        ours = delivery.envelope.ours
        if ours and token in found.finished:
            self._window.count_run(0, len(delivery.envelope.body))
            self._finish(delivery, now)
        elif delivery.is_forwarded:
            self._publish(delivery, now)
        elif token in found.running:
            self._ask_again(delivery, _RETRY_AFTER, now)
        else:
            if token in found.alone:
                delivery.envelope = replace(delivery.envelope, alone=True)
            delivery.ending = delivery.ending or self._take_ending(delivery, answer)
            if not delivery.ending and answer.host_lost and self._may_bring_hosts_down(delivery, now):
                self._move_or_reject(delivery, now)
            else:
                self._make_ready(delivery, now)

    def _take_ending(self, delivery: Delivery, answer: Answer) -> Ending | None:
        """Returns the ending that an earlier run of the message had, if the supervisors know of one."""
        ending = answer.findings.ended.get(delivery.token)
        envelope = delivery.envelope
        if ending and ending.outcome.kind not in FOLLOWED_UP:  # a later release's outcome, so run the message again
            ending = None
        if ending and envelope.ours:
            return ending
        if ending and ending not in self._blamed:  # other producers' messages may share a token, so blame only one
            self._blamed.append(ending)
            return ending
        return None

    def _may_bring_hosts_down(self, delivery: Delivery, now: Now) -> bool:
        """Whether to treat a message as a poison message, because it has been redelivered so often.

        The messages behind it were redelivered just as often, so at most one a minute is suspected.
        """
        return delivery.count >= SUSPECT_AFTER and now.uptime > self._suspected_at + _BETWEEN_SUSPECTS

    def _move_or_reject(self, delivery: Delivery, now: Now) -> None:
        """Marks a suspected poison message to go to the back of the queue, or rejects it after several such moves.

        The broker's delivery count also rises when another message crashes the actor, so it proves nothing by itself.
        At the back of the queue, the message has other neighbours, and its count starts again.
        """
        self._suspected_at = now.uptime
        envelope = delivery.envelope
        redeliveries = envelope.redeliveries + SUSPECT_AFTER
        if redeliveries < MOST_DELIVERIES:
            self._suspect = delivery
        else:
            cause = f"it was delivered {redeliveries} times while hosts went without a word; it may bring them down"
            delivery.ending = Ending(Outcome("rejected", cause), now.wall, envelope.id)
            self._make_ready(delivery, now)

    def _move_suspect(self, suspect: Delivery, now: Now) -> None:
        """Republishes a suspected poison message at the back of the queue, once none of the job's runs is under way.

        A run could crash the actor between the publish and the ack, which would leave the message in the queue twice.
        """
        if self.accepting and not (self._started or suspect.copy):
            self._prepare_to_forward(suspect, redeliveries=suspect.envelope.redeliveries + SUSPECT_AFTER, alone=True)
            self._publish(suspect, now)

    def contested(self, delivery: Delivery, now: Now) -> None:
        """Schedules a new query about a message, because another actor has asked about it since we did (rule 5).

        The waits between queries grow, so that one of the two actors eventually gets to start the message.
        """
        self._started.discard(delivery)
        self._sending.pop(delivery, None)
        if self._holds(delivery):
            self._ask_again(delivery, _LONGEST_BACKOFF, now)

    def postponed(self, delivery: Delivery, key: str, now: Now) -> None:
        """Sets aside a message whose key another run holds. Only the first message that waits for a key retries it."""
        self._started.discard(delivery)
        self._progress += 1
        if not self._holds(delivery):
            return
        self._set_aside(delivery)
        waiting = self._by_key.setdefault(key, deque())
        if delivery.key != key:
            self._stop_waiting_for_key(delivery, now)
            delivery.key = key
            waiting.append(delivery)
        if waiting[0] is delivery:
            self._after(_RETRY_AFTER, self._make_ready, delivery, now)

    def ended(self, delivery: Delivery, next: Envelope | DeadLetter | None, seconds: float, now: Now) -> None:
        """Handles a run's end. `next` is its retry or dead letter, to be confirmed before the ack (rule 1)."""
        self._started.discard(delivery)
        self._progress += 1
        if not self._holds(delivery):
            if next is None:
                self._to_remember.append(delivery.token)
            return
        # Do not count a message whose outcome was known without running it, such as one that killed an earlier actor.
        # Otherwise the window would grow, and we might fetch another such message and crash before this one's retry is
        # confirmed.
        if not delivery.ending:
            self._window.count_run(seconds, len(delivery.envelope.body))
        if next is None:
            self._finish(delivery, now)
            return
        self._stop_waiting_for_key(delivery, now)
        self._park(delivery, now)
        if isinstance(next, DeadLetter):
            self._sending[delivery] = now.uptime
            self._actions.append(StoreLetter(delivery, next))
        else:
            delivery.copy = next
            self._publish(delivery, now)

    def confirmed(self, delivery: Delivery, receipt: Receipt, now: Now) -> None:
        """Handles the receipt for a message's copy or dead letter: acks the message, or publishes the copy again."""
        if receipt == "confirmed":
            self._actions.append(Finished(delivery.token))
        if not self._holds(delivery):
            return
        self._sending.pop(delivery, None)
        self.refused = receipt == "refused"
        if receipt == "confirmed":
            self._finish(delivery, now)
        else:
            delivery.extra_tries += 1
            self._after(_RETRY_AFTER, self._publish, delivery, now)

    def withdrawn(self, deliveries: Iterable[Delivery], now: Now) -> None:
        """Gives back the deliveries that no worker had taken when the machine said "withdraw"."""
        deliveries = list(deliveries)
        self._started.difference_update(deliveries)
        self._give_back(deliveries, now)

    # Actions

    def step(self, now: Now) -> list[Action]:
        while self._delayed and self._delayed[0][0] <= now.uptime:
            _, _, action, delivery = heapq.heappop(self._delayed)
            if self._holds(delivery):
                action(delivery, now)
        if self._to_publish and not self.alarm:
            self._publish_what_waited(now)
        # Batch the acks while plenty of work waits, since each ack causes a delivery, and so another step.
        if (
            4 * len(self._to_ack) >= len(self._started) - self._concurrency
            or now.uptime >= self._acked_at + _ACK_WITHIN
        ):
            self._acked_at = now.uptime
            self._ack()
        if self._suspect:
            self._move_suspect(self._suspect, now)
        if self._suspect or not self.accepting:
            self._stop_taking_work(now)  # this may requeue the suspect, and so clear `_suspect`
        takes_work = self.accepting and not self._suspect
        if takes_work:
            self._start()
            self._send_query(now)
            self._make_room(now)
            self._check_service(now)
        if self._to_remember:
            self._actions.append(Remember(self._to_remember))
            self._to_remember = []
        # Step regularly while several runs are unfinished. Workers report endings in batches, so a quick run's ending
        # could otherwise wait until a slow run is over.
        busy = len(self._started) > 1 or self._parked or self._asked or self._sending
        self.wake = min(now.uptime + _TICK if busy else math.inf, self._delayed[0][0] if self._delayed else math.inf)
        if takes_work and self.is_subscribed:
            self.wake = min(self.wake, self._heard + QUIET, self._move_at)
        actions = self._actions
        self._actions = []
        return actions

    def _start(self) -> None:
        if ready := self._ready:
            self._ready = []
            self._started.update(ready)
            self._actions.append(Start(ready))

    def _send_query(self, now: Now) -> None:
        """Sends one query about all the messages that need one. First requeues those whose query has timed out."""
        for query, (asked, deliveries) in list(self._asked.items()):
            if now.uptime > asked + _ANSWER_WAIT and not self.alarm:
                del self._asked[query]
                self._give_back([*deliveries, *self._to_ask], now)
                self._to_ask = []
        if not self._to_ask or len(self._asked) >= _OPEN_QUERIES:
            return
        deliveries = list[Delivery]()
        tokens = set[int]()
        for delivery in self._to_ask:
            if delivery.token in tokens and delivery.envelope.ours:  # one answer must not let both twins start
                self._ask_again(delivery, _LONGEST_BACKOFF, now)
            else:
                deliveries.append(delivery)
                tokens.add(delivery.token)
        self._to_ask = []
        query = digest(self._me, self.job, next(self._numbers))
        self._asked[query] = now.uptime, deliveries
        are_all_ours = all(delivery.envelope.ours for delivery in deliveries)
        self._actions.append(Query(query, self.job, list(tokens), skips_finished=are_all_ours))

    def _make_room(self, now: Now) -> None:
        """Sets waiting messages aside, and gives back those that wait behind a slow run (rule 7)."""
        if self._parked and self._may_take_more():
            for delivery, since in list(self._parked.items()):
                if self._aside or now.uptime >= since + _ASIDE_AFTER:
                    self._set_aside(delivery)
        if self.blocked or not self.is_subscribed:
            return
        is_slow = self._review_speed(now)
        if is_slow:
            self._actions += [*self._window.close(now.uptime), "withdraw"]
        else:
            self._actions += self._window.adjust(now.uptime)

    def _may_take_more(self) -> bool:
        """Whether to take more messages in place of those that wait.

        After a crash, the head of the queue may be all redelivered messages. Taking more of them makes no answer come
        sooner, and the next crash would have them all delivered again. But an alarm holds up our queries until the
        queues have drained, so then we must get past them.
        """
        unanswered = len(self._to_ask) + sum(len(deliveries) for _, deliveries in self._asked.values())
        return self.alarm or unanswered < _MOST_UNANSWERED

    def _check_service(self, now: Now) -> None:
        """Checks that a silent queue still works, since a node cut off from its cluster looks the same (rule 9)."""
        if not self.is_subscribed:
            return
        if self.blocked and self.alarm:
            self._actions.append("reconnect")  # rule 10
        if now.uptime >= self._move_at:
            self._move_at = math.inf
            self._actions.append("move")
        if now.uptime < self._heard + QUIET:
            return
        self._heard = now.uptime
        if self.blocked or len(self._unacked) - len(self._aside) >= self._concurrency:
            return
        if self._unacked or self._to_ack or self._actions:
            self._actions += self._window.probe()
        elif self.has_other_nodes and self._window.is_open:
            self._is_counting = True
            self._actions.append("count")
        else:
            self._actions.append("resubscribe")  # which also frees any message that got lost on its way to us

    def _review_speed(self, now: Now) -> bool:
        """Every `_SLOW_AFTER`, compares the runs that have ended with those that waited, and starts a new count.

        Returns True if the prefetched messages start so slowly that an idle actor would do better with them.
        """
        waiting = len(self._started) - self._concurrency
        if waiting > 0 and now.uptime < self._review_at and self._review_waiting > 0:
            return False
        slow = waiting > 0 and self._progress < self._review_waiting / 2
        self._review_at = now.uptime + _SLOW_AFTER
        self._review_waiting = 0 if slow else waiting
        self._progress = 0
        return slow

    def _stop_taking_work(self, now: Now) -> None:
        """Stops consuming, and requeues the messages that have not started. Runs that are under way go on."""
        self._is_counting = False
        self._move_at = math.inf
        if self._window.is_open and not (self.blocked or self._started or self._sending):
            self._ack()
            self._actions.append("resubscribe")  # closing the channel gives all back, with no need to cancel
            return
        if not self.blocked:
            self._actions += self._window.close(_LONG_AGO)  # the job was not slow, so its window may grow again at once
        self._ready = []
        self._to_ask = []
        self._to_publish = []
        self._asked = {}
        self._sending = {each: since for each, since in self._sending.items() if now.uptime < since + _CONFIRM_WAIT}
        self._give_back([each for each in self._unacked.values() if not self._is_under_way(each)], now)
        if self._started:
            self._actions.append("withdraw")

    def _is_under_way(self, delivery: Delivery) -> bool:
        """Whether we keep a message when we stop taking work: it has started, awaits a confirm, or is to be moved."""
        waits_to_move = delivery is self._suspect and self.accepting and not delivery.copy
        return delivery in self._started or delivery in self._sending or waits_to_move

    def _ack(self) -> None:
        """Acks the finished messages. One ack covers all that are older than the oldest unfinished message."""
        if tags := self._to_ack:
            oldest = next(iter(self._unacked), math.inf)
            self._to_ack = []
            through = max((tag for tag in tags if tag < oldest), default=0)
            self._actions.append(Ack(through, [tag for tag in tags if tag > oldest]))

    # The steps of one message

    def _make_ready(self, delivery: Delivery, now: Now) -> None:
        self._unpark(delivery)
        self._ready.append(delivery)

    def _ask(self, delivery: Delivery, now: Now) -> None:
        self._park(delivery, now)
        self._to_ask.append(delivery)

    def _ask_again(self, delivery: Delivery, longest: float, now: Now) -> None:
        """Asks again after an exponential backoff of at most `longest`, with jitter that differs between actors."""
        delivery.extra_tries += 1
        self._park(delivery, now)
        spread = 1 + digest(self._me, delivery.tag, delivery.extra_tries) % 100 / 100
        self._after(min(longest, 0.025 * 2.0 ** min(delivery.extra_tries, 20) * spread), self._ask, delivery, now)

    def _publish(self, delivery: Delivery, now: Now) -> None:
        assert delivery.copy
        if self.alarm:  # rule 10
            self._to_publish.append(delivery)
            return
        copy = delivery.copy
        if self._may_have_been_copied(delivery):
            copy = replace(copy, twin=True)
        self._sending[delivery] = now.uptime
        self._actions.append(Publish(delivery, copy, copy.hop(now.wall)))

    def _publish_what_waited(self, now: Now) -> None:
        waited = self._to_publish
        self._to_publish = []
        for delivery in filter(self._holds, waited):
            self._publish(delivery, now)

    def _may_have_been_copied(self, delivery: Delivery) -> bool:
        """Whether an earlier holder, or an unconfirmed try of ours, may have published this copy already (rule 6)."""
        return bool(delivery.query or delivery.extra_tries)

    def _finish(self, delivery: Delivery, now: Now) -> None:
        self._to_ack.append(delivery.tag)
        self._lately_finished.append(delivery.token)
        if self._may_be_asked_about_later(delivery):
            self._to_remember.append(delivery.token)
        self._forget(delivery, now)

    def _may_be_asked_about_later(self, delivery: Delivery) -> bool:
        """Whether another actor may ask about this finished message, so that the supervisor must remember its token.

        One may ask if the message has a duplicate, was delayed or has failed. So may an earlier holder that has not yet
        noticed that its connection is lost.
        """
        envelope = delivery.envelope
        was_in_doubt = delivery.query and envelope.ours
        return bool(envelope.twin or envelope.due or delivery.copy or was_in_doubt) and not delivery.is_forwarded

    def _give_back(self, deliveries: list[Delivery], now: Now) -> None:
        if unacked := [delivery for delivery in deliveries if self._holds(delivery)]:
            for delivery in unacked:
                self._forget(delivery, now)
            self._actions.append(GiveBack([delivery.tag for delivery in unacked]))

    def _forget(self, delivery: Delivery, now: Now) -> None:
        """Drops a message that is being acked or given back, which frees its place in the window."""
        del self._unacked[delivery.tag]
        if self._parked or self._aside or delivery.key:
            self._unpark(delivery)
            self._stop_waiting_for_key(delivery, now)
            if delivery is self._suspect:
                self._suspect = None
        self._window.in_hand[delivery.consumer] -= 1

    def _stop_waiting_for_key(self, delivery: Delivery, now: Now) -> None:
        """Takes a message off its key's waiting list. If it was the first, the next one now tries the key."""
        key = delivery.key
        if key is None:
            return
        delivery.key = None
        waiting = self._by_key[key]
        was_first = waiting[0] is delivery
        waiting.remove(delivery)
        if not waiting:
            del self._by_key[key]
        elif was_first:
            self._after(0, self._make_ready, waiting[0], now)

    def _after(self, wait: float, action: Callable[[Delivery, Now], None], delivery: Delivery, now: Now) -> None:
        """Has `step` call the action after `wait` seconds, if we then still hold the message."""
        heapq.heappush(self._delayed, (now.uptime + wait, next(self._numbers), action, delivery))

    def _park(self, delivery: Delivery, now: Now) -> None:
        """Notes that a message waits for a time, an answer or a confirm. If that lasts, it is set aside."""
        if delivery not in self._aside:
            self._parked.setdefault(delivery, now.uptime)

    def _set_aside(self, delivery: Delivery) -> None:
        """Stops counting a waiting message against the prefetch window, unless too many are set aside already."""
        self._parked.pop(delivery, None)
        if delivery not in self._aside and len(self._aside) < MOST_ASIDE and self._bytes_aside < MOST_BYTES_ASIDE:
            self._aside.add(delivery)
            self._count_aside(delivery, 1)

    def _unpark(self, delivery: Delivery) -> None:
        self._parked.pop(delivery, None)
        if delivery in self._aside:
            self._aside.remove(delivery)
            self._count_aside(delivery, -1)

    def _count_aside(self, delivery: Delivery, change: int) -> None:
        self._bytes_aside += change * len(delivery.envelope.body)
        self._window.aside[delivery.consumer] += change
        self._window.in_hand[delivery.consumer] -= change

    def _holds(self, delivery: Delivery) -> bool:
        """Whether the message is still ours: not acked, not given back, and not from an earlier subscription."""
        return self._unacked.get(delivery.tag) is delivery

    # State, for the consumer to read

    @property
    def set_aside(self) -> int:
        return len(self._aside)

    @property
    def is_idle(self) -> bool:
        """Whether nothing runs, and either no message is unacked or the broker has blocked our acks."""
        return not self._started and (self.blocked or not self._unacked)
