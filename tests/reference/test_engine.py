"""The engine agrees with the reference model, apart from the disagreements that are listed as known."""

import pytest

from tests.reference.engine import Store
from tests.reference.known import KNOWN, kind_of
from tests.reference.named import NAMED
from tests.reference.play import play
from tests.reference.search import report, search


class KnownDisagreement(Exception):
    pass


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    location = ":memory:" if request.param == "sqlite" else request.getfixturevalue("postgres").database()
    with Store(location) as store:
        yield store


@pytest.mark.long
def test_random_stories_find_no_new_disagreement(store):
    findings = search(store, range(25 if store.db.is_postgres else 200))
    assert findings.calls > findings.stories
    assert not findings.new, report(store, *findings.new[0])


def _named():
    known = {each.name for each in KNOWN}
    for title, (story, disagreement) in NAMED.items():
        expected = pytest.mark.xfail(reason=disagreement, raises=KnownDisagreement, strict=True)
        yield pytest.param(story, disagreement, id=title, marks=[expected] if disagreement in known else [])


@pytest.mark.parametrize(("story", "disagreement"), list(_named()))
def test_a_named_story_has_the_right_outcome(story, disagreement):
    with Store() as store:
        played = play(story, store)
    if {kind_of(each, played.model) for each in played.disagreements} == {disagreement}:
        raise KnownDisagreement(played.disagreements[0])
    assert not played.disagreements, played.text


def test_each_known_disagreement_has_a_named_story():
    assert {each.name for each in KNOWN} <= {disagreement for _, disagreement in NAMED.values()}
