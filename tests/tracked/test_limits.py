"""Limits over all hosts, and debouncing."""

import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actors import App, Debounce, Limit, UsageError
from actors.messages.topology import Topology
from actors.tracked.admission import AHEAD, Batch, Candidate, Queue, Rules, decide
from tests.lab.broker import publish
from tests.lab.probe import most_at_once, now


def test_a_limit_holds_for_each_key_over_hosts_jobs_and_producers(keyed, broker):
    keyed.install("tracked/limited")
    for name in "ab":
        keyed.start("--only", "push,pull,post", host=name)
    keyed.python("""
        push.send_many([{"account": number % 2} for number in range(40)])
        pull.send_many([{"account": 0}] * 20)
        for entry in range(30):
            post.send_many([{"account": account, "entry": entry} for account in range(3)])
    """)
    route = Topology(keyed.name).task("push")
    keyed.wait_for("end", 60)  # by now its queue has been made
    publish(broker, route.exchange, route.key, *[json.dumps({"account": 1}).encode()] * 20)
    keyed.wait_for("end", 80)
    keyed.wait_for("posted", 90)
    assert (most_at_once(keyed.marks, account=0), most_at_once(keyed.marks, account=1)) == (2, 2)
    assert [[each["entry"] for each in keyed.marks("posted", account=n)] for n in range(3)] == [list(range(30))] * 3


def test_a_full_key_holds_up_no_other_and_a_changed_limit_holds_from_the_next_start(keyed):
    keyed.install("tracked/limited")
    host = keyed.start("--only", "push", "--grace", "0", PLACES="1")
    keyed.python("push.send_many([{'account': 0, 'waits': 'never'}] * 5000); push.send(1)")
    keyed.wait_for("end", account=1)
    assert len(keyed.marks("start", account=0)) == 1
    host.stop()
    stopped = now()
    keyed.start("--only", "push", PLACES="3")
    assert len(keyed.wait_for("start", 3, account=0, since=stopped)) == 3


@pytest.mark.slow_on_sqlite
def test_a_rate_spaces_starts_over_all_hosts_and_a_handler_can_hold_its_key_back(keyed):
    keyed.install("tracked/limited")
    for name in "ab":
        keyed.start("--only", "call", host=name)
    sent = now()
    keyed.python("call.send_many([{'refused': number == 20} for number in range(40)])")
    starts = [entry["t"] for entry in keyed.wait_for("called", 40)]
    (refusal,) = keyed.marks("called", refused=True)
    assert all(start >= sent + number * 0.05 for number, start in enumerate(sorted(starts)))
    assert sum(refusal["t"] < start < refusal["t"] + 0.7 for start in starts) <= 4  # those that had been claimed


@pytest.mark.slow_on_sqlite
def test_debounced_work_runs_once_with_the_last_arguments_even_after_a_failure(keyed):
    keyed.install("tracked/limited")
    keyed.python("""
        ids = [reindex.send(doc, version) for version in range(5) for doc in range(2)]
        reindex.send(2, 0, waits=True)
    """)
    keyed.start("--only", "reindex")
    keyed.wait_for("indexed", doc=2)
    keyed.python("reindex.send(2, 1); reindex.send(2, 2)")
    keyed.open("fail")
    keyed.wait_for("indexed", doc=2, version=2)
    assert sorted((each["doc"], each["version"]) for each in keyed.marks("indexed")) == [(0, 4), (1, 4), (2, 0), (2, 2)]
    keyed.python("""
        from tests.lab.probe import Marks
        while not Marks(os.environ["PROBE_FILE"])("indexed", doc=3):  # it never pauses, so only `longest` can end this
            reindex.send(3, 0)
    """)


@given(
    st.integers(1, 200),
    st.integers(1, 10),
    st.lists(st.tuples(st.floats(0, 0.3), st.integers(1, 20)), min_size=1, max_size=60),
)
def test_no_stretch_of_time_has_more_starts_than_the_rate_and_the_burst_allow(rate, burst, looks):
    rules = Rules(Limit("any", rate=f"{rate}/s", burst=burst), None, None)
    time, last_start, starts = 1000.0, 0.0, []
    for pause, wanted in looks:
        time += pause
        waiting = [Candidate("", 0, n, str(n), "run", 0, None, None, 0, 1, False, None, 0) for n in range(wanted)]
        decisions = decide(rules, Batch(time, [Queue("", time, waiting, last_start=last_start)]), wanted, 2**20)
        admitted, last_start = [start.at for start in decisions.starts], decisions.last_starts.get("", last_start)
        assert all(time <= start <= time + AHEAD for start in admitted)
        assert len(admitted) == wanted or decisions.checks[""] > time
        starts += admitted
    assert starts
    for (first, a), (last, b) in itertools.combinations(enumerate(starts), 2):
        assert last - first + 1 <= burst + (b - a) * rate + 1e-6


@pytest.mark.parametrize("rate", ["120/m", " 120 / MIN ", "2/s", "120 per minute", "30/15s", "7200/hours", "2/1000ms"])
def test_a_rate_may_be_spelt_in_any_usual_way(rate):
    assert Limit("any", rate=rate).interval == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Limit("any"), "limits nothing"),
        (lambda: Limit("any", rate="fast"), "is not a rate"),
        (lambda: Limit("any", rate=100), "such as '100/m'"),
        (lambda: Limit("any", rate="0/s"), "is not a rate"),
        (lambda: Limit("any", running=2, ordered=True), "needs running=1"),
        (lambda: Limit("any", running=1, burst=5), "goes with rate="),
        (lambda: Limit("any", runing=1), "Did you mean 'running'"),
        (lambda: Debounce("30s", longest="5s"), "shorter than the wait"),
        (lambda: App("a").task(print_it, limit=Limit("any", running=1, per="acount")), "Did you mean 'account'"),
        (lambda: App("a").task(print_it, limit="100/m"), 'must be a Limit.*"NAME", rate="100/m"'),
        (lambda: App("a").task(print_it, debounce="45s"), 'such as Debounce."45s"'),
        (lambda: App("a").task(print_it, limit=Limit("any", running=1), track=False), "track=True"),
    ],
)
def test_a_bad_limit_is_refused_with_the_fix(make, words):
    with pytest.raises(UsageError, match=words):
        make()


def print_it(account: int):
    print(account)


def test_two_limits_of_one_name_must_agree():
    app = App("a")
    app.task(print_it, name="one", limit=Limit("api", rate="60/m", per="account"))
    app.task(print_it, name="two", limit=Limit("api", rate="1/s", per=["account"]))
    with pytest.raises(UsageError, match="Two limits are named 'api'"):
        app.task(print_it, name="three", limit=Limit("api", rate="2/s", per="account"))
