"""In PostgreSQL each statement sees what has been committed until then, also within a transaction.

So each test here has two steps, and runs one of them between every two statements of the other, in turn.
"""

import contextlib
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from actors import App, Debounce, Limit
from actors.client import runs, schedules, signals
from actors.messages.envelope import Envelope, new_id
from actors.protocol.queries import Findings
from actors.store import letters, schedule_rules, tables
from actors.store.key_claims import KeyClaims
from actors.store.lease import Lease
from actors.store.rows import NEVER, Write
from actors.store.sql import as_json
from actors.store.store import Store
from actors.tracked import endings, joins, terms
from actors.tracked.claimer import Claimer
from actors.tracked.release import Death, release
from actors.tracked.runner import RowRunner
from tests.lab.waiting import until


def handler(key: int = 0):
    pass


app = App("interleavings")
plain, other, join = (app.task(handler, name=name, track=True) for name in ("plain", "other", "join"))
ordered = app.task(handler, name="ordered", limit=Limit("ordered", per="key", ordered=True))
ordered_too = app.task(handler, name="ordered_too", limit=ordered.limit)
ordered_once = app.task(handler, name="ordered_once", limit=Limit("ordered-once", ordered=True), once_per="key")
limited = app.task(handler, name="limited", limit=Limit("limited", per="key", running=1))
debounced = app.task(handler, name="debounced", debounce=Debounce("1s", longest="1s"), once_per="key")


class Actor:
    """It has a connection of its own, and a clock that is `ahead` of the real one."""

    def __init__(self, url):
        self.ahead = 0
        self.db = Store(url, app.name, lambda: time.time() + self.ahead)

    def start_afresh(self, app_name):
        self.db.app, self.ahead, self.claimed = app_name, 0, []
        self.lease = Lease(self.db, new_id(), Mock(), time.monotonic)
        self.lease.keep()

    def send(self, task, id, key=0, *, is_keyed=True, after=None):
        envelope = Envelope(as_json({"key": key}).encode(), id, 0)
        run = runs.with_keys(task, envelope) if is_keyed else runs.NewRun(envelope)
        waits = runs.After((after,), always=False) if after else None
        with self.db.transaction():
            self.db.play(runs.add(task.name, [run], waits, keyed_for=task if is_keyed else None))

    def schedule(self, task, key):
        rule, payload = schedule_rules.write_rule({"every": "1m"}), task.signature.encode((), {"key": key})
        self.db.play(schedules.put(task.name, "name", rule, payload, None))

    def claim(self, task, room=5):
        claimed = Claimer(task, self.lease).claim(room)
        self.claimed += [claim.row.id for claim in claimed.runs]
        return claimed

    def store(self, task, row, **changes):
        """With no changes, it is a success."""
        write = Write(row, replace(row.unchanged(), **changes) if changes else None)
        if changes.get("state") == "dead":
            write.letter = letters.letter_of_run(task.name, row.id, "on purpose", 1, row.sent, time.time())
            write.letter_goes_with_row = True
        until(lambda: not endings.store(self.db, task.terms, self.lease.owner, [write]).put_off)

    def store_key(self, task, row, key=0):
        self.store(task, row, keyed_by=task.terms.keyed_by, limit_key=task.limit_key_of({"key": key}, None))

    def state(self, task, id):
        return runs.find(self.db, task.name, [id])[id].state


class Pair:
    def __init__(self, url):
        self.a, self.b, self._observer = Actor(url), Actor(url), Store(url, app.name)

    def close(self):
        for db in self.a.db, self.b.db, self._observer:
            db.close()

    def start_afresh(self):
        name = new_id()
        self.a.start_afresh(name)
        self.b.start_afresh(name)
        terms.set_for_release(self.a.db, [task.terms for task in app.jobs.values()], 0)
        return self.a, self.b

    def rounds(self):
        """Each round must call `interleave` once. They go on until its second step has come at every place."""
        for self._place in itertools.count():
            self._has_come = False
            yield self.start_afresh()
            if not self._has_come:
                assert self._place > 2
                return

    def interleave(self, step_of_a, step_of_b):
        """B's step runs until it ends, or waits for a lock that A has. A then goes on."""
        connection, places, started = self.a.db._ensure_connected(), itertools.count(), []
        execute = connection.execute

        def one_by_one(statements, **options):
            results = []
            for statement in statements:
                if next(places) == self._place:
                    started.append(pool.submit(step_of_b))
                    self._wait_for(started[0])
                results += execute([statement], **options)
            return results

        with ThreadPoolExecutor(1) as pool, pytest.MonkeyPatch.context() as patch:
            patch.setattr(connection, "execute", one_by_one)
            step_of_a()
            self._has_come = bool(started)
            (started[0] if started else pool.submit(step_of_b)).result()

    def _wait_for(self, step):
        """An ending whose row is locked is put off and tried again, which no lock shows. So this gives up in time."""
        is_blocked = "select 1 from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"
        for _ in range(10):
            with contextlib.suppress(TimeoutError):
                return step.result(0.02)
            if self._observer.execute(is_blocked):
                break
        return None


@pytest.fixture
def pair(postgres):
    with contextlib.closing(Pair(postgres.database())) as pair:
        yield pair


def resolve_joins(actor):
    for _ in range(4):
        joins.resolve(actor.db)


def test_a_run_does_not_pass_one_that_is_put_back_for_a_retry(pair):
    for a, b in pair.rounds():
        a.send(ordered, "first")
        (claim,) = b.claim(ordered).runs
        a.send(ordered, "second")
        pair.interleave(lambda: a.claim(ordered), lambda: b.store(ordered, claim.row, due=time.time() + 60, turn=1))
        assert a.claimed == []


def test_a_run_does_not_pass_one_whose_key_is_being_made(pair):
    for a, b in pair.rounds():
        a.send(ordered, "first", is_keyed=False)
        (row,) = b.claim(ordered).to_key
        a.send(ordered, "second")
        pair.interleave(lambda: a.claim(ordered), lambda: b.store_key(ordered, row))
        assert a.claimed in ([], ["first"])


def test_a_run_does_not_pass_one_that_is_being_marked_for_a_join(pair):
    for a, b in pair.rounds():
        a.send(ordered_once, "first", key=1)
        a.send(ordered_once, "second", key=2)
        a.send(join, "join", after="first")
        pair.interleave(lambda: joins.resolve(a.db), lambda: b.claim(ordered_once))
        assert b.claimed in ([], ["first"])


def test_a_schedule_that_is_given_another_key_does_not_start_under_its_old_one(pair):
    for a, b in pair.rounds():
        a.send(limited, "running", key=2)
        b.claim(limited)
        a.schedule(limited, key=1)
        b.store_key(limited, *b.claim(limited).to_key, key=1)
        claims = []
        pair.interleave(lambda: claims.extend(a.claim(limited).runs), lambda: b.schedule(limited, key=2))
        assert [claim.row.body for claim in claims] in ([], [b'{"key":1}'])


def free_rows_of(actor, *, by):
    assert release(by.db, Death(actor.lease.owner, lambda _: Findings())).is_done


def test_a_schedule_that_is_given_another_key_as_its_actor_dies_goes_on_under_the_new_one(pair):
    for a, b in pair.rounds():
        b.schedule(limited, key=1)
        b.store_key(limited, *b.claim(limited).to_key, key=1)
        assert b.claim(limited).runs
        pair.interleave(lambda: free_rows_of(b, by=a), lambda: b.schedule(limited, key=2))
        a.send(limited, "running", key=2)
        for row in a.claim(limited).to_key:
            a.store_key(limited, row, key=2)
        a.claim(limited)
        assert len(a.claimed) == 1


def test_a_schedule_that_is_triggered_while_a_dying_actor_makes_its_keys_runs_at_once(pair):
    a, b = pair.start_afresh()
    a.schedule(limited, key=1)
    in_an_hour = time.time() + 3600
    a.store(limited, *a.claim(limited).to_key, due=in_an_hour, place=in_an_hour, keyed_by="an earlier release")
    assert b.claim(limited).to_key
    schedules.order(a.db, limited.name, "name", "trigger")
    free_rows_of(b, by=a)
    a.store_key(limited, *a.claim(limited).to_key, key=1)
    assert a.claim(limited).runs


def test_a_schedule_that_is_given_another_key_after_an_unanswered_claim_is_given_back_without_its_old_one(pair):
    a, b = pair.start_afresh()
    b.schedule(limited, key=1)
    b.store_key(limited, *b.claim(limited).to_key, key=1)
    assert b.claim(limited).runs
    a.schedule(limited, key=2)
    unaware = Mock(task=limited, _keeper=b, _held={}, _put_off=[])
    unaware._store = lambda writes: endings.store(b.db, limited.terms, b.lease.owner, writes).put_off
    RowRunner._give_back_unknown_rows(unaware)
    claimed = a.claim(limited)
    assert ([row.body for row in claimed.to_key], claimed.runs) == ([b'{"key":2}'], [])


def test_a_debounced_run_leaves_no_earlier_send_to_run_after_it(pair):
    for a, b in pair.rounds():
        a.send(debounced, "0", key=0)
        a.ahead = 5
        pair.interleave(lambda: a.claim(debounced), lambda: [b.send(debounced, str(key), key) for key in (1, 2)])
        waiting = [id for id in "012" if a.state(debounced, id) == "waiting"]
        assert all(started < id for started in a.claimed for id in waiting)


def hold_across_a_rollback(actor, task, id):
    """Has the actor claim a run to make its key. The run then has the key in force, as if a deploy had been undone."""
    actor.send(task, id, is_keyed=False)
    (held,) = actor.claim(task).to_key
    keys = {"by": task.terms.keyed_by, "key": task.limit_key_of({"key": 0}, None)}
    actor.db.execute("update $runs set keyed_by = :by, limit_key = :key where app = :app", **keys)
    return held


def test_two_jobs_in_one_order_do_not_wake_each_other_for_a_run_that_is_held_for_its_key(pair):
    a, b = pair.start_afresh()
    hold_across_a_rollback(b, ordered, "first")
    a.send(ordered_too, "second")
    a.send(ordered, "third")
    a.claim(ordered_too)
    assert (a.claim(ordered).to_wake, a.claimed) == (set(), [])


def test_a_debounced_run_waits_for_an_earlier_send_that_is_held_for_its_key(pair):
    a, b = pair.start_afresh()
    held = hold_across_a_rollback(b, debounced, "earlier")
    a.send(debounced, "later")
    a.ahead = 5
    assert not a.claim(debounced).runs
    b.store_key(debounced, held)
    a.ahead = 10
    a.claim(debounced)
    assert (a.claimed, a.state(debounced, "earlier")) == (["later"], "cancelled")


def test_a_run_that_is_cancelled_as_it_is_claimed_leaves_its_once_key_free(pair):
    for a, b in pair.rounds():
        a.send(debounced, "run")
        a.ahead = 5
        pair.interleave(lambda: a.claim(debounced), lambda: runs.cancel(b.db, debounced.name, ["run"]))
        assert len(a.db.execute("select 1 from $keys where app = :app and state = 'running'")) == len(a.claimed)


@pytest.mark.parametrize(("first_to_end", "key_state"), [("row", "running"), ("message", "free")])
def test_a_row_that_is_claimed_only_for_its_retry_leaves_the_once_key_to_a_message(pair, first_to_end, key_state):
    a, _ = pair.start_afresh()
    a.send(ordered_once, "run")
    (died,) = a.claim(ordered_once).runs
    a.store(ordered_once, died.row, ending="how its actor died")
    keys, key = KeyClaims(a.lease, Mock(), Mock()), died.row.once_key
    asked = keys.claim(ordered_once.name, key)
    keys.tend()
    assert asked.result() is None
    (for_its_retry,) = a.claim(ordered_once).runs
    if first_to_end == "row":
        a.store(ordered_once, for_its_retry.row, ending=None)
    else:
        keys.let_go(ordered_once.name, key, is_complete=False, then=Mock(), letter=None, letter_since=0)
        keys.tend()
    assert a.db.execute(tables.keys.FIND, job=ordered_once.name, keys=[key])[0][1] == key_state


def test_a_run_that_is_cancelled_as_it_fails_is_not_retried(pair):
    for a, b in pair.rounds():
        a.send(plain, "run")
        (claim,) = b.claim(plain).runs
        pair.interleave(lambda: runs.cancel(a.db, "plain", ["run"]), lambda: b.store(plain, claim.row, turn=1))
        assert a.state(plain, "run") == "cancelled"


@pytest.mark.parametrize("is_marked", [True, False])
@pytest.mark.parametrize("joins_first", [True, False])
def test_a_join_starts_once_the_last_subscriber_of_its_event_has_ended(pair, is_marked, joins_first):
    for a, b in pair.rounds():
        joining, ending = (a, b) if joins_first else (b, a)
        a.send(plain, "event")
        a.send(join, "join", after="event")
        if is_marked:
            a.send(other, "event")
        resolve_joins(a)
        a.send(other, "event")
        (first,), (last,) = ending.claim(plain).runs, ending.claim(other).runs
        ending.store(plain, first.row)
        steps = [lambda: joins.resolve(joining.db), lambda: ending.store(other, last.row)]
        pair.interleave(*(steps if joins_first else reversed(steps)))
        resolve_joins(a)
        assert a.claim(join).runs


def test_a_supervisor_does_not_wait_for_another_that_has_stopped_while_resolving_joins(pair):
    a, b = pair.start_afresh()
    a.send(plain, "part")
    a.send(join, "join", after="part")
    a.store(plain, a.claim(plain).runs[0].row)
    with b.db.transaction():
        joins.resolve(b.db)
        assert joins.resolve(a.db).is_left_to_another
    resolve_joins(a)
    assert a.claim(join).runs


def test_a_join_whose_dead_part_is_dropped_goes_with_it_or_has_a_letter(pair):
    for a, b in pair.rounds():
        a.send(plain, "part")
        a.send(join, "join", after="part")
        resolve_joins(a)
        b.store(plain, b.claim(plain).runs[0].row, state="dead")
        pair.interleave(lambda: joins.resolve(a.db), lambda: runs.drop(b.db, "plain", ["part"]))
        resolve_joins(a)
        ((is_dropped,),) = a.db.execute("select keep is not null from $runs where app = :app and id = 'join'")
        assert a.db.execute("select message_id from $letters where app = :app") == ([] if is_dropped else [("join",)])


def come_back_and_claim(actor):
    actor.lease.doubt()
    actor.lease.keep()
    actor.claim(plain)


@pytest.mark.parametrize("hosts", [1, 2])
def test_an_idle_actor_whose_lease_has_lapsed_keeps_what_it_claims_after_that(pair, hosts):
    for a, b in pair.rounds():
        a.send(plain, "run")
        death = Death(b.lease.owner, lambda _: Findings(), vanished=True, lapsed_at=1)
        b.claim(plain)  # as by a claim that got no answer
        pair.interleave(
            lambda: release(a.db, death), lambda: (hosts == 2 and release(b.db, death), come_back_and_claim(b))
        )
        if len(b.claimed) == 2:
            assert a.state(plain, "run") == "running"
        a.send(plain, "later")
        come_back_and_claim(b)
        assert "later" in b.claimed


def test_an_actor_goes_on_if_the_host_that_found_its_lease_lapsed_gets_no_further(pair):
    a, b = pair.start_afresh()
    a.db.execute(tables.holders.MARK_LAPSED, owner=b.lease.owner, beat=1)
    a.send(plain, "run")
    come_back_and_claim(b)
    assert b.claimed == ["run"]


def test_a_schedule_that_a_users_transaction_holds_keeps_no_other_key_waiting(pair):
    a, b = pair.start_afresh()
    a.schedule(ordered, key=1)
    a.send(ordered, "run", key=2)
    with b.db.transaction():
        b.schedule(ordered, key=1)
        a.claim(ordered)
        assert a.claimed == ["run"]


def test_a_schedule_that_a_users_transaction_holds_is_not_asked_for_without_pause(pair):
    a, b = pair.start_afresh()
    a.schedule(plain, key=1)
    with b.db.transaction():
        b.schedule(plain, key=1)
        claimed = a.claim(plain)
        assert claimed.next_due > claimed.now


def record(actor, task, row, kind, name, state="done", statement=tables.steps.RECORD):
    """Returns whether the entry was stored."""
    entry = {"run": row.id, "slot": "", "claim": row.claims, "kind": kind, "name": name, "state": state}
    values = {"job": task.name, "batch": [entry], "value": None, "until": None}
    return bool(actor.db.execute(statement, **values, **entry, **actor.lease.values))


def send_signal(actor, task):
    actor.db.play(signals.add(task.name, "run", "go", "{}"))


@pytest.mark.parametrize("is_suspension_first", [False, True])
@pytest.mark.parametrize("task", [plain, ordered], ids=["plain", "ordered"])
def test_a_signal_that_comes_as_its_run_is_suspended_wakes_it(pair, task, is_suspension_first):
    for a, b in pair.rounds():
        a.send(task, "run")
        row = a.claim(task).runs[0].row
        record(a, task, row, "wait", "go", "open")
        send_signal(b, task)
        write = Write(row, replace(row.unchanged(), due=NEVER, place=row.place if task.limit else NEVER))
        write.awaits_signal = True

        def suspend(actor, write=write, owner=a.lease.owner):
            until(lambda: not endings.store(actor.db, task.terms, owner, [write]).put_off)

        first, second = (suspend, resolve_joins) if is_suspension_first else (resolve_joins, suspend)
        pair.interleave(partial(first, a), partial(second, b))
        resolve_joins(b)
        assert [claim.row.id for claim in b.claim(task).runs] == ["run"]


def test_a_signal_wakes_a_run_whose_keys_are_being_made(pair):
    a, b = pair.start_afresh()
    a.send(limited, "run")
    row = a.claim(limited).runs[0].row
    record(a, limited, row, "wait", "go", "open")
    a.store(limited, row, due=NEVER, place=NEVER, keyed_by="")
    (row,) = a.claim(limited).to_key
    send_signal(b, limited)
    resolve_joins(b)
    a.store_key(limited, row)
    assert [claim.row.id for claim in b.claim(limited).runs] == ["run"]


@pytest.mark.parametrize("statement", [tables.steps.RECORD, tables.steps.RECORD_ONE], ids=["batch", "one"])
def test_a_dead_actors_late_step_is_either_refused_or_seen_by_the_next_holder(pair, statement):
    for a, b in pair.rounds():
        b.send(plain, "run")
        row = b.claim(plain).runs[0].row
        stored, seen = [], []

        def take_over(a=a, b=b, seen=seen):
            until(lambda: release(a.db, Death(b.lease.owner, lambda _: Findings())).is_done)
            assert a.claim(plain).runs
            seen += a.db.execute(tables.steps.LOAD, job=plain.name, run="run", slot="")

        def late_step(b=b, row=row, stored=stored):
            with b.db.transaction():
                stored.append(record(b, plain, row, "step", "late", statement=statement))
                time.sleep(0.03)  # the commit is slow, so the other goes on unless it waits for this

        pair.interleave(take_over, late_step)
        assert stored == [bool(seen)]
