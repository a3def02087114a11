"""What a crash or a lost connection costs a task, and the tasks around it."""

import time
from collections import Counter

import pytest

from tests.lab import broker as faults
from tests.lab.probe import now
from tests.lab.waiting import until

slow = pytest.mark.slow


def backlog(broker, site):
    """The messages of `job`. Unlike a queue's depth, this counts those that an actor has and has not acknowledged."""
    return int(
        broker.eval(f"""
            {{ok, Queue}} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<"{site.name}.task.job">>)),
            {{ok, {{_, Count}}, _}} = ra:local_query(amqqueue:get_pid(Queue), fun rabbit_fifo:query_messages_total/1),
            Count""")
    )


def raw_letters(broker, site):
    """`dead list` shows copies of a letter as one."""
    return faults.depth(broker, f"{site.name}.dead") or 0


def finish(broker, site):
    """Once the queue is empty and the hosts have stopped, no further run can be on its way."""
    until(lambda: backlog(broker, site) == 0, what="an empty queue")
    assert [host.stop() for host in site.hosts] == [0] * len(site.hosts)


def repeated(runs):
    return {number: count for number, count in Counter(run["number"] for run in runs).items() if count > 1}


def repeated_after_returning(runs):
    """A run has surely returned if its thread went on to another."""
    last_of_thread = {(run["pid"], run["thread"]): run for run in runs}
    last_of_task = {run["number"]: run for run in runs}
    return [
        run["number"]
        for run in runs
        if not run["bad"] and last_of_task[run["number"]] is not run
        if last_of_thread[run["pid"], run["thread"]] is not run
    ]


@pytest.mark.parametrize("concurrency", [1, 8])
@pytest.mark.parametrize(
    ("total", "every", "hosts", "attempts", "first"),
    [
        pytest.param(900, 150, "a", 3, "100ms", id="6 in 900"),
        pytest.param(3000, 150, "a", 5, "1s", id="20 in 3,000", marks=slow),
        pytest.param(20_000, 200, "ab", 5, "1s", id="100 in 20,000 on two hosts", marks=slow),
    ],
)
def test_a_crashing_message_in_a_backlog_costs_its_attempts_and_one_letter_and_nothing_more(
    site, broker, total, every, hosts, attempts, first, concurrency
):
    site.install("tasks/crashing_in_backlog", CONCURRENCY=concurrency, ATTEMPTS=attempts, FIRST=first, EVERY=every)
    crashing = range(every // 2, total, every)
    site.python(f"job.send_many({{'number': number}} for number in range({total}))")
    began, lowest, growth = now(), total, 0
    for host in hosts:
        site.start(host=host)

    def drained():
        nonlocal lowest, growth
        time.sleep(0.2)  # each look starts a process
        left = backlog(broker, site)
        lowest, growth = min(lowest, left), max(growth, left - lowest)
        # Only a retry may come back to the queue, and with it one twin.
        assert growth <= 2 * len(crashing), f"the backlog grew from {lowest} to {left}"
        return not left and raw_letters(broker, site) >= len(crashing)

    until(drained, 60 + 5 * len(crashing))
    seconds = now() - began
    finish(broker, site)
    good, bad = site.marks("ran", bad=False), site.marks("ran", bad=True)
    again = repeated_after_returning(site.marks("ran"))
    print(
        f"{len(crashing)} crashing among {total:,}, {len(hosts)} host(s), concurrency {concurrency}: {seconds:.1f} s,"
        f" {len(bad)} crashing runs, {raw_letters(broker, site)} letters, {len(good) + len(crashing) - total} repeats"
        f" of good tasks ({len(again)} after returning), the backlog's greatest rise {growth}"
    )
    assert Counter(run["number"] for run in bad) == dict.fromkeys(crashing, attempts)
    assert raw_letters(broker, site) == len(crashing)
    assert {(letter["attempts"], letter["error"]) for letter in site.letters(len(crashing))} == {
        (attempts, "the process exited with status 3")
    }
    assert {(run["number"], run["attempt"]) for run in good} == {(n, 1) for n in range(total) if n not in crashing}
    assert again == []
    assert concurrency > 1 or repeated(good) == {}


def test_a_failure_just_before_a_crash_keeps_its_attempt_and_its_own_error(site, broker):
    site.install("tasks/failure_then_crash")
    # The quick ones make the actor take messages ahead, so that each crash follows its failure at once.
    plan = [*["return"] * 100, "fail", "crash", *["return"] * 100, "reject", "crash"]
    site.python(f"job.send_many({{'how': how, 'number': number}} for number, how in enumerate({plan}))")
    site.start()
    letters = site.letters(4)
    finish(broker, site)
    assert [run["attempt"] for run in site.marks("ran", how="fail")] == [1, 2]
    assert [run["attempt"] for run in site.marks("ran", how="reject")] == [1]
    assert sorted((letter["error"], letter["attempts"]) for letter in letters) == [
        ("Reject: its own", 1),
        ("ValueError: its own", 2),
        *[("the process exited with status 3", 2)] * 2,
    ]
    assert raw_letters(broker, site) == 4


def test_tasks_sent_for_later_run_once_each_though_their_timers_pass_through_a_crashing_actor(site, broker):
    site.install("tasks/timers_and_crashes")
    site.start()
    site.healthy()
    due = float(site.python("""
        from datetime import UTC, datetime, timedelta
        due = datetime.now(UTC) + timedelta(seconds=3)
        for batch in range(4):
            job.later(due).send_many({"number": batch * 150 + number} for number in range(150))
            job.later("950ms").send(batch, bad=True)  # comes out of the same timer queue, right behind them
        print(due.timestamp())
    """))  # fmt: skip
    until(lambda: len({run["number"] for run in site.marks("ran", bad=False)}) == 600, 60)
    site.letters(4)
    finish(broker, site)
    good = site.marks("ran", bad=False)
    assert repeated(good) == {}
    assert min(run["wall"] for run in good) >= due
    assert (len(site.marks("ran", bad=True)), raw_letters(broker, site)) == (8, 4)


def begin_a_long_run(site, gil=0, **env):
    """On host a, with quick tasks before it so that the actor has taken ahead those behind it."""
    site.install("tasks/long_run")
    site.python(f"job.send_many({{'number': number, 'gil': {gil}}} for number in range(150))")
    site.start(host="b")
    until(lambda: site.json("status")["hosts"])
    site.start(**env)
    site.wait_for("ran", number=100)


def runs_once_others_have_gone_by(site, broker, wait="2s"):
    """The long run ends only after all the others, the last of which leaves time for a wrong repeat to begin."""
    site.open("b")
    site.python(f"job.later({wait!r}).send(150)")
    until(lambda: len(runs := site.marks("ran")) > 150 or repeated(runs), 60, "the other tasks to run")
    site.open("end")
    site.wait_for("returned")
    finish(broker, site)
    return Counter(run["number"] for run in site.marks("ran"))


ONCE_EACH = Counter(range(151))


def test_a_run_whose_connection_is_reset_is_not_run_again(site, broker, relay):
    begin_a_long_run(site, AMQP_URL=relay.url(broker.url))
    relay.drop()
    assert runs_once_others_have_gone_by(site, broker) == ONCE_EACH


@pytest.mark.parametrize(("gil", "options"), [(5, "?heartbeat=1"), pytest.param(20, "", marks=slow)])
def test_a_run_that_holds_the_gil_until_the_broker_hangs_up_is_not_run_again(site, broker, gil, options):
    begin_a_long_run(site, gil, AMQP_URL=broker.url + options)
    assert runs_once_others_have_gone_by(site, broker, f"{gil}s") == ONCE_EACH


def test_a_run_that_outlives_a_restart_of_the_broker_is_not_run_again(site, broker):
    begin_a_long_run(site)
    broker.stop()
    site.open("b")
    broker.start()
    assert runs_once_others_have_gone_by(site, broker, "4s") == ONCE_EACH


@pytest.fixture
def short_consumer_timeout(broker):
    """For channels that open from now on."""
    settings = {"consumer_timeout": 2000, "channel_tick_interval": 200}
    before = {name: broker.eval(f"application:get_env(rabbit, {name}, undefined)") for name in settings}
    for name, value in settings.items():
        broker.eval(f"application:set_env(rabbit, {name}, {value})")
    yield
    for name, value in before.items():
        broker.eval(f"application:set_env(rabbit, {name}, {value})")


@pytest.mark.usefixtures("short_consumer_timeout")
def test_a_run_that_outlasts_the_brokers_consumer_timeout_runs_once_and_leaves_no_letter(site, broker):
    begin_a_long_run(site)
    assert runs_once_others_have_gone_by(site, broker, "4s") == ONCE_EACH
    assert [letter["error"] for letter in site.json("dead", "list")] == []


def test_a_task_that_finished_while_the_broker_was_away_is_not_run_again_after_a_restart(site, broker, relay):
    site.install("tasks/gated_task")
    host = site.start(AMQP_URL=relay.url(broker.url))
    site.python("job.send('first')")
    site.wait_for("start")
    relay.cut()
    site.open("first")
    site.wait_for("end")
    assert host.stop() == 0
    site.start()
    site.open("second")
    site.python("job.send('second')")
    site.wait_for("end", wait="second")
    until(lambda: not (job := site.job("job"))["set_aside"] and not job["backlog"])
    assert [run["wait"] for run in site.marks("start")] == ["first", "second"]


def test_a_timer_that_the_broker_hands_out_again_after_it_has_run_is_dropped(site, broker):
    site.install("tasks/expiring")
    site.start()
    site.healthy()
    timer = {"type": "perennial.task.1", "message_id": "7", "headers": {"due": 1000}}
    faults.publish(broker, "", f"{site.name}.task.job", b'{"name": "timer"}', **timer)
    until(lambda: site.job("job")["runs"] == 1)
    faults.publish(broker, "", f"{site.name}.task.job", b'{"name": "timer"}', **timer)
    site.python("job.send('last')")
    site.wait_for("ran", name="last")
    assert [run["name"] for run in site.marks("ran")] == ["timer", "last"]
