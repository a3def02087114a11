"""A little of the simulation."""

import json
from pathlib import Path

import pytest

from tests.proof import simulate

# By world and rule: the seed of a story in which its mutation was found, for those that take long to find. The search
# starts there, so a seed that a change has made stale only costs time. `simulate --mutate` prints the seeds.
FIRST_SEEDS = json.loads(Path(__file__).with_name("first_seeds.json").read_text())


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("loops", 100_000),
        ("tasks", 70_000),
        ("sleep", 30_000),
        ("keys", 20_000),
        ("stored", 25_000),
        ("limits", 25_000),
        ("steps", 8000),
        ("admission", 4000),
        ("joins", 2000),
        ("fences", 2000),
    ],
)
def test_the_simulation_finds_no_broken_promise(name, steps):
    assert simulate.search(simulate.WORLDS[name][0], steps).violations == []


@pytest.mark.parametrize(
    ("name", "seed"),
    [
        pytest.param("tasks", 897754433, id="timers come back from a hop"),
        pytest.param("tasks", 777001, id="a message comes just before the ack of a suspect"),
        pytest.param("tasks", 888112, id="the only supervisor that knows of a retry is killed"),
        pytest.param("tasks", 694998472, id="a letter that was refused for seconds loses its confirm"),
        pytest.param("tasks", 295650166, id="actors crash again and again while they send timers on"),
        pytest.param("sleep", 897754130, id="a message in doubt comes just before its job would sleep"),
        pytest.param("keys", 897754072, id="a message fails again on a host whose clock is ahead"),
        pytest.param("keys", 642346258, id="a dead actor's row gets its retry beside a message with its key"),
        pytest.param("limits", 694998257, id="a lost host holds a debounced send to make its key"),
        pytest.param("limits", 629761359, id="a supervisor is killed amid its first write after an outage"),
        pytest.param("limits", 501149130, id="a host is reloaded while it writes the terms that it started with"),
        pytest.param("limits", 295650355, id="a debounced run starts at the very end of its pause"),
        pytest.param("limits", 31000018, id="a debounced run falls due while another must be alone"),
    ],
)
def test_a_rare_story_breaks_no_promise(name, seed):
    assert simulate.search(simulate.WORLDS[name][0], 1, seed).violations == []


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "rule"), [(name, rule) for name, (_, rules) in simulate.WORLDS.items() for rule in rules]
)
def test_without_any_one_rule_the_checker_finds_what_that_rule_prevents(name, rule):
    world, rules = simulate.WORLDS[name]
    first_seed = FIRST_SEEDS.get(name, {}).get(rule, 0)
    found = simulate.search(world, 2_000_000, first_seed, rules[rule]).violations
    assert {each.kind for each in found} == {rules[rule].kind}


@pytest.mark.long
def test_a_failure_shrinks_to_a_short_story():
    world, rules = simulate.WORLDS["loops"]
    rule = "11: the kernel timer"
    with simulate.without(rules[rule].patches):
        found = simulate.search(world, 2_000_000, FIRST_SEEDS["loops"].get(rule, 0))
        assert 1 <= len(simulate.shortest_story(world, found)) <= 4
