"""Plays many random stories, and reports where the engine and the model disagree."""

from dataclasses import dataclass, field

from tests.reference.engine import Store
from tests.reference.generate import story_for
from tests.reference.play import play
from tests.reference.shrink import shrink


@dataclass
class Findings:
    stories: int = 0
    calls: int = 0  # of handlers
    failures: list = field(default_factory=list)  # of (seed, rule)


def search(store, seeds):
    findings = Findings()
    for seed in seeds:
        played = play(story_for(seed), store)
        findings.stories += 1
        findings.calls += played.calls
        findings.failures += [(seed, rule) for rule in sorted({each.rule for each in played.disagreements})]
    return findings


def search_in(location, seeds):
    with Store(location) as store:
        return search(store, seeds)


def report(store, seed, rule):
    """The shortest form of a failing story, with what happened in it."""

    def failures(played):
        return [each for each in played.disagreements if each.rule == rule]

    story = shrink(story_for(seed), lambda candidate: failures(play(candidate, store)))
    played = play(story, store)
    return "\n\n".join(
        [f"Seed {seed}: {next(iter(failures(played)), 'it did not fail again')}", str(story), played.text]
    )
