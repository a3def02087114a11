"""When to consume a queue whose order must be kept. Of all the hosts' actors, only one may do so at a time.

A quorum queue ignores a consumer's `exclusive` flag, and `x-single-active-consumer` cannot be added to a queue that
exists. So each actor counts the queue's consumers, and subscribes only if there are none. By then, the broker has
requeued the last consumer's unacked messages at the head of the queue. A lock keeps two actors from subscribing at
once.

When a queue is slow or has no leader, the broker answers that it has no messages and no consumers. So "no consumers" is
believed only in an answer that shows messages.
"""

import math
from typing import Literal

COUNT_EVERY = 1.0
Request = Literal["count", "lock", "consume", "unlock", "resubscribe"]


def is_unattended(messages: int, consumers: int) -> bool:
    """Whether the queue surely has no consumer. An answer of no messages and no consumers may be false."""
    return messages > 0 and consumers == 0


class SoleConsumer:
    """Decides when a subscription counts, locks and consumes its queue. Make its requests in the order given."""

    def __init__(self, first_count: float) -> None:
        self.state: Literal["standing by", "locking", "consuming"] = "standing by"
        self.wake = first_count
        self.has_counted = False

    def step(self, now: float) -> list[Request]:
        if now < self.wake:
            return []
        self.wake = math.inf
        return ["count"]

    def counted(self, messages: int, consumers: int, now: float) -> list[Request]:
        """Takes the broker's count of the queue, and returns the next requests."""
        self.has_counted = True
        is_free = is_unattended(messages, consumers)
        if self.state == "standing by" and is_free:
            self.state = "locking"
            return ["lock", "count"]  # count again: another actor may have subscribed before we had the lock
        self.wake = now + COUNT_EVERY
        if self.state == "locking":
            self.state = "consuming" if is_free else "standing by"
            return ["consume", "unlock"] if is_free else ["unlock"]
        # Start over if the queue no longer counts us as a consumer, or if it has a second one. That can be a consumer
        # that the cluster had taken for dead.
        if self.state == "consuming" and (is_free or consumers > 1):
            return ["resubscribe"]
        return []
