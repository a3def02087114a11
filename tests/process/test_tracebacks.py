"""Stacks are formatted once and then remembered. That must never show."""

import json
import random
import runpy
import traceback

from actors.process import tracebacks


def fail(dice, depth):
    """Raises one of many errors, through stacks that are often the same and often differ by little."""
    way = dice.randrange(8) if depth else 0
    if way == 0:
        raise ValueError(f"order {dice.randrange(100)}")
    if way == 1:
        json.loads("not json")
    if way == 2:
        return fail(dice, depth - 1) if dice.randrange(2) else fail(dice, 0)  # two places on one line
    if way == 3:
        return descend(dice.choice([2, 39, 60]), dice, depth)
    if way == 4:
        raise ExceptionGroup("several", [caught(dice, depth - 1) for _ in range(dice.randrange(1, 4))])
    try:
        return fail(dice, depth - 1)
    except Exception as error:
        error.add_note("a note")
        if way == 5:
            raise KeyError("in its context")  # noqa: B904
        raise KeyError("with a cause, or none") from (error if way == 6 else None)


def descend(levels, dice, depth):
    return descend(levels - 1, dice, depth) if levels else fail(dice, depth - 1)


def caught(dice, depth):
    try:
        fail(dice, depth)
    except Exception as error:
        return error


def assert_as_python_has_it(error):
    summary = tracebacks.summarize(error, error.__traceback__)
    for chain in True, False:
        expected = traceback.format_exception(error, limit=-tracebacks.MOST_FRAMES, chain=chain)
        assert "".join(summary.format(chain=chain)) == "".join(expected)


def test_a_traceback_is_as_python_writes_it():
    for seed in range(200):
        assert_as_python_has_it(caught(random.Random(seed), 4))


def test_errors_that_cause_each_other_are_each_shown_once():
    first, second = (caught(random.Random(seed), 0) for seed in (1, 2))
    first.__cause__, second.__cause__ = second, first
    assert_as_python_has_it(first)


def test_the_same_code_in_two_files_is_told_apart(tmp_path):
    for name in "one.py", "other.py":
        (tmp_path / name).write_text("def handler():\n    raise ValueError\n")
        try:
            runpy.run_path(str(tmp_path / name))["handler"]()
        except ValueError as error:
            assert_as_python_has_it(error)
