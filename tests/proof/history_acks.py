"""Works out which acks the broker is known to have had. AMQP does not confirm an ack, but it keeps acks in order.

So if a thread went on to run another message of the same subscription, and that one never came again, then the broker
had both acks.
"""

import math
from bisect import bisect_right
from collections import defaultdict

from tests.proof.history_runs import began

_MOST_WITNESSES = 5
_ONE_BATCH = 0.1  # seconds within which an actor gets the messages that the broker sends it together


class Acks:
    def __init__(self, job, messages, by_kind):
        self._messages = {message.id: message for message in messages}
        self._wipes = [fault for fault in by_kind["fault"] if fault["kind"] == "wipe_broker"]
        self._subscriptions = defaultdict(list)
        for entry in by_kind["subscribed"]:
            if entry["job"] == job:
                self._subscriptions[entry["host"], entry["pid"]].append(entry["t"])
        self._threads = defaultdict(list)
        for run in sorted((run for message in messages for run in message.runs), key=lambda run: run.start):
            self._threads[run.process, run.thread].append(run)
        self._sends = sorted(
            (began(message.sent), message.runs[0].start) for message in messages if message.sent and message.runs
        )
        firsts = [each.deliveries[0] for each in messages if each.deliveries and each.sent and each.sent.get("later")]
        self._unseen_timers = defaultdict(list)
        for delivery in firsts:
            if delivery["again"]:
                self._unseen_timers[delivery["host"], delivery["pid"]].append(delivery)

    def came_among_unseen_timers(self, delivery):
        """Whether it came together with other timers whose first deliveries never reached an actor.

        A timer's second copy can have been lost on the way with them. It then looks like the first copy coming back.
        """
        return any(
            other["id"] != delivery["id"] and abs(other["t"] - delivery["t"]) < _ONE_BATCH
            for other in self._unseen_timers[delivery["host"], delivery["pid"]]
        )

    def subscribed_after(self, run, time):
        """Whether its actor first subscribed after this time, and so cannot have had a message by then."""
        return min(self._subscriptions[run.host, run.pid], default=-math.inf) > time

    def was_taken(self, run, came_again):
        """Whether the broker had the ack of this run, though its message came again at the given time."""
        subscriptions = self._subscriptions[run.host, run.pid]
        index = bisect_right(subscriptions, run.start)
        if not (run.ended and index) or self._may_hide_a_return(run.last, came_again):
            return False
        next_subscription = subscriptions[index] if index < len(subscriptions) else math.inf
        thread = self._threads[run.process, run.thread]
        following = bisect_right(thread, run.start, key=lambda each: each.start)
        return any(
            later.ended and later.last < next_subscription and not self._came_again(later)
            for later in thread[following : following + _MOST_WITNESSES]
        )

    def _came_again(self, run):
        """A delivery to another actor may have come before the run began, if its own actor was cut off."""
        deliveries = self._messages[run.id].deliveries
        own = [each["t"] for each in deliveries if run.took(each)]
        since = own[-1] if own else -math.inf
        return any(each["again"] and each["t"] > since for each in deliveries)

    def was_wiped(self, since, until):
        return any(since < wipe["t"] and wipe["ended"] < until for wipe in self._wipes)

    def drained_by(self, time):
        """When the queue had delivered all that waited in it at a time: by the first run of a later send."""
        later_send = bisect_right(self._sends, (time,))
        return self._sends[later_send][1] if later_send < len(self._sends) else math.inf

    def _may_hide_a_return(self, since, came_again):
        """Whether the broker was wiped before it had delivered all that it held when a message came again."""
        return any(since <= wipe["ended"] and wipe["t"] <= self.drained_by(came_again) for wipe in self._wipes)
