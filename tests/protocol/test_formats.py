"""What version 1 of each format stored must always open, and no bytes may crash a parser."""

import contextlib
import json
import sqlite3
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actors import App, BadArguments, UsageError, durations, options
from actors.durations import Now
from actors.formats import Unreadable
from actors.loops.machine import LoopMachine
from actors.messages.envelope import LETTER, TASK, DeadLetter, Envelope, Message
from actors.messages.topology import Queue, Topology, as_version_1
from actors.protocol import fleet_messages, queries
from actors.protocol import loop_record as records
from actors.protocol.exit_reports import ExitReports
from actors.scheduling import cron
from actors.settings import addresses
from actors.spare_line.passes import stored_cursor
from actors.store import keys, letters, tables
from actors.store.store import Store
from supervisor.fleet import state_file
from supervisor.text import safe

RECORD = {
    "epoch": 0, "slot": 1800000000.5, "run": 7, "over": 2, "runner": "ab", "written": 1800000001.0, "offset": 0.0,
    "lease": 60.0, "attempt": 2, "again": 1800000002.0, "extra": 0.0, "ended": 1799999971.0, "succeeded": 1799999971.0,
    "outcome": "retried", "fate": None, "error": "no", "streak": 1, "triggered": 0, "stopped": None,
    "letter": {"slot": 1.0, "id": "job@1.000", "attempts": 5, "error": "no", "traceback": ""},
}  # fmt: skip
COPY = {"type": "copy", "record": RECORD, "by": "ab", "counter": 3, "uptime": 12.5, "at": 1800000001.0, "settled": True}
STATE = {"version": 1, "records": {"job": RECORD}, "orders": {"job": {"switch": 5, "paused": True}}, "queues": ["q"]}
HEADERS = {
    "attempt": 3,
    "due": 1800000000500,
    "wait": 4000,
    "redeliveries": 1,
    "token": -5,
    "alone": True,
    "replayed": True,
}
DESCRIPTION = {
    "id": "0a", "job": "job", "kind": "task", "message_id": "m", "error": "no", "traceback": "t", "attempts": 5,
    "sent": "2027-01-15T08:00:00Z", "died": "2027-01-15T08:00:15Z", "host": "h", "body": "",
}  # fmt: skip
PULSE = {"type": "pulse", "job": "j", "actor": "a", "host": "h", "state": "s", "record": RECORD, "next_run": 1}


def test_version_1_of_tasks_timers_letters_records_and_state_files_opens_whole():
    envelope = Envelope.unpack(Message(b"{}", "perennial.task.1", "m", 1700000000, HEADERS), 1800000000)
    assert (envelope.due, envelope.pack().headers) == (1800000000.5, HEADERS)
    letter = DeadLetter.unpack(Message(b"\xff", "perennial.letter.1", "0a", 0, {"letter": json.dumps(DESCRIPTION)}))
    assert (letter.body, json.loads(letter.describe())) == (b"\xff", DESCRIPTION)
    assert records.unpack(Message(b'{"type": "timer", "due": 1.5}', "perennial.loop.1")) == records.Timer(1.5)
    record = records.unpack(Message(json.dumps(COPY).encode(), "perennial.loop.1")).record
    stored = {field.encode_name: getattr(record, field.name) for field in msgspec.structs.fields(record)}
    assert msgspec.to_builtins(stored) == RECORD | {"first_failure": 0, "never_called": False}
    state = state_file.parse(json.dumps(STATE).encode())
    assert (state.records, state.orders["job"].paused, state.queues) == ({"job": record}, True, {"q"})


def test_version_1_of_the_store_opens_whole(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "store")) as db:
        db.executescript(Path(__file__).with_name("store_1.sql").read_text())
    store = Store(str(tmp_path / "store"), "shop")
    found = store.execute(tables.keys.FIND, job="welcome", keys=[keys.text_of(7), keys.text_of([1, "a"])])
    assert sorted((state, bool(failed)) for _, state, failed in found) == [("done", False), ("free", True)]
    assert stored_cursor(store, "users")[:2] == ("9", "4")
    retries = store.execute("select job, kind, state, body, attempt from $runs")
    assert retries == [("users", "spare", "waiting", b'{"user":8}', 2)]
    (letter,) = map(letters.read, store.execute(tables.letters.FIND, ids=["0a"]))
    assert (letter.job, letter.error, letter.attempts, letter.body) == ("welcome", "no", 5, b"{}")


def test_each_version_of_the_queues_keeps_its_names_and_arguments():
    """The broker refuses to declare a queue again with other arguments."""
    topology, quorum = (
        Topology("shop"),
        {"x-queue-type": "quorum", "x-delivery-limit": 10**9, "x-consumer-timeout": 2**32 - 1},
    )
    single = quorum | {"x-single-active-consumer": True}
    routes = (topology.loop("a"), topology.task("b", "e"), topology.timer("4s", topology.task("c")), topology.dead)
    queues = [need for route in routes for need in route.needs if isinstance(need, Queue)]
    first = {queue.name: dict((as_version_1(queue) or queue).arguments) for queue in queues}
    assert first == {
        "shop.loop.a": single,
        "shop.on.e.b": quorum,
        "shop.task.c": quorum,
        "shop.unrouted": quorum,
        "shop.dead": single,
        "shop.timer.4s": quorum
        | {
            "x-message-ttl": 4000,
            "x-dead-letter-exchange": "shop.due",
            "x-dead-letter-strategy": "at-least-once",
            "x-overflow": "reject-publish",
        },
    }
    prompt = {"x-consumer-disconnected-timeout": 0}
    refusing = prompt | {"x-overflow": "reject-publish"}
    lossless = refusing | {"x-dead-letter-exchange": "shop.unrouted"}
    added = {"shop.loop.a": prompt, "shop.unrouted": refusing, "shop.timer.4s": {}}
    for name, arguments in queues:
        assert dict(arguments) == first[name] | added.get(name, lossless)


EXTREMES = st.sampled_from(
    [0, -1, 1e11, 1e308, -1e10, 1e10, 2**53, 2**63, 10**400, "", "\0", "x" * 10_000, None, [], {}]
)
VALUES = st.recursive(
    EXTREMES | st.text() | st.floats() | st.integers(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=4,
)


@st.composite
def damaged(draw, sample):
    """A good value with one part of it replaced."""
    if not isinstance(sample, dict) or not draw(st.integers(0, 9)):
        return draw(VALUES)
    name = draw(
        st.sampled_from([*sample, *(name for name in sample if isinstance(sample[name], dict) for _ in range(9))])
    )
    return sample | {name: draw(damaged(sample[name]))}


def hostile(sample):
    good = json.dumps(sample).encode()
    spliced = st.builds(
        lambda at, cut, junk: good[:at] + junk + good[at + cut :],
        st.integers(0, len(good)),
        st.integers(0, 9),
        st.binary(max_size=4),
    )
    deep = st.sampled_from([b"[" * 10**5, b'{"a":' * 10**5, good[:-1] + b', "x": ' + b"[" * 10**5])
    return st.binary() | spliced | deep | damaged(sample).map(lambda value: json.dumps(value).encode())


many = settings(max_examples=300)


@many
@given(hostile(COPY), st.sampled_from([{"every": "1s"}, {"between": "1s"}, {"cron": "@daily", "missed": "all"}]))
def test_no_bytes_in_a_loops_queue_crash_its_actor(body, schedule):
    try:
        copy = records.unpack(Message(body, records.FORMAT))
    except Unreadable as error:
        assert len(str(error)) <= 500
        return
    machine = LoopMachine("me", App("shop").loop(**schedule)(lambda: None).rules, ExitReports(), lambda: 0)
    machine.subscribed(Now(1.8e9, 0))
    machine.on_copy(copy, 1, False, Now(1.8e9, 0))
    for second in range(70):
        for action in machine.step(now := Now(1.8e9 + second, second), worker_free=True):
            if hasattr(action, "copy"):
                machine.on_copy(action.copy, second + 2, False, now)
    assert machine.state != "standby"


@many
@given(
    st.sampled_from([TASK, LETTER, None, "perennial.x", b"\xff"]),
    st.none() | st.text() | st.binary(),
    damaged(HEADERS),
    hostile(DESCRIPTION),
)
def test_no_message_crashes_the_reader_of_tasks_or_letters(kind, id, headers, description):
    message = Message(b"{}", kind, id, 2**63, headers if isinstance(headers, dict) else None)
    with contextlib.suppress(Unreadable):
        envelope = Envelope.unpack(message, 1.8e9)
        assert envelope.attempt >= 1
        assert -(2**63) <= envelope.forward_token < 2**63
    with contextlib.suppress(Unreadable):
        assert DeadLetter.unpack(Message(b"", kind, id, 0, {"letter": description.decode(errors="replace")})).pack()


@many
@given(hostile(PULSE), hostile(STATE), hostile({"number": 1, "more": [1]}))
def test_no_bytes_crash_the_readers_of_heartbeats_state_files_or_arguments(heartbeat, state, body):
    def handler(number: int, **more): ...

    with contextlib.suppress(Unreadable):
        assert fleet_messages.unpack(Message(heartbeat, fleet_messages.FORMAT))
    with contextlib.suppress(Unreadable, UsageError):
        assert state_file.parse(state).version <= 1
    with contextlib.suppress(BadArguments):
        assert type(App("shop").task(handler).signature.decode(body)["number"]) is int


@many
@given(
    st.text()
    | st.text("0123456789*/,-#lLwW? ", max_size=20)
    | st.text("019.smhd -,", max_size=12)
    | st.just("1" * 10**5)
)
@pytest.mark.parametrize(
    "parse",
    [
        lambda text: durations.seconds(text, ""),
        lambda text: cron.clean(text),
        lambda text: cron.clean(f"0 0 {text} * {text}"),
        lambda text: options.memory(text),
        lambda text: addresses.parse(f"amqp://{text}", ""),
    ],
    ids=["duration", "cron", "cron days", "size", "url"],
)
def test_no_text_crashes_the_readers_of_options(parse, text):
    try:
        assert parse(text)
    except UsageError as error:
        assert len(str(error)) < 400


@given(st.text())
def test_any_text_becomes_one_harmless_line(text):
    assert len(safe(text).splitlines()) <= 1
    assert not {"\x1b", "\x9b", "\r", "\b"} & set(safe(text))


def test_a_later_releases_new_kinds_states_and_endings_spoil_nothing_else_in_a_message():
    def heard(content, module=fleet_messages):
        return module.unpack(Message(json.dumps(content).encode(), module.FORMAT))

    jobs = [{"name": "new", "kind": "stream", "state": "dozing"}, {"name": "old", "kind": "task", "state": "idle"}]
    report = heard({"type": "report", "id": "a", "seat": "s", "host": "h", "pid": 1, "jobs": jobs, "more": 1})
    assert [(job.kind, job.state) for job in report.jobs] == [("stream", "unknown"), ("task", "idle")]
    exit_report = heard({"type": "verdict", "id": "a", "at": 1, "fates": {"1": "evicted", "2": "died"}})
    assert [bool(exit_report.ending(token)) for token in (1, 2)] == [False, True]
    assert heard(PULSE | {"record": RECORD | {"fate": "evicted"}}).record.run == 7
    ending = {"outcome": {"kind": "melted"}, "at": 1, "id": "m"}
    assert heard({"type": "done", "finished": [5], "ended": {"1": ending}}, queries).finished == [5]
