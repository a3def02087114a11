"""Violations of promises 10 to 12, to plant in a real history: two releases, bad rows, bursts, and giving way."""

from itertools import pairwise

from tests.proof.history_giving_way import interruptions
from tests.proof.history_limits import runs_by_key
from tests.proof.history_outcomes import read_work
from tests.proof.history_windows import Windows, described
from tests.proof.planting import Plant, Planter, draw, name_of
from tests.proof.plants_stored import changed, dead_unrun, ended_work

_HELD_UP = 15.0  # seconds


# Promise 10


def old_keys_kept(source, chance):
    """Under a limit that has lost its `per=`, a run starts during one that had another key."""
    places = [
        (first, second)
        for limit in source.by_kind["limit"]
        if limit.get("one_key")
        for runs in runs_by_key(limit, source.runs_of).values()
        for first, second in list(pairwise(runs))[::2]
        if first.limit_key != second.limit_key and first.last > first.start
    ]
    for first, second in draw(chance, places):
        copy = source.copy_of(second, (first.start + first.last) / 2)
        yield Plant(name_of(copy), add=copy, remove=source.entries_of(second))


def backlog_debounced(source, chance):
    """A job's limit becomes a debounce, which takes all that waits for one key."""
    jobs = {job["job"] for job in source.by_kind["tracked"] if job.get("by_release")}
    sends = sorted((work for work in ended_work(source, "succeeded") if work.job in jobs), key=str)
    for work, other in draw(chance, pairwise(sends)):
        final = work.final | {"state": "cancelled", "error": f"superseded by {other.id}"}
        runs = [entry for run in work.runs for entry in source.entries_of(run)]
        yield Plant(str(work), add=[final], remove=[work.final, *runs])


def duplicate_runs(source, chance):
    """Of a job that has keys beside its limit."""
    done = {(run.job, run.key): run for run in source.findings.runs if run.ended}
    duplicates = [work for work in ended_work(source, "succeeded") if "key" in work.sent and not work.runs]
    for work in draw(chance, duplicates):
        first = done[work.job, work.sent["key"]]
        if beside := source.next_run(work.job, first.last):
            copy = source.copy_of(first, beside.start - 1e-5, beside=beside, id=work.id)
            yield Plant(name_of(copy), add=copy)


# Promise 11


def _bad_rows(source):
    all_work = read_work({job["job"] for job in source.by_kind["tracked"]}, source.runs_of, source.by_kind)
    return [work for work in all_work.values() if "bad" in work.sent and work.letter]


def bad_row_unnamed(source, chance):
    for work in draw(chance, _bad_rows(source)):
        if chance.random() < 0.5:
            yield changed(str(work), work.letter, error="the process exited with status 1")
        else:
            yield Plant(str(work), add=[work.final | {"state": "waiting"}], remove=[work.final, work.letter])


def neighbour_dead(source, chance):
    """It was sent in the same transaction."""
    sent_with_one = {(work.job, work.sent["began"]) for work in _bad_rows(source)}
    good = ended_work(source, "succeeded")
    for work in draw(chance, [work for work in good if (work.job, work.sent.get("began")) in sent_with_one]):
        yield dead_unrun(source, work)


def bad_schedule_unnamed(source, chance):
    names = {schedule["name"] for schedule in source.by_kind["bad schedule"]}
    for state in source.by_kind["schedule state"]:
        if state["name"] in names:
            yield changed(f"{state['job']} {state['name']}", state, streak=0, error="")


def held_up_by_a_burst(source, chance):
    """By the first burst, which comes before any host has a fault. Only of jobs that were sent work just then."""
    burst = next((fault for fault in source.by_kind["fault"] if fault["kind"] == "join_burst"), None)
    if not (burst and source.has_quiet_spell):
        return
    since, until = burst["t"], burst["t"] + _HELD_UP
    busy = {sent["job"] for sent in source.by_kind["sent"] if since < sent["t"] < since + 3} - {burst["job"]}
    for job in source.by_kind["tracked"]:
        if job["job"] in busy and not job.get("longest"):
            runs = [run for run in source.runs_of[job["job"]] if run.last > since and run.start < until]
            copies = [entry for run in runs for entry in source.copy_of(run, until + run.start - runs[0].start)]
            entries = [entry for run in runs for entry in source.entries_of(run)]
            yield Plant(f"{job['job']} had work", add=copies, remove=entries)


# Promise 12


def _interruptions(source):
    """The last of each piece of work."""
    windows = Windows([described(fault) for fault in source.by_kind["fault"]], source.findings.runs)
    found = interruptions(source.findings.runs, windows)
    return {(before.job, before.id): (before, after) for before, after in found}


def attempt_spent(source, chance):
    for before, after in draw(chance, _interruptions(source).values()):
        start = source.entries_of(after)[0]
        yield changed(name_of([start]), start, attempt=before.attempt + 1)


def ended_by_a_stop(source, chance):
    interrupted = _interruptions(source)
    for work in draw(chance, [work for work in ended_work(source, "succeeded") if (work.job, work.id) in interrupted]):
        before, _ = interrupted[work.job, work.id]
        later = [entry for run in work.runs if run.start > before.start for entry in source.entries_of(run)]
        final = work.final | {"state": chance.choice(("succeeded", "expired"))}
        yield Plant(str(work), add=[final], remove=[work.final, *later])


_UNNAMED = "bad row not named"
PLANTERS = [
    Planter("A limit loses its per=, and runs keep their old keys", "limit exceeded", old_keys_kept),
    Planter("A limit becomes a debounce, which cancels other keys' runs", "wrong ending", backlog_debounced),
    Planter("A duplicate runs under an ordered limit", "repeated key", duplicate_runs),
    Planter("A bad row waits for good, or its letter does not name its cause", _UNNAMED, bad_row_unnamed),
    Planter("A bad row's neighbour is a dead letter", "innocent letter", neighbour_dead),
    Planter("A schedule that cannot be planned is listed as healthy", _UNNAMED, bad_schedule_unnamed),
    Planter(f"A burst of joins holds up another job for {_HELD_UP:.0f} s", "stalled job", held_up_by_a_burst),
    Planter("A run that a stop or a reload interrupted spends an attempt", "attempt spent", attempt_spent),
    Planter("Such a run does not go on, and has succeeded or expired", "wrong ending", ended_by_a_stop),
]
