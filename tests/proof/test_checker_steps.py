"""The history checker on promise 13."""

import pytest

from tests.proof import planting, plants_steps, steps_world


@pytest.fixture(scope="module")
def source():
    violations, world = steps_world.live(0, steps_world.tell(0))
    assert violations == []
    return planting.Source(world.history)


@pytest.mark.parametrize("planter", plants_steps.PLANTERS, ids=lambda planter: planter.kind)
def test_each_fault_that_is_planted_in_a_simulated_history_is_found(source, planter):
    score = planting.score(source, planter)
    assert score.found == score.planted > 5
