"""Each rule of work in the store, taken out of the product. The simulation must then find what it prevents."""

from unittest import mock

from msgspec.structs import replace

from actors.loops.record import Over
from actors.protocol.queries import Findings
from actors.store import sql
from actors.store.keys import Watch
from actors.tracked import holders, joins, lanes, limits, outbox, rules
from actors.tracked.claimer import Claimer
from actors.tracked.keeper import RunKeeper
from actors.tracked.lanes import Lanes
from actors.tracked.rows import HAS_LEASE, write
from tests.proof.mutations import Mutation

_translate, _admit, _begin, _after_death = sql.translate, limits.admit, rules.begin, holders.after_death
_add, _heads, _patch = RunKeeper.add, Lanes._heads, mock.patch.multiple


def _in_sql(old, new):
    return _patch(sql, translate=lambda statement, **options: _translate(statement.replace(old, new), **options))


def _without_a_timer(self, consumer):
    self._actor.lease_timer = mock.Mock()
    _add(self, consumer)


def _pass_over_an_interrupted_slot(row, retry, now):
    return _begin(replace(row, record=write(replace(rules.read_record(row.record), over=Over.YES))), retry, now)


def _only_our_own_heads(self, job, key, most):
    return _heads(self, job, key, most) if job == self._job else []


STORED = {
    "a row leaves the outbox only after its confirm": Mutation("lost task", [_patch(outbox, put_back=outbox.remove)]),
    "a row that a dead host took is relayed again": Mutation("lost task", [_patch(outbox, TAKEN_FOR=1e9)]),
    "once: a record is added only once": Mutation(
        "repeated effect",
        [
            _in_sql(
                "on conflict do nothing returning 1", "on conflict (mark, job, app) do update set keep = 0 returning 1"
            )
        ],
    ),
    "a live holder is respected": Mutation("task run twice at once", [_patch(Watch, has_lapsed=lambda *_: True)]),
    "a vanished holder's lease lapses": Mutation("lost task", [_patch(Watch, has_lapsed=lambda *_: False)]),
    "the kernel timer": Mutation("task run twice at once", [_patch(RunKeeper, add=_without_a_timer)]),
    "a death repeats no run that had returned": Mutation(
        "returned task run again",
        [_patch(holders, after_death=lambda row, _, *more: _after_death(row, Findings(), *more))],
    ),
    "a claim whose answer was lost is put back": Mutation("lost task", [_patch(Claimer, review=lambda *_: [])]),
    "a claim that comes after its actor's death takes nothing": Mutation("lost task", [_in_sql(HAS_LEASE, "? <> ?")]),
    "a join waits for all its runs": Mutation("early join", [_in_sql("and open > 0 limit 1", "and false")]),
    "a join needs its runs to succeed": Mutation("early join", [_patch(joins, _failure=lambda *_: None)]),
    "a limit counts the runs under way": Mutation(
        "limit exceeded", [_patch(limits, admit=lambda limit, pace, _, *rest: _admit(limit, pace, 0, *rest))]
    ),
    "an ending opens its lane": Mutation("lost task", [_patch(lanes, reopen=lambda *_: [])]),
    "a rate's last start is stored": Mutation("rate exceeded", [_patch(Lanes, _store_pace=lambda *_: None)]),
    "a retry holds its key up": Mutation(
        "out of order", [_in_sql("again = change.again", "again = 0, due = change.due + 9 * (change.again > 0)")]
    ),
    "order holds among jobs": Mutation("out of order", [_patch(Lanes, _heads=_only_our_own_heads)]),
    "an interrupted slot runs again": Mutation(
        "interrupted slot not rerun", [_patch(rules, begin=_pass_over_an_interrupted_slot)]
    ),
    "a slot waits for the store's clock": Mutation(
        "early start", [_patch(rules, begin=lambda row, retry, now: _begin(row, retry, now + 11))]
    ),
    "a change leaves a running schedule with its holder": Mutation(
        "overlap", [_in_sql("body = excluded.body,", "body = excluded.body, state = 'waiting', owner = null,")]
    ),
}
