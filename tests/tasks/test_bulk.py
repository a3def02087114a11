"""Many large messages run in bounded memory, and one that is too large or cannot be stored fails alone."""

import contextlib
import json
import sys

import pytest

from actors.messages.topology import Topology
from actors.store.store import Store
from tests.lab import broker as faults
from tests.lab.relay import Relay
from tests.lab.waiting import until

pytestmark = [pytest.mark.slow_on_sqlite, pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")]
MOST_MEMORY = 200  # MiB
SENDS = {
    "subscriber": "for each in messages({count}, {size}): app.publish(uploaded, **each)",
    "tracked": "tracked.send_many(messages({count}, {size}))",
    "plain": "plain.send_many(messages({count}, {size}))",
}


def full_size(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def wait_for_all(site, count, size):
    runs = site.wait_for("took", count, timeout=60 + count * size)
    assert sorted((run["number"], run["size"]) for run in runs) == [(n, size * 2**20 - 100) for n in range(count)]
    return max(run["peak"] for run in runs)


@pytest.mark.parametrize(
    ("job", "count", "size"),
    [
        ("subscriber", 20, 8),
        full_size("subscriber", 200, 3),
        full_size("subscriber", 80, 8),
        full_size("tracked", 600, 1),
        full_size("tracked", 40, 8),
        full_size("plain", 40, 8),
    ],
)
def test_a_backlog_of_large_messages_runs_in_bounded_memory(keyed, job, count, size):
    keyed.install("bulk")
    producer = int(keyed.python(SENDS[job].format(count=count, size=size) + "\nprint(peak())"))
    keyed.start("--only", job)
    actor = wait_for_all(keyed, count, size)
    print(f"peak memory in MiB: producer {producer}, actor {actor}")
    assert actor < MOST_MEMORY
    assert producer < MOST_MEMORY + count * size  # `send_many` encodes all before it sends any


@pytest.mark.parametrize("count", [5, full_size(100)])
def test_large_sends_in_the_outbox_are_relayed_over_a_gigabit_link(site, postgres, broker, count):
    site.env["STORE_URL"] = url = postgres.database()
    site.install("bulk")
    site.python(f"with connect() as db: plain.within(db).send_many(messages({count}, 8))")
    with Relay(postgres.port, rate=125e6) as to_store, Relay(broker.port, rate=125e6) as to_broker:
        host = site.start("--only", "plain", STORE_URL=to_store.url(url), AMQP_URL=to_broker.url(broker.url))
        actor = wait_for_all(site, count, 8)
        supervisor = int(site.python(f"print(peak({host.pid}))"))
    print(f"peak memory in MiB: supervisor {supervisor}, actor {actor}")
    assert max(actor, supervisor) < MOST_MEMORY


@pytest.mark.parametrize("job", ["plain", full_size("tracked")])
def test_another_producers_65_mib_message_is_a_dead_letter_and_its_job_goes_on(keyed, broker, job):
    if broker.version >= (4,):
        pytest.skip("RabbitMQ 4 refuses more than 16 MiB by default")
    keyed.install("bulk")
    keyed.python(f"{job}.send(0)")
    host, route = keyed.start("--only", job), Topology(keyed.name).task(job)
    keyed.wait_for("took")
    until(lambda: faults.depth(broker, route.queue) is not None and keyed.job(job)["state"] == "idle")
    body = json.dumps({"number": 1, "data": "x" * 65 * 2**20}).encode()
    faults.publish(broker, route.exchange, route.key, body, b'{"number": 2}')
    keyed.wait_for("took", number=2, timeout=90)
    host.says(f"the arguments take {len(body):,} bytes, and the limit is 8 MiB")
    with contextlib.closing(Store(keyed.env["STORE_URL"], keyed.name)) as db:
        stored = until(lambda: db.execute("select job, length(body) from $letters"), 90)
    assert stored == [(job, len(body))]


def test_messages_that_cannot_be_read_or_stored_are_dead_letters_and_their_neighbours_run(keyed, broker):
    keyed.install("bulk")
    keyed.python("app.publish(uploaded, number=0)")
    with contextlib.closing(Store(keyed.env["STORE_URL"], keyed.name)) as db:
        if db.is_postgres:
            db.execute("alter table $runs add check (id <> 'refused')")
        else:
            db.execute("""create trigger refuse before insert on perennial_runs when new.id = 'refused'
                begin select raise(abort, 'no'); end""")
    event = "perennial.events", f"{keyed.name}.uploaded"
    faults.publish(broker, *event, b'{"number": 1}', message_id="refused")
    faults.publish(broker, *event, b'{"number": 2}', message_id="with a \0")
    faults.publish(broker, *event, b'{"number": 3}', type="perennial.task.99")
    faults.publish(broker, *event, b"\xff\0", b'{"number": 5}')
    host = keyed.start("--only", "subscriber")
    errors = sorted(letter["error"] for letter in keyed.letters(3))
    causes = ["it cannot be stored", "the arguments are not a JSON object", "the message cannot be read"]
    assert [error.partition(":")[0] for error in errors] == causes
    assert sorted(run["number"] for run in keyed.wait_for("took", 3)) == [0, 2, 5]
    host.says("it cannot be stored")
