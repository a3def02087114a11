"""The windows in which a task's message can run again. Each method gives the causes that open one."""

import math
from itertools import pairwise

from tests.proof.history_runs import began
from tests.proof.history_stored_windows import ACTOR_FROZEN, outbox_copies
from tests.proof.history_windows import (
    ACK,
    ACKS_LOST,
    ANY,
    CONNECTION_LOST,
    HEARTBEAT,
    NODE_LOST,
    RECONNECT,
    SUPERVISOR_KILLED,
    WRITTEN,
)

BROKERS_COPY = "broker's copy"
PICK_UP = 2.0  # how long a message that is free to run may wait for its turn
_KEPT_ANSWER = 3.0  # how long an actor keeps the answer about messages that it has given back
_MOST_WAITS = 10  # of one message that are looked at
_NEXT_TRY = 1.0  # how long a supervisor waits to publish a letter again, after the broker has refused it
_TELLING = 0.1  # how long a supervisor may take to tell the others that a letter is stored


class MessageWindows:
    def __init__(self, message, windows, acks):
        self._message = message
        self._windows = windows
        self._acks = acks

    def supervisor_away(self, holder, asker):
        """Why the supervisor of one run could not speak for it, when the message came to another run's actor."""
        asked = self._asked_at(asker)
        if asked is None or asker.process == holder.process or not self._can_have_come_again(holder, asker):
            return []
        causes = self._windows.supervisor_gone(holder, asker.start)
        if asker.host != holder.host:
            since = self._answer_from(asker, asked)
            causes += self._windows.supervisor_mute(holder.host, since, asker.start, given_up_by=asker.start)
        return causes

    def _answer_from(self, run, asked):
        """From when its actor's answer can date. One that gave the message back may have kept it (task rule 4)."""
        earlier = [each["t"] for each in self._message.deliveries if run.took(each) and each["t"] < asked]
        return max(earlier[-1], asked - _KEPT_ANSWER) if earlier else asked

    def overtaken(self, late, first):
        """An actor that was cut off can start a message which another has been given, and has run, meanwhile."""
        delivery = self._delivery_for(late)
        came_too_late = delivery["t"] > first.start if delivery else self._acks.subscribed_after(late, first.start)
        return [] if came_too_late else self.supervisor_away(late, first)

    def _delivery_for(self, run):
        """The latest one to its process, unless earlier runs there have used up all that it had by then."""
        deliveries = list(filter(run.took, self._message.deliveries))
        used = sum(each.start < run.start and each.took(deliveries[0]) for each in self._message.runs if deliveries)
        return deliveries[-1] if used < len(deliveries) else None

    def _asked_at(self, run):
        """When its actor was delivered a message that may have run already. None if there is no such delivery."""
        delivery = self._delivery_for(run)
        if delivery and (delivery["again"] or delivery["twin"]):
            return delivery["t"]
        if self.has_twin() and self._can_have_come_to(run):  # either can come second, and only one is marked
            return delivery["t"] if delivery else run.start - PICK_UP
        return None

    def _can_have_come_to(self, run):
        """Only the original's first delivery leaves no entry, so a run that has none can follow only runs of twins.

        Its actor must also have been there before the original came again.
        """
        if self._delivery_for(run):
            return True
        earlier = (self._delivery_for(each) for each in self._message.runs if each.start < run.start)
        came_again = next((each["t"] for each in self._message.deliveries if not each["twin"]), math.inf)
        follows_twins = all(delivery and delivery["twin"] for delivery in earlier)
        return follows_twins and not self._acks.subscribed_after(run, came_again)

    def _can_have_come_again(self, holder, asker):
        """Whether the broker can have taken the message back from a run, or have had a second one."""
        deliveries = self._deliveries_since(holder)
        if self._was_copied_by_us():
            return True
        if self._timer_resent(holder, asker.start) and self._may_be_a_second_timer(deliveries, holder, asker):
            return True
        if self._acks.was_taken(holder, asker.start) or self._acks.was_wiped(holder.start, self._asked_at(asker)):
            return False
        while_held = any(each["again"] and each["t"] <= holder.last + ACK for each in deliveries)
        return while_held or self._windows.ack_in_doubt_until(holder) is not None

    def _may_be_a_second_timer(self, deliveries, holder, asker):
        """Whether these deliveries can be of a timer's second copy, rather than of the first one coming back.

        The copy may have had its first delivery earlier, or to an actor that was frozen or did not live to see it.
        """
        came_as_new = any(not each["again"] for each in deliveries)
        came_in_pairs = any(
            (one["host"], one["pid"]) == (two["host"], two["pid"]) for one, two in pairwise(self._message.deliveries)
        )
        freezes = self._windows.spans(ACTOR_FROZEN, ANY, self._message.job).longer_than(HEARTBEAT)
        came_unseen = freezes.touching(holder.start, asker.start) or any(
            map(self._acks.came_among_unseen_timers, deliveries)
        )
        return came_as_new or came_in_pairs or came_unseen

    def _deliveries_since(self, run):
        own = self._delivery_for(run)
        return [each for each in self._message.deliveries if not own or each["t"] > own["t"]]

    def has_twin(self):
        """Whether a copy came that is marked as a twin, and a fault can have left both it and the original."""
        message, windows = self._message, self._windows
        marked = next((each["t"] for each in message.deliveries if each["twin"]), None)
        if marked is None:
            return False
        # A retry, a timer's next hop and a move to the back of the queue each publish a copy, and then ack.
        sightings = [each["t"] for each in message.deliveries[:1]] + [run.start for run in message.runs[:1]]
        since = min(sightings) if not message.sent else began(message.sent)
        was_interrupted = windows.spans(ACKS_LOST, ANY, message.job, before=ACK).touching(since, marked)
        return bool(was_interrupted or self.lost_confirms() or any(map(windows.ack_in_doubt_until, message.runs)))

    def may_be_doubled(self):
        """Whether the broker can have held it twice at any time."""
        runs = self._message.runs[:_MOST_WAITS]
        return self._was_copied_by_us() or any(self._timer_resent(run, math.inf) for run in runs)

    def _was_copied_by_us(self):
        """Whether an actor or a producer can have published it while the broker still had it."""
        return self.has_twin() or self._came_back_from_a_hop()

    def _came_back_from_a_hop(self):
        """Whether a timer was sent on to its next queue, and then came back too, since a fault had lost its ack.

        If it is due by then, it runs itself. So neither of the two is marked as a twin.
        """
        message = self._message
        for index, hop in enumerate(message.deliveries[:_MOST_WAITS]):
            has_come_as_both = {each["again"] for each in message.deliveries[index + 1 :]} == {True, False}
            troubles = self._windows.spans(ACKS_LOST, hop["host"], message.job, before=ACK)
            if hop.get("early") and has_come_as_both and troubles.touching(hop["t"], hop["t"]):
                return True
        return False

    def brokers_copies(self, first, again):
        """Why the broker held the message twice, and nobody knew it when the second came."""
        delivery = self._delivery_for(again)
        came_as_new_timer = delivery and not (delivery["again"] or delivery["twin"])
        # Every host is told of a timer that has run. Of other messages, only the latest are remembered.
        resent = self._timer_resent(first, again.start) if came_as_new_timer else []
        lost_confirms, sent = self.lost_confirms(), self._message.sent
        if lost_confirms and sent and sent.get("relayed") and not self._can_have_missed_its_twin(first, again):
            lost_confirms = []
        return lost_confirms + (resent if resent and self._can_have_missed(first, again) else [])

    def _can_have_missed_its_twin(self, first, again):
        """A twin is asked about, and is dropped if the other copy's supervisor says that it has run.

        The original is not marked. So if it comes second, its own host must have heard of the twin's run.
        """
        if again.start <= first.last + ACK:
            return True
        if not self._can_have_come_to(again):
            return False
        if self._windows.causes(SUPERVISOR_KILLED | {"restart"}, first.host, first.start, again.start):
            return True
        earlier, later = self._delivery_for(first), self._delivery_for(again)
        came_unasked = earlier and earlier["twin"] and not (later and (later["again"] or later["twin"]))
        return came_unasked and self._can_have_missed(first, again)

    def _can_have_missed(self, first, again):
        """Whether the second run's host can have been without word of the first run."""
        windows = self._windows
        if again.start <= first.last + ACK:
            return True
        hosts = first.host, again.host
        unheard = any(
            windows.causes(CONNECTION_LOST, host, first.last, first.last + ACK, after=RECONNECT) for host in hosts
        )
        forgotten = windows.causes(SUPERVISOR_KILLED | {"restart"}, again.host, first.last, again.start)
        return bool(unheard or forgotten or windows.ack_in_doubt_until(first))

    def lost_confirms(self):
        """What cut its publish off from the confirm. A producer on none of the hosts is cut off only with a node."""
        message = self._message
        if message.sent and message.sent.get("relayed"):
            return outbox_copies(message, self._windows)
        if not any(each["twin"] for each in message.deliveries):  # a second try is always marked
            return []
        first_start = message.runs[0].start if message.runs else math.inf
        sends = [message.sent] if message.sent else [send for send in message.unsure if began(send) < first_start]
        for send in sends:
            if causes := self._windows.causes(CONNECTION_LOST, send.get("host"), began(send), send["t"]):
                return causes
        return []

    def _timer_resent(self, first, by):
        """A timer queue that has lost a node sends again all that it had not written off, and marks none of it."""
        message = self._message
        earlier = [run for run in message.runs if run.start < first.start and (run.raised or run.failure)]
        if earlier:
            since = earlier[-1].last
        elif message.sent and message.sent.get("later"):
            since = began(message.sent)
        else:
            return []
        due = [each["t"] for each in message.deliveries if not each["again"] and since <= each["t"] <= first.start]
        until = min(max(due, default=first.start) + WRITTEN, by)
        return self._windows.causes(NODE_LOST - {"wipe_broker"}, ANY, since, until, after=RECONNECT, end="hit")

    def lost_letter_confirms(self):
        """The connections that were lost while its dead letter was on its way."""
        confirmed = self._message.letter_stored + _TELLING
        refusals = self._windows.spans({"refuse"}, ANY, before=ACK, after=_NEXT_TRY)
        causes = []
        for each in self._message.postings:
            if each["t"] <= confirmed:
                last_try = max([each["t"], *(end for _, end in refusals.touching(each["t"], each["t"]))])
                causes += self._windows.lost_connections(each["host"], each["t"], min(last_try + ACK, confirmed))
        return causes
