"""The history checker: what it finds, what it excuses, and where each excuse ends."""

import pytest

from tests.proof import history


def run(name, id, start, end, *, ended=True, job="loop", due=0, **fields):
    common = {"run": name, "job": job, "id": id, "host": "a", "wall": start, "due": due, **fields}
    return [{"what": "start", "t": start, **common}, {"what": "end" if ended else "tick", "t": end, **common}]


@pytest.mark.parametrize(
    ("kind", "entries"),
    [
        ("overlap", run("x", "loop@1", 1, 3) + run("y", "loop@2", 2, 4)),
        ("fork", run("x", "loop@1", 1, 1) + run("y", "loop@2.5", 3, 3)),
        ("early start", run("x", "loop@2", 1, 1, due=2)),
        ("done slot run again", run("x", "loop@1", 1, 1) + run("y", "loop@1", 3, 3)),
        ("interrupted slot not rerun", run("x", "loop@1", 1, 1, ended=False) + run("y", "loop@3", 3, 3)),
        ("lost loop", [*run("x", "loop@1", 1, 1), {"what": "calm", "since": 5, "t": 9}]),
        ("lost task", [{"what": "sent", "t": 1, "job": "task", "id": "m"}]),
        ("repeated key", run("x", "m", 1, 2, job="task", key=7) + run("y", "n", 3, 4, job="task", key=7)),
        ("missed row", [{"what": "row", "t": 1, "job": "task", "key": 7}]),
    ],
)
def test_the_checker_finds_each_kind_of_broken_promise(kind, entries):
    assert history.check([{"what": "loop", "t": 0, "job": "loop", "every": 1}, *entries]).kinds == {kind}


@pytest.mark.parametrize(("stepped", "kinds"), [(0.99, set()), (0.5, {"early start"})])
def test_only_a_clock_step_at_the_very_start_of_a_run_excuses_an_early_one(stepped, kinds):
    step = {"what": "fault", "kind": "step_clock", "target": "a", "t": stepped, "ended": 9, "until": 9}
    assert (
        history.check([{"what": "loop", "t": 0, "job": "loop"}, step, *run("x", "loop@21", 1, 1, due=21)]).kinds
        == kinds
    )


def judge(*parts, attempts=3, **options):
    """Each part is an entry or a list of them."""
    entries = [entry for part in parts for entry in (part if isinstance(part, list) else [part])]
    return history.check([{"what": "task", "t": 0, "job": "task", "attempts": attempts, **options}, *entries])


def ran(start, end=None, ending="end", *, id="m", fails=None, host="a", pid=1, thread=1, job="task"):
    """A run whose last mark is `ending`. With "tick", its process died."""
    name = f"{id} {host} {start}"
    first = {"what": "start", "t": start, "run": name, "job": job, "id": id, "host": host, "pid": pid, "thread": thread}
    failure = [{"what": "fail", "t": start, "run": name, "how": fails}] if fails else []
    return [first, *failure, {"what": ending, "t": end or start, "run": name}]


def raised(start, **fields):
    return ran(start, ending="raised", fails="raise", **fields)


def crashed(start, **fields):
    return ran(start, ending="tick", fails="crash", **{"pid": start} | fields)


def fault(kind, start, end=None, target="a", **fields):
    return {"what": "fault", "kind": kind, "t": start, "ended": end or start, "target": target, **fields}


def sent(time, id="m", **fields):
    return {"what": "sent", "t": time, "job": "task", "id": id, **fields}


def letters(count):
    return [{"what": "dead", "t": 99, "job": "task", "id": "m"}] * count


def backlog(time, depth):
    return {"what": "backlog", "t": time, "job": "task", "depth": depth}


AGAIN, AT_ONCE, ATTEMPTS = {"returned task run again"}, {"task run twice at once"}, {"more runs than attempts"}
FINE = set()


def test_a_task_that_returned_may_not_run_again():
    assert judge(ran(1), ran(9, host="b")).kinds == AGAIN


def test_a_task_may_not_run_twice_at_once():
    assert judge(ran(1, 9), ran(5, host="b")).kinds == AT_ONCE


def test_a_task_that_was_killed_or_failed_runs_again():
    assert judge(ran(1, 2, "tick"), raised(3, pid=2), ran(4, pid=2)).kinds == FINE


def test_only_declared_jobs_are_judged_and_each_has_its_own_ids():
    assert judge(ran(1), ran(2, job="other"), ran(3, job="other")).kinds == FINE


def test_a_run_that_an_exception_leaves_on_its_last_line_has_not_returned():
    first = ran(1)
    assert judge(first, first[-1] | {"what": "raised"}, ran(9)).kinds == FINE


@pytest.mark.parametrize(
    "kind",
    "kill_actor freeze_actor kill_template freeze_template reload restart step_clock alarm store_outage"  # noqa: SIM905
    " store_read_only full_queue reset_links replay erase_state".split(),
)
def test_most_faults_excuse_no_repeat_and_no_overlap(kind):
    trouble = fault(kind, 10.2, 30)
    assert judge(trouble, ran(10), ran(20, host="b")).kinds == AGAIN
    assert judge(trouble, ran(10, 25), ran(20, host="b")).kinds == AT_ONCE


@pytest.mark.parametrize(
    ("trouble", "again", "kinds"),
    [
        (fault("kill_supervisor", 10.5), 60, FINE),
        (fault("kill_supervisor", 20), 25, FINE),
        (fault("cut_links", 9, 16), 15, FINE),
        (fault("freeze_host", 10.5, 16), 60, FINE),
        (fault("partition", 20, 30, None), 26, FINE),
        ([fault("cut_links", 9, 11), fault("silence_links", 12, 14)], 15, FINE),
        pytest.param(fault("kill_supervisor", 10.5, target="b"), 16, AGAIN, id="another host"),
        pytest.param(fault("kill_supervisor", 8, 9), 11, AGAIN, id="before the first run"),
        pytest.param(fault("kill_supervisor", 10.5), 10.2, AGAIN, id="after the second run"),
        pytest.param(fault("kill_supervisor", 20), 60, AGAIN, id="far from both runs"),
        pytest.param(fault("cut_links", 20, 30), 60, AGAIN, id="cut far from both runs"),
        pytest.param(fault("cut_links", 9, 11), 15, AGAIN, id="too short"),
        pytest.param(fault("cut_links", 9, 30), 11, AGAIN, id="no wait for an answer"),
    ],
)
def test_a_supervisor_that_is_away_excuses_a_repeat_only_of_its_own_runs_at_the_time(trouble, again, kinds):
    findings = judge(trouble, ran(9.9, 10), ran(again, host="c"), ran(70, id="it lived on"))
    assert findings.kinds == kinds
    assert findings.excused == ({} if kinds else {"supervisor away": 1})


def test_a_supervisor_that_is_cut_off_excuses_an_overlap():
    assert judge(fault("silence_links", 2, 14), ran(1, 20), ran(12, host="b")).kinds == FINE


def test_an_excused_repeat_does_not_excuse_the_next():
    assert judge(fault("kill_supervisor", 1.5), ran(1), ran(7, host="b"), ran(8, host="c")).kinds == AGAIN


def test_a_run_that_failed_as_its_supervisor_died_may_leave_one_twin():
    story = [fault("kill_supervisor", 1.5), raised(1), ran(2, host="b"), ran(7, host="c")]
    assert judge(*story).kinds == FINE
    assert judge(*story, ran(8, host="b")).kinds == AGAIN


@pytest.mark.parametrize(
    ("beside", "kinds"),
    [
        ([crashed(1.01, id="n", pid=1, thread=2)], FINE),
        ([fault("kill_actor", 0.99, 1.02, job="task")], FINE),
        pytest.param([], AGAIN, id="no sign of a death"),
        pytest.param([fault("kill_actor", 0.99, 1.02, job="other")], AGAIN, id="another job's actor"),
        pytest.param([fault("kill_actor", 1.1)], AGAIN, id="killed later"),
        pytest.param([crashed(1.01, id="n", pid=1)], AGAIN, id="its thread went on"),
        pytest.param([crashed(1.6, id="n", pid=1, thread=2)], AGAIN, id="its process went on"),
        pytest.param([crashed(1.01, id="n", pid=2)], AGAIN, id="another process"),
    ],
)
def test_only_a_death_right_after_the_last_line_excuses_a_repeat(beside, kinds):
    findings = judge(ran(1), *beside, ran(3, pid=3))
    assert findings.kinds == kinds
    assert findings.excused == ({} if kinds else {"died on return": 1})


@pytest.mark.parametrize(
    ("send", "kinds"),
    [
        (sent(12, began=9), FINE),
        (sent(1, later=10), FINE),
        ({"what": "unsure", "job": "task", "began": 9, "t": 12}, FINE),
        pytest.param(sent(1), AGAIN, id="confirmed before"),
        pytest.param(sent(20, began=19), AGAIN, id="sent after"),
        pytest.param(sent(20, later=1), AGAIN, id="a timer after"),
    ],
)
def test_a_lost_node_excuses_one_copy_of_a_send_and_one_for_each_hop_of_a_timer(send, kinds):
    story = [fault("kill_broker", 10, 11, None), send, ran(21), ran(22)]
    assert judge(*story).kinds == kinds
    more = [ran(23), ran(24), ran(25)] if send.get("later") else [ran(23)]
    assert judge(*story, *more).kinds == AGAIN


@pytest.mark.parametrize(("host", "kinds"), [("a", FINE), ("b", AGAIN), (None, AGAIN)])
def test_a_reset_excuses_a_copy_only_of_a_send_from_that_host(host, kinds):
    assert judge(fault("reset_links", 1.5), sent(2, began=1, host=host), ran(3), ran(4)).kinds == kinds


@pytest.mark.parametrize("failing", [raised, crashed])
def test_a_task_fails_no_more_often_than_it_has_attempts(failing):
    assert judge(*map(failing, (1, 3, 5))).kinds == FINE
    assert judge(*map(failing, (1, 3, 5, 7))).kinds == ATTEMPTS


def test_runs_that_did_not_fail_by_their_own_doing_spend_nothing():
    assert judge(*(ran(at, ending="tick", pid=at) for at in range(1, 9)), raised(10), attempts=1).kinds == FINE


@pytest.mark.parametrize(
    ("trouble", "kinds"),
    [
        (fault("kill_actor", 2, job="task"), FINE),
        (crashed(2.9, id="n", pid=1, thread=2), FINE),
        (fault("kill_actor", 2, job="other"), ATTEMPTS),
        (fault("kill_actor", 2, target="b"), ATTEMPTS),
        (fault("kill_actor", 8), ATTEMPTS),
        (fault("reset_links", 2), ATTEMPTS),
    ],
)
def test_only_a_blow_to_the_very_run_adds_an_attempt(trouble, kinds):
    failures = [ran(1, 3, "tick", fails="hang"), raised(10, pid=2), raised(12, pid=2)]
    assert judge(trouble, *failures, attempts=2).kinds == kinds
    assert judge(trouble, *failures, raised(14, pid=2), attempts=2).kinds == ATTEMPTS


@pytest.mark.parametrize(
    ("trouble", "count", "kinds"),
    [
        ([], 1, FINE),
        ([], 2, {"two letters"}),
        (fault("reset_links", 1.1), 2, FINE),
        (fault("reset_links", 1.1), 3, {"two letters"}),
        (fault("reset_links", 1.1, target="b"), 2, {"two letters"}),
        (fault("reset_links", 5), 2, {"two letters"}),
        (fault("kill_actor", 1.1), 2, {"two letters"}),
    ],
)
def test_a_message_has_one_letter_unless_its_confirm_was_lost(trouble, count, kinds):
    assert judge(trouble, raised(1), letters(count)).kinds == kinds


def hundred(at=2):
    """Sent together, and all run at one time."""
    return [entry for id in range(100) for entry in (sent(1, str(id)), *ran(at, id=str(id)))]


@pytest.mark.parametrize(
    ("sample", "kinds"),
    [
        (backlog(1.5, 110), FINE),
        (backlog(1.5, 111), {"copied message"}),
        (backlog(0.5, 100), {"copied message"}),
        (backlog(4, 100), {"copied message"}),
    ],
)
def test_a_queue_holds_only_what_was_sent_and_is_not_finished(sample, kinds):
    assert judge(hundred(), sample).kinds == kinds


@pytest.mark.parametrize(
    ("sample", "kinds"),
    [(backlog(4, 100), FINE), (backlog(4, 200), {"copied message"}), (backlog(30, 100), {"copied message"})],
)
def test_finished_messages_whose_acks_were_lost_come_back_once_and_briefly(sample, kinds):
    assert judge(hundred(), fault("reset_links", 2.1), sample).kinds == kinds


@pytest.mark.parametrize(("at", "kinds"), [(1.5, FINE), (30, {"copied message"})])
def test_a_send_that_failed_may_be_in_the_queue_until_later_ones_have_run(at, kinds):
    assert judge({"what": "unsure", "job": "task", "t": 0.5, "count": 500}, hundred(), backlog(at, 500)).kinds == kinds


STALLED = {"stalled job"}
HOSTS_UP = ran(0.1, job="other") + ran(0.1, job="other", host="b")


@pytest.mark.parametrize(
    ("trouble", "kinds"),
    [
        ([], STALLED),
        (fault("full_queue", 1, 20, None, job="other"), STALLED),
        (fault("freeze_host", 1, 20), STALLED),
        (fault("store_read_only", 1, 20, None), STALLED),
        (fault("kill_broker", 1, 5, None), STALLED),
        (fault("kill_broker", 1, 5, None, until=13), FINE),
        (fault("kill_broker", 10.5, target=None), FINE),
        (fault("crash_loop", 1, 20, None, job="task"), FINE),
        ([fault("freeze_host", 1, 20), fault("cut_links", 1, 20, "b")], FINE),
    ],
)
def test_a_job_with_work_stalls_only_for_its_own_trouble_or_that_of_every_host(trouble, kinds):
    assert judge(HOSTS_UP, trouble, sent(1), ran(20)).kinds == kinds


def test_a_keyed_job_waits_for_its_store():
    assert judge(HOSTS_UP, fault("store_read_only", 1, 20, None), sent(1), ran(20), keyed=True).kinds == FINE


@pytest.mark.parametrize(
    "story", [[sent(19)], [sent(1, later=19)], [sent(1), ran(1, 19, id="long")]], ids=["no work", "a timer", "busy"]
)
def test_a_job_that_is_idle_or_busy_has_not_stalled(story):
    assert judge(HOSTS_UP, *story, ran(20)).kinds == FINE


def test_a_loop_stalls_if_it_has_no_run_for_its_patience():
    loop = {"what": "loop", "t": 0, "job": "loop", "patience": 5}
    assert history.check([loop, *run("x", "loop@1", 1, 1), *run("y", "loop@9", 9, 9)]).kinds == STALLED


@pytest.mark.parametrize(
    ("kills", "kinds"), [([], {"repeated key"}), ([fault("kill_supervisor", 8, kills=True)], FINE)]
)
def test_a_store_that_refuses_writes_excuses_a_repeated_key_only_with_a_kill(kills, kinds):
    runs = run("x", "m", 1, 2, job="task", key=7) + run("y", "m", 20, 21, job="task", key=7)
    assert judge(runs, fault("store_read_only", 1.5, 10, None), kills, keyed=True).kinds == kinds


def test_a_dead_letter_of_a_task_that_never_failed_is_found():
    assert judge({"what": "dead", "t": 1, "job": "task", "id": "m"}).kinds == {"innocent letter"}
