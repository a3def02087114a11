"""One store of each kind serves all of these tests. No supervisor runs, so what they write stays there."""

import contextlib

import pytest
from django.apps import apps
from django.conf import settings
from django.utils.functional import empty

from actors.client.access import Client
from tests.connections.lab import Lab


@pytest.fixture(scope="module")
def wakes():
    """The wake-ups that would have gone to the broker."""
    sent = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Client, "wake", lambda _, jobs, *delays: sent.append(jobs))
        yield sent


@pytest.fixture(scope="module")
def django_settings():
    settings.configure()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(apps, "ready", True)  # or each query would warn
        yield
    settings._wrapped = empty


@pytest.fixture(scope="module")
def sqlite_store(tmp_path_factory):
    return str(tmp_path_factory.mktemp("store") / "shop.sqlite3")


@pytest.fixture(scope="module")
def postgres_store(shared_postgres):
    shared_postgres.start()
    return shared_postgres.database(store_on_path=False)


@pytest.fixture
def lab(request, kind, wakes, django_settings):
    wakes.clear()
    with contextlib.closing(Lab(request.getfixturevalue(f"{kind}_store"), request)) as lab:
        yield lab
