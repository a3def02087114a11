"""Violations of promise 13, to plant in a real history."""

from tests.proof.history_steps import name_of
from tests.proof.planting import Plant, Planter, draw


def _grouped(source, what):
    groups = {}
    for entry in source.by_kind[what]:
        groups.setdefault(name_of(entry), []).append(entry)
    return groups


def step_again(source, chance):
    for name, entries in draw(chance, _grouped(source, "recorded").items()):
        yield Plant(name, add=[entries[0] | {"what": "step", "t": entries[0]["t"] + chance.uniform(0.001, 5)}])


def other_result(source, chance):
    for name, entries in draw(chance, _grouped(source, "recorded").items()):
        entry = chance.choice(entries)
        yield Plant(name, add=[entry | {"value": -1}], remove=[entry])


def item_skipped(source, chance):
    for name, entries in draw(chance, _grouped(source, "item").items()):
        if (last := max(entry["number"] for entry in entries)) > 1:
            number = chance.randrange(1, last)
            yield Plant(name, remove=[entry for entry in entries if entry["number"] == number])


def cursor_lost(source, chance):
    for entries in draw(chance, _grouped(source, "recorded").values()):
        if (done := entries[0])["name"].endswith(" done"):
            item = done | {"what": "item", "name": done["name"].removesuffix(" done"), "number": 1, "t": done["t"] + 1}
            yield Plant(name_of(item), add=[item])


def signal_lost(source, chance):
    received = _grouped(source, "received")
    for name in draw(chance, _grouped(source, "signalled")):
        yield Plant(name, remove=received.get(name, []))


def rolled_back_signal_received(source, chance):
    for name, entries in draw(chance, _grouped(source, "received").items()):
        yield Plant(name, add=[entry | {"value": -1} for entry in entries], remove=entries)


PLANTERS = [
    Planter("A step runs again after it was recorded", "recorded step run again", step_again),
    Planter("A pass gets another result for a step", "wrong step result", other_result),
    Planter("A cursor passes over an item", "skipped item", item_skipped),
    Planter("A cursor is lost, though the step after it was recorded", "cursor went back", cursor_lost),
    Planter("A committed signal is never received", "lost signal", signal_lost),
    Planter("A signal that was not committed is received", "wrong signal", rolled_back_signal_received),
]
