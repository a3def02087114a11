"""Violations of the promises for loops, to plant in a real history."""

from itertools import pairwise

from tests.proof.planting import Plant, Planter, draw, name_of


def _loops(source):
    return {loop["job"]: loop for loop in source.by_kind["loop"]}


def _pairs(source):
    """Each run that finished its slot, with the run of the next slot."""
    return [
        (run, following)
        for job in _loops(source)
        for run, following in pairwise(source.runs_of[job])
        if run.ended and following.slot > run.slot
    ]


def _in_the_gap(source, chance, run, following, **fields):
    """A run of no length at any time between two runs, in the thread of the second."""
    start = chance.uniform(run.last, following.start)
    return [entry | {"t": start} for entry in source.copy_of(run, start, beside=following, **fields)]


def overlap(source, chance):
    for run, _ in draw(chance, _pairs(source)):
        copy = source.copy_of(run, chance.uniform(run.start, run.last), host="another")
        yield Plant(name_of(copy), add=copy)


def fork(source, chance):
    for run, following in draw(chance, _pairs(source)):
        slot = run.slot + chance.uniform(0.01, 0.09)  # which is less than any loop's period
        copy = _in_the_gap(source, chance, run, following, id=f"{run.job}@{slot:.3f}")
        yield Plant(name_of(copy), add=copy)


def early_start(source, chance):
    for run, _ in draw(chance, _pairs(source)):
        start = source.entries_of(run)[0]
        yield Plant(str(run), add=[start | {"wall": run.due - chance.uniform(0.005, 0.1)}], remove=[start])


def slot_twice(source, chance):
    for run, following in draw(chance, _pairs(source)):
        copy = _in_the_gap(source, chance, run, following)
        yield Plant(name_of(copy), add=copy)


def slot_twice_and_never_stored(source, chance):
    echoes = {}
    for echo in source.by_kind["stored"]:
        echoes.setdefault(echo.get("id"), []).append(echo)
    for plant in slot_twice(source, chance):
        yield plant._replace(remove=echoes.get(plant.add[0]["id"], []))


def slot_not_rerun(source, chance):
    for run, _ in draw(chance, _pairs(source)):
        runs = [each for each in source.runs_of[run.job] if each.id == run.id]
        ends = [entry for each in runs for entry in source.entries_of(each) if entry["what"] == "end"]
        yield Plant(f"{run.id} on ", remove=ends)


def lost_loop(source, chance):
    for job in _loops(source):
        lost_at = chance.uniform(source.first_fault, source.last_fault)
        later = [run for run in source.runs_of[job] if run.last > lost_at]
        yield Plant(f"{job} did not run", remove=[entry for run in later for entry in source.entries_of(run)])


def stalled_loop(source, chance):
    for job in _loops(source) if source.has_quiet_spell else ():
        meanwhile = [run for run in source.runs_of[job] if source.first_fault < run.last < source.last_fault]
        yield Plant(f"{job} had work", remove=[entry for run in meanwhile for entry in source.entries_of(run)])


PLANTERS = [
    Planter("A loop's slot starts on a second host during its run", "overlap", overlap),
    Planter("A loop runs a slot of a second chain", "fork", fork),
    Planter("A slot starts 5 to 100 ms early", "early start", early_start),
    Planter("A finished slot runs twice", "done slot run again", slot_twice),
    Planter('The same, and its "done" was never stored', "done slot run again", slot_twice_and_never_stored),
    Planter("A slot is interrupted, and the next one follows", "interrupted slot not rerun", slot_not_rerun),
    Planter("A loop stops for good", "lost loop", lost_loop, rounds=2),
    Planter("A loop does not run until the last fault is over", "stalled job", stalled_loop),
]
