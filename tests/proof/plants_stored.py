"""Violations of the promises for work in the store, and wrong outcomes, to plant in a real history."""

from collections import defaultdict
from functools import partial
from itertools import pairwise

from tests.proof.history_limits import runs_by_key
from tests.proof.history_outcomes import read_work
from tests.proof.history_runs import began, read_messages
from tests.proof.history_windows import SUPERVISOR_MUTE
from tests.proof.planting import Plant, Planter, draw, name_of

_JUST_BEFORE = 1e-5  # so that a planted run is not its process's last
_FAR_AHEAD = 100  # starts, which is more than the burst and all the workers of the chaos run's rate


def ended_work(source, *states, having=None):
    """The tracked sends that ended in one of these states, of the jobs whose entry has the field `having`."""
    jobs = {job["job"] for job in source.by_kind["tracked"] if not having or having in job}
    all_work = read_work(jobs, source.runs_of, source.by_kind).values()
    return [
        work
        for work in all_work
        if work.sent and work.final and work.final["state"] in states and "bad" not in work.sent
    ]


def _entries(source, runs):
    return [entry for run in runs for entry in source.entries_of(run)]


def changed(named, entry, **fields):
    return Plant(named, add=[entry | fields], remove=[entry])


def _moved(source, run, start):
    copy = source.copy_of(run, start)
    return Plant(name_of(copy), add=copy, remove=source.entries_of(run))


def _letter(work):
    return {"what": "dead", "t": work.final["t"], "died": work.sent["t"], "job": work.job, "id": work.id}


def dead_unrun(source, work):
    add = [work.final | {"state": "dead", "result": None}, _letter(work)]
    return Plant(str(work), add=add, remove=[work.final, *_entries(source, work.runs)])


def _slots(source):
    """Each schedule's entry, and its runs."""
    for schedule in source.by_kind["schedule"]:
        runs = source.runs_of[schedule["job"]]
        yield schedule, [run for run in runs if run.id.rpartition("@")[0] == schedule["name"]]


# Outcomes


def all_dead(source, chance):
    for work in draw(chance, [work for work in ended_work(source, "succeeded") if "after" not in work.sent]):
        yield dead_unrun(source, work)


def joins_dead(source, chance):
    for work in draw(chance, [work for work in ended_work(source, "succeeded") if "after" in work.sent]):
        yield dead_unrun(source, work)


def keyed_all_dead(source, chance):
    by_key = defaultdict(list)
    for run in source.findings.runs:
        if run.key is not None:
            by_key[run.job, run.key].append(run)
    for runs in draw(chance, [runs for runs in by_key.values() if runs[-1].ended]):
        last = runs[-1]
        letter = {"what": "dead", "t": last.last, "job": last.job, "id": last.id, "key": last.key}
        yield Plant(f"{last.job} {last.id}", add=[letter], remove=_entries(source, runs))


def dead_after_one_failure(source, chance):
    retried = [work for work in ended_work(source, "succeeded", "dead") if len(work.runs) > 1 and work.runs[0].failure]
    for work in draw(chance, retried):
        add = [work.final | {"state": "dead"}, *([] if work.letter else [_letter(work)])]
        yield Plant(str(work), add=add, remove=[work.final, *_entries(source, work.runs[1:])])


def failed_attempt_again(source, chance):
    retried = [work for work in ended_work(source, "succeeded", "dead") if len(work.runs) > 1]
    for work in draw(chance, [work for work in retried if work.runs[0].failure and work.runs[0].raised]):
        yield changed(str(work), source.entries_of(work.runs[1])[0], attempt=work.runs[0].attempt)


def letter_missing(source, chance):
    for work in draw(chance, [work for work in ended_work(source, "dead") if work.letter]):
        yield Plant(str(work), remove=[letter for letter in source.by_kind["dead"] if letter["id"] == work.id])


def never_ends(source, chance):
    for work in draw(chance, ended_work(source, "succeeded")):
        yield changed(str(work), work.final, state=chance.choice(("waiting", "running", "unknown")), ended=None)


def succeeds_unrun(source, chance):
    for work in draw(chance, [work for work in ended_work(source, "succeeded") if work.runs]):
        yield Plant(str(work), remove=_entries(source, work.runs))


def dropped_unasked(source, chance):
    unasked = [
        work for work in ended_work(source, "succeeded") if not work.cancelling and work.sent.get("expires", 60) >= 60
    ]
    for work in draw(chance, unasked):
        final = work.final | {"state": chance.choice(("cancelled", "expired")), "result": None}
        yield Plant(str(work), add=[final], remove=[work.final, *_entries(source, work.runs)])


def result_lost(source, chance):
    for work in draw(chance, ended_work(source, "succeeded", having="result")):
        yield changed(str(work), work.final, result=None)


def _run_of(source, work, time):
    """The entries of a run of it, where and when its job really next ran something. None if the job never did."""
    beside = source.next_run(work.job, time)
    return beside and source.copy_of(beside, beside.start, id=work.id, limit_key=work.sent.get("limit_key"))


def runs_after_a_cancel(source, chance):
    cancelled = [
        work for work in ended_work(source, "cancelled") if work.cancel and work.cancel["state"] == "cancelled"
    ]
    for work in draw(chance, cancelled):
        if run := _run_of(source, work, work.cancel["t"]):
            yield Plant(str(work), add=run)


def ignores_a_cancel(source, chance):
    stopped = [work for work in ended_work(source, "cancelled") if work.cancel and work.runs]
    for work in draw(chance, [work for work in stopped if work.runs[-1].raised]):  # which had heard of it by then
        tick = {"what": "tick", "t": max(work.cancel["t"], work.runs[-1].last) + 20, "run": work.runs[-1].name}
        yield Plant(str(work), add=[tick])


def runs_after_its_expiry(source, chance):
    """Each real run is one place. Otherwise the first run after a pause would stand for all that expired during it."""
    places = {}
    for sent in source.by_kind["sent"]:
        if "expires" in sent and (beside := source.next_run(sent["job"], sent["t"] + sent["expires"] + 3)):
            places[beside.name] = sent, beside
    for sent, beside in draw(chance, places.values()):
        yield Plant(f"{sent['job']} {sent['id']}", add=source.copy_of(beside, beside.start, id=sent["id"]))


def superseded_runs(source, chance):
    for work in draw(chance, ended_work(source, "cancelled", having="debounce")):
        if run := _run_of(source, work, work.sent["t"] + 2):
            yield Plant(name_of(run), add=run)


# Repeats


def _repeat(source, run, delay):
    beside = source.next_run(run.job, run.last + delay)
    return beside and source.copy_of(run, beside.start - _JUST_BEFORE, beside=beside)


def _finished_runs(source):
    return [work.runs[-1] for work in ended_work(source, "succeeded") if work.runs]


def _finished_slots(source):
    return [run for _, runs in _slots(source) for run in {run.id: run for run in runs}.values() if run.ended]


def repeat(places, delay, source, chance):
    for run in draw(chance, places(source)):
        if copy := _repeat(source, run, delay):
            yield Plant(name_of(copy), add=copy)


def twice_at_once(source, chance):
    for run in draw(chance, _finished_runs(source)):
        copy = source.copy_of(run, (run.start + run.last) / 2, pid=0)
        yield Plant(name_of(copy), add=copy)


def _relayed(source):
    jobs = [task["job"] for task in source.by_kind["task"] if task.get("relayed")]
    messages = [each for job in jobs for each in read_messages(job, source.runs_of[job], source.by_kind)]
    return [message for message in messages if message.runs and message.runs[-1].ended]


def relayed_twice(source, chance):
    """Only where the original has come. After its twins alone, a run that is not marked is the original itself."""
    for message in draw(chance, filter(_original_has_come, _relayed(source))):
        if copy := _repeat(source, message.runs[-1], 10):
            yield Plant(name_of(copy), add=copy)


def _original_has_come(message):
    came_again = any(not delivery["twin"] for delivery in message.deliveries)
    return came_again or not any(map(message.runs[0].took, message.deliveries))


def twin_not_dropped(source, chance):
    """Only where the first run's host had no fault meanwhile. Elsewhere the manual lets a twin run."""
    for message in draw(chance, _relayed(source)):
        first, copy = message.runs[0], _repeat(source, message.runs[-1], 10)
        faults = [fault for fault in source.by_kind["fault"] if fault["kind"] in SUPERVISOR_MUTE | {"restart"}]
        if copy and not any(
            fault["target"] in (None, first.host) and fault["t"] <= copy[0]["t"] and first.start <= fault["until"]
            for fault in faults
        ):
            place = {field: copy[0][field] for field in ("t", "job", "id", "host", "pid")}
            yield Plant(name_of(copy), add=[{"what": "delivered", "again": False, "twin": True, **place}, *copy])


# Transactions and joins


def rolled_back_send_runs(source, chance):
    committed = {row["id"] for row in source.by_kind["committed"]}
    for offer in draw(chance, [offer for offer in source.by_kind["offered"] if offer["id"] not in committed]):
        if beside := source.next_run(offer["job"], offer["t"]):
            run = source.copy_of(beside, beside.start, id=offer["id"])
            yield Plant(name_of(run), add=run)


def runs_before_its_commit(source, chance):
    offers = {offer["id"]: offer for offer in source.by_kind["offered"]}
    for work in draw(chance, [work for work in ended_work(source, "succeeded") if work.id in offers]):
        yield _moved(source, work.runs[0], (began(offers[work.id]) + offers[work.id]["t"]) / 2)


def effect_twice(source, chance):
    for effect in draw(chance, source.by_kind["effect"]):
        yield Plant(f"{effect['job']} {effect['id']}", add=[dict(effect)])


def effect_missing(source, chance):
    for effect in draw(chance, source.by_kind["effect"]):
        yield Plant(f"{effect['job']} {effect['id']}", remove=[effect])


def early_join(source, chance):
    last_runs = {run.id: run for run in _finished_runs(source)}
    for work in draw(chance, [work for work in ended_work(source, "succeeded") if "after" in work.sent]):
        yield _moved(source, work.runs[0], max(last_runs[id].start for id in work.sent["after"]))


# Limits


def _runs_by_limit_key(source, term):
    """The entry of each limit that has this term, with the runs of each of its keys."""
    for limit in source.by_kind["limit"]:
        if limit.get(term):
            yield from ((limit, runs) for runs in runs_by_key(limit, source.runs_of).values())


def one_too_many(source, chance):
    """Each run is joined by as many others as its own release allows in all."""
    places = [
        (limit, run) for limit, runs in _runs_by_limit_key(source, "running") for run in runs if run.last > run.start
    ]
    for limit, run in draw(chance, places):
        running = source.entries_of(run)[0].get("running", limit["running"])
        start = (run.start + run.last) / 2
        copies = [source.copy_of(run, start, id=f"{run.id} {number}") for number in range(running)]
        yield Plant(name_of(copies[-1]), add=[entry for copy in copies for entry in copy])


def too_fast(source, chance):
    for _, runs in _runs_by_limit_key(source, "interval"):
        run = chance.choice(runs)
        copies = [source.copy_of(run, run.start + n / 1000, id=f"{run.id} {n}") for n in range(_FAR_AHEAD)]
        yield Plant(name_of(copies[-1]), add=[entry for copy in copies for entry in copy])


def out_of_order(source, chance):
    sends = {(sent["job"], sent["id"]): sent for sent in source.by_kind["sent"]}
    places = [
        (first, second)
        for _, runs in _runs_by_limit_key(source, "ordered")
        for first, second in list(pairwise(run for run in runs if (run.job, run.id) in sends))[::2]
        if sends[first.job, first.id]["t"] < began(sends[second.job, second.id])
    ]
    for first, second in draw(chance, places):
        yield _moved(source, first, second.last + 1e-5)


# Stalls


def _delayed_until_the_calm(source, name, runs):
    meanwhile = [run for run in runs if run.start < source.last_fault]
    if entries := _entries(source, meanwhile):
        delay = source.last_fault - meanwhile[0].start
        yield Plant(f"{name} had work", add=[entry | {"t": entry["t"] + delay} for entry in entries], remove=entries)


def stalled_tracked_job(source, chance):
    """Only of jobs that have work all along."""
    for job in source.by_kind["tracked"] if source.has_quiet_spell else ():
        if sum(sent["job"] == job["job"] for sent in source.by_kind["sent"]) >= 20:
            yield from _delayed_until_the_calm(source, job["job"], source.runs_of[job["job"]])


def stalled_schedule(source, chance):
    """Not of one that users' transactions hold, since that is meant to wait."""
    held = {held["name"] for held in source.by_kind["held"]}
    for schedule, runs in _slots(source) if source.has_quiet_spell else ():
        meanwhile = [run for run in runs if run.start < source.last_fault]
        if schedule["name"] not in held:
            yield Plant(f"{schedule['job']} {schedule['name']} had work", remove=_entries(source, meanwhile))


# Stored schedules


def lost_schedule(source, chance):
    for schedule, runs in _slots(source):
        since = chance.uniform(source.first_fault, source.last_fault)
        later = [run for run in runs if run.last > since]
        yield Plant(f"{schedule['job']} {schedule['name']} did not run", remove=_entries(source, later))


def stopped_schedule(source, chance):
    names = {schedule["name"] for schedule in source.by_kind["schedule"]}
    for state in [state for state in source.by_kind["schedule state"] if state["name"] in names]:
        yield changed(f"{state['job']} {state['name']}", state, state="stopped")


def slots_overlap(source, chance):
    for run in draw(chance, _finished_slots(source)):
        copy = source.copy_of(run, (run.start + run.last) / 2, pid=0)
        yield Plant(name_of(copy), add=copy)


def early_slot(source, chance):
    for run in draw(chance, _finished_slots(source)):
        yield changed(name_of(source.entries_of(run)), source.entries_of(run)[0], wall=run.due - 0.01)


def forked_schedule(source, chance):
    for run in draw(chance, _finished_slots(source)):
        name = run.id.rpartition("@")[0]
        copy = source.copy_of(run, run.last + 1e-5, id=f"{name}@{run.slot - 0.25:.3f}")
        yield Plant(name_of(copy), add=copy)


def slot_not_rerun(source, chance):
    places = [
        before
        for _, runs in _slots(source)
        for before, after in pairwise(runs)
        if before.ended and after.slot > before.slot and sum(run.id == before.id and run.ended for run in runs) == 1
    ]
    for run in draw(chance, places):
        ends = [entry for entry in source.entries_of(run) if entry["what"] == "end"]
        yield Plant(name_of(source.entries_of(run)), remove=ends)


_AGAIN = "returned task run again"
PLANTERS = [
    Planter("A tracked or limited run never starts, and is a dead letter", "innocent letter", all_dead),
    Planter("Keyed work never starts, and is a dead letter", "innocent letter", keyed_all_dead),
    Planter("A join whose parts have succeeded is a dead letter", "innocent letter", joins_dead),
    Planter("A tracked run is a dead letter after its first failure", "early letter", dead_after_one_failure),
    Planter("A tracked run makes a failed attempt again", "more runs than attempts", failed_attempt_again),
    Planter("A dead run has no letter", "lost letter", letter_missing),
    Planter("A tracked run's row never ends, or is gone", "lost task", never_ends),
    Planter("A tracked run has succeeded without running", "wrong ending", succeeds_unrun),
    Planter("A tracked run is cancelled or expired for no reason", "wrong ending", dropped_unasked),
    Planter("A result is lost", "wrong result", result_lost),
    Planter("A run starts after it was cancelled", "cancelled work ran", runs_after_a_cancel),
    Planter("A run goes on for 20 s after its cancel", "cancel ignored", ignores_a_cancel),
    Planter("A run starts 3 s or more after its expiry", "expired work ran", runs_after_its_expiry),
    Planter("A debounced send runs although a later one superseded it", "not debounced", superseded_runs),
    Planter("A finished tracked run runs again at once", _AGAIN, partial(repeat, _finished_runs, 0.1)),
    Planter("A finished tracked run runs again 10 s later", _AGAIN, partial(repeat, _finished_runs, 10)),
    Planter("A finished slot of a stored schedule runs again", _AGAIN, partial(repeat, _finished_slots, 0.1)),
    Planter("A send through the outbox runs again 10 s later", _AGAIN, relayed_twice),
    Planter("A twin from the outbox runs, though its first host had no fault", _AGAIN, twin_not_dropped),
    Planter("A tracked run is under way twice", "task run twice at once", twice_at_once),
    Planter("A send that was rolled back runs", "uncommitted send ran", rolled_back_send_runs),
    Planter("A send runs before its commit", "run before its commit", runs_before_its_commit),
    Planter("Work under once has its effect twice", "repeated effect", effect_twice),
    Planter("Work under once has no effect", "lost effect", effect_missing),
    Planter("A join starts with its last part", "early join", early_join),
    Planter("One run more than a limit allows", "limit exceeded", one_too_many),
    Planter(f"{_FAR_AHEAD} starts in a tenth of a second under a rate", "rate exceeded", too_fast, rounds=3),
    Planter("Two ordered runs change places", "out of order", out_of_order),
    Planter("A tracked job runs nothing until the last fault is over", "stalled job", stalled_tracked_job),
    Planter("No stored schedule runs until the last fault is over", "stalled job", stalled_schedule),
    Planter("A stored schedule stops for good", "lost loop", lost_schedule),
    Planter("A stored schedule is stopped at the end", "wrong ending", stopped_schedule),
    Planter("A stored schedule overlaps itself", "overlap", slots_overlap),
    Planter("A stored schedule's slot starts 10 ms early", "early start", early_slot),
    Planter("A stored schedule runs a slot that is not its next", "fork", forked_schedule),
    Planter("A stored schedule's interrupted slot does not run again", "interrupted slot not rerun", slot_not_rerun),
]
