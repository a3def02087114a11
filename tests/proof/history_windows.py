"""The windows in which the manual lets work repeat. A kind of fault that is not named here excuses nothing.

A method that judges a window gives the causes that open it, for the ledger in `history_excuses.py` to spend.
"""

import math
from collections import defaultdict

from tests.proof.history_runs import Run
from tests.proof.history_spans import Spans

SUPERVISOR_AWAY = "supervisor away"
DIED_ON_RETURN = "died on return"

# The manual states each of these times, under "Where they stop". Do not raise one to make a run pass.
ANSWER = 5.0  # how long a message that was delivered again waits for word of its first run
ACK = 1.0  # how long after a run the broker may still lack its ack or its record
WRITTEN = 5.0  # how long a busy broker may take to write an ack to its disk
RECONNECT = 2.0  # how long after a fault is undone a connection may still be down
HEARTBEAT = 2.0  # the chaos run's AMQP heartbeat
LAST_WORDS = 0.05  # how long a process may go on after a handler's last line without having noted the return
GIL_WAIT = 0.5  # the same, while its other threads keep the GIL busy

SUPERVISOR_KILLED = {"kill_supervisor", "erase_host"}
NODE_LOST = {"kill_broker", "wipe_broker", "partition"}
_PAUSES = {"silence_links", "silence_one_way", "freeze_supervisor", "freeze_host"}
SUPERVISOR_MUTE = SUPERVISOR_KILLED | NODE_LOST | _PAUSES | {"cut_links"}
CONNECTION_LOST = SUPERVISOR_MUTE | {"reset_links"}
ACTOR_HIT = SUPERVISOR_KILLED | {"kill_actor", "freeze_actor", "freeze_host", "crash_loop"}
ACTOR_STOPPED = {"restart", "reload", "kill_template"}
_ACTOR_CUT_OFF = {"alarm", "drop_actor", "silence_actor", "hold_gil", "delete_loop"}
ACKS_LOST = CONNECTION_LOST | ACTOR_HIT | _ACTOR_CUT_OFF | {"restart"}
ANY = object()  # in place of a host


def described(fault):
    """A fault's entry, with the fields that it may leave out, and with the `cause` by which an excuse names it.

    It begins at `t`, and is undone at `ended`. The product has had time to get over it by `until`. A kill has `hit`
    long before it is undone.
    """
    ended = fault.get("ended", fault.get("until", fault["t"]))
    hit = fault["t"] if fault.get("kind") in SUPERVISOR_KILLED | {"kill_broker"} else ended
    fault = {"kind": None, "target": None, "job": None, "ended": ended, "until": ended, "hit": hit} | fault
    place = "".join(f" {word} {fault[field]}" for word, field in (("of", "job"), ("on", "target")) if fault[field])
    return fault | {"cause": f"{fault['kind']}{place} at {fault['t']:.6f}"}


class Windows:
    def __init__(self, faults, runs, held=(), stored=()):
        """`held` are the entries of users' transactions that held a schedule, and `stored` those of actors' writes."""
        self._faults, self._held = faults, held
        self._writes = defaultdict(list)
        for entry in stored:
            if "began" in entry:
                self._writes[(entry["host"], entry["pid"], entry.get("born")), entry["job"]].append(entry)
        self._selected = {}
        self._spans = {}
        self._silences = {}
        self._last_word = {}
        self._last_in_thread = {}
        self._cut_short = defaultdict(list)
        self._by_process = defaultdict(list)
        self._crashes = defaultdict(list)
        for run in runs:
            self._by_process[run.process].append(run)
            self._last_word[run.process] = max(run.last, self._last_word.get(run.process, run.last))
            self._last_in_thread[run.process, run.thread] = run
            if run.cut_short:
                self._cut_short[run.process].append(run)
            if run.failure == "crash":
                self._crashes[run.host, run.pid].append(run.last)

    def _select(self, kinds, host, job):
        """The faults of these kinds on a host and a job. One with no target or no job is on them all."""
        key = frozenset(kinds), host, job
        if key not in self._selected:
            self._selected[key] = [
                fault
                for fault in self._faults
                if fault["kind"] in kinds
                and (host is ANY or fault["target"] in (None, host))
                and fault["job"] in (None, job)
            ]
        return self._selected[key]

    def spans(self, kinds, host, job=None, *, before=0.0, after=0.0, end="ended"):
        """When faults of these kinds were on."""
        key = frozenset(kinds), host, job, before, after, end
        if key not in self._spans:
            faults = self._select(kinds, host, job)
            self._spans[key] = Spans((fault["t"] - before, fault[end] + after) for fault in faults)
        return self._spans[key]

    def causes(self, kinds, subject, since, until, *, after=0.0, end="ended"):
        """The faults of these kinds that were on between two times, and hit a run's process, a host, or `ANY`."""
        is_run = isinstance(subject, Run)
        faults = self._select(kinds, subject.host, subject.job) if is_run else self._select(kinds, subject, None)
        return [
            fault["cause"]
            for fault in faults
            if fault["t"] <= until
            and since <= fault[end] + after
            and not (is_run and "pids" in fault and subject.pid not in fault["pids"])
        ]

    def schedule_held(self, run):
        """When a user's transaction held its schedule's row, or had let go of it too lately for a write."""
        schedule = run.job, run.id.rpartition("@")[0]
        return [
            (held["began"] - ACK, held["t"] + ACK) for held in self._held if (held["job"], held["name"]) == schedule
        ]

    def was_written(self, run, until):
        """Whether its actor stored its ending by a time. Endings go in order, so a much later one shows that too."""
        writes, name = self._writes.get((run.process, run.job), []), run.id.rpartition("@")[0] or run.id
        later = run.last + ACK if not self.schedule_held(run) else math.inf
        return any(
            write["t"] < until and write["began"] > (run.last if write.get("id") == name else later) for write in writes
        )

    def queue_lost(self, job, since, until):
        """The faults of the broker between two times after which `repair` had to make a loop's queue again."""
        return [
            fault["cause"]
            for fault in self._select(NODE_LOST, ANY, job)
            if since <= fault["t"] <= until
            and any(queue.endswith(f".loop.{job}") for queue in fault.get("mended") or ())
        ]

    def lost_connections(self, host, since, until):
        """Like `causes`. A freeze or a silence ends a connection only if it is long enough to miss heartbeats."""
        pauses = self.spans(_PAUSES, host, after=ACK).longer_than(HEARTBEAT + ACK).touching(since, until)
        return self.causes(CONNECTION_LOST if pauses else CONNECTION_LOST - _PAUSES, host, since, until)

    def thread_went_on(self, run):
        """Whether its thread began another run afterwards."""
        return self._last_in_thread[run.process, run.thread] is not run

    def death_on_return(self, run):
        """What killed its process so soon after the handler's last line that nobody could note how the run ended."""
        last_word = self._last_word[run.process]
        if self.thread_went_on(run) or last_word > run.last + GIL_WAIT:
            return []
        # A process that has nothing to do is silent too, so there must be a sign that it died.
        faults = self.causes(ACTOR_HIT, run, run.last, last_word + LAST_WORDS, end="hit")
        return faults or [f"the death of {other}" for other in self._cut_short.get(run.process, ())[:1]]

    def has_died_by(self, run, time):
        """Whether its process died amid some run, and wrote nothing after this time."""
        return run.process in self._cut_short and self._last_word[run.process] <= time

    def crashed_before_ack(self, delivery):
        """Whether a handler crashed the actor so soon after a delivery that the broker can have missed its ack."""
        return any(0 <= crash - delivery["t"] <= ACK for crash in self._crashes[delivery["host"], delivery["pid"]])

    def supervisor_gone(self, run, until):
        """What took away its supervisor, and with it what that knew of the run, between the run's start and a time."""
        kills = self.causes(SUPERVISOR_KILLED, run.host, run.start, until, after=LAST_WORDS, end="hit")
        lost_connections = self.spans(CONNECTION_LOST, ANY, after=RECONNECT)
        unheard_stops = [
            stop["cause"]
            for stop in self._select({"restart"}, run.host, None)
            if stop["t"] <= until and run.start <= stop["ended"] and lost_connections.touching(stop["t"], stop["ended"])
        ]
        return kills + unheard_stops

    def death_unheard_of(self, first, second, following):
        """What took away the first run's supervisor before the following run, if the second's had missed that death."""
        if not self.causes(SUPERVISOR_MUTE, second.host, first.last, first.last + ACK, after=RECONNECT):
            return []
        return self.causes(SUPERVISOR_KILLED | {"restart"}, first.host, first.start, following.start)

    def supervisor_mute(self, host, since, until, *, given_up_by):
        """What kept its supervisor from answering at some moment of a time, for so long that others gave up on it."""
        if host not in self._silences:
            # While the broker's only node is down, nobody can ask either.
            faults = [fault for fault in self._select(SUPERVISOR_MUTE, host, None) if not fault.get("only_node")]
            # A reset is over at once, but the supervisor is silent until it has connected again.
            faults += [fault | {"ended": fault["t"]} for fault in self._select({"reset_links"}, host, None)]
            silences = Spans((fault["t"], fault["ended"] + RECONNECT) for fault in faults).longer_than(ANSWER)
            self._silences[host] = faults, silences
        faults, silences = self._silences[host]
        return [
            fault["cause"]
            for start, end in silences.touching(since, until)
            if given_up_by >= start + ANSWER - ACK  # the wait for an answer may have begun just before the fault
            for fault in faults
            if start <= fault["t"] <= min(end, given_up_by)
        ]

    def hits(self, run):
        """The kills, freezes and stops from outside that can have ended this very run."""
        hits = self.causes(ACTOR_HIT, run, run.start, run.last + ACK * run.cut_short, end="hit")
        if run.cut_short and run.failure == "hang":
            # A stop kills at the end of its grace period, which is some time after the order.
            hits += self.causes(ACTOR_STOPPED, run.host, run.last, run.last, end="until")
        return hits

    def was_stopped(self, run):
        """Whether it was killed at the end of a stop's grace period, and nothing else can have cut it short."""
        has_crashed = any(other.failure for other in self._cut_short[run.process])
        return self.may_have_been_stopped(run) and not has_crashed and not self.hits(run)

    def may_have_been_stopped(self, run):
        """Whether it was cut short while its supervisor was stopping."""
        return run.cut_short and bool(self.causes({"restart"}, run.host, run.last, run.last))

    def crashed_beside_others(self, run):
        """Whether its process had another run under way, or one that had only just come to its last line."""
        return any(
            other is not run and (other.cut_short or other.last > run.last - GIL_WAIT)
            for other in self._by_process[run.process]
        )

    def was_bystander(self, run):
        """Whether it was still under way when another run crashed its process, or had it killed by hanging first."""
        return run.cut_short and any(
            other.failure == "crash" or (other.failure == "hang" and other.start < run.start)
            for other in self._cut_short[run.process]
            if other is not run
        )

    def ack_in_doubt_until(self, run):
        """If the broker can have missed a run's ack or record, the time by which that trouble was over."""
        troubles = self.spans(ACKS_LOST, run.host, run.job, before=ACK, after=RECONNECT)
        unwritten = self.spans(NODE_LOST - {"wipe_broker"}, ANY, before=WRITTEN, after=RECONNECT)
        if doubts := troubles.touching(run.last, run.last) + unwritten.touching(run.last, run.last):
            return max(end for _, end in doubts)
        return run.last + ACK if self.has_died_by(run, run.last + ACK) else None

    def next_calm(self, since, seconds):
        """The end of the first such time in which every supervisor can answer."""
        for start, end in self.spans(SUPERVISOR_MUTE | {"alarm"}, ANY, after=ANSWER).touching(since, math.inf):
            if start > since + seconds:
                break
            since = end
        return since + seconds
