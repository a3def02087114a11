"""Judges how work has ended: each dead letter, and the final state and result of each tracked run.

A send is expected to succeed, with the `result` that its entry names. Any other ending needs a reason in the history.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from tests.proof.history_runs import began
from tests.proof.history_stored_windows import ACTOR_FROZEN, DELAYS, lost_ending_causes
from tests.proof.history_task_windows import PICK_UP
from tests.proof.history_windows import ACTOR_HIT, ANY, GIL_WAIT, RECONNECT

CLOCKS = 1.0  # how far the clocks of a producer, a host and the store may differ, unless one is stepped
NOTICE = 1.0  # how long a run may take to see that it has been cancelled, or to start once it is let in
_STEP_BACK = 25.0  # how much earlier than it was made a stepped clock may date a letter
_FAILED = ("dead", "cancelled", "expired")


@dataclass
class Work:
    """All that the history says of one send to one job."""

    job: str
    id: str
    sent: dict = field(default_factory=dict)  # empty if its send was not confirmed
    runs: list = field(default_factory=list)
    final: dict | None = None
    letter: dict | None = None
    cancelling: dict | None = None  # written before a call of `cancel`
    cancel: dict | None = None  # written after it, with the `state` that it gave

    def __str__(self):
        return f"{self.job} {self.id}"


def read_work(jobs, by_job, by_kind):
    """By job and id."""
    found = {}

    def work(job, id):
        return found.get((job, id)) or found.setdefault((job, id), Work(job, id))

    for what, name in (("sent", "sent"), ("dead", "letter"), ("cancelling", "cancelling"), ("cancel", "cancel")):
        for entry in by_kind[what]:
            if entry["job"] in jobs:
                setattr(work(entry["job"], entry["id"]), name, entry)
    for job in jobs:
        for run in by_job[job]:
            work(job, run.id).runs.append(run)
    for final in by_kind["final"]:
        if known := found.get((final["job"], final["id"])):
            known.final = final
    return found


def check_outcomes(by_job, by_kind, windows, findings):
    declared = {entry["job"]: entry for entry in by_kind["loop"] + by_kind["task"] + by_kind["tracked"]}
    jobs = {entry["job"] for entry in by_kind["dead"] + by_kind["tracked"]}
    jobs |= {sent["job"] for sent in by_kind["sent"] if "expires" in sent}
    all_work = read_work(jobs & declared.keys(), by_job, by_kind)
    judge = _Judge(all_work, by_kind, windows, findings)
    for work in all_work.values():
        job = declared[work.job]
        if "bad" in work.sent:
            judge.check_bad_row(work)
            continue
        if work.letter and "attempts" in job:
            judge.check_letter(work, job)
        if "expires" in work.sent:
            judge.check_expiry(work)
        if work.cancel:
            judge.check_cancel(work)
        if job["what"] == "tracked" and not judge.is_slot(work):
            judge.check_ending(work, job)
    bad = {(schedule["job"], schedule["name"]) for schedule in by_kind["bad schedule"]}
    for schedule in by_kind["schedule state"]:
        is_well = schedule["state"] in ("waiting", "running", "retrying") and not schedule["streak"]
        if not is_well and (schedule["job"], schedule["name"]) not in bad:
            detail = f"is {schedule['state']}, after {schedule['streak']} failed slots"
            findings.add("wrong ending", f"{schedule['job']} {schedule['name']} {detail}")


def check_bad_schedules(by_kind, findings):
    """A schedule that cannot be planned is kept, and is listed as failing, with its cause."""
    states = {(state["job"], state["name"]): state for state in by_kind["schedule state"]}
    for bad in by_kind["bad schedule"] if states else ():
        state = states.get((bad["job"], bad["name"]), {})
        if not (state.get("streak") and bad["cause"] in state.get("error", "")):
            findings.add("bad row not named", f"{bad['job']} {bad['name']} is not listed as failing by its cause")


class _Judge:
    def __init__(self, all_work, by_kind, windows, findings):
        self._all_work = all_work
        self._windows = windows
        self._add = findings.add
        self._unsure = by_kind["unsure"]
        self._schedules = {(schedule["job"], schedule["name"]) for schedule in by_kind["schedule"]}
        self._states = {final["id"]: final["state"] for final in by_kind["final"]}
        self._last_loss = max((loss["t"] for loss in by_kind["loss"]), default=-math.inf)
        self._by_key, self._crashes = defaultdict(list), defaultdict(list)
        for run in findings.runs:
            if run.failure == "crash":
                self._crashes[run.job].append(run.start)
            if run.key is not None:
                self._by_key[run.job, run.key].append(run)

    def is_slot(self, work):
        return (work.job, work.id.rpartition("@")[0]) in self._schedules

    def check_bad_row(self, work):
        """Its producer has damaged the row, and gives as `bad` some words that the letter's error must have."""
        state = work.final["state"] if work.final else "unknown"
        if state in ("unknown", "waiting", "running"):
            self._add("lost task", f"{work} is {state} at the end")
        if state != "dead" or work.runs or work.sent["bad"] not in (work.letter or {}).get("error", ""):
            self._add("bad row not named", f"{work} is {state}, and not an unrun dead letter that names its cause")

    def check_letter(self, work, job):
        """A letter needs all its attempts to have been spent, by a handler that set out to fail or by kills."""
        if failed := self._failed_parts(work):
            if set(failed) == {"dead"} and work.letter["what"] == "dead":
                self._add("two letters", f"{work} has a dead letter beside that of its part")
            return
        key = work.letter.get("key")
        runs = work.runs if key is None else self._by_key[work.job, key]
        spent = [run for run in runs if not run.ended or self._windows.death_on_return(run)]
        spent = [run for run in spent if not (run.gave_way or self._windows.was_stopped(run))]
        if not any(run.failure for run in runs):
            spent = [run for run in spent if run.ended or self._windows.hits(run)]
        if len(spent) + self._may_have_died_unseen(work) >= job["attempts"]:
            return
        if any(run.failure for run in runs):
            self._add("early letter", f"{work} is a dead letter after {len(spent)} of {job['attempts']} attempts")
        else:
            self._add("innocent letter", f"{work} is a dead letter, and no run of it set out to fail")

    def _may_have_died_unseen(self, work):
        """A kill just before a handler's first line spends an attempt and leaves no mark, but hardly does so twice."""
        since = began(work.sent) if work.sent else -math.inf
        until = work.letter.get("died", work.letter["t"]) + _STEP_BACK
        if self._windows.spans(ACTOR_HIT, ANY, work.job).touching(since, until):
            return True
        # So does another run's crash, but only if this one then crashes too. By the manual, both deaths then count.
        own = min((run.start for run in work.runs if run.failure == "crash"), default=-math.inf)
        return any(since <= crash < own for crash in self._crashes[work.job])

    def _failed_parts(self, work):
        """Their states."""
        return [self._states[id] for id in work.sent.get("after", ()) if self._states.get(id) in _FAILED]

    def check_expiry(self, work):
        """A host goes by its own clock, so a run is late only if it is late by that too."""
        sent = work.sent
        for run in work.runs:
            age = run.start - sent["t"] if run.wall is None else min(run.start - sent["t"], run.wall - sent["wall"])
            freezes = self._windows.spans(ACTOR_FROZEN, run.host, run.job, after=GIL_WAIT)
            if age > sent["expires"] + CLOCKS + NOTICE and not freezes.touching(run.start, run.start):
                self._add("expired work ran", f"{work} began {age - sent['expires']:.1f} s after its expiry")
            if run.gave_way or (self._windows.may_have_been_stopped(run) and not run.failure):
                break  # it did start in time, and a deploy must not end it

    def check_cancel(self, work):
        at = work.cancel["t"]
        for run in work.runs:
            if work.cancel["state"] == "cancelled" and run.start > at:
                self._add("cancelled work ran", f"{work} began {run.start - at:.3f} s after it was cancelled")
                continue
            delays = self._windows.spans(DELAYS, run.host, run.job, before=NOTICE, after=RECONNECT)
            since = max(at, run.start)
            heard = max([since, *(end for _, end in delays.touching(since, since))]) + NOTICE + PICK_UP
            if run.last > heard:
                self._add("cancel ignored", f"{work} went on for {run.last - at:.1f} s after it was cancelled")

    def check_ending(self, work, job):
        """The simulation reads no states, so there a run that has returned or has a letter counts as having ended."""
        state = work.final["state"] if work.final else "unknown"
        if not job.get("has_states"):
            if work.sent and not (work.letter or any(run.ended for run in work.runs)):
                self._add("lost task", f"{work}, confirmed at {work.sent['t']:.3f}")
        elif state in ("unknown", "waiting", "running"):
            if not self._went_with_the_broker(work, job, state):
                self._add("lost task", f"{work} is {state} at the end")
        elif objection := self._objection(work, job, state):
            self._add("wrong ending", f"{work} is {state}, but {objection}")
        elif state == "succeeded" and work.sent and work.final.get("result") != work.sent.get("result"):
            self._add("wrong result", f"{work} gave {work.final.get('result')!r}, not {work.sent.get('result')!r}")
        elif state == "dead" and not work.letter:
            self.check_letter(Work(work.job, work.id, work.sent, work.runs, letter=work.final), job)
            if "dead" not in self._failed_parts(work):  # the part's letter stands for its joins too
                self._add("lost letter", f"{work} is dead, and has no dead letter")

    def _went_with_the_broker(self, work, job, state):
        """An event is the broker's until it has become a row."""
        is_event = job.get("subscriber") and state == "unknown" and not work.runs
        return is_event and work.sent and began(work.sent) <= self._last_loss

    def _objection(self, work, job, state):
        """Why it should not have ended in this state, or None. A dead letter's own reason is judged apart."""
        if work.cancel and work.cancel["state"] in ("succeeded", *_FAILED) and state != work.cancel["state"]:
            return f"it had ended as {work.cancel['state']} before"
        if state != "dead" and work.letter:
            return "it has a dead letter"
        if state == "succeeded":
            runs = self._by_key[work.job, work.sent["key"]] if "key" in work.sent else work.runs
            is_duplicate = job.get("keyed") and not work.sent  # whose key is not known, since its send was unsure
            return None if is_duplicate or any(run.ended for run in runs) else "no run of it returned"
        if work.runs and work.runs[-1].ended and not self._may_have_lost_its_ending(work.runs[-1]):
            return "its last run returned"
        if state == "cancelled" and not (work.cancelling or self._is_superseded(work, job)):
            return "nobody cancelled it, and no later send superseded it"
        if state == "expired" and work.sent and not self._may_have_expired(work):
            return "its time was not up"
        if state == "expired" and any(map(self._was_interrupted, work.runs)):
            return "a stop or a reload had interrupted it"
        return None

    def _was_interrupted(self, run):
        return (run.gave_way or self._windows.was_stopped(run)) and not self._may_have_lost_its_ending(run)

    def _may_have_lost_its_ending(self, run):
        causes = lost_ending_causes(run, math.inf, self._windows)
        return bool(causes or (not run.cut_short and self._windows.death_on_return(run)))

    def _may_have_expired(self, work):
        if "expires" not in work.sent:
            return False
        since, ended = began(work.sent), work.final["ended"]
        is_stepped = self._windows.spans({"step_clock"}, ANY).touching(since, ended)
        return is_stepped or ended >= since + work.sent["expires"] - CLOCKS

    def _is_superseded(self, work, job):
        """By a send of its own key that may have been later, and that is judged in its turn."""
        reason, _, id = work.final.get("error", "").rpartition(" ")
        if "debounce" not in job or reason != "superseded by" or id == work.id:
            return False
        if not work.sent:
            return True
        other = self._all_work.get((work.job, id))
        sends = [other.sent] if other and other.sent else [each for each in self._unsure if each["job"] == work.job]
        return any(each.get("limit_key") == work.sent["limit_key"] and each["t"] >= began(work.sent) for each in sends)
