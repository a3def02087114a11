"""Each pytest worker has one real broker and one real PostgreSQL. Each test has an app name and a folder of its own."""

import json

import pytest
from hypothesis import HealthCheck, settings

from actors.messages.topology import Topology
from tests.lab.broker import Broker, delete
from tests.lab.postgres import Postgres
from tests.lab.relay import Relay
from tests.lab.site import Site

pytest_plugins = ["tests.lab.exclusive", "tests.lab.selection", "tests.protocol.old_stores"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_broker(tmp_path_factory):
    # A timer that comes due as the broker starts can find its queue not yet up. By default it is retried in 180 s.
    prompt_retry = "[{rabbit, [{dead_letter_worker_publisher_confirm_timeout, 10000}]}]."
    with Broker(tmp_path_factory.mktemp("broker"), advanced=prompt_retry) as broker:
        yield broker


@pytest.fixture
def broker(shared_broker):
    """A test may stop, wipe or freeze it."""
    shared_broker.thaw()
    shared_broker.start()
    return shared_broker


@pytest.fixture
def alarm(broker):
    yield broker.alarm
    broker.alarm(False)


@pytest.fixture
def relay(broker):
    with Relay(broker.port) as relay:
        yield relay


def _show_logs(site):
    for host in site.hosts:
        print(f"--- {host.name}, pid {host.pid}\n{host.log[-2500:]}")


@pytest.fixture
def offline(tmp_path):
    """A site with no broker."""
    with Site(tmp_path, None) as site:
        yield site
        _show_logs(site)


@pytest.fixture
def site(offline, broker):
    offline.env["AMQP_URL"] = broker.url
    yield offline
    offline.__exit__()
    if broker.running:  # each quorum queue that is left slows the broker's next start
        topology = Topology(offline.name)
        queues = {*topology.timer_queues(), topology.dead.key, topology.orders.key, topology.unrouted.key}
        for state in offline.folder.glob("state*/apps/*.json"):
            queues.update(json.loads(state.read_text()).get("queues", ()))
        broker.thaw()
        delete(broker, *queues)


@pytest.fixture(scope="session")
def shared_postgres(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("postgres")) as postgres:
        yield postgres


@pytest.fixture
def postgres(shared_postgres):
    shared_postgres.start()
    return shared_postgres


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request, tmp_path):
    return (
        str(tmp_path / "store.sqlite3") if request.param == "sqlite" else request.getfixturevalue("postgres").database()
    )


@pytest.fixture
def keyed(site, store_url):
    """A site with a store of each kind."""
    site.env["STORE_URL"] = store_url
    return site
