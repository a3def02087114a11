"""Violations of the promises for plain tasks and keys, to plant in a real history.

A planted repeat comes with the `delivered` entry that a real one would have, or it would be too easy to find.
"""

from collections import defaultdict

from tests.proof.history_runs import began, read_messages
from tests.proof.history_spans import Spans
from tests.proof.history_windows import NODE_LOST, SUPERVISOR_KILLED, WRITTEN
from tests.proof.planting import Plant, Planter, draw, name_of

_BEFORE_A_WIPE = 15.0  # seconds in which no entry can show what a queue held, since that was never delivered
_JUST_BEFORE = 1e-6
_LONGEST_QUERY = 6.0  # how long before a planted repeat its message may have been delivered


def _attempts(source):
    return {task["job"]: task["attempts"] for task in source.by_kind["task"] if not task.get("keyed")}


def _messages(source):
    return [each for job in _attempts(source) for each in read_messages(job, source.runs_of[job], source.by_kind)]


def _finished(source):
    return [message for message in _messages(source) if message.runs and message.runs[-1].ended]


def _entries(source, runs):
    return [entry for run in runs for entry in source.entries_of(run)]


def _delivery(start, time, *, again):
    place = {field: start[field] for field in ("job", "id", "host", "pid")}
    return {"what": "delivered", "t": time, "again": again, "twin": False, **place}


def _repeat(source, chance, run, after, *, again=True):
    """It runs again where and when its job really next ran something. Yields nothing if the job never did."""
    if beside := source.next_run(run.job, after):
        copy = source.copy_of(run, beside.start - _JUST_BEFORE, beside=beside)
        delivered = max(run.last, copy[0]["t"] - chance.uniform(0, _LONGEST_QUERY))
        yield Plant(name_of(copy), add=[*copy, _delivery(copy[0], delivered, again=again)])


def lost_task(source, chance):
    last_loss = max((loss["t"] for loss in source.by_kind["loss"]), default=0)
    promised = [each for each in _finished(source) if each.sent and began(each.sent) > last_loss and not each.letters]
    for message in draw(chance, promised):
        yield Plant(str(message), remove=_entries(source, message.runs))


def repeat_soon(source, chance):
    for message in draw(chance, _finished(source)):
        yield from _repeat(source, chance, message.runs[-1], message.runs[-1].last + 0.1)


def repeat_later(source, chance):
    for message in draw(chance, _finished(source)):
        yield from _repeat(source, chance, message.runs[-1], message.runs[-1].last + 10)


def timer_twice(source, chance):
    """The manual allows this if the broker lost a node meanwhile, so then it would be no violation."""
    losses = Spans((fault["t"], fault["ended"]) for fault in source.by_kind["fault"] if fault["kind"] in NODE_LOST)
    timers = [
        each
        for each in _finished(source)
        if each.sent and each.sent.get("later") and not losses.touching(began(each.sent), each.runs[-1].last + WRITTEN)
    ]
    for message in draw(chance, timers):
        yield from _repeat(source, chance, message.runs[-1], message.runs[-1].last + chance.uniform(0, 10), again=False)


def repeats_after_a_kill(source, chance):
    kills = [fault for fault in source.by_kind["fault"] if fault["kind"] in SUPERVISOR_KILLED]
    places = {
        str(message): (message.runs[-1], kill["t"])
        for message in _finished(source)
        for kill in kills
        if message.runs[-1].host == kill["target"] and kill["t"] - 15 < message.runs[-1].last < kill["t"]
    }
    for run, after in draw(chance, places.values()):
        for _ in range(5):
            for plant in _repeat(source, chance, run, after):
                after = plant.add[-2]["t"] + 0.1
                yield plant


def _on_another_host(source, chance, run):
    """A second run that starts during this one, or None if no other host ran the job afterwards."""
    others = (each for each in source.runs_from(run.job, run.start) if each.host != run.host)
    beside = next(others, None)
    return beside and source.copy_of(run, chance.uniform(run.start, run.last), beside=beside)


def twice_at_once(source, chance):
    for message in draw(chance, _finished(source)):
        if copy := _on_another_host(source, chance, message.runs[-1]):
            yield Plant(name_of(copy), add=[*copy, _delivery(copy[0], copy[0]["t"], again=True)])


def _failing(source, message, attempts):
    """Entries to stand for its runs: a failure for each of these attempts, where its job really next ran something."""
    beside, entries = message.runs[0], []
    for attempt in attempts:
        if not beside:
            return None
        start = source.copy_of(message.runs[0], beside.start - _JUST_BEFORE, beside=beside, attempt=attempt)[0]
        if entries:
            entries.append(_delivery(start, start["t"], again=attempt == entries[-1]["attempt"]))
        entries += [start, start | {"what": "fail", "how": "raise"}, start | {"what": "raised"}]
        beside = source.next_run(message.job, beside.start + 0.1)
    return entries


def attempt_too_many(source, chance):
    """The extra run is a repeat of any one attempt, or comes after the last."""
    allowed = _attempts(source)
    for message in draw(chance, [each for each in _finished(source) if allowed[each.job] < 10]):
        attempts = range(1, allowed[message.job] + 1)
        extra = chance.randint(1, len(attempts) + 1)
        if entries := _failing(source, message, sorted([*attempts, extra])):
            yield Plant(str(message), add=entries, remove=_entries(source, message.runs))


def two_letters(source, chance):
    letters = {(letter["job"], letter["id"]): letter for letter in source.by_kind["dead"]}
    for message in draw(chance, [each for each in _messages(source) if each.letters]):
        yield Plant(str(message), add=[dict(letters[message.job, message.id])])


def innocent_letter(source, chance):
    attempts = _attempts(source)
    harmless = [each for each in _finished(source) if len(each.runs) == 1 and attempts[each.job] > 1]
    for message in draw(chance, harmless):
        letter = {"what": "dead", "t": source.entries[-1]["t"], "job": message.job, "id": message.id}
        yield Plant(str(message), add=[letter], remove=_entries(source, message.runs))


def copied_messages(source, chance):
    wipes = [fault["t"] for fault in source.by_kind["fault"] if fault["kind"] == "wipe_broker"]
    stays = defaultdict(list)
    for message in _messages(source):
        if message.sent and message.runs:
            last_seen = max([message.runs[-1].last, *(each["t"] for each in message.deliveries)])
            stays[message.job].append((message.sent["t"], last_seen))
        elif message.sent and not message.sent.get("later"):
            wiped = next((wipe for wipe in wipes if wipe > message.sent["t"]), 0)
            stays[message.job].append((message.sent["t"], wiped))
    unknown = Spans((wipe - _BEFORE_A_WIPE, wipe) for wipe in wipes)
    for sample in draw(
        chance, [each for each in source.by_kind["backlog"] if not unknown.touching(each["t"], each["t"])]
    ):
        held = sum(sent <= sample["t"] <= last_seen for sent, last_seen in stays[sample["job"]])
        depth = max(sample["depth"], held) + held + 100  # a slow broker says that a queue is empty
        named = f"{sample['job']} held {depth:,} messages at {sample['t']:.3f}"
        yield Plant(named, add=[sample | {"depth": depth}], remove=[sample])


def stalled_task(source, chance):
    for job in {task["job"] for task in source.by_kind["task"]} if source.has_quiet_spell else ():
        meanwhile = [run for run in source.runs_of[job] if source.first_fault < run.last < source.last_fault]
        delay = source.last_fault - source.first_fault
        entries = _entries(source, meanwhile)
        if entries:
            yield Plant(f"{job} had work", add=[entry | {"t": entry["t"] + delay} for entry in entries], remove=entries)


def _keys(source):
    """The runs of each key that was completed."""
    by_key = defaultdict(list)
    for run in source.findings.runs:
        if run.key is not None:
            by_key[run.job, run.key].append(run)
    return [runs for runs in by_key.values() if runs[-1].ended]


def key_twice(source, chance):
    for runs in draw(chance, _keys(source)):
        yield from _repeat(source, chance, runs[-1], runs[-1].last + chance.uniform(0, 10))


def key_twice_and_never_stored(source, chance):
    stored = defaultdict(list)
    for entry in source.by_kind["stored"]:
        stored[entry["job"], entry.get("key", "").strip('"')].append(entry)
    for plant in key_twice(source, chance):
        yield plant._replace(remove=stored[plant.add[0]["job"], str(plant.add[0]["key"])])


def key_twice_at_once(source, chance):
    for runs in draw(chance, _keys(source)):
        if copy := _on_another_host(source, chance, runs[-1]):
            yield Plant(name_of(copy), add=copy)


def missed_row(source, chance):
    letters = {(letter["job"], letter.get("key")) for letter in source.by_kind["dead"]}
    rows = {(row["job"], row["key"]) for row in source.by_kind["row"]} - letters
    for runs in draw(chance, [runs for runs in _keys(source) if (runs[0].job, runs[0].key) in rows]):
        yield Plant(f"{runs[0].job} key {runs[0].key},", remove=_entries(source, runs))


_AGAIN = "returned task run again"
PLANTERS = [
    Planter("A confirmed task never runs", "lost task", lost_task),
    Planter("A finished task runs again at once", _AGAIN, repeat_soon),
    Planter("A finished task runs again 10 s later", _AGAIN, repeat_later),
    Planter("A timer comes due twice, though the broker lost no node", _AGAIN, timer_twice),
    Planter("What a killed supervisor finished in its last 15 s runs five more times", _AGAIN, repeats_after_a_kill),
    Planter("A task starts on a second host during its run", "task run twice at once", twice_at_once),
    Planter("A task fails once more than it has attempts", "more runs than attempts", attempt_too_many),
    Planter("A dead letter is stored twice", "two letters", two_letters),
    Planter("A task never runs, and is a dead letter", "innocent letter", innocent_letter),
    Planter("A queue gains a copy of each message that it holds, and 100 more", "copied message", copied_messages),
    Planter("A task does not run until the last fault is over", "stalled job", stalled_task),
    Planter("A completed key runs again", "repeated key", key_twice),
    Planter("The same, and the key was never stored", "repeated key", key_twice_and_never_stored),
    Planter("A key starts on a second host during its run", "key run twice at once", key_twice_at_once),
    Planter("A row's key never runs", "missed row", missed_row),
]
