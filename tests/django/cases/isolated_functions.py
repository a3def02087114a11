"""A project's own tests, in the style of pytest-django."""

import pytest

from tests.django.cases.schedule_at_import import report


@pytest.fixture
def from_a_fixture():
    report.schedule("from a fixture", every="1h")


@pytest.mark.usefixtures("from_a_fixture")
@pytest.mark.parametrize("name", ["one", pytest.param("two", marks=pytest.mark.django_db), "three"])
def test_it_has_only_its_own_schedules(name):
    report.schedule(name, every="1h")
    assert [each.name for each in report.schedules()] == ["from a fixture", name]
