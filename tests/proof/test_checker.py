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


def delivered(time, host="a", pid=1, *, id="m", again=True, twin=False, early=False):
    place = {"job": "task", "id": id, "host": host, "pid": pid}
    return {"what": "delivered", "t": time, "again": again, "twin": twin, "early": early, **place}


def redelivered(start, host, pid=1, asked=None, **fields):
    """A run of a message that the broker has delivered again."""
    return [delivered(asked or start, host, pid), *ran(start, host=host, pid=pid, **fields)]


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
    assert judge(trouble, ran(10), redelivered(20, "b")).kinds == AGAIN
    assert judge(trouble, ran(10, 25), redelivered(20, "b")).kinds == AT_ONCE


@pytest.mark.parametrize(
    ("trouble", "again", "kinds"),
    [
        (fault("kill_supervisor", 10.5), 60, FINE),
        ([fault("reset_links", 10.5), fault("kill_supervisor", 20)], 25, FINE),
        (fault("cut_links", 9, 16), 15, FINE),
        (fault("freeze_host", 10.5, 16), 16, FINE),
        (fault("partition", 14, 30, None), 26, FINE),
        ([fault("cut_links", 9, 11), fault("silence_links", 12, 14)], 15, FINE),
        pytest.param(fault("kill_supervisor", 10.5, target="b"), 16, AGAIN, id="another host"),
        pytest.param(fault("kill_supervisor", 8, 9), 11, AGAIN, id="before the first run"),
        pytest.param(fault("kill_supervisor", 10.5), 10.2, AGAIN, id="after the second run"),
        pytest.param(fault("kill_supervisor", 20), 25, AGAIN, id="killed long after the ack"),
        pytest.param(fault("cut_links", 20, 30), 26, AGAIN, id="cut long after the ack"),
        pytest.param(fault("freeze_host", 10.5, 16), 60, AGAIN, id="back in time to answer"),
        pytest.param(fault("cut_links", 9, 11), 15, AGAIN, id="too short"),
        pytest.param(fault("cut_links", 9, 30), 11, AGAIN, id="no wait for an answer"),
        pytest.param(fault("kill_broker", 10.5, 20, None, only_node=True), 21, AGAIN, id="nobody could ask"),
    ],
)
def test_a_supervisor_that_is_away_excuses_a_repeat_only_of_its_own_runs_at_the_time(trouble, again, kinds):
    findings = judge(trouble, ran(9.9, 10), redelivered(again, "c"), ran(70, id="it lived on"))
    assert findings.kinds == kinds
    assert findings.excused == ({} if kinds else {"supervisor away": 1})


@pytest.mark.parametrize(
    ("earlier", "again", "kinds"),
    [
        (delivered(17, "c"), 19.5, FINE),
        pytest.param(delivered(17, "c"), 21.5, AGAIN, id="the answer is too old"),
        pytest.param(delivered(17, "c", pid=2), 19.5, AGAIN, id="another actor had the answer"),
        pytest.param([], 19.5, AGAIN, id="there was no answer to keep"),
    ],
)
def test_an_actor_may_act_on_the_answer_that_it_got_for_the_same_message_in_the_last_3_s(earlier, again, kinds):
    story = [fault("freeze_host", 10.5, 16), ran(9.9, 10), earlier, redelivered(again, "c"), ran(70, id="it lived on")]
    assert judge(*story).kinds == kinds


def test_an_excuse_names_its_work_and_its_fault():
    findings = judge(fault("kill_supervisor", 1.5), ran(1), redelivered(7, "b"))
    assert findings.excuses.granted == [("supervisor away", "task m", "kill_supervisor on a at 1.500000")]


def test_a_message_that_was_not_delivered_again_has_no_excuse_to_run_again():
    assert judge(fault("kill_supervisor", 1.5), ran(1), ran(7, host="b")).kinds == AGAIN


def test_a_supervisor_that_is_cut_off_excuses_an_overlap_only_on_another_host():
    story = [fault("silence_links", 2, 14), ran(1, 20)]
    assert judge(*story, redelivered(12, "b")).kinds == FINE
    assert judge(*story, redelivered(12, "a", pid=2)).kinds == AT_ONCE


def test_an_actor_that_was_frozen_with_its_supervisor_may_start_what_another_has_run():
    runs = [redelivered(9, "b", asked=3), ran(14.1)]
    assert judge(fault("freeze_host", 1, 14), *runs).kinds == FINE
    assert judge(fault("freeze_actor", 1, 14), *runs).kinds == AGAIN


def test_each_fault_excuses_a_message_once():
    story = [fault("cut_links", 1.5, 30), ran(1, 20), redelivered(8, "b")]
    assert judge(*story).kinds == FINE
    assert judge(*story, redelivered(9, "c")).kinds == AT_ONCE


def test_an_excused_repeat_does_not_excuse_the_next():
    story = [fault("kill_supervisor", 1.5), ran(1), redelivered(7, "b"), redelivered(18, "c")]
    assert judge(*story).kinds == AGAIN
    assert judge(*story, fault("kill_supervisor", 7.5, target="b")).kinds == FINE


def subscribed(time):
    return {"what": "subscribed", "t": time, "job": "task", "host": "a", "pid": 1}


@pytest.mark.parametrize(
    ("more", "kinds"),
    [
        ([], AGAIN),
        pytest.param(delivered(3, "b", id="next"), FINE, id="the next came again too"),
        pytest.param(subscribed(1.1), FINE, id="the next was of a new subscription"),
        pytest.param(fault("wipe_broker", 7.1, target=None), FINE, id="the next may have been wiped"),
    ],
)
def test_the_ack_of_a_later_run_shows_that_the_broker_had_an_earlier_one(more, kinds):
    story = [subscribed(0), ran(1), ran(1.2, id="next"), fault("kill_supervisor", 1.5), redelivered(7, "b")]
    assert judge(*story, more).kinds == kinds


def test_a_run_that_failed_as_its_supervisor_died_may_leave_one_twin():
    story = [fault("kill_supervisor", 1.5), raised(1), ran(2, host="b"), redelivered(7, "c")]
    assert judge(*story).kinds == FINE
    assert judge(*story, redelivered(18, "b")).kinds == AGAIN


@pytest.mark.parametrize(
    ("beside", "kinds"),
    [
        ([crashed(1.01, id="n", pid=1, thread=2)], FINE),
        ([fault("kill_actor", 0.99, 1.02, job="task")], FINE),
        pytest.param([], AGAIN, id="no sign of a death"),
        pytest.param([fault("kill_actor", 0.99, 1.02, job="other")], AGAIN, id="another job's actor"),
        pytest.param([fault("kill_actor", 0.99, 1.02, pids=[2])], AGAIN, id="another actor of its job"),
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


TWIN = delivered(22, again=False, twin=True)


@pytest.mark.parametrize(
    ("send", "kinds"),
    [
        ([sent(12, began=9), TWIN], FINE),
        ([sent(1, later=10), delivered(22, again=False)], FINE),
        pytest.param(sent(1, later=10), AGAIN, id="no second timer"),
        ([{"what": "unsure", "job": "task", "began": 9, "t": 12}, TWIN], FINE),
        pytest.param(sent(12, began=9), AGAIN, id="no second try"),
        pytest.param([sent(1), TWIN], AGAIN, id="confirmed before"),
        pytest.param([sent(20, began=19), TWIN], AGAIN, id="sent after"),
        pytest.param(sent(20, later=1), AGAIN, id="a timer after"),
        pytest.param([sent(1, later=1), delivered(2, again=False)], AGAIN, id="a timer long before"),
    ],
)
def test_a_lost_node_excuses_one_copy_of_a_send_or_of_a_timer(send, kinds):
    story = [fault("kill_broker", 10, 11, None), send, ran(21), ran(22)]
    assert judge(*story).kinds == kinds
    assert judge(*story, ran(23)).kinds == AGAIN


@pytest.mark.parametrize(("trouble", "kinds"), [([], AGAIN), (fault("restart", 25, 26, "b"), FINE)])
def test_a_timer_that_comes_twice_runs_again_only_on_a_host_that_does_not_know_of_it(trouble, kinds):
    story = [fault("kill_broker", 10, 11, None), sent(1, later=10), ran(21)]
    assert judge(*story, delivered(30, "b", again=False), ran(30, host="b"), trouble).kinds == kinds


@pytest.mark.parametrize(("second_timer", "kinds"), [([], AGAIN), (delivered(22, again=False), FINE)])
def test_one_delivery_accounts_for_one_run(second_timer, kinds):
    story = [fault("kill_broker", 10, 11, None), sent(1, later=10), delivered(12, again=False), ran(21), ran(22)]
    assert judge(*story, second_timer).kinds == kinds


@pytest.mark.parametrize(("subscribed_at", "kinds"), [(0.5, FINE), (25, AGAIN)])
def test_an_actor_that_was_cut_off_may_start_late_only_what_it_can_have_had(subscribed_at, kinds):
    subscribed = {"what": "subscribed", "t": subscribed_at, "job": "task", "host": "a", "pid": 1}
    story = [sent(1), fault("silence_links", 1, 20), redelivered(12, "b", asked=6), ran(30)]
    assert judge(*story, subscribed).kinds == kinds


@pytest.mark.parametrize(("host", "kinds"), [("a", FINE), ("b", AGAIN), (None, AGAIN)])
def test_a_reset_excuses_a_copy_only_of_a_send_from_that_host(host, kinds):
    assert judge(fault("reset_links", 1.5), sent(2, began=1, host=host), ran(3), TWIN, ran(22)).kinds == kinds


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
        ([fault("refuse", 0.5, 4.9, None), fault("reset_links", 5)], 2, FINE),
        ([fault("refuse", 0.5, 2, None), fault("reset_links", 5)], 2, {"two letters"}),
        (fault("kill_actor", 1.1), 2, {"two letters"}),
        ([fault("reset_links", 1.5), {"what": "posted", "t": 1.1, "job": "task", "id": "m"}], 2, {"two letters"}),
    ],
)
def test_a_message_has_one_letter_unless_its_confirm_was_lost(trouble, count, kinds):
    posting = {"what": "posting", "t": 1, "job": "task", "id": "m", "host": "a"}
    assert judge(trouble, raised(1), posting, letters(count), attempts=1).kinds == kinds


@pytest.mark.parametrize(("copies", "kinds"), [(2, FINE), (1, AGAIN)])
def test_a_timer_that_the_broker_holds_twice_may_run_again_once_its_first_run_is_forgotten(copies, kinds):
    came = [delivered(9 - number / 10) for number in range(copies)]
    faults = [fault("kill_broker", 2, 3, None, only_node=True), fault("kill_supervisor", 20)]
    assert judge(sent(1, later=2), came, ran(10), redelivered(30, "b"), faults).kinds == kinds


@pytest.mark.parametrize(("frozen_until", "kinds"), [(29, FINE), (25.5, AGAIN)])
def test_a_timers_second_copy_may_have_gone_first_to_a_host_that_was_frozen_until_it_was_cut_off(frozen_until, kinds):
    faults = [fault("kill_broker", 2, 3, None, only_node=True), fault("kill_supervisor", 20)]
    freeze = fault("freeze_host", 25, frozen_until, "c")
    assert judge(sent(1, later=2), delivered(9), ran(10), redelivered(30, "b"), faults, freeze).kinds == kinds


@pytest.mark.parametrize(("reset_at", "kinds"), [(8.5, FINE), (6.5, AT_ONCE)])
def test_a_silence_counts_from_a_reset_that_left_no_time_to_connect_again(reset_at, kinds):
    faults = [fault("reset_links", reset_at), fault("freeze_host", 10, 22)]
    assert judge(ran(6, 23), redelivered(13.6, "b", asked=9), faults).kinds == kinds


def _attempt(number, entries):
    return [entry | {"attempt": number} for entry in entries]


@pytest.mark.parametrize(
    ("second_ending", "attempt", "kinds"), [("tick", 2, FINE), ("tick", 1, AT_ONCE), ("end", 2, AT_ONCE)]
)
def test_the_retry_of_a_repeat_is_no_further_repeat_of_a_frozen_run(second_ending, attempt, kinds):
    frozen = [*_attempt(1, ran(1, 70)), fault("freeze_host", 2, 69)]
    repeat = _attempt(1, redelivered(10, "b", ending=second_ending))
    assert judge(frozen, repeat, _attempt(attempt, redelivered(12, "b", pid=2))).kinds == kinds


@pytest.mark.parametrize(("was_seen", "kinds"), [(False, FINE), (True, AGAIN)])
def test_a_timers_second_copy_may_be_among_other_timers_whose_first_deliveries_were_lost(was_seen, kinds):
    other = [sent(1, "other", later=2), delivered(30.01, "b", id="other"), *ran(31, id="other", host="b")]
    first_sight = [delivered(8, id="other", again=False)] if was_seen else []
    faults = [fault("kill_broker", 2, 3, None, only_node=True), fault("kill_supervisor", 20)]
    timer = [sent(1, later=2), delivered(9), *ran(10), *redelivered(30, "b")]
    assert judge(timer, first_sight, other, faults).kinds == kinds


@pytest.mark.parametrize(
    ("kills", "beside", "is_reported"),
    [
        ([fault("kill_supervisor", 8)], ran(1, id="other", thread=2), False),
        ([fault("kill_supervisor", 8)], [], True),
        ([], ran(1, id="other", thread=2), True),
    ],
)
def test_a_supervisors_kill_can_make_two_deaths_be_forgotten_if_the_first_was_beside_others(kills, beside, is_reported):
    crashes = [crashed(start, pid=start) for start in (1, 5, 20, 25)]
    for crash, attempt in zip(crashes, (1, 1, 2, 3), strict=True):
        crash[0]["attempt"] = attempt
    assert (judge(*crashes, beside, kills, letters(1)).kinds >= ATTEMPTS) == is_reported


@pytest.mark.parametrize(
    ("faults", "is_reported"),
    [
        ([fault("freeze_host", 0.5, 3, "b"), fault("restart", 8, 10)], False),
        pytest.param([fault("restart", 8, 10)], True, id="the second host had heard"),
        pytest.param([fault("freeze_host", 0.5, 3, "b")], True, id="the first host could tell"),
    ],
)
def test_a_death_beside_others_is_forgotten_if_its_supervisor_stops_and_the_next_host_missed_it(faults, is_reported):
    crashes = [crashed(1), *(crashed(start, host="b") for start in (6, 20, 25))]
    for crash, attempt in zip(crashes, (1, 1, 2, 3), strict=True):
        crash[0]["attempt"] = attempt
    assert (judge(*crashes, ran(1, id="other", thread=2), faults, letters(1)).kinds >= ATTEMPTS) == is_reported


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
    ("back", "sample", "kinds"),
    [
        (5, backlog(4, 100), FINE),
        (5, backlog(4, 200), {"copied message"}),
        (3, backlog(4, 100), {"copied message"}),
        (31, backlog(30, 100), FINE),
        (31, backlog(30, 200), {"copied message"}),
    ],
)
def test_finished_messages_whose_acks_were_lost_count_once_until_they_come_back(back, sample, kinds):
    deliveries = [delivered(back, id=str(id)) for id in range(100)]
    assert judge(hundred(), fault("reset_links", 2.1), deliveries, sample).kinds == kinds


@pytest.mark.parametrize(("later_sends", "kinds"), [([5, 20], FINE), ([5, 20, 35], {"copied message"})])
def test_a_wipe_hides_the_return_of_finished_messages_only_until_later_sends_have_run(later_sends, kinds):
    troubles = [fault("reset_links", 2.1), fault("cut_links", 3, 90, "c")]
    later = [[sent(at, f"later {at}"), *ran(at + 1, id=f"later {at}", host="b")] for at in later_sends]
    wipe = [fault("wipe_broker", 90, 95, None), {"what": "loss", "t": 95}]
    assert judge(hundred(), troubles, *later, wipe, backlog(60, 100)).kinds == kinds


@pytest.mark.parametrize(
    ("killed", "sampled", "kinds"), [(4, 8.2, FINE), (4, 12, {"copied message"}), (7.9, 8.2, {"copied message"})]
)
def test_a_node_that_has_just_restarted_may_give_a_depth_from_just_before_its_death(killed, sampled, kinds):
    assert judge(hundred(), fault("kill_broker", killed, 8, None), backlog(sampled, 100)).kinds == kinds


@pytest.mark.parametrize(("confirmed", "kinds"), [(11, FINE), (4, {"copied message"})])
def test_a_wipe_does_not_take_a_send_that_was_confirmed_after_it(confirmed, kinds):
    sends = [sent(confirmed, str(id), began=3) for id in range(100)]
    wipes = [fault("wipe_broker", 5, 10, None), fault("wipe_broker", 20, 25, None), {"what": "loss", "t": 25}]
    assert judge(sends, wipes, backlog(12, 100)).kinds == kinds


@pytest.mark.parametrize(("lost_at", "kinds"), [(1, FINE), (20, {"copied message"})])
def test_a_send_that_lost_its_confirm_counts_twice_if_one_actor_ran_it_and_then_got_its_twin(lost_at, kinds):
    stories = [
        [sent(2, id, began=0.5), *ran(5, id=id), delivered(8, id=id, again=False, twin=True)]
        for id in map(str, range(100))
    ]
    assert judge(*stories, fault("partition", lost_at, target=None), backlog(3, 200)).kinds == kinds


@pytest.mark.parametrize(("lost_at", "kinds"), [(2.1, FINE), (6, {"copied message"})])
def test_timers_count_twice_only_if_a_fault_lost_the_acks_of_their_hop(lost_at, kinds):
    timers = [
        [sent(1, id, later=6), delivered(2, id=id, again=False, early=True), delivered(9, id=id), *ran(9, id=id)]
        for id in map(str, range(100))
    ]
    copies = [delivered(9.5, id=str(id), again=False) for id in range(100)]
    assert judge(*timers, copies, fault("reset_links", lost_at), backlog(8, 200)).kinds == kinds


@pytest.mark.parametrize(
    ("crash", "depth", "kinds"),
    [
        (crashed(2.1, id="poison", pid=1), 200, FINE),
        (crashed(2.1, id="poison", pid=1), 300, {"copied message"}),
        (crashed(2.1, id="poison", pid=2), 200, {"copied message"}),
        (crashed(4, id="poison", pid=1), 200, {"copied message"}),
    ],
)
def test_a_crash_adds_one_copy_of_each_timer_that_its_own_actor_was_sending_on(crash, depth, kinds):
    timers = [
        [sent(1, id, later=6), delivered(2, id=id, again=False, early=True), delivered(9, "b", id=id)]
        for id in map(str, range(100))
    ]
    runs = [ran(9, id=str(id), host="b") for id in range(100)]
    assert judge(*timers, *runs, crash, backlog(8, depth)).kinds == kinds


@pytest.mark.parametrize(("lost_at", "is_hop", "kinds"), [(2.1, True, FINE), (0.5, True, AGAIN), (2.1, False, AGAIN)])
def test_a_timer_that_came_back_from_a_hop_may_run_again_once_its_copy_is_forgotten(lost_at, is_hop, kinds):
    hop = [sent(1, later=2), delivered(2, "b", again=False, early=is_hop), fault("reset_links", lost_at, target="b")]
    copy = [delivered(6, again=False), *ran(6)]
    assert judge(hop, copy, fault("kill_supervisor", 20), redelivered(30, "b")).kinds == kinds


@pytest.mark.parametrize(("arrived", "kinds"), [(400, FINE), (0, {"copied message"})])
def test_a_send_that_failed_was_in_the_queue_only_if_its_messages_then_ran(arrived, kinds):
    runs = [entry for id in range(arrived) for entry in ran(3, id=f"unsure {id}")]
    unsure = {"what": "unsure", "job": "task", "t": 0.5, "count": 400}
    assert judge(unsure, hundred(), runs, backlog(1.5, 500)).kinds == kinds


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


@pytest.mark.parametrize(("holder", "start", "kinds"), [("a", 20, FINE), ("b", 20, STALLED), ("a", 25, STALLED)])
def test_a_message_is_no_work_for_other_hosts_for_the_10_s_that_a_host_in_trouble_may_keep_it(holder, start, kinds):
    assert judge(HOSTS_UP, fault("silence_links", 1, 25), sent(1), delivered(2, holder), ran(start)).kinds == kinds


@pytest.mark.parametrize(
    ("trouble", "relayed_at", "start", "kinds"),
    [
        (fault("store_outage", 1, 30), 12, 12.5, FINE),
        pytest.param(fault("store_outage", 1, 30), 24, 24.5, STALLED, id="nobody took over in time"),
        pytest.param(fault("store_outage", 1, 30), 2, 12.5, STALLED, id="it had left the outbox"),
        pytest.param(fault("kill_actor", 1, 30), 12, 12.5, STALLED, id="no supervisor was in trouble"),
    ],
)
def test_a_send_may_wait_in_the_outbox_until_another_supervisor_takes_over(trouble, relayed_at, start, kinds):
    relaying = {"what": "relaying", "t": relayed_at, "job": "task", "id": "m", "host": "b"}
    assert judge(HOSTS_UP, trouble, sent(1, relayed=True), relaying, ran(start, host="b")).kinds == kinds


@pytest.mark.parametrize(("ceiling", "start", "kinds"), [("b", 20, FINE), ("b", 22, STALLED), ("a", 20, STALLED)])
def test_a_task_waits_for_its_turn_if_the_only_host_without_trouble_is_at_its_ceiling(ceiling, start, kinds):
    at_its_ceiling = {"what": "ceiling", "t": 0, "host": ceiling}
    assert judge(HOSTS_UP, at_its_ceiling, fault("freeze_host", 1, 25), sent(1), ran(start, host="b")).kinds == kinds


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


KEY_STORED = {"what": "stored", "t": 2.1, "job": "task", "key": '"7"'}
REPEATED = {"repeated key"}


@pytest.mark.parametrize(
    ("trouble", "kinds"),
    [
        (fault("kill_supervisor", 2.5), FINE),
        ([fault("store_read_only", 1.5, 10, None), fault("kill_supervisor", 8)], FINE),
        (fault("store_outage", 1.5, 70), FINE),
        pytest.param([fault("kill_actor", 2.5), fault("kill_supervisor", 8)], REPEATED, id="its supervisor stored it"),
        pytest.param([fault("kill_supervisor", 2.5), KEY_STORED], REPEATED, id="stored before the kill"),
        pytest.param(fault("kill_supervisor", 8), REPEATED, id="killed later"),
        pytest.param(fault("kill_supervisor", 2.5, target="b"), REPEATED, id="another host"),
        pytest.param(fault("store_outage", 1.5, 50), REPEATED, id="less than a lease"),
        pytest.param(fault("freeze_supervisor", 1.5, 10), REPEATED, id="only frozen"),
    ],
)
def test_a_key_runs_again_only_if_its_host_was_lost_before_it_was_stored(trouble, kinds):
    runs = run("x", "m", 1, 2, job="task", key=7, pid=1) + run("y", "m", 80, 81, job="task", key=7, pid=2)
    assert judge(runs, trouble, keyed=True).kinds == kinds


SLOT_STORED = {"what": "stored", "t": 2.1, "job": "loop", "id": "loop@1"}
QUEUE_LOST = fault("kill_broker", 3, 5, None, only_node=True, mended=["app.loop.loop"])
SLOT_AGAIN = {"done slot run again"}


@pytest.mark.parametrize(
    ("trouble", "kinds"),
    [
        (fault("kill_supervisor", 2.5), FINE),
        (fault("cut_links", 1.5, 12), FINE),
        (fault("kill_actor", 2.01, job="loop", pids=[1]), FINE),
        ([fault("alarm", 1, 6, None), fault("kill_supervisor", 5)], FINE),
        ([SLOT_STORED, QUEUE_LOST, fault("erase_state", 4)], FINE),
        pytest.param([SLOT_STORED, QUEUE_LOST], SLOT_AGAIN, id="its host had a copy"),
        pytest.param(
            [SLOT_STORED, QUEUE_LOST | {"mended": []}, fault("erase_state", 4)], SLOT_AGAIN, id="the broker had"
        ),
        pytest.param([fault("kill_supervisor", 2.5), SLOT_STORED], SLOT_AGAIN, id="stored before the kill"),
        pytest.param(fault("kill_supervisor", 5), SLOT_AGAIN, id="killed later"),
        pytest.param(fault("kill_supervisor", 2.5, target="c"), SLOT_AGAIN, id="another host"),
        pytest.param(fault("cut_links", 1.5, 3), SLOT_AGAIN, id="a short cut"),
        pytest.param(fault("kill_actor", 2.01, job="other"), SLOT_AGAIN, id="another job"),
        pytest.param(fault("kill_actor", 2.5, job="loop"), SLOT_AGAIN, id="its supervisor knew"),
        pytest.param(fault("kill_broker", 1.5, 12, None, only_node=True), SLOT_AGAIN, id="all hosts waited"),
        pytest.param(fault("flood", 1, 12, None, job="noisy"), SLOT_AGAIN, id="a fault of no window"),
    ],
)
def test_a_finished_slot_runs_again_only_if_its_host_was_lost_before_it_was_stored(trouble, kinds):
    runs = run("x", "loop@1", 1, 2, pid=1) + run("y", "loop@1", 11, 12, host="b")
    assert judge({"what": "loop", "t": 0, "job": "loop"}, runs, trouble).kinds == kinds


def test_a_slot_that_is_off_its_cron_rule_is_a_fork():
    loop = {"what": "loop", "t": 0, "job": "loop", "cron": "*/3 * * * * *"}
    assert judge(loop, run("x", "loop@3", 3, 3), run("y", "loop@9", 9, 9)).kinds == FINE
    assert judge(loop, run("x", "loop@3", 3, 3), run("y", "loop@7", 7, 7)).kinds == {"fork"}


def test_a_dead_letter_of_a_task_that_never_failed_is_found():
    assert judge({"what": "dead", "t": 1, "job": "task", "id": "m"}).kinds == {"innocent letter"}
