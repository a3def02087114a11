"""A row that cannot be read or stored fails alone, and a crash costs its neighbours nothing."""

import contextlib
from collections import Counter

import pytest

from actors.client import runs
from actors.messages.envelope import Envelope
from actors.messages.topology import Topology
from actors.store import letters
from actors.store.store import Store
from actors.tracked import joins

DAMAGE = {
    "details = 'not JSON'": "its row cannot be read",
    "details = '{\"headers\": 7}'": "its row cannot be read",
    "ending = '[]'": "its row cannot be read",
    "body = :garbage": "JSON",
}


@pytest.mark.slow_on_sqlite
def test_a_row_that_cannot_be_read_is_a_dead_letter_and_its_neighbours_run(keyed, store_url):
    keyed.install("bad_rows")
    causes = {}
    with contextlib.closing(Store(store_url, keyed.name)) as db:
        for job in "plain", "ordered":
            ids = keyed.python(f"print(*{job}.send_many([{{'number': n % 2}} for n in range(20)]))").split()
            for id, (change, cause) in zip(ids[::5], DAMAGE.items(), strict=True):
                db.execute(f"update $runs set {change} where id = :id", id=id, garbage=b"\xff{")
                causes[id] = cause
    host = keyed.start("--only", "plain,ordered")
    dead = keyed.letters(len(causes))
    keyed.wait_for("ran", 40 - len(causes))
    assert {letter["message_id"] for letter in dead} == causes.keys()
    assert all(causes[letter["message_id"]] in letter["error"] for letter in dead)
    assert (len(keyed.marks("ran")), "died" in host.log) == (40 - len(causes), False)


@pytest.mark.slow_on_sqlite
def test_text_that_a_database_cannot_hold_stops_no_run(keyed):
    keyed.install("bad_rows")
    host = keyed.start("--only", "odd_text")
    keyed.python("""
        ids = odd_text.send_many([{"where": where} for where in ("error", "progress", "result", "nowhere")])
        assert [odd_text.wait(id, "30s") for id in ids[1:]] == ["fine", "a NUL \\0", "fine"]
    """)
    (letter,) = keyed.letters(1)
    assert letter["error"].startswith("RuntimeError: a NUL")
    assert "died" not in host.log


@pytest.mark.slow_on_sqlite
def test_a_result_outlasts_an_actor_that_its_next_run_kills(keyed):
    keyed.install("bad_rows")
    keyed.start("--only", "returns_or_crashes")
    keyed.python("""
        ids = returns_or_crashes.send_many([{"number": number} for number in range(399)])
        for number, id in enumerate(ids):
            assert number % 100 == 99 or returns_or_crashes.wait(id, "60s") == number
    """)
    assert Counter(entry["number"] for entry in keyed.marks("ran")) == Counter(range(399))


def test_a_damaged_letter_or_progress_is_read_as_far_as_it_can_be(store_url):
    with contextlib.closing(Store(store_url, "app")) as db:
        db.play(runs.add("job", [runs.NewRun(Envelope(b"{}", "run", 0))]))
        letters.add(db, [(letters.letter_of_run("job", "run", "the cause", 1, 0, 0), True)])
        db.execute("update $letters set details = '{', died = 1e300")
        db.execute("update $runs set progress = '[', sent = -1e300")
        assert [letter.error for letter in letters.announce(db, Topology("app"), ["hook"])] == ["the cause"]
        assert runs.find(db, "job", ["run"])["run"].state == "waiting"


def test_a_dead_join_names_the_part_that_still_keeps_it_dead(store_url):
    with contextlib.closing(Store(store_url, "app")) as db:
        db.play(runs.add("part", [runs.NewRun(Envelope(b"{}", id, 0)) for id in ("one", "two")]))
        db.play(runs.add("join", [runs.NewRun(Envelope(b"{}", "join", 0))], runs.After(("one", "two"), always=False)))
        db.execute("update $runs set state = 'dead', ended = 1 where job = 'part'")
        joins.resolve(db)
        named, other = ("one", "two") if "one of" in runs.find(db, "join", ["join"])["join"].error else ("two", "one")
        runs.retry(db, "part", [named], ["dead"])
        joins.resolve(db)
        assert f"the run {other} of part is dead" in runs.find(db, "join", ["join"])["join"].error
