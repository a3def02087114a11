"""The way of an entry from an actor into the database, and what happens when that is full, slow or down."""

import contextlib
import itertools
import mmap
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actors.process.history_recorder import HistoryRecorder
from actors.protocol import history_ring
from actors.protocol.history import ROUTINE_BURST, Entry
from actors.protocol.history_ring import HistoryRing
from actors.store.store import Store
from supervisor.history import rows, rules, writer
from supervisor.history.backlog import Backlog
from supervisor.history.writer import HistoryWriter
from tests.protocol.old_stores import connect, query

KEYS = itertools.count()


def entries(count, outcome="succeeded", job="job", **fields):
    return [Entry(job, outcome, **{"at": time.time(), "key": next(KEYS)} | fields) for _ in range(count)]


def new_ring():
    return HistoryRing(memoryview(mmap.mmap(-1, history_ring.SIZE)))


class Writing:
    """A writer whose clock jumps to its next step."""

    def __init__(self, db):
        self.db = db
        self.now = 0.0
        self.said = []
        self.writer = HistoryWriter(self.said.append, lambda: self.now)

    def step(self):
        self.now = max(self.now, self.writer.wake)
        self.writer.step(self.db)

    def write(self, some):
        self.writer.add(some)
        self.step()
        while self.writer.wake < self.now + 60:
            self.step()

    def column(self, statement):
        return [value for (value,) in query(self.db.location, statement)]


@pytest.fixture
def writing(store_url):
    with contextlib.closing(Store(store_url, "shop")) as db:
        db.identity()
        yield Writing(db)


@given(st.lists(st.integers(0, 300_000) | st.none(), max_size=40))
def test_the_ring_gives_each_entry_that_it_took_once_and_in_order(steps):
    ring = new_ring()
    taken, accepted = [], []
    for size in [*steps, None]:
        if size is None:
            taken += ring.take()
        elif ring.add(entry := Entry("job", "dead", len(accepted), error="x" * size)):
            accepted.append(entry)
    assert taken == accepted


def test_successes_that_come_too_fast_are_counted_and_leave_room_for_failures():
    ring = new_ring()
    recorder = HistoryRecorder(ring, ["job"], "")
    sent = 20 * ROUTINE_BURST
    for entry in entries(sent, arguments="x" * 2000, duration=0.5):
        if recorder.admits("job", "succeeded", 0.5):
            recorder.add(entry)
    assert recorder.admits("job", "dead", 1)
    assert not recorder.admits("unlisted", "dead", 1)
    recorder.add(failure := entries(1, "dead")[0])
    recorder.flush_gaps()
    *listed, last, gap = ring.take()
    assert (last, gap.gap, len(listed) + gap.count, gap.duration) == (failure, "rate", sent, gap.count / 2)


@given(st.lists(st.sampled_from(["succeeded", "dead", "fail", "write"]), max_size=200))
def test_a_backlog_gives_every_run_once_as_an_entry_or_in_a_gap(steps):
    backlog = Backlog(most_bytes=2000)
    out = []
    for step in [*steps, *["write"] * 20]:
        if step in ("succeeded", "dead"):
            backlog.add(entries(1, step)[0])
        elif (batch := backlog.next_batch(3)) and step == "write":
            out += batch
            backlog.written(len(batch))
    for outcome in "succeeded", "dead":
        assert sum(entry.count for entry in out if entry.outcome == outcome) == steps.count(outcome)
    assert len({entry.key for entry in out}) == len(out)


def test_a_backlog_keeps_one_copy_of_a_failure_that_repeats():
    backlog = Backlog()
    for word in "same", "same", "same", "other":
        backlog.add(entries(1, "retried", error=word * 100, traceback=word * 200)[0])
    batch = backlog.next_batch(4)
    assert [entry.error[:5] for entry in batch] == ["sames", "sames", "sames", "other"]
    assert len({id(text) for entry in batch for text in (entry.error, entry.traceback)}) == 4


def test_a_batch_that_is_written_twice_counts_once(writing):
    batch = entries(3, duration=2.0) + entries(1, "dead", error="nul \\x00 and é", log=((1.0, 20, "line"),))
    rows.add(writing.db, batch)
    rows.add(writing.db, batch)
    assert writing.column("select count(*) from perennial_history") == [4]
    totals = "select sum(succeeded), sum(failed), sum(seconds) from perennial_history_totals group by width"
    assert query(writing.db.location, totals) == [(3, 1, 6.0)] * 2


def test_the_tables_stay_flat_and_successes_never_push_out_failures(writing, monkeypatch):
    monkeypatch.setattr(rules, "MOST_ENTRIES", 300)
    monkeypatch.setattr(rules, "MOST_TROUBLE", 200)
    monkeypatch.setattr(writer, "_PRUNE_AFTER", 100)
    count = "select count(*) from perennial_history where job = 'job' group by trouble order by trouble"
    writing.write(entries(5, job="old", at=time.time() - rules.KEEP - 7200) + entries(5, job="rare"))
    writing.write(entries(50, "dead"))
    for _ in range(5):
        writing.write(entries(400))
        assert writing.column(count) == [250, 50]
    writing.write(entries(400, "retried"))
    assert writing.column(count) == [100, 200]
    for table in "history", "history_totals":
        assert writing.column(f"select distinct job from perennial_{table} order by job") == ["job", "rare"]


@contextlib.contextmanager
def locked(writing):
    with connect(writing.db.location) as other:
        other.execute("begin" if writing.db.is_postgres else "begin immediate")
        other.execute("lock table perennial_history" if writing.db.is_postgres else "select 1")
        yield
        other.execute("rollback")


@contextlib.contextmanager
def full(writing):
    if writing.db.is_postgres:
        query(
            writing.db.location,
            "create function no_room() returns trigger language plpgsql as 'begin raise disk_full; end'",
            "create trigger no_room before insert on perennial_history execute function no_room()",
        )
        yield
        query(writing.db.location, "drop trigger no_room on perennial_history")
    else:
        with pytest.MonkeyPatch.context() as patch:  # SQLite takes this limit as the file's present size
            patch.setattr(writing.db, "on_connect", lambda: writing.db.execute("pragma max_page_count = 1"))
            writing.db.close()
            yield
        writing.db.close()


@pytest.mark.long
@pytest.mark.parametrize("fault", [locked, full])
def test_a_database_that_is_slow_or_full_leaves_a_gap_that_counts_every_run(writing, fault):
    sent = entries(1000, arguments="x" * 10_000)
    with fault(writing):
        writing.writer.add(sent)
        writing.step()
        writing.now += 10
        writing.step()
        assert "history cannot be written" in writing.writer.warning
        assert writing.writer.is_settled  # so a stop does not wait for it
    writing.write(entries(1, "dead"))
    assert (writing.writer.warning, writing.said[-1].text) == ("", "it is written again")
    by_gap = "select gap, sum(count) from perennial_history group by gap order by gap"
    (_, listed), (cause, counted) = query(writing.db.location, by_gap)
    assert (cause, listed + counted) == ("behind", len(sent) + 1)
