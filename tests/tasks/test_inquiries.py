"""How long a query waits for replies, and that it does not swamp the connection that carries them."""

import pytest

from actors.protocol import query_table
from actors.protocol.queries import Findings, Query, Reply
from actors.protocol.query_table import QueryTable
from supervisor.redelivery.open_queries import OpenQueries


def supervisor(name, *peers, finished=()):
    inquiries = OpenQueries(name, QueryTable(bytearray(query_table.SIZE)), lambda _: Findings(set(finished)), 0)
    inquiries.connected(-10, has_peers=True, is_first=False)
    for peer in peers:
        inquiries.hear_of(peer, 0)
    return inquiries


def rounds(inquiries, lag, until):
    """When it publishes its query, if each comes back `lag` seconds later."""
    published = {}
    for tenth in range(until * 10):
        if query := published.get(tenth - round(lag * 10)):
            inquiries.hear(query, tenth / 10)
        for query in inquiries.step(tenth / 10)[0]:
            published[tenth] = query
    return [tenth / 10 for tenth in published]


def test_a_query_is_repeated_less_often_while_it_does_not_come_back():
    quick, slow = supervisor("a", "b"), supervisor("a", "b")
    for each in quick, slow:
        each.ask("actor", Query(7, "job", [1]))
    assert rounds(quick, 0.1, 2) == [0, 0.5, 1, 1.5]
    assert rounds(slow, 60, 20) == [0, 2, 6, 14]
    slow.connected(20, has_peers=True, is_first=False)
    assert slow.step(20)[0]


@pytest.mark.parametrize(("is_first", "wait"), [(True, 1), (False, 5)])
def test_a_new_supervisor_that_finds_nobody_listening_waits_for_any_that_may_be_cut_off(is_first, wait):
    new = OpenQueries("a", QueryTable(bytearray(query_table.SIZE)), lambda _: Findings(), 0)
    new.connected(0, has_peers=False, is_first=is_first)
    new.ask("actor", Query(7, "job", [1]))
    assert [second for second in range(9) if new.step(second)[1]] == [wait]


@pytest.mark.parametrize(("is_back", "wait"), [(True, 5.1), (False, 8.5)])
def test_after_an_outage_a_supervisor_that_is_slow_to_connect_again_is_waited_for(is_back, wait):
    asker = supervisor("a", "b")
    asker.disconnected()
    asker.connected(1, has_peers=True, is_first=False)
    if is_back:
        asker.hear_of("b", 1)
    asker.ask("actor", Query(7, "job", [1]))
    answered = []
    for tenth in range(200):
        queries, answers = asker.step(1 + tenth / 10)
        answered += [tenth / 10 for _ in answers]
        for query in queries:
            asker.hear(query, 1 + tenth / 10)
    assert answered == [wait]


def test_a_supervisor_replies_only_until_its_reply_has_arrived():
    asker, other = supervisor("a", "b", "silent"), supervisor("b", "a")
    asker.ask("actor", Query(7, "job", [1]))
    replies = []
    for now in 0, 0.5, 1:
        (query,), _ = asker.step(now)
        for each in asker, other:
            each.hear(query, now)
        replies.append(sent := other.step(now)[0])
        for reply in sent if now else ():  # the first is lost
            asker.hear(reply, now)
    assert replies == [[Reply(7, "b", Findings())]] * 2 + [[]]


@pytest.mark.parametrize(
    ("finished_there", "skips_finished", "wait"), [({2}, True, 0.5), (set(), True, 5.1), ({2}, False, 5.1)]
)
def test_a_silent_supervisor_is_not_waited_for_once_all_the_messages_are_known_to_have_finished(
    finished_there, skips_finished, wait
):
    asker = supervisor("a", "b", "silent", finished={1})
    asker.ask("actor", Query(7, "job", [1, 2], skips_finished=skips_finished))
    answered = []
    for tenth in range(100):
        queries, answers = asker.step(tenth / 10)
        answered += [(tenth / 10, answer.findings.finished) for _, answer in answers]
        for query in queries:
            asker.hear(query, tenth / 10)
            asker.hear(Reply(7, "b", Findings(finished=finished_there)), tenth / 10)
    assert answered == [(wait, {1, *finished_there})]
