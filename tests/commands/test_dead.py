"""Looking at dead letters never spends them, whatever the queue's policy, and all of them can be reached."""

import json
from datetime import UTC, datetime
from functools import partial

import pika
import pytest

from actors import DeadLetter
from supervisor.admin.letters.queue_reader import IN_HAND
from tests.commands.measured import dead_in_bounded_memory
from tests.lab import broker as faults
from tests.lab.waiting import until

LOOK = """
    from supervisor.admin.letters.queue_reader import go_through

    def look():
        ids = set()
        go_through(app, lambda batch: ids.update(held.letter.id for held in batch))
        return len(ids)
"""


def id_of(number):
    return f"{number:016x}"


@pytest.fixture
def fill(site, broker):
    """Makes the queue as 0.2.0 did, with letters of the job `old` and then of `new`. Gives its name."""
    site.install("commands/old_and_new")
    name = f"{site.name}.dead"
    arguments = {"x-queue-type": "quorum", "x-delivery-limit": 1_000_000_000, "x-consumer-timeout": 2**32 - 1}
    arguments["x-single-active-consumer"] = True

    def fill(old, new=0):
        with broker.channel() as channel:
            before = channel.queue_declare(name, durable=True, arguments=arguments).method.message_count
            for number in range(old + new):
                died = datetime.fromtimestamp(1_800_000_000 + number, UTC)
                message = DeadLetter(
                    id=id_of(number),
                    job="old" if number < old else "new",
                    kind="task",
                    message_id=f"m{number}",
                    error="ValueError: broken",
                    traceback="a line of a traceback\n" * 25,
                    attempts=5,
                    sent=died,
                    died=died,
                    host="vm",
                    body=b'{"number":%d}' % number,
                ).pack()
                properties = pika.BasicProperties(
                    delivery_mode=2, type=message.type, message_id=message.id, headers=message.headers
                )
                channel.basic_publish("", name, message.body, properties)
            until(lambda: faults.depth(broker, name) == before + old + new, 300)
        return name

    yield fill
    faults.delete(broker, f"{site.name}.task.old", f"{site.name}.task.new")


@pytest.mark.slow
def test_neither_looks_nor_killed_looks_nor_failed_replays_use_up_a_delivery_limit(site, broker, fill):
    count = IN_HAND + 100
    queue = fill(count - 1, 1)
    faults.policy(broker, f"^{queue}$", {"delivery-limit": 3})
    assert site.python(f"{LOOK}\n    print({{look() for _ in range(5)}})") == f"{{{count}}}\n"

    killed = """
        import signal
        from supervisor.admin.letters.queue_reader import go_through
        for _ in range(4):
            if not os.fork():  # dies as soon as it has many letters in hand, or else after a few single ones
                visits = iter(range(5, -1, -1))
                go_through(app, lambda batch: (batch[1:] or not next(visits)) and os.kill(os.getpid(), signal.SIGKILL))
            assert os.wait()[1] == signal.SIGKILL
    """
    site.python(killed)
    assert [letter["id"] for letter in site.json("dead", "list")] == list(map(id_of, range(count)))

    site.ok("send", "old", '{"number": 0}')
    faults.limit(broker, f"{site.name}.task.old", 0)
    replayed = 0
    for _ in range(4):
        done = site.run("dead", "replay", "--job", "old", "--json")
        assert "refused a message" in done.stderr
        replayed += json.loads(done.stdout)["replayed"]
    assert len(site.json("dead", "list")) == count - replayed


@pytest.mark.parametrize(
    ("count", "most", "overflow"),
    [(20, 20, "drop-head"), (700, 700, "drop-head"), (701, 700, "reject-publish"), (1200, 10, "reject-publish")],
)
def test_a_full_queue_is_read_whole_and_loses_nothing(site, broker, fill, count, most, overflow):
    queue = fill(count - 3, 3)
    faults.policy(broker, f"^{queue}$", {"delivery-limit": 2, "max-length": most, "overflow": overflow})
    assert site.python(f"{LOOK}\n    print({{look() for _ in range(4)}})") == f"{{{count}}}\n"
    assert site.json("dead", "drop", "--job", "old") == {"dropped": count - 3}
    until(lambda: faults.depth(broker, queue) == 3)


def test_a_look_keeps_the_order_and_merges_the_twins_that_an_interruption_has_left(site, broker, fill):
    queue = fill(5)
    site.python(f"{LOOK}\n    look(), look()")
    assert [letter["id"] for letter, _ in faults.take_letters(broker, queue)] == list(map(id_of, range(5)))
    fill(5)
    fill(3)
    assert len(site.json("dead", "list")) == 5
    until(lambda: faults.depth(broker, queue) == 5)


def test_during_an_alarm_no_letter_is_touched_but_all_can_be_dropped(site, broker, fill, alarm):
    queue = fill(3)
    faults.policy(broker, f"^{queue}$", {"delivery-limit": 0})
    alarm(True)
    done = site.run("dead", "list")
    assert (done.returncode, done.stdout) == (1, "")
    assert "alarm. Nothing was touched" in done.stderr
    assert site.run("dead", "drop", "--job", "new").returncode == 1
    assert faults.depth(broker, queue) == 3
    assert site.json("dead", "drop", "--all") == {"dropped": 3}
    assert faults.depth(broker, queue) == 0


def test_messages_that_are_not_letters_are_listed_and_kept(site, broker, fill):
    queue = fill(1)
    headers = {"ratio": 0.5, "raw": b"\xff", "nested": {"list": [1, None]}}
    faults.publish(broker, "", queue, b"same", b"same", headers=headers)
    until(lambda: faults.depth(broker, queue) == 3)
    assert site.ok("dead", "list").count("not a dead letter of this release") == 1
    until(lambda: faults.depth(broker, queue) == 3)


@pytest.mark.parametrize(("old", "new"), [(700, 300), pytest.param(170_000, 30_000, marks=pytest.mark.slow)])
def test_every_letter_can_be_listed_shown_replayed_and_dropped_in_bounded_memory(site, broker, fill, old, new):
    queue = fill(old, new)
    faults.policy(broker, f"^{queue}$", {"delivery-limit": 2})

    dead = partial(dead_in_bounded_memory, site, most_mib=100)

    assert len(dead("list", "--all").splitlines()) == 1 + old + new
    listed = json.loads(dead("list", "--job", "new", "--json"))
    assert [letter["id"] for letter in listed] == list(map(id_of, range(old, old + new)))
    assert json.loads(dead("show", listed[-1]["id"], "--json"))["body"] == f'{{"number":{old + new - 1}}}'
    assert dead("replay", "--job", "new") == f"Replayed {new:,} dead letters.\n"
    assert faults.depth(broker, f"{site.name}.task.new") == new
    assert dead("drop", "--all") == f"Dropped {old:,} dead letters.\n"
    assert dead("list") == "No dead letters.\n"
