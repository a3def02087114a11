"""Reads the whole dead letters' queue, and leaves the letters in it.

AMQP cannot look at a message without taking it. Requeuing it raises its delivery count, and a policy's delivery-limit
may then drop it. So we publish a fresh copy at the back of the queue, and acknowledge the letter once that is
confirmed. An interruption can leave a letter there twice, but cannot lose it.

One such pass is a round. When the round's first copy is delivered to us, we have seen all letters, and they are in
their old order. The copies that we hold by then are requeued with a delivery count of one, which the next round resets.

If a reader is killed, the letters that it held return to the front, with a higher count. So we first take one letter at
a time, until we are past all whose count is high. Only then do we take batches.
"""

import contextlib
import functools
import hashlib
import queue
import signal
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import msgspec
import tenacity

from actors.broker import trials
from actors.broker.connector import Connector
from actors.broker.failures import BLOCKED
from actors.broker.publisher import Publisher
from actors.definitions import AppDefinition
from actors.errors import BrokerRefused, BrokerUnavailable, PerennialError, QueueFull
from actors.messages.envelope import MARKER, DeadLetter, Message, new_id
from actors.messages.headers import is_the_brokers
from actors.protocol.letters import letter_in
from supervisor.admin.broker import Alarm, connect_to, connection_name, queue_length, refuse_during_alarm
from supervisor.admin.letters.spool import Spool

BATCH = 250
# The prefetch. A queue's length limit does not count unacknowledged messages, so holding more than one batch makes room
# for the copies that we publish.
IN_HAND = 2 * BATCH
_IN_HAND_WHEN_FULL = (5000, 65_000)  # larger prefetches to try if the queue is full. AMQP allows at most 65,535
_HIGH_DELIVERY_COUNT = 2
_ROUND = "perennial-round"  # a header with the id of the round that published the message
_NOTE_EVERY = 2.0


@dataclass
class Held:
    """A delivered message that we have not acknowledged yet. Its letter stays in the queue unless `remove` is set."""

    message: Message
    tag: int
    remove: bool = False

    @functools.cached_property
    def letter(self) -> DeadLetter:
        return letter_in(self.message)

    @property
    def is_marker(self) -> bool:
        return self.message.type == MARKER

    @property
    def round(self) -> object:
        return (self.message.headers or {}).get(_ROUND)


Visit = Callable[[list[Held]], None]


class _NoRoom(Exception):
    """The queue is over its length limit, and has refused a copy."""


def go_through(app: AppDefinition, visit: Visit, on_progress: Callable[[str], None] = lambda _: None) -> None:
    """Calls `visit` with every letter in the queue, in batches, or raises. A letter may be passed more than once."""
    # A reading ends by cutting its connection, so it must not use the one that the process's sends share.
    with contextlib.closing(Connector(app.settings)) as connector:
        connector.name = connection_name()
        connector.connection()  # a broker that is down is reported at once, and not waited for
        for in_hand in (1, *_IN_HAND_WHEN_FULL):
            with (
                contextlib.suppress(_NoRoom),
                contextlib.closing(_start_reading(app, connector, in_hand, on_progress)) as reading,
            ):
                if in_hand == 1:
                    reading.read_singly(visit)
                return reading.read_batches(visit)
    raise PerennialError(
        f"{app.topology.dead.queue} is so far over its length limit that letters cannot be put back. Raise max-length"
        " in its policy before you try again, since each try counts against any delivery-limit."
    )


def purge(app: AppDefinition) -> int | None:
    """Removes all letters without publishing, and gives how many. Gives None if another reader may be holding some."""
    with connect_to(*app.settings.addresses()) as connection:
        if (found := connection.count(app.topology.dead.queue)) is None:
            return 0
        return None if found[1] else trials.purge(connection, app.topology.dead.queue)


def _is_temporary(error: BaseException) -> bool:
    """Whether it is worth trying again to read the queue after this error.

    For example, while another process is still creating the queue, RabbitMQ accepts our declaration, but closes the
    connection when we consume.
    """
    return isinstance(error, BrokerUnavailable) and not isinstance(error, BrokerRefused | Alarm)


@tenacity.retry(
    retry=tenacity.retry_if_exception(_is_temporary),
    stop=tenacity.stop_after_delay(10),
    wait=tenacity.wait_fixed(0.25),
    reraise=True,
)
def _start_reading(
    app: AppDefinition, connector: Connector, in_hand: int, on_progress: Callable[[str], None]
) -> "_Reading":
    with contextlib.ExitStack() as on_failure:
        reading = on_failure.enter_context(contextlib.closing(_Reading(app, connector, on_progress)))
        reading.begin(in_hand)
        on_failure.pop_all()
    return reading


class _Reading:
    """One command's reading of the dead letters' queue, which has only one active consumer at a time."""

    def __init__(self, app: AppDefinition, connector: Connector, on_progress: Callable[[str], None]) -> None:
        self._publisher = Publisher(connector)
        self._on_progress = on_progress
        self._route = app.topology.dead
        self._connection = connector.connection()
        refuse_during_alarm(self._connection, app)
        self._subscription = self._connection.subscribe(self._route)
        self._arrivals = queue.SimpleQueue[Held]()
        self._copied = Spool()  # digests of the letters that this round has copied
        self._noted = time.monotonic()
        self._round = self._opening_round = new_id()  # the opening round is the one that takes letters singly
        self._end_is_marked = False  # whether we have published a message in this round. Its return ends the round
        self._at_end = False
        self._put_off: list[Held] = []

    def close(self) -> None:
        self._subscription.cut_connection()
        self._connection.fail("the connection was closed")
        self._copied.close()

    def begin(self, in_hand: int) -> None:
        is_unused = self._connection.count(self._route.queue) in (None, (0, 0))
        self._consume(in_hand)
        self._wait_until_active(is_empty=is_unused)

    def _consume(self, in_hand: int) -> None:
        put = self._arrivals.put
        self._consumer = self._subscription.consume(in_hand, lambda message, tag, *_: put(Held(message, tag)))

    def _wait_until_active(self, *, is_empty: bool = False) -> None:
        """Waits until we are the queue's active consumer.

        Only a delivery shows that we are, so we publish a marker message if the queue is empty. But the queue also
        looks empty while another reader holds all its letters, and at its length limit a marker could push a letter
        out. So unless the caller knows that the queue `is_empty`, we first give that reader time to finish.
        """
        if is_empty:
            self._publish_marker()
        while self._arrivals.empty():
            time.sleep(0.002)
            self._check()
            if self._is_note_due:
                self._note("waiting for another `dead` command to finish…")
                if not self._waiting():
                    self._publish_marker()

    def _waiting(self) -> int:
        return queue_length(self._connection, self._route.queue)

    def _publish_marker(self) -> None:
        self._subscription.sync()  # it raises if the queue does not answer
        with contextlib.suppress(QueueFull):  # a full queue has other messages to deliver
            self._publish([Message(b"", MARKER, new_id())])

    def read_singly(self, visit: Visit) -> None:
        """Takes one letter at a time while their delivery counts are high, and then subscribes again for batches.

        Another reader may become the active consumer in between.
        """
        while True:
            held = self._arrivals.get()
            self._copied.clear()  # our own copy may be delivered here, and must not be dropped as a duplicate
            with self._dealing_with([held], visit):
                if held.message.earlier_deliveries < _HIGH_DELIVERY_COUNT:
                    first = self._consumer
                    self._consume(IN_HAND)
                    self._subscription.cancel(first)
                    # Finish the cancel before the ack, or the old consumer gets the next letter.
                    self._subscription.sync()
                    break
            self._wait_until_active()
        self._round = new_id()
        self._end_is_marked = False
        self._copied.clear()
        self._wait_until_active(
            is_empty=(held.is_marker or held.remove) and not self._waiting() and self._arrivals.empty()
        )

    def read_batches(self, visit: Visit) -> None:
        seen = 0
        while not self._at_end:
            if batch := self._take_batch():
                with self._dealing_with(batch, visit):
                    seen += len(batch)
            if not self._end_is_marked:  # no copy has been published whose return would end the round, so send a marker
                with contextlib.suppress(QueueFull):  # there will be room once more have been removed
                    self._publish([Message(b"", MARKER, new_id(), headers={_ROUND: self._round})])
                    self._end_is_marked = True
            if self._is_note_due:
                self._note(f"{seen:,} read so far…")

    def _take_batch(self) -> list[Held]:
        """Collects the next batch of deliveries, and notes whether the round has ended.

        `read_singly` has copied the oldest letter to the back of the queue. If that copy is the last letter to arrive,
        we leave it unacknowledged (`_put_off`), so that the broker returns it to the front.
        """
        batch: list[Held] = []
        with contextlib.suppress(queue.Empty):
            while len(batch) < BATCH and not self._at_end:
                held = self._arrivals.get(timeout=0.02)
                self._at_end = held.round == self._round
                if self._at_end and not held.is_marker:
                    batch += [each for each in self._put_off if not self._note_copy(each)]
                elif held.round == self._opening_round != self._round:
                    batch += self._put_off
                    self._put_off = [held]
                else:
                    batch += [*self._put_off, held]
                    self._put_off = []
        self._check()
        return batch

    @contextlib.contextmanager
    def _dealing_with(self, batch: list[Held], visit: Visit) -> Iterator[None]:
        """Calls `visit`, and republishes the letters that stay. The batch is acknowledged when the block ends."""
        letters = [held for held in batch if not held.is_marker]
        with _uninterrupted():
            try:
                visit(letters)
            except PerennialError:
                with contextlib.suppress(_NoRoom, BrokerUnavailable):  # report the error from `visit`, and not these
                    self._copy_those_that_stay(letters)
                    self._acknowledge(through=batch[-1].tag)
                raise
            self._copy_those_that_stay(letters)
            yield
            # Acknowledge the whole batch at once. While the queue is busy, the broker delays single acks, and loses
            # them if we exit first.
            self._acknowledge(through=batch[-1].tag)

    def _copy_those_that_stay(self, letters: list[Held]) -> None:
        staying = [held for held in letters if not held.remove and self._note_copy(held)]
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

    def _note_copy(self, held: Held) -> bool:
        """Notes that this round keeps the letter. Returns False if it has kept the very same letter already.

        An interrupted round can leave a letter in the queue twice.
        """
        if not held.letter.job:  # another program's message: two equal ones need not be duplicates
            return True
        description = str((held.message.headers or {})["letter"]).encode()
        return self._copied.add(hashlib.blake2b(description + held.message.body, digest_size=16).hexdigest())

    def _copy(self, message: Message) -> Message:
        headers = {name: value for name, value in (message.headers or {}).items() if not is_the_brokers(name)}
        for name in ("CC", "BCC"):  # the broker would send the copy to these queues too
            headers.pop(name, None)
        return msgspec.structs.replace(message, headers=headers | {_ROUND: self._round})

    def _publish(self, messages: list[Message]) -> None:
        self._check()
        self._publisher.send([(self._route, message) for message in messages])

    def _check(self) -> None:
        if self._connection.blocked or self._connection.problem:
            raise BrokerUnavailable(f"{self._connection.problem or BLOCKED}. No letter was lost")

    @property
    def _is_note_due(self) -> bool:
        return time.monotonic() > self._noted + _NOTE_EVERY

    def _note(self, text: str) -> None:
        self._noted = time.monotonic()
        self._on_progress(text)


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Delays Ctrl-C and SIGTERM until the block ends.

    An interruption between a replay's send and its ack would leave the letter in the queue, to be replayed again.
    """
    if threading.current_thread() is not threading.main_thread():  # signals interrupt only the main thread
        yield
        return
    caught: list[int] = []
    before = {number: signal.signal(number, lambda *_: caught.append(1)) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if caught:
        raise KeyboardInterrupt
