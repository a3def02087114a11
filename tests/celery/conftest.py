import pytest
from celery import Celery, _state

from actors import App


@pytest.fixture
def celery_app():
    """An app that knows no other test's tasks, and has only a broker and results in memory."""
    finalizers = set(_state._on_app_finalizers)
    with Celery("shop", broker="memory://", backend="cache+memory://", set_as_current=False, fixups=[]) as made:
        yield made
    _state._on_app_finalizers.intersection_update(finalizers)


@pytest.fixture
def app():
    return App("shop")
