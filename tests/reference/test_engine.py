"""The engine agrees with the reference model."""

import pytest

from tests.reference.engine import Store
from tests.reference.generate import LONG_WORK
from tests.reference.named import NAMED
from tests.reference.play import play
from tests.reference.search import report, search


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    location = ":memory:" if request.param == "sqlite" else request.getfixturevalue("postgres").database()
    with Store(location) as store:
        yield store


@pytest.mark.long
def test_random_stories_find_no_disagreement(store):
    long_work = range(LONG_WORK, LONG_WORK + (8 if store.db.is_postgres else 30))
    findings = search(store, [*(range(12) if store.db.is_postgres else range(-15, 50)), *long_work])
    assert findings.calls > findings.stories
    assert not findings.failures, report(store, *findings.failures[0])


@pytest.mark.parametrize("story", NAMED.values(), ids=NAMED)
def test_a_named_story_has_the_right_outcome(story):
    with Store() as store:
        played = play(story, store)
    assert not played.disagreements, f"{played.disagreements[0]}\n{played.text}"
