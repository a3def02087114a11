"""With a store, a dead letter is a row."""

import contextlib
import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from urllib.request import urlopen

import pytest
from msgspec.structs import replace
from pika import BasicProperties

from actors.messages.envelope import Envelope
from actors.protocol.letters import letter_for, letter_in
from actors.retry import Outcome
from actors.store import letters as stored_letters
from actors.store.store import Store
from supervisor.private_broker.ports import Port
from tests.commands.measured import dead_in_bounded_memory
from tests.commands.test_runs import NO_BROKER, quick_on, states
from tests.lab import broker as faults
from tests.lab.waiting import until
from tests.test_bad_input import refused


def in_store(site, statement, location=None, **values):
    with contextlib.closing(Store(location or site.env["STORE_URL"], site.name)) as store:
        return store.execute(statement, **values)


def stored_jobs(site, location=None):
    return sorted(job for (job,) in in_store(site, "select job from $letters", location))


def a_letter(job, id, body=b"{}"):
    return letter_for(job, Envelope(body, id, 1_700_000_000), Outcome("rejected", "broken"), "vm", time.time())


def put_in_queue(site, broker, *letters):
    for message in (letter.pack() for letter in letters):
        properties = {"type": message.type, "message_id": message.id, "headers": message.headers}
        faults.publish(broker, "", f"{site.name}.dead", message.body, **properties)


def in_queue(site, broker):
    return faults.depth(broker, f"{site.name}.dead")


def metrics(port):
    with urlopen(f"http://127.0.0.1:{port.number}/metrics") as response:
        return response.read().decode()


def test_a_letter_with_a_time_that_could_not_be_read_from_the_store_counts_as_no_letter():
    letter = a_letter("plain", "id")
    assert letter_in(letter.pack()) == letter
    message = letter.pack()
    message.headers = {"letter": replace(letter, died=datetime.max.replace(tzinfo=UTC)).describe()}
    assert "out of range" in letter_in(message).error


@quick_on("sqlite")
def test_letters_are_announced_once_outlast_the_queue_and_need_no_broker(keyed, broker):
    site = keyed
    site.install("failing")
    port = Port()
    host = site.start("--metrics", str(port.number))
    ids = site.python("print(plain.send(1), plain.send(2), tracked.send(3), tracked.send(4))").split()
    until(lambda: stored_jobs(site) == ["plain", "plain", "tracked", "tracked"])
    site.wait_for("told", 4)
    until(lambda: site.json("status")["dead_letters"] == 4)
    until(lambda: f'dead_letters{{app="{site.name}"}} 4.0' in metrics(port))
    host.stop()
    assert in_queue(site, broker) == 0
    faults.delete(broker, f"{site.name}.dead")
    assert site.json("status")["dead_letters"] == 4

    site.open("mended")
    offline = {"AMQP_URL": NO_BROKER}
    assert [letter["message_id"] for letter in site.json("dead", "list", "--job", "plain", **offline)] == ids[:2]
    shown = site.json("dead", "show", ids[2][:6].upper(), **offline)
    assert (shown["body"], "Reject: broken" in shown["traceback"]) == ('{"number":3}', True)
    assert site.json("dead", "drop", ids[0], ids[2], **offline) == {"dropped": 2}
    done = site.run("dead", "replay", "--all", **offline)
    assert (done.returncode, done.stdout) == (0, "Replayed 2 dead letters.\n")
    assert "leaves out any letters that have not reached the store" in done.stderr

    site.start()
    until(lambda: states(site) == {ids[3]: "succeeded"})
    assert sorted((run["id"], run["attempt"]) for run in site.wait_for("ran", 2)) == sorted([(ids[1], 1), (ids[3], 1)])
    assert (site.healthy()["dead_letters"], sorted(told["message"] for told in site.marks("told"))) == (0, sorted(ids))


@quick_on("postgres")
def test_letters_that_an_earlier_release_left_in_the_queue_join_their_rows_unless_those_were_revived(keyed, broker):
    site = keyed
    site.install("failing")
    host = site.start()
    dead, revived, pruned, retried, dropped = site.python("print(*tracked.send_many([{}] * 5))").split()
    site.wait_for("told", 5)
    site.open("mended")
    site.ok("runs", "retry", revived, pruned)
    until(lambda: len(states(site, "--state", "succeeded")) == 2)
    host.stop()
    # As 0.3.3 left it: no letter is in the store, and a record tells of the retried run whose row has been pruned.
    in_store(site, "delete from $letters")
    in_store(site, "delete from $runs where id = :id", id=pruned)
    record = "insert into $inbox (app, job, mark) values (:app, 'tracked', :mark)"
    in_store(site, record, mark=f"revived letter {pruned}")
    letters = [a_letter("tracked", id) for id in (dead, revived, pruned, retried, dropped, "never-had-a-row")]
    put_in_queue(site, broker, *letters, letters[0])
    until(lambda: in_queue(site, broker) == 7)
    site.ok("runs", "retry", retried)
    in_store(site, "delete from $runs where id = :id", id=retried)
    site.ok("runs", "drop", dropped)

    assert [letter["message_id"] for letter in site.json("dead", "list")] == [dead, "never-had-a-row"]
    assert in_queue(site, broker) == 0
    assert in_store(site, "select 1 from $letters where announced = 0") == []
    assert in_store(site, "select 1 from $inbox where keep is null") == []
    site.ok("runs", "retry", dead)
    assert [letter["message_id"] for letter in site.json("dead", "list")] == ["never-had-a-row"]


def test_letters_wait_in_the_queue_while_the_store_is_down_and_odd_ones_hold_up_no_others(site, broker, postgres):
    site.env["STORE_URL"] = postgres.database()
    site.open("only-plain")
    site.install("failing")
    host = site.start()
    site.healthy()
    postgres.stop()
    site.python("plain.send_many({'number': number} for number in range(40))")
    site.wait_for("told", 40)
    odd = replace(a_letter("plain", "a\0b"), error="a \0 in an error")
    put_in_queue(site, broker, odd, odd)
    faults.publish(broker, "", f"{site.name}.dead", b"\xff\0", type="perennial.letter.9", headers={"letter": "later"})
    status = until(lambda: (found := site.json("status"))["dead_letters"] == 43 and not found["healthy"] and found)
    assert "is unavailable" in status["problems"][0]
    refused(site.run("dead", "list"), 1, "is unavailable")

    postgres.start()
    until(lambda: stored_jobs(site) == ["", *["plain"] * 41])
    until(lambda: site.healthy()["dead_letters"] == 42)
    assert "ago: the store at postgresql://" in site.ok("status")
    foreign, *others = site.json("dead", "list")
    shown = site.json("dead", "show", foreign["id"])
    assert (shown["body_base64"], shown["headers"], others[-1]["error"]) == (
        "/wA=",
        {"letter": "later"},
        "a \\x00 in an error",
    )
    host.stop()
    assert (in_queue(site, broker), len(site.marks("told"))) == (0, 40)


def test_hosts_with_a_file_each_leave_letters_in_the_queue_and_one_with_no_store_is_told_where_they_are(site, broker):
    site.open("only-plain")
    site.install("failing")
    first, second = (str(site.folder / f"{host}.sqlite3") for host in "ab")
    host = site.start(STORE_URL=first)
    site.python("plain.send(1)")
    until(lambda: stored_jobs(site, first) == ["plain"])
    refused(site.run("dead", "list"), 1, f"use the store {first}", "Give their --store")
    refused(site.run("dead", "drop", "--all", STORE_URL=second), 1, f"use the store {first}")

    other = site.start(host="b", STORE_URL=second)
    host.says("dead letters stay in the broker")
    other.says("dead letters stay in the broker")
    with broker.channel() as channel:
        until(lambda: not channel.queue_declare(f"{site.name}.dead", passive=True).method.consumer_count)
    site.python("plain.send(2)")
    until(lambda: site.json("status")["dead_letters"] == 2)
    done = site.run("dead", "list", "--json", STORE_URL=first)
    assert (len(json.loads(done.stdout)), "The hosts have different stores" in done.stderr) == (2, True)
    assert (stored_jobs(site, first), stored_jobs(site, second)) == (["plain"], [])

    other.stop()
    until(lambda: stored_jobs(site, first) == ["plain", "plain"])


def test_a_letter_whose_hook_has_a_full_queue_is_stored_once_and_announced_when_there_is_room(site, broker):
    site.env["STORE_URL"] = str(site.folder / "store.sqlite3")
    site.install("failing")
    host = site.start()
    site.healthy()
    site.ok("pause", "alert")
    faults.limit(broker, f"{site.name}.task.alert", 0)
    site.python("plain.send(0)")  # a queue refuses messages only once it is over its limit
    until(lambda: faults.depth(broker, f"{site.name}.task.alert") == 1)
    site.python("plain.send(1), tracked.send(2)")
    host.says("refuses messages, so dead letters wait")
    host.says("waits in the outbox")
    until(lambda: stored_jobs(site) == ["plain", "plain", "tracked"])
    assert site.json("dead", "drop", "--all") == {"dropped": 3}  # one that was stored again would now show

    site.ok("resume", "alert")
    site.wait_for("told", 3)
    until(lambda: site.json("status")["outbox"] == 0)
    assert (site.json("dead", "list"), len(site.marks("told"))) == ([], 3)


@quick_on("postgres")
def test_one_failure_makes_one_letter_and_a_retry_revives_all_that_waited(keyed):
    site = keyed
    site.install("failing")
    site.start("--log-level", "error")
    link = site.python("""
        join.after(tracked.send_many({"number": number} for number in range(300))).send("all")
        link = tracked.send(-1)
        join.after([join.after([link]).send("second")]).send("third")
        print(link)
    """).strip()
    until(lambda: len(states(site, "--state", "dead", "--count", "999")) == 304)
    assert stored_jobs(site) == ["tracked"] * 301
    site.open("mended")

    assert site.json("dead", "replay", link) == {"replayed": 1}
    assert [run["name"] for run in site.wait_for("joined", 2)] == ["second", "third"]
    assert site.json("runs", "retry", "--all") == {"retried": 301}
    until(lambda: len(states(site, "--state", "succeeded", "--count", "999")) == 304)
    assert (len(site.marks("ran")), len(site.marks("joined")), stored_jobs(site)) == (301, 3, [])
    assert {told["of"] for told in site.wait_for("told", 301)} == {"tracked"}


@quick_on("postgres")
def test_replays_that_run_at_once_send_each_letter_once(keyed, broker):
    site = keyed
    site.install("failing")
    site.ok("dead", "list")  # which makes the queue
    in_store(site, "select 1")  # and this makes the tables
    with broker.channel() as channel:
        for number in range(2500):
            message = a_letter("plain", f"m{number}").pack()
            properties = BasicProperties(type=message.type, headers=message.headers)
            channel.basic_publish("", f"{site.name}.dead", message.body, properties)
        until(lambda: in_queue(site, broker) == 2500)
    with ThreadPoolExecutor() as pool:
        replays = list(pool.map(lambda _: site.json("dead", "replay", "--all"), range(3)))
    sent = [json.loads(details)["id"] for (details,) in in_store(site, "select details from $outbox")]
    assert (sum(each["replayed"] for each in replays), len(sent), len(set(sent))) == (2500, 2500, 2500)
    assert (stored_jobs(site), in_queue(site, broker)) == ([], 0)


@pytest.mark.slow
def test_a_letter_that_keeps_dying_is_replayed_once_by_each_command(keyed):
    site = keyed
    site.install("failing")
    site.start("--log-level", "error")
    site.python("for task in plain, tracked: task.send_many([{}] * 1200)")
    for times in (1, 2):
        site.wait_for("told", 2400 * times, timeout=120)
        until(lambda: len(stored_jobs(site)) == 2400)
        assert site.json("dead", "replay", "--all") == {"replayed": 2400}


@pytest.mark.slow
def test_many_letters_are_counted_listed_replayed_and_dropped_in_bounded_memory(keyed):
    site = keyed
    site.install("failing")
    with contextlib.closing(Store(site.env["STORE_URL"], site.name)) as store:
        stored_letters.add(store, [(a_letter("gone", f"m{number}"), False) for number in range(45_000)])
        stored_letters.add(store, [(a_letter("plain", f"m{number}", b" " * 2**20), False) for number in range(200)])

    dead = partial(dead_in_bounded_memory, site, most_mib=250)

    assert site.json("status")["dead_letters"] == 45_200
    assert len(dead("list", "--all").splitlines()) == 1 + 45_200
    assert dead("replay", "--job", "plain") == "Replayed 200 dead letters.\n"
    assert dead("drop", "--all") == "Dropped 45,000 dead letters.\n"
