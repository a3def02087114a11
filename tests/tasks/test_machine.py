"""The task machine's rules for cases that the simulation seldom draws: host killers and other producers' messages."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from actors.durations import Now
from actors.messages.envelope import Envelope, Message
from actors.protocol.queries import Answer, Ending, Findings, Query
from actors.retry import Outcome
from actors.tasks import machine as task_machine
from actors.tasks.machine import MOST_DELIVERIES, Ack, GiveBack, Publish, Remember, Start, TaskMachine
from actors.tasks.prefetch import Cancel, Consume, Window

NOW = Now(1.8e9, 100)


def subscribed():
    machine = TaskMachine("me", "job", 1)
    machine.accepting = True
    machine.subscribed(NOW)
    return machine


def only(kind, actions):
    (action,) = (action for action in actions if isinstance(action, kind))
    return action


def redeliver(machine, messages, count, findings=lambda tokens: Findings(), host_lost=False, first=1, consumer=1):
    """Gives the machine's actions once the supervisors have answered."""
    for tag, message in enumerate(messages, first):
        headers = {**(message.headers or {}), "x-delivery-count": count}
        machine.delivered(replace(message, headers=headers), tag, consumer, True, NOW)
    query = only(Query, machine.step(NOW))
    machine.answered(Answer(query.id, "job", findings(set(query.tokens)), host_lost), NOW)
    return machine.step(NOW)


def ours(count):
    return [Envelope(b"{}", f"id{number}", 0).pack() for number in range(count)]


def test_a_message_that_keeps_vanishing_with_its_host_is_rejected_and_those_behind_it_run():
    first, *others = ours(3)
    for _ in range(MOST_DELIVERIES // 10 - 1):
        actions = redeliver(subscribed(), [first, *others], 1000, host_lost=True)
        assert only(GiveBack, actions).tags == [2, 3]
        first = only(Publish, actions).copy.pack()
    (last,) = only(Start, redeliver(subscribed(), [first], 10, host_lost=True)).deliveries
    assert (last.ending.outcome.kind, "delivered 50 times" in last.ending.outcome.text) == ("rejected", True)


@pytest.mark.parametrize("receipt", ["confirmed", "refused", "lost"])
def test_nothing_runs_while_a_suspect_is_moved_and_work_goes_on_whatever_the_broker_answers(receipt):
    machine, (running, suspect, behind) = subscribed(), ours(3)
    machine.delivered(running, 1, 1, False, NOW)
    (run,) = only(Start, machine.step(NOW)).deliveries
    assert Publish not in map(type, redeliver(machine, [suspect], 10, host_lost=True, first=2))
    machine.ended(run, None, 0, NOW)
    move = only(Publish, machine.step(NOW))
    assert (move.copy.id, machine.step(NOW)) == ("id1", [])
    machine.confirmed(move.delivery, receipt, NOW)
    *_, settled, consume = machine.step(NOW)
    assert (settled, type(consume)) == (Ack(2, []) if receipt == "confirmed" else GiveBack([2]), Consume)
    actions = redeliver(machine, [behind], 10, host_lost=True, first=3, consumer=consume.consumer)
    assert only(Start, actions).deliveries[0].envelope.id == "id2"


def test_a_message_that_was_on_its_way_before_a_suspects_ack_goes_back():
    """Its run could crash the actor before the broker has that ack, and the suspect would be in the queue twice."""
    machine, (suspect, late) = subscribed(), ours(2)
    move = only(Publish, redeliver(machine, [suspect], 10, host_lost=True))
    machine.delivered(late, 2, 1, False, NOW)
    machine.confirmed(move.delivery, "confirmed", NOW)
    actions = machine.step(NOW)
    assert (only(GiveBack, actions).tags, Start in map(type, actions)) == ([2], False)


@pytest.mark.parametrize(("delay", "expected"), [(1, [Start, Query]), (4, [Query, Query])])
def test_the_answer_about_messages_behind_a_suspect_is_used_once_if_they_come_back_soon(delay, expected):
    """Each query can wait for a lost host, and the job would run nothing through two such waits."""
    machine, (suspect, behind) = subscribed(), ours(2)
    actions = redeliver(machine, [suspect, behind], 10, host_lost=True)
    assert only(GiveBack, actions).tags == [2]
    machine.confirmed(only(Publish, actions).delivery, "confirmed", NOW)
    consumer = only(Consume, machine.step(NOW)).consumer
    later, found = Now(NOW.wall + delay, NOW.uptime + delay), []
    for tag in 3, 4:
        machine.delivered(behind, tag, consumer, True, later)
        found.append(type(only(Start | Query, machine.step(later))))
    assert found == expected


@pytest.mark.parametrize(("messages", "expected"), [(ours(2), True), ([*ours(1), Message(b"{}", id="7")], False)])
def test_a_query_says_whether_its_messages_are_skipped_if_they_have_finished(messages, expected):
    machine = subscribed()
    for tag, message in enumerate(messages, 1):
        machine.delivered(message, tag, 1, True, NOW)
    assert only(Query, machine.step(NOW)).skips_finished == expected


def test_a_message_may_be_given_back_any_number_of_times_while_no_host_is_lost():
    (delivery,) = only(Start, redeliver(subscribed(), ours(1), 10_000)).deliveries
    assert (delivery.ending, delivery.envelope.alone) == (None, False)


def test_a_finished_message_is_dropped_only_if_we_sent_it():
    actions = redeliver(subscribed(), [*ours(1), Message(b"{}", id="7")], 1, lambda tokens: Findings(finished=tokens))
    assert only(Ack, actions) == Ack(1, [])
    assert [each.tag for each in only(Start, actions).deliveries] == [2]


def test_a_redelivered_message_is_remembered_since_an_earlier_holder_may_ask_long_after_it_has_run():
    machine = subscribed()
    again, foreign = only(Start, redeliver(machine, [*ours(1), Message(b"{}")], 1)).deliveries
    machine.delivered(ours(2)[1], 3, 1, False, NOW)
    for delivery in (again, foreign, *only(Start, machine.step(NOW)).deliveries):
        machine.ended(delivery, None, 0, NOW)
    assert only(Remember, machine.step(NOW)).tokens == [again.token]


def test_one_death_is_blamed_on_one_of_another_producers_equal_messages():
    death = Ending(Outcome("failed"), 0, "id", died=True)
    actions = redeliver(
        subscribed(), [Message(b"{}")] * 3, 1, lambda tokens: Findings(ended=dict.fromkeys(tokens, death))
    )
    assert [each.ending for each in only(Start, actions).deliveries] == [death, None, None]


def test_a_message_goes_back_when_its_supervisor_does_not_answer():
    machine = subscribed()
    machine.delivered(ours(1)[0], 1, 1, True, NOW)
    assert only(Query, machine.step(NOW))
    assert only(GiveBack, machine.step(Now(NOW.wall + 11, NOW.uptime + 11))).tags == [1]


def test_while_answers_are_slow_further_messages_are_asked_about_together():
    machine, queries = subscribed(), []
    for tag, message in enumerate(ours(100), 1):
        machine.delivered(message, tag, 1, True, NOW)
        queries += [action for action in machine.step(NOW) if isinstance(action, Query)]
    assert [len(query.tokens) for query in queries] == [1, 1]
    machine.answered(Answer(queries[0].id, "job", Findings(), False), NOW)
    assert len(only(Query, machine.step(NOW)).tokens) == 98


@pytest.mark.parametrize(
    ("waiting", "one_comes", "expected"), [(0, False, ["resubscribe"]), (3, False, ["move"]), (3, True, [])]
)
def test_an_actor_leaves_a_node_that_delivers_nothing_while_messages_wait(waiting, one_comes, expected):
    def words_after(seconds):
        return [action for action in machine.step(Now(NOW.wall, NOW.uptime + seconds)) if isinstance(action, str)]

    machine = subscribed()
    machine.has_other_nodes = True
    assert (words_after(0), words_after(8)) == ([], ["count"])
    machine.counted(waiting, later := Now(NOW.wall, NOW.uptime + 8))
    if one_comes:
        machine.delivered(ours(1)[0], 1, 1, False, later)
    assert words_after(8.1) + words_after(9) == expected


@pytest.mark.parametrize(("alarm", "least", "most"), [(False, 100, 400), (True, 3000, 3000)])
def test_an_actor_takes_few_redelivered_messages_ahead_of_their_answers_unless_it_must_drain(alarm, least, most):
    machine, tag, messages = subscribed(), 0, ours(3000)
    machine.alarm = alarm
    for tenth in range(50):
        now = Now(NOW.wall + tenth / 10, NOW.uptime + tenth / 10)
        for consume in (action for action in machine.step(now) if isinstance(action, Consume)):
            for message in messages[tag : tag + consume.prefetch]:
                machine.delivered(
                    replace(message, headers={"x-delivery-count": 1}), tag := tag + 1, consume.consumer, True, now
                )
    assert least <= tag <= most


def test_past_the_limit_a_message_that_waits_for_its_key_makes_no_more_room(monkeypatch):
    monkeypatch.setattr(task_machine, "MOST_ASIDE", 10)
    machine, tag, messages = subscribed(), 0, ours(100)
    while actions := machine.step(NOW):
        for action in actions:
            for _ in range(action.prefetch if isinstance(action, Consume) else 0):
                machine.delivered(messages[tag], tag := tag + 1, action.consumer, False, NOW)
            for delivery in action.deliveries if isinstance(action, Start) else ():
                machine.postponed(delivery, "key", NOW)
    assert machine.set_aside == 10
    assert tag <= 20


@given(st.integers(1, 4), st.lists(st.sampled_from(["take", "set aside", "quick run", "slow run"]), max_size=200))
def test_a_window_that_takes_work_is_never_without_a_consumer(concurrency, events):
    """Or a node's death at that moment would strand what its cancelled consumers hold."""
    window, live = Window(concurrency), Counter()
    for event in ["take", *events]:
        if event == "take":
            window.in_hand.update(live - window.in_hand - window.aside)
        elif holder := next(window.in_hand.elements(), None):
            window.in_hand[holder] -= 1
            window.aside[holder] += event == "set aside"
            if event != "set aside":
                window.count_run(1 if event == "slow run" else 0, 1)
        for action in window.adjust(0):
            if isinstance(action, Cancel):
                del live[action.consumer]
            else:
                live[action.consumer] = action.prefetch
            assert live


def test_a_delivery_that_never_reached_the_machine_is_given_back_before_an_ack_can_cover_it():
    machine = subscribed()
    for tag, message in zip((1, 3), ours(2), strict=True):
        machine.delivered(message, tag, 1, False, NOW)
    actions = machine.step(NOW)
    assert only(GiveBack, actions) == GiveBack([2])
    for delivery in only(Start, actions).deliveries:
        machine.ended(delivery, None, 0, NOW)
    assert only(Ack, machine.step(NOW)) == Ack(3, [])
