"""What release 0.2.0 left in a broker, a state folder and a store works under today's supervisor."""

import json
import shutil
import time
from pathlib import Path

import pika
import pytest

from tests.lab import broker as faults
from tests.lab.waiting import until
from tests.protocol import old_stores

STORED = Path(__file__).parent / "stored" / "0.2.0"
MESSAGES = json.loads((STORED / "messages.json").read_bytes())
TOPOLOGY = json.loads((STORED / "topology.json").read_bytes())
ARGUMENTS = ["Decimal('9.90')", "2026-01-02T03:04:05+00:00"]


@pytest.fixture
def upgraded(stored_site, broker):
    """Today's app, and a broker with the exchanges and queues that the old release declared."""
    site = stored_site
    site.env["STORE_URL"] = "store.sqlite3"
    site.install("protocol/shop")
    with broker.channel() as channel:
        for exchange in TOPOLOGY["exchanges"]:
            channel.exchange_declare(**exchange)
        for queue in TOPOLOGY["queues"]:
            channel.queue_declare(**queue)
            channel.queue_purge(queue["queue"])  # these tests share the app's name
        for binding in TOPOLOGY["bindings"]:
            channel.queue_bind(**binding)
    return site


def load(broker, *names, **instead):
    with broker.channel() as channel:
        for name in names:
            message = MESSAGES[name] | instead
            properties = pika.BasicProperties(**message["properties"])
            channel.basic_publish(message["exchange"], message["routing_key"], message["body"].encode(), properties)
        channel.basic_qos(prefetch_count=1)  # its answer follows the publishes


def place(site, name, path):
    (target := site.folder / path).parent.mkdir(parents=True, exist_ok=True)
    return shutil.copyfile(STORED / name, target)


def body(name):
    return json.loads(MESSAGES[name]["body"])


def id_of(name):
    return MESSAGES[name]["properties"]["message_id"]


def letter_in(name):
    return json.loads(MESSAGES[name]["properties"]["headers"]["letter"]) | {"body": MESSAGES[name]["body"]}


def assert_the_loop_keeps_its_grid(site, record):
    periods = (site.wait_for("synced")[0]["due"] - record["slot"]) / 7
    assert periods == pytest.approx(round(periods), abs=0.0005)


def test_waiting_tasks_events_timers_and_notices_run_whole(upgraded, broker):
    attempts = {"task": 1, "later timer": 1, "retry timer": 2, "redelivered": 1, "replayed": 1}
    load(broker, *attempts, "event", "on_dead notice")
    upgraded.start("--only", "charge,greet,alert")
    assert sorted(
        (run["id"], run["case"], run["attempt"], run["arguments"]) for run in upgraded.wait_for("ran", len(attempts))
    ) == sorted((id_of(name), body(name)["case"], attempt, ARGUMENTS) for name, attempt in attempts.items())
    assert [(run["id"], run["name"]) for run in upgraded.wait_for("greeted")] == [(id_of("event"), "Zoë")]
    (told,), letter = upgraded.wait_for("told"), letter_in("on_dead notice")
    assert [told[field] for field in ("letter", "error", "traceback", "body")] == [
        letter[field] for field in ("id", "error", "traceback", "body")
    ]
    assert upgraded.json("dead", "list") == []


def test_a_timer_that_is_not_yet_due_goes_on_waiting(upgraded, broker):
    stored = MESSAGES["distant timer"]
    if time.time() + 65 * 86400 > stored["properties"]["headers"]["due"] / 1000:
        pytest.skip("its ten years are over")
    load(broker, "distant timer", exchange="stored.due")  # as when it leaves its first timer queue
    upgraded.start("--only", "charge")
    until(lambda: faults.depth(broker, stored["exchange"]) == 1)
    with broker.channel() as channel:
        _, properties, waiting = channel.basic_get(stored["exchange"], auto_ack=True)
    assert (properties.message_id, waiting.decode()) == (id_of("distant timer"), stored["body"])
    assert properties.headers["due"] == stored["properties"]["headers"]["due"]
    assert upgraded.marks("ran") == []


def test_dead_letters_are_listed_shown_and_replayed_whole(upgraded, broker):
    load(broker, "task letter", "loop letter")
    letters = [letter_in("task letter"), letter_in("loop letter")]
    assert {listed["id"] for listed in upgraded.letters(2)} == {letter["id"] for letter in letters}
    for letter in letters:
        assert letter.items() <= upgraded.json("dead", "show", letter["id"]).items()
    upgraded.ok("dead", "replay", letters[0]["id"])
    upgraded.start("--only", "charge")
    assert [(run["id"], run["arguments"]) for run in upgraded.wait_for("ran")] == [
        (letters[0]["message_id"], ARGUMENTS)
    ]


def test_a_loop_goes_on_from_its_record_and_timer_in_the_broker(upgraded, broker):
    load(broker, "loop copy")
    load(broker, "loop timer", exchange="stored.due")
    host = upgraded.start("--only", "sync")
    assert_the_loop_keeps_its_grid(upgraded, body("loop copy")["record"])
    assert (upgraded.json("dead", "list"), "set aside" in host.log) == ([], False)


def test_the_state_file_keeps_its_records_orders_and_former_queues(upgraded, broker):
    state = json.loads(place(upgraded, "state.json", "state-a/apps/stored.json").read_bytes())
    with broker.channel() as channel:
        channel.queue_declare("stored.loop.broken", durable=True)  # today's app no longer has this loop
    upgraded.python("export.send()")
    upgraded.start("--only", "sync,export")
    assert_the_loop_keeps_its_grid(upgraded, state["records"]["sync"])
    assert (upgraded.job("export")["state"], upgraded.marks("exported")) == ("paused", [])
    assert [leftover["queue"] for leftover in upgraded.json("status")["leftovers"]] == ["stored.loop.broken"]


def test_the_store_keeps_its_keys_cursor_retry_and_letter_and_the_actors_list_frees_its_claims(upgraded, store_url):
    upgraded.env["STORE_URL"] = store_url
    old_stores.list_dead_actors(upgraded, old_stores.restore("0.2.0", store_url))
    upgraded.python("welcome.send(1); welcome.send(50)")  # one is complete, and a listed actor had claimed the other
    upgraded.start("--only", "welcome,users")
    upgraded.wait_for("welcomed", 3)  # gives up before a claim would lapse
    until(lambda: upgraded.job("welcome")["duplicates"] == 1)
    assert sorted((run["user"], run["attempt"]) for run in upgraded.marks("welcomed")) == [(2, 2), (4, 1), (50, 1)]
    assert upgraded.wait_for("read")[0]["after"] == 3
    (letter,) = upgraded.letters(1)
    shown = upgraded.json("dead", "show", letter["id"])
    assert [shown[field] for field in ("job", "error", "host", "body")] == [
        "welcome",
        "Reject: no address",
        "old-host",
        '{"user":3}',
    ]


def listening(site, jobs):
    host = site.start("--only", jobs)
    until(lambda: site.json("status")["hosts"])
    return host


def test_an_old_hosts_report_shows_the_host_and_brings_its_orders(upgraded, broker):
    supervisor = listening(upgraded, "export")
    load(broker, "report")
    supervisor.says("[export] paused")
    assert "old-host" in [host["host"] for host in upgraded.json("status")["hosts"]]


def test_an_old_commands_order_is_obeyed(upgraded, broker):
    host = listening(upgraded, "export")
    load(broker, "ask")
    until(lambda: upgraded.job("export")["state"] == "paused")
    assert "[export] paused" in host.log


def test_an_old_actors_job_state_hands_on_its_loops_record(upgraded, broker):
    host = listening(upgraded, "export")
    load(broker, "pulse", "ask")
    host.says("[export] paused")  # so it has heard the job state before
    assert host.stop() == 0
    upgraded.start("--only", "sync")
    assert_the_loop_keeps_its_grid(upgraded, body("pulse")["record"])


def test_a_message_that_was_waiting_for_word_of_a_crash_runs(upgraded, broker):
    host = listening(upgraded, "charge,export")
    load(broker, "verdict", "ask")
    host.says("[export] paused")
    load(broker, "crashed")
    assert [run["id"] for run in upgraded.wait_for("ran")] == [id_of("crashed")]


def test_tail_shows_an_old_hosts_feed_item_whole(upgraded, broker):
    tail = upgraded.start("tail", "--json")
    tail.says("following")
    load(broker, "feed item")
    tail.says("}\n")
    assert body("feed item").items() <= json.loads(tail.log.splitlines()[-1]).items()
