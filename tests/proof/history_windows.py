"""The windows in which the manual lets a task repeat. A kind of fault that is not named here excuses nothing."""

import math
from collections import defaultdict

from tests.proof.history_runs import began
from tests.proof.history_spans import Spans

SUPERVISOR_AWAY = "supervisor away"
DIED_ON_RETURN = "died on return"
BROKERS_COPY = "broker's copy"

ANSWER = 5.0  # how long a message that was delivered again waits for word of its first run
ACK = 1.0  # how long after a run its message may still be unacknowledged
WRITTEN = 5.0  # how long a busy broker may take to write an ack to its disk
HOPS = 3  # that a timer of a few seconds takes
RECONNECT = 2.0  # how long after a fault is undone a connection may still be down
PICK_UP = 2.0  # how long a message that is free to run may wait for its turn
LAST_WORDS = 0.05  # how long a process may go on after a handler's last line without having noted the return
GIL_WAIT = 0.5  # the same, while its other threads keep the GIL busy

SUPERVISOR_KILLED = {"kill_supervisor", "erase_host"}
_NODE_LOST = {"kill_broker", "wipe_broker", "partition"}
_LINKS_DOWN = {"cut_links", "silence_links", "silence_one_way"}
_SUPERVISOR_MUTE = SUPERVISOR_KILLED | _NODE_LOST | _LINKS_DOWN | {"freeze_supervisor", "freeze_host"}
CONNECTION_LOST = _SUPERVISOR_MUTE | {"reset_links"}
ACTOR_HIT = SUPERVISOR_KILLED | {"kill_actor", "freeze_actor", "freeze_host", "kill_template", "crash_loop"}
ACTOR_STOPPED = {"restart", "reload"}
_ACKS_LOST = CONNECTION_LOST | ACTOR_HIT | {"alarm", "restart", "drop_actor", "silence_actor", "hold_gil"}
ANY = object()  # in place of a host


class Windows:
    def __init__(self, faults, runs):
        self._faults, self._cache = faults, {}
        self._last_word, self._last_in_thread, self._cut_short = {}, {}, defaultdict(list)
        for run in runs:
            self._last_word[run.process] = max(run.last, self._last_word.get(run.process, run.last))
            self._last_in_thread[run.process, run.thread] = run
            if run.cut_short:
                self._cut_short[run.process].append(run)

    def spans(self, kinds, host, job=None, *, before=0.0, after=0.0, end="ended"):
        """When faults of these kinds were on a host. One with no target or no job is on them all."""
        key = frozenset(kinds), host, job, before, after, end
        if key not in self._cache:
            self._cache[key] = Spans(
                (fault["t"] - before, fault[end] + after)
                for fault in self._faults
                if fault["kind"] in kinds
                and (host is ANY or fault["target"] in (None, host))
                and fault["job"] in (None, job)
            )
        return self._cache[key]

    def supervisor_away(self, first, again, message):
        """Whether the first run's supervisor could not say what had become of it, when the message came again.

        No entry says when a message was delivered. So either the message can have been unacknowledged while the
        supervisor was away, or the second run began in that time.
        """
        # After a lost ack, or with a twin, the message is in the broker until it comes again, which can take long.
        unacknowledged_until = (
            math.inf if self.ack_in_doubt_until(first) or self.may_have_twin(message) else first.last + ACK
        )
        for start, end in self.spans({"restart"}, first.host).touching(first.start, again.start):
            unheard = self.spans(CONNECTION_LOST, ANY, after=RECONNECT).touching(start, end)
            if unheard and start <= unacknowledged_until:
                return True
        for start, end in self.spans(SUPERVISOR_KILLED, first.host).touching(first.start, again.start):
            if start <= unacknowledged_until or again.start <= end + ANSWER + PICK_UP:
                return True
        for start, end in self.spans(_SUPERVISOR_MUTE, first.host, after=RECONNECT).touching(first.start, again.start):
            # The wait for an answer may have begun just before the fault.
            unanswered = end - start >= ANSWER and again.start >= start + ANSWER - ACK
            if unanswered and (start <= first.last + ACK or again.start <= end + PICK_UP):
                return True
        return False

    def died_on_return(self, run):
        """Whether its process died so soon after the handler's last line that nobody could note how the run ended."""
        if self._last_in_thread[run.process, run.thread] is not run:
            return False
        if (last_word := self._last_word[run.process]) > run.last + GIL_WAIT:
            return False
        # A process that has nothing to do is silent too, so there must be a sign that it died.
        faults = self.spans(ACTOR_HIT, run.host, run.job).touching(run.last, last_word + LAST_WORDS)
        return bool(faults or self._cut_short.get(run.process))

    def brokers_copies(self, message):
        """How many copies of a message can have come of a lost confirm, or of a node's loss while it was a timer."""
        sent, runs = message.sent, message.runs
        if sent and sent.get("relayed"):  # no producer published it: see `outbox_copies`
            losses = []
        elif sent:
            losses = set(self._lost_during(sent))
        else:
            first = runs[0].start if runs else math.inf
            losses = next(filter(None, (self._lost_during(send) for send in message.unsure if began(send) < first)), [])
        # A timer queue that has lost a node sends again all that it has not written off, once for each hop.
        since = min((start for start, _ in timer_waits(message)), default=math.inf)
        node_losses = (
            self.spans(_NODE_LOST, ANY, before=ACK, after=RECONNECT).touching(since, runs[-1].start) if runs else []
        )
        return len(losses) + HOPS * len(node_losses)

    def _lost_during(self, send):
        """A producer that is on none of the hosts loses its connection only with a node."""
        return self.spans(CONNECTION_LOST, send.get("host")).touching(began(send), send["t"])

    def lost_letter_confirms(self, message):
        """How many connections were lost while its dead letter can have been on its way."""
        if not message.runs:
            return 0
        last = message.runs[-1]
        # If the actor dies, the letter is made by whichever host is handed the message next.
        died = not last.raised or (
            self._cut_short.get(last.process) and self._last_word[last.process] <= last.last + ACK
        )
        host, within = (ANY, ANSWER + PICK_UP) if died else (last.host, ACK)
        return len(self.spans(CONNECTION_LOST, host).touching(last.last, last.last + within))

    def was_hit(self, run):
        """Whether a kill, a freeze or a stop from outside can have ended this very run."""
        hits = self.spans(ACTOR_HIT, run.host, run.job).touching(run.start, run.last + ACK * run.cut_short)
        # A stop kills at the end of its grace period, which is some time after the order.
        stops = self.spans(ACTOR_STOPPED, run.host, end="until").touching(run.last, run.last)
        return bool(hits or (stops and run.cut_short and run.failure == "hang"))

    def was_bystander(self, run):
        """Whether it was still under way when another run crashed its process, or had it killed by hanging first."""
        return run.cut_short and any(
            other.failure == "crash" or (other.failure == "hang" and other.start < run.start)
            for other in self._cut_short[run.process]
            if other is not run
        )

    def ack_in_doubt_until(self, run):
        """If the acknowledgement of a run can have been lost, the time by which the broker has the message back."""
        doubts = self.spans(_ACKS_LOST, run.host, run.job, before=ACK, after=RECONNECT).touching(run.last, run.last)
        doubts = doubts or self.spans(_NODE_LOST, ANY, before=WRITTEN, after=RECONNECT).touching(run.last, run.last)
        if doubts:
            return doubts[-1][1]
        died = self._cut_short.get(run.process) and self._last_word[run.process] <= run.last + ACK
        return run.last + ACK if died or run.cut_short else None

    def next_calm(self, since, seconds):
        """The end of the first such time in which every supervisor can answer."""
        for start, end in self.spans(_SUPERVISOR_MUTE | {"alarm"}, ANY, after=ANSWER).touching(since, math.inf):
            if start > since + seconds:
                break
            since = end
        return since + seconds

    def may_have_twin(self, message):
        """Whether an actor can have lost its life or its connection between publishing a timer and acknowledging."""
        faults = self.spans(_ACKS_LOST, ANY, message.job, before=ACK)
        waits = timer_waits(message)
        return bool(waits) and (
            any(faults.touching(*wait) for wait in waits) or any(self.ack_in_doubt_until(run) for run in message.runs)
        )


def timer_waits(message):
    """When it can have been a timer: before its first run if it was sent for later, and after each failure."""
    starts = [*(run.start for run in message.runs), math.inf]
    waits = [(began(message.sent), starts[0])] if message.sent and message.sent.get("later") else []
    for run, following in zip(message.runs, starts[1:], strict=True):
        if not run.ended and not (following == math.inf and message.letters) and (run.raised or run.failure):
            waits.append((run.last, following))
    return waits
