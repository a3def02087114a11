"""The thread that talks to the store for an actor's tracked tasks: it claims rows, writes them, and renews a lease."""

import math
import threading
import time
from collections import defaultdict

from actors.broker.subscription import Subscription
from actors.errors import StoreUnavailable
from actors.process.consumer import Actor
from actors.process.linux import uptime
from actors.store import keys
from actors.store.claims import Claims
from actors.tracked import holders, intake
from actors.tracked.claimer import Claimer
from actors.tracked.consumer import CANCEL_GRACE, Held, TrackedConsumer
from actors.tracked.rows import write

_REVIEW_EVERY = 0.4  # how often progress is written, and cancelled runs are looked for
_BETWEEN_CLAIMS = 0.005  # when rows fall due one after another, this gathers them into batches


class RunKeeper:
    def __init__(self, actor: Actor, claims: Claims) -> None:
        self.claims, self._actor, self._db = claims, actor, claims.store.db
        self._claimers: dict[TrackedConsumer, Claimer] = {}
        self._nudged = threading.Event()
        self._renewed = self._reviewed = -math.inf
        self._in_doubt = False  # a claim may have been made whose answer was lost
        self._has_lost_answers = False  # if so, such a claim may still reach the store, however late

    def add(self, consumer: TrackedConsumer) -> None:
        self._claimers[consumer] = Claimer(self._db, consumer.job, self._actor.assignment.id)

    def nudge(self) -> None:
        self._nudged.set()

    def show_all(self) -> None:
        for consumer in self._claimers:
            self._actor.dispatcher.post(consumer)

    def run(self) -> None:
        while True:
            self._nudged.clear()
            try:
                wake = self._work()
            except StoreUnavailable:
                self.claims.note_failure()
                self._in_doubt = self._has_lost_answers = True
                time.sleep(0.5)
            else:
                self._nudged.wait(None if wake == math.inf else wake - uptime())

    def _work(self) -> float:
        """Gives the uptime by which to call it again."""
        if self._holds_rows:
            self._renew()
        wake = math.inf
        for consumer, claimer in self._claimers.items():
            self._write(consumer, claimer)
            self._store_arrivals(consumer)
            if consumer.room and not self.claims.problem:
                if uptime() >= consumer.look_at:
                    self._claim(consumer, claimer)
                wake = min(wake, consumer.look_at if consumer.room else math.inf)
            self._pass_on_wake_ups(claimer)
        if (self._holds_rows or self._in_doubt) and uptime() >= self._reviewed + _REVIEW_EVERY:
            for consumer, claimer in self._claimers.items():
                self._review(consumer, claimer)
                self._pass_on_wake_ups(claimer)
            self._reviewed, self._in_doubt = uptime(), False
        if not self._holds_rows:
            self._actor.lease_timer.set(self, None)
        return min(wake, self._reviewed + _REVIEW_EVERY) if self._holds_rows or self._in_doubt else wake

    @property
    def _holds_rows(self) -> bool:
        return any(consumer.in_hand or claimer.put_off for consumer, claimer in self._claimers.items())

    def _renew(self) -> None:
        self.claims.note_use()
        if (asked := uptime()) >= self._renewed + keys.RENEWAL:
            holders.renew(self._db, self._actor.app.name, self._actor.assignment.id, keys.LEASE)
            self._renewed = asked
            self._in_doubt |= self._has_lost_answers  # the lease covers a late claim's rows too, so look for them
            if self._holds_rows:
                self._actor.lease_timer.set(self, asked + keys.LEASE)

    def _write(self, consumer: TrackedConsumer, claimer: Claimer) -> None:
        if not (batch := list(consumer.to_write.copy())):
            return
        changes = [held.change for held in batch if held.change]
        lanes = {key for key in (*(held.row.key for held in batch), *(each.key for each in changes)) if key is not None}
        claimer.write([held.row.id for held in batch if not held.change], changes, lanes)
        for held in batch:
            consumer.to_write.popleft()
            del consumer.in_hand[held.row.id]
            if held.written:
                held.written.set()
        if any(change.state == "waiting" for change in changes):
            consumer.look_at = 0
        if consumer.leaving or not consumer.in_hand:
            self._set_progress(consumer, "")
            self._actor.dispatcher.post(consumer)

    def _store_arrivals(self, consumer: TrackedConsumer) -> None:
        if not (batch := list(consumer.intake.arrived.copy())):
            return
        self.claims.note_use()
        messages, actor = [message for _, message, _ in batch], self._actor
        intake.store(self._db, actor.app.name, consumer.name, messages, consumer.host, time.time())
        tags = defaultdict[Subscription, int](int)
        for subscription, _, tag in batch:
            tags[subscription] = tag
        for subscription, tag in tags.items():
            subscription.ack(through=tag)
        for _ in batch:
            consumer.intake.arrived.popleft()
        consumer.look_at = 0

    def _claim(self, consumer: TrackedConsumer, claimer: Claimer) -> None:
        consumer.is_claiming = True
        room, free_workers, consumer.room, consumer.look_at = consumer.room, consumer.free_workers, 0, math.inf
        rows = list[Held]()
        try:
            self._renew()
            asked = uptime()
            found = claimer.claim(room, free_workers)
            if found.rows or claimer.put_off:
                self._actor.lease_timer.set(self, self._renewed + keys.LEASE)
            rows = [Held(row, start - found.now) for row, start in found.rows]
            consumer.in_hand.update((held.row.id, held) for held in rows)
            consumer.clock_offset = found.now - asked
            pause = found.next_due - found.now
            # A wake-up may have come meanwhile.
            consumer.look_at = min(
                consumer.look_at, uptime() + (0 if len(rows) == room else max(pause, _BETWEEN_CLAIMS))
            )
            if found.dropped_slots:
                self._actor.reporter.count(consumer.name, "dropped", found.dropped_slots)
        except StoreUnavailable:
            consumer.look_at = 0
            raise
        finally:
            consumer.tell(consumer.claimed, rows)

    def _pass_on_wake_ups(self, claimer: Claimer) -> None:
        if claimer.to_wake:
            jobs, claimer.to_wake = claimer.to_wake, set()
            for consumer in self._claimers:
                if consumer.name in jobs:
                    consumer.wake_up()
            if others := sorted(jobs.difference(consumer.name for consumer in self._claimers)):
                self._actor.supervisor.wake(others)

    def _review(self, consumer: TrackedConsumer, claimer: Claimer) -> None:
        if not (consumer.in_hand or claimer.put_off or self._in_doubt):
            return
        for id in claimer.review(consumer.in_hand):
            held = consumer.in_hand[id]
            held.cancelled_at = min(held.cancelled_at, uptime())
            if held.attempt:
                held.attempt.run._cancelled = True
            if uptime() >= held.cancelled_at + CANCEL_GRACE:
                self._actor.supervisor.stop_run(held.row.token)
        progress = {held: held.attempt.run._progress for held in consumer.in_hand.values() if held.attempt}
        if news := {held: each for held, each in progress.items() if each is not held.progress}:
            claimer.show_progress({held.row.id: write(each) for held, each in news.items()})
            for held, each in news.items():
                held.progress = each
        self._set_progress(consumer, str(next(filter(None, progress.values()), "")))

    def _set_progress(self, consumer: TrackedConsumer, text: str) -> None:
        if text != consumer.progress:
            consumer.progress = text
            self._actor.dispatcher.post(consumer)
