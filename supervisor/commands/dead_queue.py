"""Goes through the dead letters' queue without wearing its letters out.

AMQP cannot look at a message without taking it. One that is given back has spent a delivery, and a policy may allow it
only a few. So we publish a fresh copy at the back of the queue, and acknowledge the letter once that is confirmed. An
interruption can leave a letter there twice, but cannot lose it. When our first copy comes round, all have been seen,
and are in their old order. The copies in hand then go back with one delivery spent, which the next reading undoes.

A reader that is killed spends a delivery of each letter in hand too, and those go back to the front. So a reading takes
one letter at a time until it is past all that are worn, and only then takes batches.
"""

import contextlib
import hashlib
import queue
import signal
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec
import tenacity

from actors import App
from actors.broker.failures import BLOCKED, unanswering
from actors.broker.headers import is_the_brokers
from actors.broker.messages import MARKER, DeadLetter, Message, new_id, short_id
from actors.errors import BrokerRefused, BrokerUnavailable, PerennialError, QueueFull
from actors.formats import Unreadable
from supervisor.commands.common import connect, note, refuse_during_alarm
from supervisor.commands.spool import Spool

BATCH = 250
# A queue's length limit does not count what its reader holds. So holding more than a batch makes room for the copies.
IN_HAND = 2 * BATCH
_IN_HAND_WHEN_FULL = (5000, 65_000)  # AMQP counts prefetch in 16 bits
_WORN = 2  # deliveries spent
_READING = "perennial-reading"  # a header that says which reading published the message
_NOTE_EVERY = 2.0


@dataclass
class Held:
    """A letter in hand. It stays in the queue unless `remove` is set."""

    letter: DeadLetter
    message: Message
    tag: int
    remove: bool = False


Visit = Callable[[list[Held]], None]


class _NoRoom(Exception):
    """The queue is over its length limit, and has refused a copy."""


def go_through(app: App, visit: Visit) -> None:
    """Shows `visit` every letter, in batches, or raises. It may be shown a letter more than once."""
    connect(app)  # a broker that is down is reported at once, and not waited for
    for in_hand in (1, *_IN_HAND_WHEN_FULL):
        with contextlib.suppress(_NoRoom), contextlib.closing(_take_turn(app, in_hand)) as reading:
            return reading.go_through(visit)
    raise PerennialError(
        f"{app.topology.dead.queue} is so far over its length limit that letters cannot be put back. Raise max-length"
        " in its policy before you try again, since each try counts against any delivery-limit."
    )


def _may_pass(error: BaseException) -> bool:
    """While another process is still making the queue, RabbitMQ lets us declare it, and hangs up when we consume."""
    return isinstance(error, BrokerUnavailable) and not isinstance(error, BrokerRefused) and BLOCKED not in str(error)


@tenacity.retry(
    retry=tenacity.retry_if_exception(_may_pass),
    stop=tenacity.stop_after_delay(10),
    wait=tenacity.wait_fixed(0.25),
    reraise=True,
)
def _take_turn(app: App, in_hand: int) -> "_Reading":
    with contextlib.ExitStack() as on_failure:
        reading = on_failure.enter_context(contextlib.closing(_Reading(app)))
        reading.consume(in_hand)
        reading.wait_for_turn()
        on_failure.pop_all()
    return reading


class _Reading:
    """One time round the queue, which serves one reader at a time."""

    def __init__(self, app: App) -> None:
        self._app, self._route, self._connection = app, app.topology.dead, connect(app)
        refuse_during_alarm(self._connection, app)
        self._subscription = self._connection.subscribe(self._route)
        self._arrivals = queue.SimpleQueue[tuple[Message, int]]()
        self._has_arrived = threading.Event()
        self._copied, self._noted = Spool(), time.monotonic()
        self._start_round()

    def _start_round(self) -> None:
        self._id, self._end_is_marked, self._at_end = new_id(), False, False
        self._copied.clear()

    def close(self) -> None:
        self._subscription.hang_up()
        self._connection.fail("the connection was closed")
        self._copied.close()

    def consume(self, in_hand: int) -> None:
        def deliver(message: Message, tag: int, *_: object) -> None:
            self._arrivals.put((message, tag))
            self._has_arrived.set()

        self._has_arrived.clear()
        self._batch_size, self._consumer = min(in_hand, BATCH), self._subscription.consume(in_hand, deliver)

    def wait_for_turn(self) -> None:
        """Only a delivery shows that it is our turn, so an empty queue is sent a marker to deliver."""
        while not self._has_arrived.wait(0.05):
            self._check()
            waiting, readers = self._connection.count(self._route.queue) or (0, 0)
            is_late = self._note("waiting for another `dead` command to finish…" if readers > 1 else "waiting…")
            # Another reader may hold every letter of a full queue, in which a stray marker would push one out.
            if not waiting and (readers <= 1 or is_late) and not self._has_arrived.is_set():
                try:
                    self._publish([Message(b"", MARKER, new_id())])
                except QueueFull:
                    if not readers:  # not even we count, so it is not for want of room
                        raise BrokerUnavailable(unanswering(self._route.queue)) from None

    def go_through(self, visit: Visit) -> None:
        seen = 0
        while not self._at_end:
            if batch := self._take_batch():
                letters = [Held(_letter(message), message, tag) for message, tag in batch if message.type != MARKER]
                with _uninterrupted():
                    keeps_turn = self._deal_with(letters, batch, visit)
                seen += len(letters)
                if not keeps_turn:
                    self._start_round()
                    self.wait_for_turn()
                    continue
            if not self._end_is_marked:  # no letter has been kept so far, so there is no copy to come round
                with contextlib.suppress(QueueFull):  # there will be room once more have been removed
                    self._publish([Message(b"", MARKER, new_id(), headers={_READING: self._id})])
                    self._end_is_marked = True
            self._note(f"{seen:,} read so far…")

    def _take_batch(self) -> list[tuple[Message, int]]:
        batch: list[tuple[Message, int]] = []
        with contextlib.suppress(queue.Empty):
            while len(batch) < self._batch_size and not self._at_end:
                message, tag = self._arrivals.get(timeout=0.02)
                self._at_end = (message.headers or {}).get(_READING) == self._id
                if message.type == MARKER or not self._at_end:
                    batch.append((message, tag))
        self._check()
        return batch

    def _deal_with(self, letters: list[Held], batch: list[tuple[Message, int]], visit: Visit) -> bool:
        """Gives whether it is still our turn."""
        last, last_tag = batch[-1]
        try:
            visit(letters)
        except PerennialError:
            with contextlib.suppress(_NoRoom, BrokerUnavailable):  # the first error is the one to tell
                self._copy_those_that_stay(letters)
                self._acknowledge(through=last_tag)
            raise
        self._copy_those_that_stay(letters)
        is_past_the_worn = self._batch_size == 1 and last.earlier_deliveries < _WORN and not self._at_end
        keeps_turn = self._take_more_in_hand() if is_past_the_worn else True
        # One for all, since the broker holds many back while its queue is busy, and forgets them if we go.
        self._acknowledge(through=last_tag)
        return keeps_turn

    def _take_more_in_hand(self) -> bool:
        """That takes a new consumer. Gives whether it is next in line, which it is if the queue has only our two."""
        first = self._consumer
        self.consume(IN_HAND)
        self._subscription.sync()  # the broker says yes to a consumer before it has told the queue
        _, readers = self._connection.count(self._route.queue) or (0, 0)
        self._subscription.cancel(first)
        return readers == 2

    def _copy_those_that_stay(self, letters: list[Held]) -> None:
        staying = [held for held in letters if not held.remove and not self._is_twin(held)]
        try:
            self._publish([self._copy(held.message) for held in staying])
        except BrokerUnavailable as error:
            done = [*staying[: error.confirmed], *(held for held in letters if held.remove)]
            self._acknowledge(*(held.tag for held in done))
            if isinstance(error, QueueFull):
                raise _NoRoom from None
            raise
        self._end_is_marked |= bool(staying)

    def _acknowledge(self, *tags: int, through: int = 0) -> None:
        self._subscription.ack(*tags, through=through)
        self._check()
        self._subscription.sync()

    def _is_twin(self, held: Held) -> bool:
        """Whether this reading has already kept the very same letter, as an interrupted one may have left it twice."""
        if not held.letter.job:  # not ours, so equal bytes prove nothing
            return False
        description = str((held.message.headers or {})["letter"]).encode()
        return not self._copied.add(hashlib.blake2b(description + held.message.body, digest_size=16).hexdigest())

    def _copy(self, message: Message) -> Message:
        headers = {name: value for name, value in (message.headers or {}).items() if not is_the_brokers(name)}
        for name in ("CC", "BCC"):  # the broker would send the copy to these queues too
            headers.pop(name, None)
        return msgspec.structs.replace(message, headers=headers | {_READING: self._id})

    def _publish(self, messages: list[Message]) -> None:
        self._check()
        self._app.destination.send([(self._route, message) for message in messages])

    def _check(self) -> None:
        if self._connection.blocked or self._connection.problem:
            raise BrokerUnavailable(f"{self._connection.problem or BLOCKED}. No letter was lost")

    def _note(self, text: str) -> bool:
        """Says it if we have been silent for a while, and gives whether it did."""
        if is_due := time.monotonic() > self._noted + _NOTE_EVERY:
            self._noted = time.monotonic()
            note(text)
        return is_due


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Puts off Ctrl-C, which between the send and the acknowledgement would leave a letter to be replayed twice."""
    caught: list[int] = []
    before = {number: signal.signal(number, lambda *_: caught.append(1)) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if caught:
        raise KeyboardInterrupt


def _letter(message: Message) -> DeadLetter:
    try:
        return DeadLetter.unpack(message)
    except Unreadable as error:
        never = datetime.fromtimestamp(0, UTC)
        id, text = short_id(message.id, message.body), f"not a dead letter of this release: {error}"
        return DeadLetter(
            id=id,
            job="",
            kind="task",
            message_id=id,
            error=text,
            attempts=0,
            sent=never,
            died=never,
            host="",
            body=message.body,
        )
