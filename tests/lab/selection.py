"""A pytest plugin that decides which tests are slow, and which are in the quick run."""

import pytest

from tests.lab import broker, postgres

SERVER_FIXTURES = {"shared_broker", "shared_postgres"}


def pytest_addoption(parser):
    parser.addoption(
        "--quick", action="store_true", help="run only the short tests that need no RabbitMQ or PostgreSQL"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("slow_on_sqlite") and "sqlite" in _parameters(item):
            item.add_marker(pytest.mark.slow)
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[item for item in items if not _is_quick(item)])
        items[:] = filter(_is_quick, items)


def _parameters(item):
    return list(item.callspec.params.values()) if hasattr(item, "callspec") else []


def _is_quick(item):
    needs_server = SERVER_FIXTURES.intersection(item.fixturenames) or "postgres" in _parameters(item)
    return not needs_server and not item.get_closest_marker("long")


@pytest.fixture(scope="session", autouse=True)
def no_servers_in_a_quick_run(pytestconfig):
    """Skips a test that asks for a server only as it runs, which its fixtures could not show beforehand."""
    with pytest.MonkeyPatch.context() as patch:
        if pytestconfig.getoption("quick"):
            patch.setattr(broker.Broker, "__init__", lambda *_, **__: pytest.skip("needs RabbitMQ"))
            patch.setattr(broker, "programs", lambda: pytest.skip("needs RabbitMQ"))
            patch.setattr(postgres.Postgres, "__init__", lambda *_: pytest.skip("needs PostgreSQL"))
        yield
