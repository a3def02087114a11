"""The supervisor's one thread for the store resolves joins, and relays the outbox between their steps."""

import contextlib
from unittest import mock

import pytest

from actors.client import runs
from actors.messages.envelope import Envelope
from actors.messages.topology import Topology
from actors.store import once, outbox, sql
from actors.store.postgres import PostgresConnection
from actors.store.sql import MOST_ROWS
from actors.store.store import Store
from actors.tracked import joins, upkeep
from tests.lab.relay import Relay
from tests.lab.waiting import until


def add_joins(db, count, parts):
    """All of them wait for the same parts, which have succeeded."""

    def new(name, count):
        return [runs.NewRun(Envelope(b"{}", f"{name}{number}", 0)) for number in range(count)]

    ids = db.play(runs.add("job", new("part", parts)))
    db.execute("update $runs set state = 'succeeded', ended = $now, keep = $now + 3600")
    db.play(runs.add("join", new("join", count), runs.After(tuple(ids), False)))


@pytest.mark.parametrize(("count", "parts"), [(2000, 1), (10, 1000), pytest.param(1000, 1000, marks=pytest.mark.slow)])
def test_each_step_has_a_few_round_trips_of_a_bounded_size(postgres, monkeypatch, count, parts):
    answers, execute = [], PostgresConnection.execute

    def recording(*arguments, **options):
        answers.append(execute(*arguments, **options))
        return answers[-1]

    with contextlib.closing(Store(postgres.database(), "app")) as db:
        add_joins(db, count, parts)
        monkeypatch.setattr(PostgresConnection, "execute", recording)
        steps = 0
        while upkeep.look(db, [], 0).has_joins:
            answers.clear()
            joins.resolve(db)
            steps += 1
            assert 0 < len(answers) <= 15
            assert max(len(rows) for answer in answers for rows in answer) <= 2 * MOST_ROWS
            assert steps <= 2 * count * parts / MOST_ROWS + 3
        assert db.execute("select count(*) from $runs where state = 'waiting'") == [(count,)]


@pytest.mark.parametrize("count", [50, pytest.param(1000, marks=pytest.mark.slow)])
def test_another_jobs_send_is_relayed_while_joins_of_many_parts_are_resolved(site, postgres, count):
    site.env["STORE_URL"] = url = postgres.database()
    site.install("endless_runs")
    with Relay(postgres.port, round_trip=0.005) as link, contextlib.closing(Store(url, site.name)) as db:
        site.start(STORE_URL=link.url(url))
        site.healthy()
        with db.transaction(patient=True):
            add_joins(db, count, 1000)
        until(lambda: db.execute("select 1 from $waits where state <> 'new' limit 1"))
        db.play(outbox.add(Topology(site.name).task("plain"), [Envelope(b"{}", "sent meanwhile", 0)]))
        site.wait_for("plain")
        assert db.execute("select 1 from $waits where state = 'new' or state = 'open' limit 1")


def test_a_drop_takes_its_dead_joins_along_in_bounded_steps_and_can_be_repeated(store_url, monkeypatch):
    monkeypatch.setattr(sql, "MOST_ROWS", 10)
    with contextlib.closing(Store(store_url, "app")) as db:
        add_joins(db, 35, 1)
        db.play(runs.add("last", [runs.NewRun(Envelope(b"{}", "last", 0))], runs.After(("join3", "join34"), False)))
        db.execute("update $runs set state = 'dead', keep = null where job = 'job'")
        while upkeep.look(db, [], 0).has_joins:
            joins.resolve(db)

        def kept():
            return {id for (id,) in db.execute("select id from $runs where state = 'dead' and keep is null")}

        assert len(kept()) == 37
        interrupting = mock.patch.object(once, "settle", side_effect=[None, None, KeyboardInterrupt])
        with interrupting, pytest.raises(KeyboardInterrupt):
            runs.drop(db, "job", ["part0"])
        assert "part0" in kept()
        assert 37 - 20 <= len(kept()) < 37
        assert runs.drop(db, "job", ["part0"]) == 1
        assert not kept()


def test_a_revived_join_revives_its_own_waiters_also_if_an_actor_starts_it_before_the_supervisors_next_step():
    def end(id, state):
        db.execute("update $runs set state = :state, ended = $now where id = :id", id=id, state=state)

    def settle():
        while upkeep.look(db, [], 0).has_joins:
            joins.resolve(db)

    with contextlib.closing(Store(":memory:", "app")) as db:
        db.play(runs.add("job", [runs.NewRun(Envelope(b"{}", "first", 0))]))
        for id, awaited in ("second", "first"), ("third", "second"):
            db.play(runs.add("job", [runs.NewRun(Envelope(b"{}", id, 0))], runs.After((awaited,), False)))
        end("first", "dead")
        settle()
        runs.retry(db, "job", ["first"], ["dead"])
        joins.resolve(db)
        end("first", "succeeded")
        joins.resolve_ended(db)
        settle()
        states = dict(db.execute("select id, state from $runs"))
    assert states == {"first": "succeeded", "second": "waiting", "third": "parked"}
