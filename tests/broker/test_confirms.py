"""Matching the broker's answers to publishes."""

from hypothesis import given
from hypothesis import strategies as st

from actors.broker.confirms import Confirms
from actors.messages.topology import Topology

ONE, OTHER = (Topology("shop").task(name) for name in ("one", "other"))


@given(st.lists(st.tuples(st.integers(1, 20), st.booleans())))
def test_each_publish_is_answered_once_and_confirmed_only_if_the_broker_said_so(answers):
    confirms, answered = Confirms(), []
    for number in range(1, 21):
        confirms.published(ONE, None, number)
    for tag, multiple in answers:
        answered += confirms.answered(tag, multiple, "confirmed")
    answered += confirms.abandon()
    said = {number for tag, multiple in answers for number in range(1 if multiple else tag, tag + 1)}
    assert sorted(answered) == [(number, "confirmed" if number in said else "lost") for number in range(1, 21)]
    assert not confirms


def test_a_return_spoils_only_the_message_with_its_id_on_its_route():
    confirms = Confirms()
    confirms.published(ONE, "a", "before")
    confirms.published(ONE, "b", "it")
    confirms.published(OTHER, "b", "beside")
    confirms.returned(ONE.exchange, ONE.key, "b")
    confirms.published(ONE, "b", "again")
    assert confirms.answered(1, False, "refused") == [("before", "refused")]
    assert confirms.answered(4, True, "confirmed") == [
        ("it", "returned"),
        ("beside", "confirmed"),
        ("again", "confirmed"),
    ]
    assert not confirms._returns


def test_a_return_with_no_id_spoils_all_without_one_that_are_under_way_on_its_route():
    confirms = Confirms()
    confirms.published(ONE, None, "before")
    confirms.published(OTHER, None, "beside")
    confirms.returned(ONE.exchange, ONE.key, None)
    confirms.published(ONE, None, "after")
    assert dict(confirms.answered(3, True, "confirmed")) == {
        "before": "returned",
        "beside": "confirmed",
        "after": "confirmed",
    }


def test_a_publish_is_stuck_once_it_has_been_the_oldest_for_too_long_with_no_excuse():
    confirms = Confirms()
    confirms.published(ONE, None, None)
    looks = [(0, False), (9, False), (20, True), (21, False), (30, False), (32, False)]
    assert [confirms.watch_oldest(now, 10, excused=excused) for now, excused in looks] == [None] * 5 + [ONE]
