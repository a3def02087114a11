"""A little of the simulation and of the chaos run, and the checker that judges both."""

import pytest

from actors.rules.loop_clock import Now
from actors.rules.loop_machine import Ack, LoopMachine, Publish, SetTimer, Start
from actors.rules.loop_plan import LoopRules
from actors.rules.records import Timer
from actors.rules.retry import SUCCEEDED, RetryPolicy
from actors.rules.schedules import Every, Schedule
from actors.rules.verdicts import Verdicts
from tests.proof import chaos, chaos_report, history, simulate


@pytest.mark.parametrize(("name", "steps"), [("loops", 400_000), ("keys", 100_000)])
def test_the_simulation_finds_no_broken_promise(name, steps):
    assert simulate.search(simulate.WORLDS[name][0], steps).violations == []


@pytest.mark.parametrize(
    ("name", "rule"), [(name, rule) for name, (_, rules) in simulate.WORLDS.items() for rule in rules]
)
def test_without_any_one_rule_the_checker_fails(name, rule):
    world, rules = simulate.WORLDS[name]
    with simulate.without(rules[rule]):
        assert simulate.search(world, 2_000_000).violations


def test_a_failure_shrinks_to_a_short_story():
    world, rules = simulate.WORLDS["loops"]
    with simulate.without(rules["11: the kernel timer"]):
        assert 1 <= len(simulate.shortest_story(world, simulate.search(world, 2_000_000))) <= 4


def test_an_early_timer_is_sent_on_and_a_stale_one_is_dropped():
    machine = LoopMachine("me", LoopRules("job", Schedule(Every(100)), RetryPolicy(), 60), Verdicts(), lambda: 0)

    def act(time):
        now, done = Now(time, time), []
        while actions := machine.step(now, lane_free=True):
            done += actions
            for action in actions:
                if isinstance(action, Publish):
                    machine.on_copy(action.copy, action.copy.counter, False, now)
                elif isinstance(action, Start):
                    machine.finished(SUCCEEDED, now)
        return [action for action in done if not isinstance(action, Ack | Publish)]

    machine.subscribed(Now(1, 1))
    assert [type(action) for time in range(1, 104) for action in act(time)][::2] == [Start, SetTimer]
    machine.on_timer(Timer(54), 0, Now(103.5, 103.5))
    assert act(103.5) == []
    machine.on_timer(Timer(104), 0, Now(103.8, 103.8))
    assert act(103.8) == [SetTimer(Timer(104), "50ms")]
    machine.on_timer(Timer(104), 0, Now(103.95, 103.95))
    assert act(103.99) == []
    assert act(104)[0].due == 104


def run(name, id, start, end, *, ended=True, job="loop", due=0, **fields):
    common = {"run": name, "job": job, "id": id, "host": "a", "wall": start, "due": due, **fields}
    return [{"what": "start", "t": start, **common}, {"what": "end" if ended else "tick", "t": end, **common}]


@pytest.mark.parametrize(
    ("kind", "entries"),
    [
        ("overlap", run("x", "loop@1", 1, 3) + run("y", "loop@2", 2, 4)),
        ("fork", run("x", "loop@1", 1, 1) + run("y", "loop@2.5", 3, 3)),
        ("early start", run("x", "loop@2", 1, 1, due=2)),
        ("done slot run again", run("x", "loop@1", 1, 1) + run("y", "loop@1", 3, 3)),
        ("interrupted slot not rerun", run("x", "loop@1", 1, 1, ended=False) + run("y", "loop@3", 3, 3)),
        ("lost loop", [*run("x", "loop@1", 1, 1), {"what": "calm", "since": 5, "t": 9}]),
        ("lost task", [{"what": "sent", "t": 1, "job": "task", "id": "m"}]),
        ("repeated key", run("x", "m", 1, 2, job="task", key=7) + run("y", "n", 3, 4, job="task", key=7)),
        ("missed row", [{"what": "row", "t": 1, "job": "task", "key": 7}]),
    ],
)
def test_the_checker_finds_each_kind_of_broken_promise(kind, entries):
    assert history.check([{"what": "loop", "t": 0, "job": "loop", "every": 1}, *entries]).kinds == {kind}


def test_a_short_chaos_run_breaks_no_promise(tmp_path):
    findings, entries, _ = chaos.run(tmp_path, seconds=30, seed=1)
    assert findings.violations == []
    assert any(entry["what"] == "fault" for entry in entries)
    assert "</svg>" in chaos_report.picture(findings, entries)


@pytest.mark.parametrize(("stepped", "kinds"), [(0.99, set()), (0.5, {"early start"})])
def test_only_a_clock_step_at_the_very_start_of_a_run_excuses_an_early_one(stepped, kinds):
    step = {"what": "fault", "kind": "step_clock", "target": "a", "t": stepped, "ended": 9, "until": 9}
    assert (
        history.check([{"what": "loop", "t": 0, "job": "loop"}, step, *run("x", "loop@21", 1, 1, due=21)]).kinds
        == kinds
    )
