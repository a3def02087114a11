"""The random search finds faults that are planted in the engine.

A fault is planted through the public interface: the engine gets other options or calls than the model is told of.
"""

import ast
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import actors
from actors.jobs import Task
from actors.run import ManagedRun
from actors.sending import Sender
from tests.reference import apps, play
from tests.reference.engine import Engine, Store
from tests.reference.generate import LONG_WORK, story_for
from tests.reference.search import report, search

MOST_STORIES = 1500


def _job(**changes):
    """Each change is a function of the option's value, and applies to the jobs that have that option."""

    def plant(patch):
        options_of = apps.options_of

        def changed(job):
            return replace(
                job, **{name: change(getattr(job, name)) for name, change in changes.items() if getattr(job, name)}
            )

        patch.setattr(apps, "options_of", lambda job: options_of(changed(job)))

    return plant


def _method(owner, name, stand_in):
    """`stand_in` gets the real method first."""

    def plant(patch):
        real = getattr(owner, name)
        patch.setattr(owner, name, lambda *arguments, **options: stand_in(real, *arguments, **options))

    return plant


def _ignored(owner, name):
    return _method(owner, name, lambda real, self, *_, **__: getattr(self, "sender", self))


def _command_ignored(*words):
    return _method(
        Engine, "command", lambda real, self, app, *given: {} if given[:2] == words else real(self, app, *given)
    )


def _rate_times(factor):
    return _job(limit=lambda limit: replace(limit, interval=limit.interval and limit.interval / factor))


PLANTED = {
    "one place too many": (
        "over running=",
        _job(limit=lambda each: replace(each, running=each.running and each.running + 1)),
    ),
    "one place too few": ("stalled", _job(limit=lambda each: replace(each, running=each.running and 1))),
    "twice the rate": ("over rate=", _rate_times(2)),
    "half the rate": ("stalled", _rate_times(0.5)),
    "a larger burst": ("over rate=", _job(limit=lambda each: replace(each, burst=each.burst + 1))),
    "one key for all": ("stalled", _job(limit=lambda each: replace(each, per=None))),
    "no order": ("out of order", _job(limit=lambda each: replace(each, ordered=False, running=each.places))),
    "no hold": ("held back", _ignored(ManagedRun, "hold_back")),
    "a shorter debounce": ("debounce too short", _job(debounce=lambda each: replace(each, wait=each.wait / 2))),
    "no longest": ("stalled", _job(debounce=lambda each: replace(each, longest=None))),
    "one debounce for all keys": ("wrongly cancelled", _job(debounce=lambda each: replace(each, per=None))),
    "no expiry": ("expired run is called", _job(expires=lambda _: None)),
    "an early expiry": ("wrongly expired", _job(expires=lambda seconds: seconds / 4)),
    "keys that are kept too briefly": ("key repeated", _job(keep_keys=lambda _: 1)),
    "an attempt too many": ("ended run is called", _job(attempts=lambda attempts: attempts + 1)),
    "no retry": ("wrongly dead", _job(attempts=lambda _: 1)),
    "runs that are kept too briefly": ("pruned too soon", _job(keep_runs=lambda _: 1)),
    "runs that are kept too long": ("not pruned", _job(keep_runs=lambda seconds: seconds * 100)),
    "no later": ("too early", _ignored(Sender, "later")),
    "no after": ("join too early", _ignored(Sender, "after")),
    "a join that ignores failures": (
        "join too early",
        _method(Sender, "after", lambda real, self, ids, always: real(self, ids, always=True)),
    ),
    "a shorter snooze": (
        "too early",
        _method(actors.Snooze, "__init__", lambda real, self, seconds: real(self, seconds / 2)),
    ),
    "a once that forgets": ("once twice", _method(ManagedRun, "once", lambda *_: True)),
    "no cancel": ("ended run is called", _ignored(Task, "cancel")),
    "no runs retry": ("wrongly dead", _command_ignored("runs", "retry")),
    "no pause": ("paused schedule runs", _command_ignored("schedules", "pause")),
    "no resume": ("stalled", _command_ignored("schedules", "resume")),
    "no trigger": ("stalled", _command_ignored("schedules", "trigger")),
    "no unschedule": ("slot not wanted", _ignored(Task, "unschedule")),
    "a shorter period": (
        "slot off its rule",
        _method(play, "schedule_options", lambda real, step: real(replace(step, period=3, jitter=0))),
    ),
}


PLANTED_IN_LONG_WORK = {
    "a step that forgets": ("step repeated", _method(ManagedRun, "step", lambda real, self, name, call: call())),
    "steps that share a name": (
        "step skipped",
        _method(ManagedRun, "step", lambda real, self, name, call: real(self, "a" if self.attempt > 1 else name, call)),
    ),
    "a signal that is dropped": (
        "signal lost",
        _method(Task, "signal", lambda real, self, id, name, value: real(self, id, name * 2, value)),
    ),
    "a shorter sleep": (
        "too early",
        _method(ManagedRun, "sleep", lambda real, self, name, time: real(self, name, time / 2)),
    ),
    "no afresh": (
        "step skipped",
        _method(Engine, "command", lambda real, *given: real(*(each for each in given if each != "--afresh"))),
    ),
}


def _first_seed_that_breaks(rule, store, first=0):
    seeds = range(first, first + MOST_STORIES)
    return next((seed for seed in seeds if (seed, rule) in search(store, [seed]).failures), None)


@pytest.mark.slow
@pytest.mark.parametrize("name", PLANTED | PLANTED_IN_LONG_WORK)
def test_a_planted_fault_is_found_under_its_own_rule(name, monkeypatch):
    rule, plant = (PLANTED | PLANTED_IN_LONG_WORK)[name]
    plant(monkeypatch)
    with Store() as store:
        seed = _first_seed_that_breaks(rule, store, LONG_WORK if name in PLANTED_IN_LONG_WORK else 0)
        assert seed is not None
        monkeypatch.undo()
        assert not search(store, [seed]).failures


def test_a_failing_story_shrinks_to_a_few_steps(monkeypatch):
    rule, plant = PLANTED["no later"]
    plant(monkeypatch)
    with Store() as store:
        seed = _first_seed_that_breaks(rule, store)
        headline, story, _ = report(store, seed, rule).split("\n\n")
    assert "before its time" in headline
    assert [line.strip().partition("(")[0] for line in story.splitlines()[1:-1]] == ["Load", "Send"]
    assert len(story_for(seed).steps) > 2


def test_a_story_repeats_exactly():
    with Store() as store:
        first, second = ([play.play(story_for(seed), store).text for seed in range(15)] for _ in range(2))
    assert first == second


def test_the_model_imports_nothing_of_the_product():
    folder = Path(__file__).parent
    for path in [folder / "story.py", *folder.glob("model/*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            names = [node.module] if isinstance(node, ast.ImportFrom) else []
            names += [each.name for each in node.names] if isinstance(node, ast.Import) else []
            for name in names:
                assert name in sys.stdlib_module_names or name.startswith(
                    ("tests.reference.model", "tests.reference.story")
                )
