"""Judges promise 13: a recorded step never runs again, and a committed signal is never lost. No fault excuses that."""

from collections import defaultdict


def _by_name(entries):
    found = defaultdict(list)
    for entry in entries:
        found[name_of(entry)].append(entry)
    return found


def name_of(entry):
    return f"{entry['job']} {entry['id']} {entry['name']!r}"


def check_long_work(by_kind, findings):
    _check_steps(by_kind, findings)
    _check_cursors(by_kind, findings)
    _check_signals(by_kind, findings)
    finished = {(entry["job"], entry["id"]) for entry in by_kind["finished"]}
    for sent in by_kind["long work"] if by_kind["calm"] else ():
        if (sent["job"], sent["id"]) not in finished:
            findings.add("lost task", f"{sent['job']} {sent['id']}, which has steps, never finished")


def _check_steps(by_kind, findings):
    calls = _by_name(by_kind["step"])
    for name, (first, *later) in _by_name(by_kind["recorded"]).items():
        if any(call["t"] > first["t"] for call in calls[name]):
            findings.add("recorded step run again", f"{name} was called after {first['t']:.3f}")
        elif first["value"] not in [call["value"] for call in calls[name]]:
            findings.add("wrong step result", f"{name} gave {first['value']}, which no call of it had returned")
        elif any(entry["value"] != first["value"] for entry in later):
            findings.add("wrong step result", f"{name} gave {first['value']}, and later another value")


def _check_cursors(by_kind, findings):
    """Items count from 1. A step that has the cursor's name and " done" follows the last, and stores the cursor too."""
    recorded = _by_name(by_kind["recorded"])
    for name, items in _by_name(by_kind["item"]).items():
        furthest = 0
        for item in items:
            if item["number"] > furthest + 1:
                findings.add("skipped item", f"{name} went from {furthest} to {item['number']}")
            furthest = max(furthest, item["number"])
        done = recorded[name_of(items[0] | {"name": f"{items[0]['name']} done"})]
        if done and items[-1]["t"] > done[0]["t"]:
            findings.add("cursor went back", f"{name} repeated an item after the step that follows it")


def _check_signals(by_kind, findings):
    """The waits of these handlers have no timeout, so each signal must have been received by the end."""
    offered, received = _by_name(by_kind["signalling"]), _by_name(by_kind["received"])
    committed = _by_name(by_kind["signalled"])
    for name in committed if by_kind["calm"] else ():
        if name not in received:
            findings.add("lost signal", f"{name} was committed at {committed[name][0]['t']:.3f}")
    for name, entries in received.items():
        # If no producer has heard that its signal was the first, it may be any whose commit got no answer.
        allowed = [each["value"] for each in committed[name] or offered[name]]
        if {entry["value"] for entry in entries} - set(allowed) or len({entry["value"] for entry in entries}) > 1:
            findings.add("wrong signal", f"{name} gave {entries[0]['value']}, though {allowed} was sent")
