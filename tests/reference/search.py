"""Plays many random stories, and sorts what they find into known disagreements and new ones."""

from collections import Counter
from dataclasses import dataclass, field

from tests.reference.engine import Store
from tests.reference.generate import story_for
from tests.reference.known import kind_of
from tests.reference.play import play
from tests.reference.shrink import shrink


@dataclass
class Findings:
    stories: int = 0
    calls: int = 0  # of handlers
    cut_short: int = 0  # stories that a disagreement ended before all their work was done
    known: Counter = field(default_factory=Counter)  # stories, by the disagreement's name
    new: list = field(default_factory=list)  # of (seed, rule)


def search(store, seeds, *, allow_known=True):
    findings = Findings()
    for seed in seeds:
        played = play(story_for(seed), store)
        findings.stories += 1
        findings.calls += played.calls
        findings.cut_short += not played.is_whole
        if allow_known:
            findings.known.update({kind_of(each, played.model) for each in played.disagreements} - {None})
        findings.new += [(seed, rule) for rule in sorted({each.rule for each in _new(played, allow_known)})]
    return findings


def search_in(location, seeds, allow_known):
    with Store(location) as store:
        return search(store, seeds, allow_known=allow_known)


def _new(played, allow_known):
    return [each for each in played.disagreements if not (allow_known and kind_of(each, played.model))]


def report(store, seed, rule, *, allow_known=True):
    """The shortest form of a failing story, with what happened in it."""

    def failures(played):
        return [each for each in _new(played, allow_known) if each.rule == rule]

    story = shrink(story_for(seed), lambda candidate: failures(play(candidate, store)))
    played = play(story, store)
    return "\n\n".join(
        [f"Seed {seed}: {next(iter(failures(played)), 'it did not fail again')}", str(story), played.text]
    )
